"""The readers and the writer, against the gguf and safetensors packages."""

import json
import struct

import gguf
import numpy as np
import pytest
from files import assert_refused, read_keys, read_tensors, stored, write_gguf
from harness import cria, tool
from safetensors.numpy import save, save_file

KIND = gguf.GGUFValueType
NUMBERS = {
    KIND.UINT8: [0, 255],
    KIND.INT8: [-128, 127],
    KIND.UINT16: [0, 65535],
    KIND.INT16: [-32768, 32767],
    KIND.UINT32: [0, 2**32 - 1],
    KIND.INT32: [-(2**31), 2**31 - 1],
    KIND.UINT64: [0, 2**64 - 1],
    KIND.INT64: [-(2**63), 2**63 - 1],
    KIND.FLOAT32: [0.1, -3e38],
    KIND.FLOAT64: [0.1, -1e300],
    KIND.BOOL: [False, True],
    KIND.STRING: ["", "é\0\x1b[2J\n" * 40],
}


def add_every_kind(writer):
    for kind, values in NUMBERS.items():
        writer.add_key_value(f"one.{kind.name}", values[1], kind)
        writer.add_key_value(f"many.{kind.name}", values, KIND.ARRAY, sub_type=kind)


def some_tensors():
    random = np.random.default_rng(1)
    shapes = {"f4": (7,), "f2": (3, 5), "f8": (2, 3, 4), "i1": (1, 2, 3, 5), "i2": (3,), "i4": (2, 2), "i8": (1, 9)}
    return {f"t.{kind}": (random.normal(size=shape) * 20).astype(kind) for kind, shape in shapes.items()}


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "a modèl"
    path.mkdir()
    return path


def repack(source, **options):
    out = source.parent / "out.gguf"
    done = tool("repack", source, out, **options)
    assert out.exists() == (done.returncode == 0)
    return out if done.returncode == 0 else done


def test_a_gguf_file_is_written_back_byte_for_byte(folder):
    blocks = gguf.quantize(np.ones((3, 64), "f4"), gguf.GGMLQuantizationType.Q5_1)
    tensors = some_tensors() | {"blocks": (blocks, gguf.GGMLQuantizationType.Q5_1)}
    source = write_gguf(folder / "in.gguf", tensors, add_every_kind)
    assert repack(source).read_bytes() == source.read_bytes()


@pytest.mark.parametrize("alignment", [8, 4096])
def test_another_alignment(folder, alignment):
    source = write_gguf(folder / "in.gguf", some_tensors(), lambda writer: writer.add_custom_alignment(alignment))
    assert stored(repack(source)) == stored(source)


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_a_split_file_equals_the_whole(folder, small_first_shard):
    whole = write_gguf(folder / "whole.gguf", some_tensors(), add_every_kind)
    write_gguf(
        folder / "m.gguf", some_tensors(), add_every_kind, split_max_tensors=3, small_first_shard=small_first_shard
    )
    assert repack(next(folder.glob("m-00001-*"))).read_bytes() == whole.read_bytes()


def test_mistakes_with_split_files(folder):
    write_gguf(folder / "m.gguf", some_tensors(), split_max_tensors=3)
    first, second, third = sorted(folder.iterdir())
    assert_refused(repack(second, check=False), "part 2 of 3", "-00001-of-00003.gguf")
    (folder / "renamed.gguf").write_bytes(first.read_bytes())
    assert_refused(repack(folder / "renamed.gguf", check=False), "part 1 of 3", "original names")
    third.write_bytes(third.read_bytes()[:-40])
    assert_refused(repack(first, check=False), third, "cut short")
    third.write_bytes(second.read_bytes())
    assert_refused(repack(first, check=False), third, "twice")
    third.unlink()
    assert_refused(repack(first, check=False), third, "missing", "all 3 parts")


def test_a_cut_file_gives_both_sizes(folder):
    source = write_gguf(folder / "in.gguf", {"a": np.ones(64, "f4"), "b": np.ones(64, "f4")})
    content = source.read_bytes()
    source.write_bytes(content[:-300])
    assert_refused(repack(source, check=False), source, len(content), len(content) - 300, "download it again")


@pytest.mark.parametrize(
    "content, words",
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04....", "PyTorch"),
        (save({"a": np.ones(1, "f4")}), "pass the folder"),
        (b"plain text", "not a GGUF file"),
        (b"GGUF" + struct.pack("<IQQ", 1, 0, 0), "version 1"),
        (b"GGUF" + struct.pack(">IQQ", 3, 0, 0), "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0), "limits"),
        (b"GGUF" + struct.pack("<IQQQcIIQ", 3, 0, 1, 1, b"k", 9, 8, 2**61), "limit"),
        (b"GGUF" + struct.pack("<IQQQcIQIQ", 3, 1, 0, 1, b"w", 1, 32, 99, 0), "tensor w has the unknown type 99"),
        (b"GGUF" + struct.pack("<IQQQcIQIQ", 3, 1, 0, 1, b"w", 1, 33, 8, 0), "multiple of 32"),
        (b"GGUF" + struct.pack("<IQQQcIQQIQ", 3, 1, 0, 1, b"w", 2, 2**32, 2**32, 0, 0), "impossible extent"),
    ],
)
def test_other_files_are_named_for_what_they_are(folder, content, words):
    (folder / "m.gguf").write_bytes(content)
    assert_refused(cria("inspect", folder / "m.gguf", check=False), folder / "m.gguf", words)


