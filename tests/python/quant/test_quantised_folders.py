"""Quantised folders, against twins that hold the same weights as floats."""

import json
import random

import numpy as np
import pytest
from files import assert_refused, read_tensors, stored, values_of
from forward import F32_CACHE, convert, logits
from harness import cria
from quantised_folders import (
    FORMATS,
    Raw,
    compressed,
    is_projection,
    quantise,
    save_safetensors,
    write_stored,
    write_twins,
)
from tiny_models import CONFIGS, TOKENS, write_folder, write_json
from tiny_weights import make_weights

# The last block of 128 is short, in rows and in columns.
SIZES = {"intermediate_size": 192, "num_hidden_layers": 1}
ROUNDED_AGAIN = ("fp8", "mxfp8", "int8-zeros", "packed4-order", "packed4-short-groups", "gptq4-order")
DOWN = "model.layers.0.mlp.down_proj"


def as_it_is(folder):
    cria("convert", folder, folder / "held.gguf", "-t", 2)
    return folder / "held.gguf"


def weights_in(path):
    """Each tensor's values, times the scales of NVFP4's matrices."""
    values = {name: values_of(tensor).astype(np.float64) for name, tensor in read_tensors(path).items()}
    for name in [name for name in values if name.endswith(".scale") and "gate_inp" not in name]:
        weight = name.replace(".scale", ".weight")
        values[weight] = (values[weight].T * values.pop(name)).T
    return values


def errors(path, twin):
    """Of each tensor, as a share of its root mean square."""
    got, want = weights_in(path), weights_in(convert(twin, twin / "exact.gguf", "F32"))
    assert got.keys() == want.keys()
    return {name: np.linalg.norm(got[name] - w) / np.linalg.norm(w) for name, w in want.items()}


def types_in(path):
    return {name: tensor.tensor_type.name for name, tensor in read_tensors(path).items()}


def run(model, *flags):
    return logits(model, *F32_CACHE, "-t", 1, *flags, tokens=TOKENS[:20])


def assert_computes_like(folder, twin):
    """Products with quantised weights round their inputs to 8 bits, so the measure is what Q8_0 does to the twin."""
    got, want, rounded = run(folder), run(twin), run(twin, "--quant", "Q8_0")
    assert np.median(np.abs(got - want)) < 1.5 * np.median(np.abs(rounded - want))
    return got


def most_error(format):
    if format.startswith(ROUNDED_AGAIN):
        return 8e-3
    return {"Q4_1": 1.5e-3, "NVFP4": 1e-7}.get(FORMATS[format].held_as, 0)


QUICK = ["fp8-block", "fp8-tensor", "int8", "packed4-zeros", "nvfp4", "gptq4", "gptq3-zeros", "gptq4-order", "awq"]


@pytest.mark.parametrize("format", [f if f in QUICK else pytest.param(f, marks=pytest.mark.full) for f in FORMATS])
def test_a_format_is_read_exactly_and_held_in_blocks(format, tmp_path):
    folder, twin = write_twins("llama", tmp_path, format, **SIZES)
    assert max(errors(convert(folder, tmp_path / "wide.gguf", "F32"), twin).values()) <= 1e-7 * ("nvfp4" in format)
    held = as_it_is(folder)
    assert max(errors(held, twin).values()) <= most_error(format)
    assert list(types_in(held).values()).count(FORMATS[format].held_as) == 7
    got = assert_computes_like(folder, twin)
    assert np.array_equal(got, run(held)) != format.endswith("order")


HEADS_OF_64 = {"linear_value_head_dim": 64}


