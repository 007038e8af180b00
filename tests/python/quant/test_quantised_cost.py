"""What a quantised folder costs in memory, and what holding it in GGUF's types costs in accuracy."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from forward import F32_CACHE, logits, mean_kl
from harness import cria
from quantised_folders import FORMATS, quantise, save_safetensors, write_stored
from serving import serve
from tiny_models import CONFIGS, write_json
from tiny_weights import make_weights

LAYER = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 1}


def peak_and_size(parent, format, one_layer, n_layers):
    tensors = {name.replace(".0.", f".{i}."): t for i in range(n_layers) for name, t in one_layer.items()}
    folder = write_stored("llama", parent / str(n_layers), format, tensors, **LAYER | {"num_hidden_layers": n_layers})
    with serve("-m", folder, "-c", 64, "-np", 1, "-t", 1) as server:
        server.json("/completion", {"prompt": [3, 4], "n_predict": 2})
        peak_kib = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]
    size = (folder / "model.safetensors").stat().st_size
    shutil.rmtree(folder)
    return np.array([int(peak_kib) * 1024, size])


@pytest.mark.full
@pytest.mark.parametrize(
    ("format", "most"), [("fp8-block", 1.15), ("gptq4", 1.2), ("gptq4-order", 1.35), ("awq", 1.25), ("nvfp4", 1.1)]
)
def test_more_layers_take_about_the_memory_that_they_take_in_the_folder(format, most, tmp_path):
    one_layer, _ = quantise(make_weights(CONFIGS["llama"] | LAYER), format)
    memory, size = peak_and_size(tmp_path, format, one_layer, 34) - peak_and_size(tmp_path, format, one_layer, 2)
    print(f"{format}: {memory / size:.2f}")
    assert 0.9 < memory / size < most


@pytest.fixture(scope="module")
def original(smol):
    """Its weights, and its logits for a passage."""
    from safetensors.torch import load_file

    text = b" ".join(Path("/usr/share/common-licenses/GFDL-1.3").read_bytes().split())
    tokens = json.loads(cria("tokenize", "-m", smol, stdin=text).stdout)[100:356]
    weights = {name: w.float().numpy() for name, w in load_file(smol / "model.safetensors").items()}
    return weights, tokens, logits(smol, *F32_CACHE, tokens=tokens)


@pytest.mark.full
@pytest.mark.parametrize(("format", "most"), [("fp8-block", 0.15), ("awq", 1e-3)])
def test_rounding_a_real_model_again_loses_far_less_than_its_folder_did(format, most, smol, original, tmp_path):
    """Widening to F32 takes away what rounding the activations loses."""
    weights, tokens, want = original
    for file in smol.glob("tokenizer*.json"):
        shutil.copy(file, tmp_path)
    config = json.loads((smol / "config.json").read_text())
    write_json(tmp_path / "config.json", config | {"quantization_config": FORMATS[format].config})
    save_safetensors(quantise(weights, format)[0], tmp_path / "model.safetensors")
    exact = logits(tmp_path, "--quant", "F32", *F32_CACHE, tokens=tokens)
    cria("convert", tmp_path, tmp_path / "held.gguf")
    held = logits(tmp_path / "held.gguf", "--quant", "F32", *F32_CACHE, tokens=tokens)
    running = logits(tmp_path, *F32_CACHE, tokens=tokens)
    shutil.rmtree(tmp_path)
    own, added = mean_kl(want, exact), mean_kl(exact, held)
    print(f"{format}: the folder's {own:.2e}, added {added:.2e}, with activations {mean_kl(exact, running):.2e}")
    assert added < most * own