def test_missing_things(folder):
    assert_refused(cria("inspect", folder / "m.gguf", check=False), folder / "m.gguf", "check the path")
    assert_refused(cria("inspect", folder, check=False), folder, "model.safetensors")
    assert_refused(cria("inspect", "/dev/null", check=False), "device")


def write_shards(folder, tensors, prefix=""):
    weight_map = {name: f"model-0000{i % 2}-of-00002.safetensors" for i, name in enumerate(tensors)}
    for shard in set(weight_map.values()):
        save_file({name: tensors[name] for name in tensors if weight_map[name] == shard}, folder / shard)
    index = prefix + json.dumps({"weight_map": weight_map}, indent=1).replace("\n", "\r\n")
    (folder / "model.safetensors.index.json").write_text(index)


@pytest.mark.parametrize("sharded", [False, True])
def test_safetensors(folder, sharded):
    tensors = some_tensors()
    if sharded:
        write_shards(folder, tensors, prefix="\ufeff")
    else:
        save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    assert stored(repack(folder)) == stored(write_gguf(folder / "expected.gguf", tensors))


def test_safetensors_ranks_that_gguf_lacks(folder):
    five = np.arange(720, dtype="f4").reshape(2, 3, 4, 5, 6)
    save_file({"scalar": np.array(3, "f4"), "five": five, "none": np.ones((0, 4), "f4")}, folder / "model.safetensors")
    tensors = read_tensors(repack(folder))
    assert tensors["scalar"].data.tolist() == [3] and tensors["none"].n_elements == 0
    assert np.array_equal(tensors["five"].data, five.reshape(6, 4, 5, 6))


@pytest.mark.parametrize(
    "change, words",
    [
        ({"dtype": "F6_E3M2"}, "F6_E3M2"),
        ({"dtype": 4}, "dtype"),
        ({"shape": [-2]}, "shape"),
        ({"shape": [2**40, 2**40, 0]}, "impossible extent"),
        ({"shape": [3]}, "data_offsets"),
        ({"data_offsets": [0, 8]}, "overlap"),
        ({"data_offsets": [2**63 - 9, 2**63 - 1]}, "cut short"),
    ],
)
def test_damaged_safetensors(folder, change, words):
    a = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
    header = json.dumps({"a": a, "b": a | {"data_offsets": [8, 16]} | change}).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(16))
    assert_refused(repack(folder, check=False), folder / "model.safetensors", words)


def test_mistakes_with_shards(folder):
    write_shards(folder, some_tensors())
    first, second = sorted(folder.glob("*.safetensors"))
    size = second.stat().st_size
    second.write_bytes(second.read_bytes()[:-20])
    assert_refused(repack(folder, check=False), second, size, size - 20)
    second.unlink()
    assert_refused(repack(folder, check=False), second, "No such file")
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"other": first.name}}))
    assert_refused(repack(folder, check=False), first, "lacks tensor other")
    index.write_text(json.dumps({"weight_map": {"t.f4": f"../{folder.name}/{first.name}"}}))
    assert_refused(repack(folder, check=False), index, "its own folder")
    index.write_text("{}", encoding="utf-16")
    assert_refused(repack(folder, check=False), index, "UTF-16")


def test_inspect(folder):
    source = write_gguf(folder / "m.gguf", some_tensors(), add_every_kind)
    lines = [" ".join(line.split()) for line in cria("inspect", source, "--tensors").stdout.decode().splitlines()]
    assert [line.split()[0] for line in lines[1 : lines.index("")]] == list(read_keys(source))
    assert {"one.UINT64 18446744073709551615", "many.INT8 2 of i8: -128, 127", "t.f8 F64 192 B 4 x 3 x 2"} <= set(lines)
    assert any("92 parameters in 7 tensors" in line for line in lines)
    assert cria("inspect", source, "--key", "one.STRING").stdout.decode() == NUMBERS[KIND.STRING][1] + "\n"
    assert_refused(cria("inspect", source, "--key", "nothing", check=False), "no key nothing")


def test_inspect_sends_no_commands_to_the_terminal(folder):
    source = write_gguf(folder / "m.gguf", {"\x1b[2J": np.ones(1, "f4")}, lambda w: w.add_string("\x1b[2J", "\x1b[2J"))
    output = cria("inspect", source, "--tensors").stdout
    assert output.count(b"[2J") == 3 and b"\x1b" not in output
