"""A module here describes the tiny models of one file in src/model/architectures, in any of these dictionaries:

CONFIGS                  variant: its config.json
WEIGHTS                  model_type: a function that takes a tiny_weights.Weights and the config, and adds the tensors
EMBEDDERS                variant: its pooling
ENCODERS                 variant: its pooling, if every token sees the whole text though "bert" is not in its name
REAL_HEADS               variant: the settings that give it a published model's heads, wide enough to quantise
TIMING                   variant: the settings that give it a few layers of a published model's size
AS_LLAMA_CPP_RUNS        variant: the settings that llama.cpp takes in place of its own
AS_ITS_CONVERTER_WRITES  variant: the same for llama.cpp's converter
PUBLISHED_AS             variant: the settings by which that converter knows it
NOT_IN_LLAMA_CPP         variant: why llama.cpp can neither convert nor run it
"""

import importlib
import pkgutil


def gathered(table):
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {key: value for module in modules for key, value in getattr(module, table, {}).items()}
