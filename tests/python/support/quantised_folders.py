"""Quantising a folder's matrices to the nearest code, in the formats that published folders have. NumPy only.

A format takes a matrix's name and weights, and returns the tensors to store and the weights that they stand for.
test_quantised_full.py checks these against the programs that define the formats.
"""

import json
import re
import struct
from dataclasses import dataclass
from functools import partial

import numpy as np
from tiny_models import CONFIGS, write_folder
from tiny_weights import make_weights


@dataclass
class Raw:
    """The bytes of a type that NumPy lacks."""

    dtype: str
    data: np.ndarray


def save_safetensors(tensors, path):
    header, contents, end = {"__metadata__": {"format": "pt"}}, [], 0
    for name, tensor in tensors.items():
        data = tensor.data if isinstance(tensor, Raw) else tensor
        dtype = tensor.dtype if isinstance(tensor, Raw) else f"{data.dtype.kind.upper()}{8 * data.itemsize}"
        header[name] = {"dtype": dtype, "shape": data.shape, "data_offsets": [end, end := end + data.nbytes]}
        contents.append(data.tobytes())
    text = json.dumps(header).encode()
    path.write_bytes(b"".join([struct.pack("<Q", len(text)), text, *contents]))


# ---- Numbers ----


def small_floats(mantissa_bits, bias, count):
    """The magnitudes of the first `count` codes."""
    exponent, mantissa = np.divmod(np.arange(count), 2**mantissa_bits)
    return np.float32(((exponent > 0) + mantissa / 2**mantissa_bits) * 2.0 ** (np.maximum(exponent, 1) - bias))


E4M3, E5M2, E2M1 = small_floats(3, 7, 127), small_floats(2, 15, 124), small_floats(1, 1, 8)


def nearest(x, magnitudes, sign_bit):
    """The codes and their values."""
    index = np.searchsorted((magnitudes[1:] + magnitudes[:-1]) / 2, np.abs(x))
    return np.uint8(index + sign_bit * (x < 0)), np.where(x < 0, -magnitudes[index], magnitudes[index])


def by_group(reduction, w, group):
    """Of each group of so many rows and columns. None is all of them."""
    for axis, size in zip((-2, -1), group, strict=True):
        w = reduction.reduceat(w, np.arange(0, w.shape[axis], size or w.shape[axis]), axis=axis)
    return w


