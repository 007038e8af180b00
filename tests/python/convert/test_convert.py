"""Quantising and converting, against the gguf package and llama.cpp."""

import json
import shutil
import subprocess
import time
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np
import pytest
from files import (
    assert_refused,
    limit_file_size,
    read_keys,
    read_tensors,
    run_on_small_disk,
    stored,
    values_of,
    write_gguf,
)
from forward import logits, mean_kl
from harness import CRIA, cria, download, run
from safetensors.numpy import load_file
from tiny_models import FULL, write_folder

TYPE = gguf.GGMLQuantizationType
MIXES = ["F32", "F16", "BF16", "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q4_0"]
LICENCES = Path("/usr/share/common-licenses")


def weights(*shape):
    """Heavy-tailed, as trained ones are."""
    return (np.random.default_rng(1).standard_t(6, shape) * 0.02).astype("f4")


def convert(source, mix, *flags):
    out = source.with_name(f"{source.stem}-{mix}.gguf")
    cria("convert", source, out, "--quant", mix, *flags)
    return out


def encode(tmp_path, matrix, mix):
    return read_tensors(convert(write_gguf(tmp_path / "m.gguf", {"m.weight": matrix}), mix))["m.weight"]


@pytest.mark.parametrize(
    "mix, kind",
    [("F16", "F16"), ("bf16", "BF16"), ("Q8_0", "Q8_0"), ("Q4_0", "Q4_0"), ("Q4_K_M", "Q5_0"), ("Q5_K_M", "Q5_1")],
)
def test_types_without_a_search_have_the_reference_bytes(tmp_path, mix, kind):
    matrix = weights(200, 2080)
    matrix[:100] = gguf.dequantize(gguf.quantize(matrix[:100], TYPE.BF16), TYPE.BF16)  # Coarse values make ties.
    matrix[0], matrix[1], matrix[2, ::2], matrix[2, 1::2] = 0, 3, -1, 1
    tensor = encode(tmp_path, matrix, mix)
    assert tensor.tensor_type.name == kind
    assert tensor.data.tobytes() == gguf.quantize(matrix, tensor.tensor_type).tobytes()


@pytest.mark.parametrize("mix, n_steps, group_len", [("Q4_K_M", 15, 32), ("Q5_K_M", 31, 32), ("Q6_K", 63, 16)])
def test_the_search_beats_plain_rounding_with_exact_scales(tmp_path, mix, n_steps, group_len):
    matrix = weights(100, 2048)
    groups = matrix.reshape(-1, group_len)
    if mix == "Q6_K":
        origin, step = 0, abs(groups).max(1, keepdims=True) / 32
    else:
        origin, step = groups.min(1, keepdims=True), np.ptp(groups, axis=1, keepdims=True) / n_steps
    rounded = np.round((groups - origin) / step) * step + origin
    tensor = encode(tmp_path, matrix, mix)
    assert tensor.tensor_type.name == mix[:4]
    assert np.mean((values_of(tensor) - matrix) ** 2) < 0.9 * np.mean((rounded - groups) ** 2)


@pytest.mark.parametrize("mix", MIXES)
def test_unusual_rows(tmp_path, mix):
    row = weights(256)
    matrix = np.stack([row * 0, row * 0 + 1, row * 0 - 1, abs(row), -abs(row), row + 5, row * 1e5, row * 1e-38])
    error = abs(values_of(encode(tmp_path, matrix, mix)) - matrix).max(1)
    assert (error <= 0.13 * abs(matrix).max(1) + 1e-30).all(), error


def layered_model(path, n_layers=16, width=256, n_experts=0, tied=True):
    matrices = ["attn_k", "attn_v", "attn_output", "ffn_up", "ffn_gate_inp"]
    tensors = {"token_embd.weight": weights(2, width)} | ({} if tied else {"output.weight": weights(2, width)})
    for layer in sorted(range(n_layers), key=str):
        tensors |= {f"blk.{layer}.{name}.weight": weights(2, width) for name in matrices}
        down = {"ffn_down_exps": weights(n_experts, 2, width)} if n_experts else {"ffn_down": weights(2, width)}
        tensors |= {f"blk.{layer}.{name}.weight": tensor for name, tensor in down.items()}
        tensors[f"blk.{layer}.attn_norm.weight"] = weights(width)

    def describe(writer):
        writer.add_block_count(n_layers)
        writer.add_context_length(8)
        writer.add_embedding_length(width)
        writer.add_feed_forward_length(width)
        writer.add_head_count(4)
        writer.add_head_count_kv(2)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_expert_count(n_experts)
        writer.add_expert_used_count(min(n_experts, 2))

    return write_gguf(path, tensors, describe)


def types_in(path):
    return {name: tensor.tensor_type.name for name, tensor in read_tensors(path).items()}


