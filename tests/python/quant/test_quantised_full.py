"""Quantised folders, against the programs that write and read them."""

import shutil
from functools import partial

import numpy as np
import pytest
from files import read_tensors, stored
from forward import F32_CACHE, convert, logits, relative_error
from harness import cria
from llama_cpp_peer import Peer
from quantised_folders import write_twins
from tiny_configs import WIDE
from tiny_models import GENERATORS, TOKENS, write_folder

pytestmark = pytest.mark.full


def exact_logits(folder):
    return logits(folder, "--quant", "F32", *F32_CACHE)


def logits_of(model):
    import torch

    with torch.no_grad():
        return model.float().eval()(torch.tensor([TOKENS])).logits[0].numpy()


def load(folder, **options):
    import torch
    import transformers

    torch.set_num_threads(1)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **options)


# ---- compressed-tensors writes the folder ----


def calibrate(module):
    """Sets the scales from the weights' extremes, and returns the weights that they give."""
    import torch
    from compressed_tensors.quantization import fake_quantize
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    args, w, (n_rows, n_groups) = module.quantization_scheme.weights, module.weight, (module.weight_scale.shape * 2)[:2]
    groups = w.reshape(n_rows, len(w) // n_rows, n_groups, -1)
    low, high, factor = groups.amin((1, 3)), groups.amax((1, 3)), None
    if hasattr(module, "weight_global_scale"):
        factor = module.weight_global_scale.copy_(generate_gparam(w.min(), w.max()))
    scales, zeros = calculate_qparams(low, high, args, global_scale=factor)
    module.weight_scale.copy_(scales.reshape(module.weight_scale.shape))
    zeros = zeros.reshape(module.weight_scale.shape)
    if hasattr(module, "weight_zero_point"):
        module.weight_zero_point.copy_(zeros)
    return fake_quantize(w, module.weight_scale, zeros, args, global_scale=factor).to(torch.float32)


@pytest.mark.parametrize(
    "preset", ["W4A16", "W4A16_ASYM", "W3A16", "W8A16", "W8A8", "FP8", "FP8_DYNAMIC", "FP8_BLOCK", "NVFP4", "MXFP4A16"]
)
def test_what_compressed_tensors_writes(preset, tmp_path):
    import torch
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

    folder = write_folder("llama", tmp_path, **WIDE)
    model, reference = load(folder), load(folder)
    apply_quantization_config(model, QuantizationConfig(config_groups={preset: ["Linear"]}, ignore=["lm_head"]))
    with torch.no_grad():
        for name, module in model.named_modules():
            if hasattr(module, "weight_scale"):
                reference.get_submodule(name).weight.copy_(calibrate(module))
    plain, compressor = exact_logits(folder), ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(tmp_path / "out")
    compressor.update_config(tmp_path / "out")
    for file in folder.glob("tokenizer*"):
        shutil.copy(file, tmp_path / "out")

    want = logits_of(reference)
    assert relative_error(exact_logits(tmp_path / "out"), want) < 1e-5 < 1e-4 < relative_error(plain, want)
    assert np.median(np.abs(logits(tmp_path / "out", *F32_CACHE) - want)) < 0.03 * want.std()


# ---- Others read our folders ----


@pytest.mark.parametrize("name", ["llama", "qwen3moe"])
def test_transformers_reads_block_wise_fp8_alike(name, tmp_path):
    from transformers import FineGrainedFP8Config

    folder, _ = write_twins(name, tmp_path, "fp8-block", **WIDE, head_dim=128, moe_intermediate_size=256)
    want = logits_of(load(folder, quantization_config=FineGrainedFP8Config(dequantize=True)))
    assert relative_error(exact_logits(folder), want) < 1e-5


def test_compressed_tensors_reads_awq_alike(tmp_path):
    from compressed_tensors.entrypoints.convert import AutoAWQConverter
    from safetensors.torch import load_file, save_file

    (ours, _), (theirs, _) = (write_twins("llama", tmp_path / f, f, **WIDE) for f in ("awq", "packed4-zeros"))
    (theirs / "model.safetensors").unlink()
    tensors = AutoAWQConverter(group_size=64).process(load_file(ours / "model.safetensors"))
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, theirs / "model.safetensors")
    assert np.array_equal(exact_logits(ours), exact_logits(theirs))


@pytest.fixture(scope="module")
def peer(llama_cpp, tmp_path_factory):
    return Peer(llama_cpp, tmp_path_factory.mktemp("peer"))


DEQUANTISED = ["fp8-block", "fp8-channel", "int8", "packed4-zeros", "gptq4", "gptq4-v2", "gptq4-order", "gptq8"]
KEPT = [("llama", "nvfp4"), ("qwen3moe", "nvfp4"), ("qwen3moe", "nvfp4-modelopt")]


@pytest.fixture(scope="module")
def converted(peer, tmp_path_factory):
    """Each folder, with the file that llama.cpp's converter makes of it."""
    cases = [*(("llama", format) for format in DEQUANTISED), *KEPT]
    folders = {case: write_twins(case[0], tmp_path_factory.mktemp(case[1]), case[1], **WIDE)[0] for case in cases}
    peer.convert({folder: folder / "theirs.gguf" for folder in folders.values()}, tiny=True)
    return {case: (folder, folder / "theirs.gguf") for case, folder in folders.items()}


@pytest.mark.parametrize("format", DEQUANTISED)
def test_llama_cpp_s_converter_finds_the_same_weights(format, converted, tmp_path):
    folder, theirs = converted["llama", format]
    ours = read_tensors(convert(folder, tmp_path / "ours.gguf", "F32"))
    for name, tensor in read_tensors(theirs).items():
        assert np.array_equal(ours[name].data, tensor.data), name


@pytest.mark.parametrize(("name", "format"), KEPT)
def test_nvfp4_files_have_llama_cpp_s_bytes_and_each_engine_runs_the_other_s(name, format, converted, peer, tmp_path):
    (folder, theirs), ours = converted[name, format], tmp_path / "ours.gguf"
    cria("convert", folder, ours)
    assert stored(ours) == {key: tensor for key, tensor in stored(theirs).items() if "input_scale" not in key}
    assert np.array_equal(logits(theirs), logits(folder))
    want = exact_logits(folder)
    assert np.median(np.abs(peer.forward(ours, "logits", TOKENS) - want)) < 0.03 * want.std()


# ---- Every family ----


@pytest.mark.parametrize("format", ["fp8-block", "gptq4-order", "awq"])
@pytest.mark.parametrize("name", [name for name in GENERATORS if name != "gpt-oss-mxfp4"])
def test_every_family_takes_quantised_matrices(name, format, tmp_path):
    def is_chosen(key, w):
        return key.endswith(".weight") and ".layers." in key and w.ndim == 2 and not np.any(np.array(w.shape) % 32)

    folder, twin = write_twins(name, tmp_path, format, chosen=is_chosen)
    run = partial(logits, tokens=TOKENS[:20])
    want = run(twin, *F32_CACHE)
    assert np.array_equal(run(folder, *F32_CACHE, "--quant", "F32"), want)
    # A few of the tiny models magnify any rounding, such as Q8_0's.
    error = np.median(np.abs(run(folder, *F32_CACHE) - want))
    assert error < 0.05 * want.std() or error < 2 * np.median(np.abs(run(twin, *F32_CACHE, "--quant", "Q8_0") - want))