@pytest.mark.parametrize(
    ("name", "format", "settings", "tensor", "held_as"),
    [
        pytest.param("phi3", "awq", SIZES, "blk.0.attn_qkv", "Q4_1", marks=pytest.mark.full),
        pytest.param("mixtral", "gptq4", SIZES, "blk.0.ffn_down_exps", "Q4_0", marks=pytest.mark.full),
        ("qwen3moe", "awq", SIZES, "blk.0.ffn_up_exps", "Q4_1"),
        pytest.param("qwen3moe", "fp8-block", SIZES, "blk.0.ffn_up_exps", "Q8_0", marks=pytest.mark.full),
        pytest.param("qwen3moe", "gptq4-order", SIZES, "blk.0.ffn_up_exps", "Q8_0", marks=pytest.mark.full),
        ("qwen3moe", "nvfp4-modelopt", SIZES, "blk.0.ffn_gate_exps", "NVFP4"),
        # The experts are stored stacked, and are then cut in halves.
        ("qwen35moe", "packed4-zeros", {}, "blk.0.ffn_up_exps", "Q4_1"),
        pytest.param("qwen35moe", "fp8-channel", {}, "blk.0.ffn_up_exps", "Q8_0", marks=pytest.mark.full),
        pytest.param("qwen35moe", "nvfp4", {}, "blk.0.ffn_up_exps", "NVFP4", marks=pytest.mark.full),
        # This matrix has its columns moved by heads, which may split a block.
        ("qwen35", "gptq4", {}, "blk.0.ssm_out", "Q4_0"),
        pytest.param("qwen35", "gptq4-order", {}, "blk.0.ssm_out", "Q8_0", marks=pytest.mark.full),
        pytest.param("qwen35", "nvfp4", HEADS_OF_64, "blk.0.ssm_out", "NVFP4", marks=pytest.mark.full),
        ("qwen35", "nvfp4", {}, "blk.0.ssm_out", "Q8_0"),
    ],
)
def test_beneath_an_architecture_s_transforms(name, format, settings, tensor, held_as, tmp_path):
    folder, twin = write_twins(name, tmp_path, format, **settings)
    held = as_it_is(folder)
    types = types_in(held)
    assert types[f"{tensor}.weight"] == held_as
    for key, error in errors(held, twin).items():
        assert error <= (8e-3 if types[key] == "Q8_0" else most_error(format)), key
    assert_computes_like(folder, twin)


def test_gemma_4_s_scales_of_experts_join_those_of_nvfp4(tmp_path):
    weights = make_weights(CONFIGS["gemma4-26b"])
    for name in [name for name in weights if ".experts." in name]:
        at, fused = name.rsplit(".", 1)
        for expert, w in enumerate(weights.pop(name)):
            parts = {"down": w} if fused == "down_proj" else dict(zip(("gate", "up"), np.split(w, 2), strict=True))
            weights |= {f"{at}.{expert}.{part}_proj.weight": matrix for part, matrix in parts.items()}
    folder, twin = write_twins("gemma4-26b", tmp_path, "nvfp4", weights, is_expert)
    assert max(errors(as_it_is(folder), twin).values()) < 2e-7
    assert types_in(folder / "held.gguf")["blk.0.ffn_down_exps.weight"] == "NVFP4"
    assert_computes_like(folder, twin)


def is_expert(name, _):
    return ".experts." in name


@pytest.mark.parametrize("format", ["gptq4", "nvfp4"])
def test_experts_of_which_one_was_left_alone(format, tmp_path):
    folder, twin = write_twins("qwen3moe", tmp_path, format, chosen=lambda n, w: is_expert(n, w) and ".3." not in n)
    assert max(errors(as_it_is(folder), twin).values()) < 8e-3
    assert types_in(folder / "held.gguf")["blk.0.ffn_down_exps.weight"] == "Q8_0"


@pytest.mark.full
@pytest.mark.parametrize("format", ["fp8-block", "gptq3-zeros", "gptq4-order", "awq", "nvfp4"])
def test_matrices_larger_than_the_pieces_and_bands_that_are_read_at_once(format, tmp_path):
    sizes = SIZES | {"hidden_size": 64, "head_dim": 32, "intermediate_size": 33024}
    chosen = "up_proj" if format == "gptq3-zeros" else "down_proj"
    folder, twin = write_twins("llama", tmp_path, format, chosen=lambda name, _: chosen in name, **sizes)
    assert max(errors(as_it_is(folder), twin).values()) <= most_error(format)
    assert_computes_like(folder, twin)


def test_the_shards_of_a_table_share_one_scale(tmp_path):
    exact = make_weights(CONFIGS["qwen4exp"])
    shards = [name for name in exact if ".shard_" in name]
    table, ends = shards[0].split(".shard_")[0] + ".weight", np.cumsum([len(exact[name]) for name in shards])[:-1]
    parts, values = FORMATS["fp8-tensor"].quantise(table, np.concatenate([exact[name] for name in shards]))
    codes = [Raw("F8_E4M3", piece) for piece in np.split(parts.pop(table).data, ends)]
    folder = write_stored("qwen4exp", tmp_path, "fp8-tensor", exact | parts | dict(zip(shards, codes, strict=True)))
    twin = write_folder("qwen4exp", tmp_path / "twin", exact | dict(zip(shards, np.split(values, ends), strict=True)))
    assert len(shards) > 1 and np.array_equal(run(folder, "--quant", "F32"), run(twin))


