"""What Inkling 2 has beyond its tiny models: a padded vocabulary, quantised experts, and its loop."""

import numpy as np
import pytest
from families.inkling2 import CALM, loop
from files import assert_refused, read_tensors
from forward import F32_CACHE, convert, logits, relative_error
from harness import cria
from quantised_folders import Raw, save_safetensors
from tiny_models import CONFIGS, write_folder
from tiny_reference import compute
from tiny_weights import make_weights

NAME = "inkling2-loop"


def test_the_padding_of_the_vocabulary_is_never_drawn(tmp_path):
    whole = logits(write_folder(NAME, tmp_path / "whole"))
    padded = logits(write_folder(NAME, tmp_path, unpadded_vocab_size=280))
    assert np.array_equal(padded[:, :280], whole[:, :280])
    assert padded[:, 280:].max() < -1e29


def as_nvfp4(name, shape, random):
    factors = random.uniform(0.02, 0.06, shape[0])
    return {
        name: random.randint(0, 256, (*shape[:2], shape[2] // 2), np.uint8),
        f"{name}_scale": Raw("F8_E4M3", random.randint(48, 64, (*shape[:2], shape[2] // 16), np.uint8)),
        f"{name}_amax": np.float32(2688 * factors),
        f"{name}_outer_scale_denominator": np.float32([2688]),
    }


def as_mxfp8(name, shape, random):
    codes = random.randint(32, 64, shape, np.uint8) | random.randint(0, 2, shape, np.uint8) << 7
    scales = random.randint(123, 126, (*shape[:2], shape[2] // 32), np.uint8)
    return {name: Raw("F8_E4M3", codes), f"{name}_scale": scales}


@pytest.mark.full
def test_experts_quantised_as_published_match_transformers(tmp_path):
    wide, random = {"intermediate_size": 64} | CALM, np.random.RandomState(0)
    weights = make_weights(CONFIGS[NAME] | wide)
    folder = write_folder(NAME, tmp_path, weights, **wide)
    for name in [name for name in weights if ".experts." in name]:
        weights |= (as_mxfp8 if ".layers.3." in name else as_nvfp4)(name, weights[name].shape, random)
    save_safetensors(weights, folder / "model.safetensors")
    want = compute(NAME, folder)["logits"]
    assert relative_error(logits(convert(folder, tmp_path / "exact.gguf", "F32"), *F32_CACHE), want) < 1e-4
    assert np.median(np.abs(logits(folder) - want)) < 0.06 * want.std()
    kept = read_tensors(convert(folder, tmp_path / "small.gguf", "Q8_0"))["blk.0.ffn_gate_up_exps.weight"]
    assert kept.tensor_type.name == "NVFP4"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (loop(3, 3, 3, 32), "must enclose some of the 4 layers"),
        (loop(1, 3, 1000, 32), "the limit is 512 layers"),
        ({"n_layers_per_attn_res_block": 2}, "whole blocks of 2 layers"),
    ],
)
def test_a_loop_that_cannot_run_is_named(settings, words, tmp_path):
    folder = write_folder(NAME, tmp_path, make_weights(CONFIGS[NAME]), **settings)
    assert_refused(cria("logits", "-m", folder, "--tokens", "3,4", "-o", "/dev/null", check=False), words)
