"""Every weight type decodes to the values that the gguf package gives."""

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


@pytest.mark.parametrize("name", PLAIN)
def test_plain_numbers(name):
    numbers = np.random.default_rng(0).integers(0, 256, 1 << 16, np.uint8).view(PLAIN[name])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(decode(name, numbers), numbers.astype(np.float32))