def test_another_type_is_made_from_the_exact_weights(tmp_path):
    folder, twin = write_twins("llama", tmp_path, "fp8-block", **SIZES)
    assert stored(convert(folder, tmp_path / "a.gguf", "Q4_0")) == stored(convert(twin, tmp_path / "b.gguf", "Q4_0"))


def test_act_order_runs_as_its_converted_file_if_a_type_is_asked_for(tmp_path):
    folder, _ = write_twins("llama", tmp_path, "gptq4-order", **SIZES)
    assert np.array_equal(run(folder, "--quant", "Q8_0"), run(convert(folder, tmp_path / "m.gguf", "Q8_0")))
    assert np.array_equal(run(folder, "-ub", 3, "-t", 2), run(folder))


def write_changed(parent, format, changes):
    """None removes a part of the down projection, and a function changes it."""
    tensors, _ = quantise(make_weights(CONFIGS["llama"] | SIZES), format)
    for part, change in changes.items():
        name = f"{DOWN}.{part}"
        tensors[name] = change(tensors[name]) if callable(change) else change
    return write_stored("llama", parent, format, {k: t for k, t in tensors.items() if t is not None}, **SIZES)


@pytest.mark.parametrize(
    ("format", "changes"),
    [
        ("gptq4", {"bias": np.zeros(128, np.float16)}),
        ("gptq4", {"g_idx": None}),
        ("packed4", {"weight_g_idx": np.full(192, -1, np.int32), "weight_zero_point": np.zeros((128, 3), np.int8)}),
        ("packed4", {"weight_shape": None}),
        ("fp8-tensor", dict.fromkeys(["input_scale", "activation_scale", "k_scale"], np.ones(1, np.float32))),
    ],
)
def test_parts_that_change_nothing(format, changes, tmp_path):
    changed, plain = write_changed(tmp_path / "a", format, changes), write_changed(tmp_path / "b", format, {})
    assert stored(as_it_is(changed)) == stored(as_it_is(plain))


def test_a_bias_that_is_not_zero_stays(tmp_path):
    folder, twin = write_twins("llama-biases", tmp_path, "gptq4", **SIZES)
    assert max(errors(as_it_is(folder), twin).values()) == 0


def attempt(folder):
    return cria("logits", "-m", folder, "--tokens", "3,4", "-o", "/dev/null", "-t", 1, check=False)


@pytest.mark.parametrize(
    ("format", "part", "change", "words"),
    [
        ("fp8-block", "weight_scale_inv", None, "scales are missing"),
        ("fp8-block", "weight_scale_inv", np.ones((1, 5), np.float32), "does not fit"),
        ("fp8-block", "weight_scale_inv", np.ones((0, 2), np.float32), "does not fit"),
        ("fp8-block", "weight_scale_inv", np.ones((1, 2), np.int32), "does not fit"),
        ("fp8-channel-vector", "weight_scale", np.ones(64, np.float32), "does not fit"),
        ("fp8-block", "pre_quant_scale", np.ones(192, np.float32), "unknown tensor"),
        ("int8-zeros", "weight_zero_point", np.ones((64, 1), np.int8), "does not fit"),
        ("packed4", "weight_scale", None, "is missing"),
        ("packed4", "weight_packed", lambda words: words[:, :-1], "does not fit"),
        ("packed4", "weight", np.ones((128, 192), np.float32), "both quantised and not"),
        ("packed4-zeros", "weight_zero_point", lambda words: words[:-1], "does not fit"),
        ("nvfp4", "weight_global_scale", None, "is missing"),
        ("nvfp4", "weight_global_scale", np.zeros(1, np.float32), "not finite"),
        ("nvfp4-modelopt", "weight_scale_2", np.ones(2, np.float32), "does not fit"),
        ("nvfp4-modelopt", "weight_scale", lambda scales: Raw(scales.dtype, scales.data[:, :6]), "does not fit"),
        ("gptq4", "qzeros", None, "is missing"),
        ("gptq4", "qzeros", lambda words: words[:, :8], "does not fit"),
        ("gptq4", "qweight", lambda words: words[:, :64], "does not fit"),
        ("gptq4", "g_idx", lambda groups: groups[:-1], "does not fit"),
        ("gptq4", "g_idx", lambda groups: groups + 1, "does not deal"),
        ("gptq4", "g_idx", lambda groups: 1 - groups, "does not deal"),
        ("awq", "qweight", lambda words: words.T, "does not fit"),
    ],
)
def test_a_part_that_does_not_fit_is_named(format, part, change, words, tmp_path):
    assert_refused(attempt(write_changed(tmp_path, format, {part: change})), f"{DOWN}.", words)


