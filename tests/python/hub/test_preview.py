"""A model that cria cannot run is refused before its weights are downloaded, and no other is."""

# ruff: noqa: F401, F811 (fixtures are imported)

import json

import numpy as np
import pytest
from files import assert_refused, rewrite, split
from forward import convert
from harness import cria
from hub.test_hub import content_of, hub
from mock_hub import REPO, Fault
from safetensors.numpy import load_file, save_file
from tiny_drafters import write_pair
from tiny_models import VARIANTS, write_folder

RUN = ("run", "-hf", REPO, "--raw", "-p", "a", "-n", 1)
FIRST_RANGE = f"bytes=0-{2**18 - 1}"
LARGE = {"intermediate_size": 2048}  # A smaller model is simply downloaded.


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    folder = tmp_path_factory.mktemp("preview")
    return convert(write_folder("llama", folder, **LARGE), folder / "model.gguf", "F32")


def assert_turned_away(hub, *words, command=RUN):
    done = cria(*command, check=False)
    assert_refused(done, REPO, *words)
    assert b".locks" not in done.stderr and None not in hub.ranges()


@pytest.mark.parametrize("command", [RUN, ("serve", "-hf", REPO, "--port", 0), ("pull", REPO)], ids=lambda c: c[0])
def test_the_config_alone_refuses_a_model_type(hub, command, tmp_path):
    hub.files = content_of(write_folder("llama", tmp_path, **LARGE))
    hub.files["config.json"] = b'{"model_type": "t5"}'
    assert_turned_away(hub, 'cannot run the model_type "t5"', command=command)
    assert not hub.ranges() and not [path for path in tmp_path.glob("*/hub/.locks/*/*") if path.is_dir()]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"hidden_act": "mish"}, "hidden_act"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "dynamic"),
        ({"quantization_config": {"quant_method": "aqlm"}}, "aqlm"),
    ],
)
def test_settings(hub, settings, words, tmp_path):
    hub.files = content_of(write_folder("llama", tmp_path, **LARGE, **settings))
    assert_turned_away(hub, words)


def test_a_tensor_in_the_long_header_of_a_shard(hub, tmp_path):
    folder = write_folder("llama", tmp_path, **LARGE)
    shards = {"a.safetensors": load_file(folder / "model.safetensors"), "b.safetensors": {"novel": np.ones(10**5)}}
    (folder / "model.safetensors").unlink()
    for name, tensors in shards.items():
        save_file(tensors, folder / name, metadata={"padding": "x" * 300_000})
    index = {"weight_map": {tensor: name for name in shards for tensor in shards[name]}}
    hub.files = content_of(folder) | {"model.safetensors.index.json": json.dumps(index).encode()}
    assert_turned_away(hub, "unknown tensor novel")
    assert len(hub.ranges()) == 4 and all(int(asked.split("-")[1]) < 310_000 for asked in hub.ranges())


def test_a_step_of_the_tokenizer(hub, tmp_path):
    hub.files = content_of(write_folder("llama", tmp_path, **LARGE))
    declared = json.loads(hub.files["tokenizer.json"]) | {"normalizer": {"type": "Nmt"}}
    hub.files["tokenizer.json"] = json.dumps(declared).encode()
    assert_turned_away(hub, '"Nmt"')


FOREIGN = {"tokenizer.cria.pipeline": None, "tokenizer.ggml.pre": "novel"}


@pytest.mark.parametrize(
    ("keys", "words"), [({"general.architecture": "rwkv7"}, 'architecture "rwkv7"'), (FOREIGN, 'pre-tokenizer "novel"')]
)
def test_a_gguf_header_is_fetched_as_far_as_it_goes(hub, keys, words, gguf, tmp_path):
    changed = rewrite(gguf, tmp_path / "m.gguf", keys | {"general.description": "x" * 600_000})
    hub.files = {"m.gguf": changed.read_bytes()}
    assert_turned_away(hub, words)
    assert hub.ranges() == [FIRST_RANGE, f"bytes={2**18}-{2**19 - 1}", f"bytes={2**19}-{2**20 - 1}"]


def test_a_weight_type_in_a_later_part(hub, gguf, tmp_path):
    hub.files = {part.name: part.read_bytes() for part in split(rewrite(gguf, tmp_path / "model.gguf"))}
    description = b"token_embd.weight" + np.uint32(2).tobytes() + np.uint64([128, 300]).tobytes()
    [part] = [name for name, content in hub.files.items() if description in content]
    hub.files[part] = hub.files[part].replace(description + bytes(4), description + np.uint32(142).tobytes())
    assert_turned_away(hub, part, "type 142")
    assert part != min(hub.files)


def test_a_server_that_ignores_the_range_is_cut_off(hub, gguf, tmp_path):
    hub.files = {"m.gguf": rewrite(gguf, tmp_path / "m.gguf", FOREIGN).read_bytes()}
    hub.faults = [Fault(ignore_range=True, pause_after=2**20)]
    assert_refused(cria(*RUN, check=False, timeout=20), '"novel"')


def test_an_override_can_save_it_and_pull_can_be_forced(hub, gguf, tmp_path):
    hub.files = {"m.gguf": rewrite(gguf, tmp_path / "m.gguf", FOREIGN).read_bytes()}
    cria(*RUN, "--override-kv", "tokenizer.ggml.pre=str:gpt-2")
    assert hub.ranges() == [FIRST_RANGE, None]
    cria("pull", REPO, "--force", env={"HF_HOME": str(tmp_path / "other")})
    assert hub.ranges() == [FIRST_RANGE, None, None]


def padded(path):
    """Past the size that is worth a look. Bytes after the last tensor do no harm."""
    return path.read_bytes() + bytes(2**20)


def test_a_drafter_passes(hub, tmp_path):
    hub.files = {"m.gguf": padded(convert(write_pair("eagle3", tmp_path)["drafter"], tmp_path / "m.gguf", "F32"))}
    cria("pull", REPO)
    assert hub.ranges() == [FIRST_RANGE, None]


QUICK = ["llama3", "phi3-longrope", "gpt-oss-mxfp4", "qwen3-reranker"]


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(n, marks=pytest.mark.full) for n in VARIANTS if n not in QUICK)]
)
def test_zeros_in_place_of_weights_turn_no_model_away(hub, name, tmp_path):
    folder = write_folder(name, tmp_path)
    for file in (convert(folder, tmp_path / "m.gguf", "F32"), folder / "model.safetensors"):
        hub.files = ({} if file.suffix == ".gguf" else content_of(folder)) | {file.name: padded(file)}
        hub.requests.clear()
        cria("pull", REPO, env={"HF_HOME": str(tmp_path / file.suffix)})
        assert FIRST_RANGE in hub.ranges() and hub.ranges()[-1] is None


def test_naming_the_file(hub, gguf):
    hub.files = {"m-Q4_K_M.gguf": b"other", "odd/name.gguf": gguf.read_bytes(), "p-00002-of-00002.gguf": b"2"}
    cria(*RUN, "-hff", "odd/name.gguf")
    cria(*RUN, "--offline", env={"LLAMA_ARG_HF_FILE": "odd/name.gguf"})
    assert cria("pull", f"{REPO}:Q4_K_M", "-hff", "odd/name.gguf").stdout.endswith(b"/odd/name.gguf\n")
    assert_refused(cria(*RUN, "-hff", "name.gguf", check=False), "has no file name.gguf")
    assert_refused(cria(*RUN, "-hff", "p-00002-of-00002.gguf", check=False), "first part")
    assert not [request for request in hub.requests if "Q4_K_M" in request.path]
