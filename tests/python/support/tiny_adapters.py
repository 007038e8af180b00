"""LoRA adapters with seeded random weights, as PEFT folders and as GGUF files. They need only NumPy."""

import json
import re
import shutil
import zlib

import numpy as np
from files import write_gguf
from safetensors.numpy import load_file, save_file

PREFIX = "base_model.model."
TABLES = r"^(embed|embed_tokens.*|.*embeddings|wte|wpe)$"
# PEFT finds no plain layer in these, or transformers does not load them, or they are not the language model's.
NOT_LAYERS = r"(^|\.)mtp\.|conv|vision|visual|audio|projector|norm|ngram_embedding"


def seeded(name, shape, seed=0):
    """Large enough that every adapted layer visibly moves the output."""
    numbers = np.random.RandomState(zlib.crc32(name.encode()) ^ seed).standard_normal(shape).astype(np.float32)
    if "magnitude" in name or ("norm" in name.lower() and name.endswith("weight")):
        return 1 + numbers / 5
    if "lora_embedding" in name or "lora_B" in name or len(shape) == 1:
        return numbers / 10
    return numbers * np.float32(shape[-1] ** -0.5)


def write_peft(folder, tensors, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 6, "lora_alpha": 9} | settings))
    save_file(tensors, folder / "adapter_model.safetensors")
    return folder


def pairs_for(model, only=".", rank=6, seed=0):
    """A and B for each matrix of a model's folder whose name matches. They are exact as halves."""
    pairs, config = {}, json.loads((model / "config.json").read_text())
    n_layers = config.get("text_config", config).get("num_hidden_layers", 99)
    skipped = "|".join([NOT_LAYERS, *(rf"layers\.{n_layers + block}\." for block in range(3))])  # A drafter's.
    for name, weight in load_file(model / "model.safetensors").items():
        module = name.removesuffix(".weight")
        if weight.ndim == 2 and module != name and re.search(only, module) and not re.search(skipped, module):
            n_out, n_in = weight.shape[::-1] if is_transposed(module) else weight.shape
            a = seeded(f"{module}.lora_embedding_A" if is_table(module) else f"{module}.lora_A", (rank, n_in), seed)
            b = seeded(f"{module}.lora_B", (n_out, rank), seed)
            pairs[module] = tuple(half.astype(np.float16).astype(np.float32) for half in (a, b))
    return pairs


def is_table(module):
    return bool(re.search(TABLES, module.split(".")[-1]))


def is_transposed(module):
    return is_table(module) or module.split(".")[-1] in ("c_attn", "c_proj", "c_fc")


def peft_tensors(pairs):
    names = {True: "lora_embedding_{}", False: "lora_{}.weight"}
    return {
        f"{PREFIX}{module}.{names[is_table(module)].format(letter)}": half
        for module, pair in pairs.items()
        for letter, half in zip("AB", pair, strict=True)
    }


def write_adapter(folder, model, only=".", rank=6, seed=0):
    return write_peft(folder, peft_tensors(pairs_for(model, only, rank, seed)), r=rank, lora_alpha=1.5 * rank)


def write_merged(folder, model, pairs, factor=1.5):
    """A copy of the model with the adapter added to its weights. A tied head stays as it was."""
    shutil.copytree(model, folder)
    weights = load_file(model / "model.safetensors")
    for module, (a, b) in pairs.items():
        change = np.float32(factor) * b @ a
        weights[f"{module}.weight"] += change.T if is_transposed(module) else change
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def write_gguf_adapter(path, tensors, alpha=9.0, architecture="llama", **keys):
    def fill(writer):
        for key, value in ({"general.type": "adapter", "adapter.type": "lora"} | keys).items():
            (writer.add_string if isinstance(value, str) else writer.add_array)(key, value)
        writer.add_float32("adapter.lora.alpha", alpha)

    return write_gguf(path, tensors, fill, architecture)