@pytest.mark.full
@pytest.mark.parametrize("format", [*QUICK, "mxfp8", "mxfp4", "nvfp4-undeclared", "int8-zeros", "packed4-order"])
def test_no_type_or_shape_of_a_part_crashes(format, tmp_path):
    tensors, dice = quantise(make_weights(CONFIGS["llama"] | SIZES), format)[0], random.Random(format)
    folder = write_stored("llama", tmp_path, format, tensors, **SIZES)
    parts = [name for name in tensors if name.startswith(DOWN)]
    for _ in range(30):
        name = dice.choice(parts)
        shape = list((tensors[name].data if isinstance(tensors[name], Raw) else tensors[name]).shape)
        place = dice.randrange(len(shape) + 1)
        shape[place : place + dice.randrange(2)] = dice.sample([0, 1, 1, 2, 3, 12, 128, 192], dice.randrange(2))
        noise = np.random.RandomState(0).randint(0, 4, shape)
        changed = dice.choice([Raw("F8_E4M3", np.uint8(noise)), *(noise.astype(t) for t in ("i1", "i4", "i8", "f2"))])
        save_safetensors(tensors | {name: changed}, folder / "model.safetensors")
        if (done := attempt(folder)).returncode:
            assert_refused(done)


ROTATION = {"config_groups": {"R4": {"apply": [{"location": "weight_input"}, {"location": "input"}]}}}


@pytest.mark.parametrize(
    ("format", "config", "words"),
    [
        ("gptq4", {"quant_method": "bitsandbytes"}, 'quant_method "bitsandbytes"'),
        ("gptq4", {"quant_method": None}, "no quant_method"),
        ("gptq4", {"quant_method": "fp8"}, "does not say how to read"),
        ("gptq4", {"checkpoint_format": "marlin"}, 'checkpoint_format "marlin"'),
        ("gptq4", {"bits": 5}, "bits is 5"),
        ("gptq4", {"bits": 8}, "qzeros has a type or a shape"),
        ("awq", {"version": "gemv"}, 'version "gemv"'),
        ("packed4", {"format": "marlin-24"}, 'format "marlin-24"'),
        ("packed4", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        ("packed4", {"transform_config": ROTATION}, "R4 rotates activations"),
        ("packed4", compressed("pack-quantized", 8), "weight_packed has a type or a shape"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(format, config, words, tmp_path):
    folder = write_changed(tmp_path, format, {})
    settings = json.loads((folder / "config.json").read_text())
    write_json(folder / "config.json", settings | {"quantization_config": FORMATS[format].config | config})
    assert_refused(attempt(folder), words)


def test_gptq_may_give_some_matrices_more_bits(tmp_path):
    weights = make_weights(CONFIGS["llama"] | SIZES)
    tensors, _ = quantise(weights, "gptq8", lambda name, _: name.startswith(DOWN))
    tensors, _ = quantise(tensors, "gptq4", lambda name, w: name.endswith(".weight") and is_projection(name, w))
    config = FORMATS["gptq4"].config | {"dynamic": {r"+:.*down_proj": {"bits": 8}}}
    types = types_in(as_it_is(write_stored("llama", tmp_path, "gptq4", tensors, quantization_config=config, **SIZES)))
    assert (types["blk.0.ffn_down.weight"], types["blk.0.ffn_up.weight"]) == ("Q8_0", "Q4_0")


@pytest.mark.parametrize(("format", "values_as"), [("fp8-block", "Q8_0"), ("packed4", "Q4_0")])
def test_a_latents_matrices_are_cut_from_a_quantised_one(format, values_as, tmp_path):
    """DeepSeek publishes FP8. The keys' half is transposed, so it alone cannot keep its codes."""
    folder, twin = write_twins("deepseek-v3", tmp_path, format)
    held = as_it_is(folder)
    assert max(errors(held, twin).values()) <= 8e-3
    assert [types_in(held)[f"blk.1.attn_{part}_b.weight"] for part in "kv"] == ["Q8_0", values_as]