def spread(grid, group, shape):
    rows, columns = (np.arange(extent) // (size or extent) for extent, size in zip(shape[-2:], group, strict=True))
    return grid[..., rows, :][..., columns]


def pack(codes, bits):
    """Along the last axis, into words of 32 bits."""
    stream = np.unpackbits(np.uint8(codes)[..., None], axis=-1, count=bits, bitorder="little")
    stream = stream.reshape(*codes.shape[:-1], -1)
    stream = np.pad(stream, [(0, 0)] * (codes.ndim - 1) + [(0, -stream.shape[-1] % 32)])
    return np.ascontiguousarray(np.packbits(stream, axis=-1, bitorder="little")).view("<i4")


def whole_numbers(w, bits, group_len, symmetric, order=None):
    """Codes and zeros from 0, scales in F16, and their values. `order` lists the columns group by group."""
    order = np.arange(w.shape[-1]) if order is None else order
    w, group, top = w[..., order], (1, group_len), 2**bits - 1
    low, high = np.minimum(by_group(np.minimum, w, group), 0), np.maximum(by_group(np.maximum, w, group), 0)
    scales = np.float16((2 * np.maximum(high, -low) if symmetric else high - low) / top)
    zeros = np.full(low.shape, 2 ** (bits - 1)) if symmetric else np.round(-low / scales).clip(0, top)
    scale, zero = (spread(np.float32(grid), group, w.shape) for grid in (scales, zeros))
    codes, back = np.clip(np.round(w / scale) + zero, 0, top), np.argsort(order)
    return np.int32(codes)[..., back], np.int32(zeros), scales, ((codes - zero) * scale)[..., back]


def act_order(name, w, group_len):
    """An order of the columns, and the group of each."""
    order = np.random.RandomState(len(name) + sum(name.encode())).permutation(w.shape[-1])
    return order, np.int32(np.argsort(order) // group_len)


# ---- Formats ----


def fp8(name, w, group, suffix, magnitudes=E4M3, shape=None):
    scales = by_group(np.maximum, np.abs(w), group) / magnitudes[-1]
    if group == (1, 32):  # MXFP8
        exponents = np.ceil(np.log2(scales))
        scales, stored = 2**exponents, np.uint8(exponents + 127)
    else:
        stored = scales if shape is None else scales.reshape(shape)
    codes, values = nearest(w / spread(scales, group, w.shape), magnitudes, 128)
    parts = {name: Raw("F8_E4M3" if magnitudes is E4M3 else "F8_E5M2", codes), name + suffix: stored}
    return parts, values * spread(scales, group, w.shape)


def fp4(w, scales, group_len):
    scale = spread(scales, (1, group_len), w.shape)
    codes, values = nearest(w / scale, E2M1, 8)
    return codes[..., ::2] | codes[..., 1::2] << 4, values * scale


def nvfp4(name, w, is_modelopt):
    inverse = np.array([6 * 448 / np.abs(w).max()], np.float32)
    codes, scales = nearest(by_group(np.maximum, np.abs(w), (1, 16)) / 6 * inverse, E4M3, 128)
    pairs, values = fp4(w, scales * (1 / inverse), 16)
    parts = {f"{name}_scale": Raw("F8_E4M3", codes)}
    if not is_modelopt:
        return parts | {f"{name}_packed": pairs, f"{name}_global_scale": inverse}, values
    for_inputs = {name.removesuffix("weight") + "input_scale": np.ones((), np.float32)}
    return parts | {name: pairs, f"{name}_scale_2": (1 / inverse).reshape(())} | for_inputs, values


def mxfp4(name, w):
    exponents = np.ceil(np.log2(by_group(np.maximum, np.abs(w), (1, 32)) / 6))
    pairs, values = fp4(w, 2**exponents, 32)
    return {f"{name}_packed": pairs, f"{name}_scale": np.uint8(exponents + 127)}, values


def int8(name, w, symmetric):
    codes, zeros, scales, values = whole_numbers(w, 8, None, symmetric)
    parts = {name: np.int8(codes - 128), f"{name}_scale": scales}
    return parts | ({} if symmetric else {f"{name}_zero_point": np.int8(zeros - 128)}), values


def packed(name, w, bits, group_len, symmetric, ordered=False):
    order, groups = act_order(name, w, group_len) if ordered else (None, None)
    codes, zeros, scales, values = whole_numbers(w, bits, group_len, symmetric, order)
    parts = {"packed": pack(codes, bits), "scale": scales, "shape": np.array(w.shape), "g_idx": groups}
    parts["zero_point"] = None if symmetric else pack(zeros.swapaxes(-1, -2), bits).swapaxes(-1, -2)
    return {f"{name}_{key}": part for key, part in parts.items() if part is not None}, values


def gptq(name, w, bits, group_len, symmetric, ordered=False, version=1):
    size, stem = group_len or w.shape[1], name.removesuffix("weight")
    order, groups = act_order(name, w, size) if ordered else (None, np.arange(w.shape[1], dtype=np.int32) // size)
    codes, zeros, scales, values = whole_numbers(w, bits, group_len, symmetric, order)
    parts = {"qweight": pack(codes, bits).T, "qzeros": pack((zeros.T - (version == 1)) % 2**bits, bits)}
    return {stem + key: part for key, part in (parts | {"scales": scales.T, "g_idx": groups}).items()}, values


def awq(name, w, group_len):
    codes, zeros, scales, values = whole_numbers(w, 4, group_len, symmetric=False)
    evens_first = np.arange(len(w)).reshape(-1, 4, 2).swapaxes(1, 2).ravel()
    parts = {"qweight": pack(codes[evens_first].T, 4), "qzeros": pack(zeros[evens_first].T, 4), "scales": scales.T}
    return {name.removesuffix("weight") + key: part for key, part in parts.items()}, values


@dataclass
class Format:
    quantise: partial
    config: dict | None
    held_as: str  # In a converted file.


def compressed(layout, bits, kind="int", **weights):
    group = {"targets": ["Linear"], "weights": {"num_bits": bits, "type": kind} | weights}
    return {"quant_method": "compressed-tensors", "format": layout, "config_groups": {"group_0": group}}


def packed_format(held_as, bits, group_len, symmetric, **options):
    quantise = partial(packed, bits=bits, group_len=group_len, symmetric=symmetric, **options)
    weights = {"strategy": "group" if group_len else "channel", "group_size": group_len, "symmetric": symmetric}
    return Format(quantise, compressed("pack-quantized", bits, **weights), held_as)


def gptq_format(held_as, bits, group_len, symmetric, **options):
    config = {"quant_method": "gptq", "bits": bits, "group_size": group_len or -1, "sym": symmetric}
    config |= {"checkpoint_format": "gptq_v2"} if options.get("version") == 2 else {}
    return Format(partial(gptq, bits=bits, group_len=group_len, symmetric=symmetric, **options), config, held_as)


def fp8_format(config, group, suffix="_scale", **options):
    return Format(partial(fp8, group=group, suffix=suffix, **options), config, "Q8_0")


MODELOPT = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
FORMATS = {
    "fp8-block": fp8_format({"quant_method": "fp8", "weight_block_size": [128, 128]}, (128, 128), "_scale_inv"),
    "fp8-channel": fp8_format(compressed("float-quantized", 8, "float", strategy="channel"), (1, None)),
    "fp8-channel-vector": fp8_format({"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}, (1, None), shape=-1),
    "fp8-tensor": fp8_format({"quant_method": "fp8", "activation_scheme": "static"}, (None, None), shape=()),
    "fp8-e5m2": fp8_format({"quant_method": "fp8"}, (None, None), magnitudes=E5M2, shape=1),
    "mxfp8": fp8_format({"quant_method": "mxfp8", "weight_block_size": [1, 32]}, (1, 32), "_scale_inv"),
    "int8": Format(partial(int8, symmetric=True), compressed("int-quantized", 8, strategy="channel"), "Q8_0"),
    "int8-zeros": Format(partial(int8, symmetric=False), compressed("int-quantized", 8, symmetric=False), "Q8_0"),
    "packed4": packed_format("Q4_0", 4, 64, symmetric=True),
    "packed4-zeros": packed_format("Q4_1", 4, 64, symmetric=False),
    "packed4-order": packed_format("Q8_0", 4, 64, symmetric=True, ordered=True),
    "packed4-short-groups": packed_format("Q8_0", 4, 16, symmetric=True),
    "packed6-zeros": packed_format("Q8_0", 6, None, symmetric=False),
    "nvfp4": Format(partial(nvfp4, is_modelopt=False), compressed("nvfp4-pack-quantized", 4, "float"), "NVFP4"),
    "nvfp4-modelopt": Format(partial(nvfp4, is_modelopt=True), MODELOPT, "NVFP4"),
    "nvfp4-undeclared": Format(partial(nvfp4, is_modelopt=True), None, "NVFP4"),
    "mxfp4": Format(partial(mxfp4), compressed("mxfp4-pack-quantized", 4, "float"), "MXFP4"),
    "gptq4": gptq_format("Q4_0", 4, 128, symmetric=True),
    "gptq4-zeros": gptq_format("Q4_1", 4, 32, symmetric=False),
    "gptq4-v2": gptq_format("Q4_1", 4, None, symmetric=False, version=2),
    "gptq4-order": gptq_format("Q8_0", 4, 64, symmetric=False, ordered=True),
    "gptq2-zeros": gptq_format("Q4_0", 2, 32, symmetric=False),
    "gptq3": gptq_format("Q4_0", 3, 64, symmetric=True),
    "gptq3-zeros": gptq_format("Q4_0", 3, 64, symmetric=False),
    "gptq8": gptq_format("Q8_0", 8, 128, symmetric=True),
    "awq": Format(partial(awq, group_len=64), {"quant_method": "awq", "bits": 4, "group_size": 64}, "Q4_1"),
}


# ---- Folders ----


def is_projection(name, w):
    return w.ndim > 1 and w.shape[-2] % 8 == 0 and re.search(r"(_proj\w*|\.w[123])(\.weight)?$", name) is not None


def quantise(weights, format, chosen=is_projection):
    """The tensors to store, and the weights that they stand for."""
    stored, exact = {}, {}
    for name, w in weights.items():
        parts, exact[name] = FORMATS[format].quantise(name, w) if chosen(name, w) else ({name: w}, w)
        stored |= parts
    return stored, exact


def write_stored(name, parent, format, stored, **settings):
    config = FORMATS[format].config
    folder = write_folder(name, parent, {}, **({"quantization_config": config} if config else {}) | settings)
    save_safetensors(stored, folder / "model.safetensors")
    return folder


def write_twins(name, parent, format, weights=None, chosen=is_projection, **settings):
    """A tiny model's quantised folder, and one of floats with the same weights."""
    stored, exact = quantise(weights or make_weights(CONFIGS[name] | settings), format, chosen)
    exact = {key: np.ascontiguousarray(w) for key, w in exact.items()}
    twin = write_folder(name, parent / "floats", exact, **settings)
    return write_stored(name, parent / "quantised", format, stored, **settings), twin