def test_the_mix_favours_half_the_layers(tmp_path):
    out = convert(layered_model(tmp_path / "m.gguf"), "Q4_K_M")
    favoured = {f"blk.{i}.{name}.weight" for i in (0, 1, 4, 7, 10, 13, 14, 15) for name in ("attn_v", "ffn_down")}
    for name, kind in types_in(out).items():
        usual = "F32" if "norm" in name or "gate_inp" in name else "Q4_K"
        assert kind == ("Q6_K" if name in favoured | {"token_embd.weight"} else usual), name
    assert read_keys(out)["general.file_type"][1] == gguf.LlamaFileType.MOSTLY_Q4_K_M


def test_quantised_sources(tmp_path):
    matrix = weights(4, 2048)
    tensors = {f"{kind.name}.weight": (gguf.quantize(matrix, kind), kind) for kind in (TYPE.Q8_0, TYPE.MXFP4)}
    source = write_gguf(tmp_path / "m.gguf", tensors)
    assert b"already quantised" in cria("convert", source, tmp_path / "out.gguf", "--quant", "Q6_K").stderr
    assert types_in(tmp_path / "out.gguf") == {"Q8_0.weight": "Q6_K", "MXFP4.weight": "MXFP4"}
    for name, tensor in read_tensors(convert(tmp_path / "out.gguf", "F32")).items():
        assert np.array_equal(tensor.data, values_of(read_tensors(tmp_path / "out.gguf")[name]))


def test_threads_and_batches_change_nothing(tmp_path):
    matrix = weights(3, 1500, 512)
    source = write_gguf(tmp_path / "m.gguf", {"m.weight": matrix.astype("f2")})
    assert np.array_equal(read_tensors(convert(source, "F32", "-t", 5))["m.weight"].data, matrix.astype("f2"))
    assert len({convert(source, "Q4_K_M", "-t", n_threads).read_bytes() for n_threads in (1, 5)}) == 1


@pytest.mark.parametrize(
    "mix, value", [(mix, value) for mix in MIXES for value in (np.nan, -np.inf)] + [(mix, 3e38) for mix in MIXES[3:]]
)
def test_a_broken_weight_is_refused_and_the_old_file_stays(tmp_path, mix, value):
    matrix = weights(4, 256)
    matrix[3, 77] = value
    source, out = write_gguf(tmp_path / "m.gguf", {"m.weight": matrix}), tmp_path / "out.gguf"
    out.write_text("old")
    assert_refused(cria("convert", source, out, "--quant", mix, check=False), "m.weight", "NaN")
    assert out.read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_mistakes(tmp_path):
    source = write_gguf(tmp_path / "m.gguf", {"m.weight": weights(4, 256)})
    assert_refused(cria("convert", source, tmp_path / "o", "--quant", "Q4_K", check=False), '"Q4_K"', ", ".join(MIXES))
    assert_refused(cria("convert", source, source, check=False), "another name")
    assert_refused(cria("convert", source, tmp_path, check=False), "name a file")
    assert_refused(cria("convert", source, tmp_path / "no" / "o", check=False), "check the path")
    assert list(tmp_path.iterdir()) == [source]


def test_a_full_disk(tmp_path):
    source, disk = write_gguf(tmp_path / "m.gguf", {"m.weight": weights(256, 256)}), tmp_path / "disk"
    disk.mkdir()
    command = [CRIA, "convert", source, disk / "out.gguf"]
    assert_refused(subprocess.run(command, capture_output=True, preexec_fn=limit_file_size(100_000)), "free some space")
    assert not list(disk.iterdir())
    done = run_on_small_disk(disk, "100k", *command)
    assert_refused(done, disk / "out.gguf", "No space left", "free some space")
    assert not done.stdout


def test_a_killed_conversion_leaves_nothing(smol, tmp_path):
    process = subprocess.Popen([CRIA, "convert", smol, tmp_path / "out.gguf", "--quant", "Q4_K_M", "-t", "1"])
    while process.poll() is None and "wchar: 0\n" in Path(f"/proc/{process.pid}/io").read_text():
        time.sleep(0.005)
    process.kill()
    assert process.wait() == -9 and not list(tmp_path.iterdir())


# ---- With llama.cpp ----


def llama_quantize(llama_cpp, source, mix):
    out = source.with_name(f"{source.stem}-llama-{mix}.gguf")
    run(llama_cpp / "build/bin/llama-quantize", source, out, mix)
    return out


@pytest.mark.full
@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize(
    "shape", [{}, {"width": 96}, {"tied": False, "n_layers": 5}, {"n_experts": 8}, {"n_experts": 4}, {"n_layers": 80}]
)
def test_each_tensor_gets_the_type_that_llama_quantize_gives(llama_cpp, tmp_path, mix, shape):
    source = layered_model(tmp_path / "m.gguf", **shape)
    ours, theirs = convert(source, mix), llama_quantize(llama_cpp, source, mix)
    assert types_in(ours) == types_in(theirs)
    assert read_keys(ours) == read_keys(theirs)


