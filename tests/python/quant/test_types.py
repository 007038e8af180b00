"""Every weight type decodes to the values that the gguf package gives."""

import ctypes

import gguf
import numpy as np
import pytest
from harness import tool

QUANTISED = [kind for kind in gguf.GGMLQuantizationType if hasattr(gguf.quants, kind.name)]
PLAIN = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "I8": "i1", "I16": "<i2", "I32": "<i4", "I64": "<i8"}


def decode(name, data):
    return np.frombuffer(tool("decode_type", name, stdin=data.tobytes()).stdout, np.float32)


@pytest.mark.parametrize("kind", QUANTISED, ids=lambda kind: kind.name)
def test_random_blocks(kind):
    """There are enough to reach every point of every grid and every scale byte."""
    blocks = np.random.default_rng(kind).integers(0, 256, (4096, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, kind).ravel()
    np.testing.assert_array_equal(decode(kind.name, blocks), expected)


# ---- Two types that the package cannot decode ----


def random_small_blocks():
    return np.random.default_rng(0).integers(0, 256, (4096, 18), np.uint8)


@pytest.mark.parametrize(("name", "bits", "levels"), [("Q1_0", 1, [-1, 1]), ("Q2_0", 2, [-1, 0, 1, 2])])
def test_codes_of_one_and_two_bits(name, bits, levels):
    blocks = random_small_blocks()
    codes = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little").reshape(4096, -1, bits) @ 2 ** np.arange(bits)
    with np.errstate(all="ignore"):
        expected = blocks[:, :2].view("<f2") * np.float32(levels)[codes]
    np.testing.assert_array_equal(decode(name, blocks), expected.ravel())


@pytest.mark.full
@pytest.mark.parametrize(("name", "block_len"), [("Q1_0", 128), ("Q2_0", 64)])
def test_llama_cpp_decodes_them_alike(llama_cpp, name, block_len):
    blocks, expected = random_small_blocks(), np.zeros(4096 * block_len, np.float32)
    theirs = ctypes.CDLL(llama_cpp / "build/bin/libggml-base.so")[f"dequantize_row_{name.lower()}"]
    theirs(blocks.ctypes, expected.ctypes, ctypes.c_int64(expected.size))
    np.testing.assert_array_equal(decode(name, blocks), expected)


@pytest.mark.parametrize("name", PLAIN)
def test_plain_numbers(name):
    numbers = np.random.default_rng(0).integers(0, 256, 1 << 16, np.uint8).view(PLAIN[name])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(decode(name, numbers), numbers.astype(np.float32))
