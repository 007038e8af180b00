"""llama.cpp as a peer in tests: its forward pass, its quantiser and its converter."""

import json
import os
import sys
from pathlib import Path

import numpy as np
from harness import run


def build_program(checkout, name, folder):
    """Compiles one of the C++ files here against llama.cpp's library."""
    programs, source = checkout / "build" / "bin", Path(__file__).with_name(f"{name}.cpp")
    headers = ("-I", checkout / "include", "-I", checkout / "ggml" / "include")
    run("c++", source, *headers, "-L", programs, "-lllama", f"-Wl,-rpath,{programs}", "-o", folder / name)
    return folder / name


class Peer:
    def __init__(self, checkout, scratch):
        self.checkout, self.scratch = checkout, scratch
        self.program = build_program(checkout, "llama_cpp_forward", scratch)

    def forward(self, model, kind, tokens, cache="f32"):
        run(self.program, model, kind, cache, self.scratch / "out", *tokens)
        return np.fromfile(self.scratch / "out", np.float32).reshape(1 if kind == "scores" else len(tokens), -1)

    def quantise(self, source, path, mix):
        run(self.checkout / "build" / "bin" / "llama-quantize", source, path, mix, 1)
        return path

    def convert(self, folders, tiny=False):
        """Converts each folder of a mapping to the F32 file that it maps to. A drafter's has its target in target/."""
        run_converter(self.checkout, "tiny" if tiny else "real", folders)


def run_converter(checkout, kind, folders):
    """`kind` is "real" or "tiny" for models with such vocabularies, or "towers" for their projectors."""
    pairs = [part for pair in folders.items() for part in pair]
    paths = os.pathsep.join(map(str, (checkout, checkout / "gguf-py")))
    run(sys.executable, __file__, kind, *pairs, env={"PYTHONPATH": paths})


def main(kind, *pairs):
    """Runs the converter many times over, since importing it takes longer than converting."""
    import conversion
    import convert_hf_to_gguf

    # It stops at the causal masks that the published GPT-2 stores among its weights.
    gpt2 = conversion.get_model_class("GPT2LMHeadModel")
    gpt2.filter_tensors = staticmethod(lambda item: None if item[0].endswith(".attn.bias") else item)
    conversion.ModelBase.load_hparams = staticmethod(with_nemotron_as_written(conversion.ModelBase.load_hparams))
    if kind == "tiny":  # It knows published tokenizers only, and expects each family to have its own.
        conversion.load_all_models()
        conversion.TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
        conversion.get_model_class("NomicBertModel")._is_tokenizer_xlmroberta = lambda _: False
        for converter in conversion.ModelBase._model_classes[conversion.ModelType.TEXT].values():
            if converter.__name__ not in (
                "BertModel",
                "DistilBertModel",
                "Mistral3Model",
                "DFlashModel",
                "DSparkModel",
            ):
                converter.set_vocab = with_byte_level_vocabulary
    for folder, path in zip(pairs[::2], pairs[1::2], strict=True):
        sys.argv = ["convert", folder, "--outfile", path, "--outtype", "f32"] + ["--mmproj"] * (kind == "towers")
        if Path(folder, "2_Dense").exists():
            sys.argv += ["--sentence-transformers-dense-modules"]
        if Path(folder, "target").exists():
            sys.argv += ["--target-model-dir", f"{folder}/target"]
        convert_hf_to_gguf.main()


def with_nemotron_as_written(load_config):
    """transformers gives every Nemotron the settings of experts, and the converter then expects their weights."""

    def load(folder, *arguments, **options):
        config = load_config(folder, *arguments, **options)
        return json.loads((folder / "config.json").read_text()) if config.get("model_type") == "nemotron_h" else config

    return load


def with_byte_level_vocabulary(converter):
    converter._set_vocab_gpt2()
    converter.gguf_writer.add_token_type_count(converter.hparams.get("type_vocab_size", 1))


if __name__ == "__main__":
    main(*sys.argv[1:])