@pytest.mark.full
@pytest.mark.parametrize("mix", ["F16", "Q8_0", "Q4_0", "Q4_K_M"])
def test_each_engine_runs_the_other_s_file(llama_cpp, smol, tmp_path, mix):
    source, prompt = tmp_path / "smol.gguf", "One, two, three, four,"
    cria("convert", smol, source)
    ours, theirs = convert(source, mix), llama_quantize(llama_cpp, source, mix)
    flags = ["-p", prompt, "-n", 3, "--temp", 0, "-c", 256]
    assert b"five, six" in run(llama_cpp / "build/bin/llama-completion", "-m", ours, "-no-cnv", *flags).stdout
    assert b"five, six" in cria("run", "-m", theirs, "--raw", *flags).stdout


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    source = tmp_path_factory.mktemp("gpt2") / "gpt2.gguf"
    cria("convert", download("openai-community/gpt2"), source, "--quant", "F32")
    yield source
    shutil.rmtree(source.parent)


@pytest.fixture(scope="module")
def exact_logits(gpt2):
    """Of twelve passages of 256 tokens, from four licences and from two pages of Python's own documentation."""
    texts = [(LICENCES / name).read_bytes() for name in ("GPL-3", "Apache-2.0", "GFDL-1.3", "Artistic")]
    texts += [topics[name].encode() for name in ("execmodel", "types")]
    ids = [json.loads(cria("tokenize", "-m", gpt2, stdin=b" ".join(text.split())).stdout) for text in texts]
    passages = [tokens[start : start + 256] for tokens in ids for start in (100, 600)]
    return [(tokens, logits(gpt2, tokens=tokens)) for tokens in passages]


@pytest.mark.full
@pytest.mark.parametrize("mix", ["F16", "BF16", "Q8_0", "Q4_0"])
def test_mixes_without_a_search_have_llama_quantize_s_bytes(llama_cpp, gpt2, mix):
    ours, theirs = stored(convert(gpt2, mix)), stored(llama_quantize(llama_cpp, gpt2, mix))
    different = {name for name in theirs if ours[name] != theirs[name]}
    assert ours.keys() == theirs.keys() and different == ({"token_embd.weight"} if mix == "Q4_0" else set())


@pytest.mark.full
@pytest.mark.parametrize("mix", ["Q6_K", "Q5_K_M", "Q4_K_M", "Q4_0"])
@pytest.mark.parametrize("widened", [False, True])
def test_the_search_loses_no_more_than_llama_quantize(llama_cpp, gpt2, exact_logits, mix, widened):
    """Widening to F32 takes away what rounding the activations loses."""
    files = [convert(gpt2, mix), llama_quantize(llama_cpp, gpt2, mix)]
    assert types_in(files[0]) == types_in(files[1])
    if widened:
        files = [convert(file, "F32") for file in files]
    ours, theirs = (
        np.array([mean_kl(exact, logits(file, tokens=ids)) for ids, exact in exact_logits]) for file in files
    )
    for file in files:
        file.unlink()
    ratio, noise = np.array([ours.mean(), np.std(ours - theirs, ddof=1) / len(ours) ** 0.5]) / theirs.mean()
    print(f"{mix}, {widened=}: {ours.mean():.4f} against {theirs.mean():.4f}, ratio {ratio:.3f} ± {noise:.3f}")
    assert ratio <= 1.05


@pytest.mark.parametrize("name", ["gpt-oss", "gpt-oss-mxfp4"])
def test_experts_larger_than_the_pieces_that_are_read_at_once(tmp_path, name):
    """Rows pass 4,096 values, and a transposed matrix takes three bands of columns."""
    settings = {"intermediate_size": 4224, "num_local_experts": 3, "num_hidden_layers": 1, "layer_types": [FULL]}
    folder = write_folder(name, tmp_path, **settings)
    cria("convert", folder, tmp_path / "m.gguf", "--quant", "F32", "-t", 2)
    got, given = read_tensors(tmp_path / "m.gguf"), load_file(folder / "model.safetensors")

    def matrices(part):
        at = f"model.layers.0.mlp.experts.{part}"
        if at in given:
            return given[at].transpose(0, 2, 1)
        codes = np.stack([given[f"{at}_blocks"] & 15, given[f"{at}_blocks"] >> 4], -1)
        values = np.where(codes & 8, -1, 1) * np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7]
        return (values * 2.0 ** (given[f"{at}_scales"][..., None, None] - 127.0)).reshape(*codes.shape[:2], -1)

    assert np.array_equal(got["blk.0.ffn_up_exps.weight"].data, matrices("gate_up_proj")[:, 1::2])
    assert np.array_equal(got["blk.0.ffn_down_exps.weight"].data, matrices("down_proj"))
    biases = given["model.layers.0.mlp.experts.gate_up_proj_bias"]
    assert np.array_equal(got["blk.0.ffn_up_exps.bias"].data, biases[:, 1::2])
