"""A drafter that comes with a model is used unasked, and never keeps the model from running."""

import re

import pytest
import tiny_models
from forward import convert
from harness import CRIA, cria
from hub.test_hub import hub  # noqa: F401
from mock_hub import REPO, Fault
from safetensors.numpy import load_file, save_file
from serving import serve
from tiny_drafters import write_drafter, write_pair

MODEL, DRAFTER = "N-Q8_0.gguf", "eagle3-N-Q8_0.gguf"
RUN = ("run", "--raw", "-p", "abc", "-n", 12, "--seed", 1, "--ignore-eos", "-t", 1)
FIXED = ("--spec-draft-n-min", 2, "--spec-draft-n-max", 2)
LEFT_OUT = "a drafter is left out"


def start(*flags, limits=()):
    """The drafters, the context and the log of a server that has answered."""
    with serve(*flags, "-t", 1, command=("prlimit", *limits, CRIA, "serve")) as server:
        server.json("/completion", {"prompt": "abc", "n_predict": 8})
        n_ctx = server.json("/props")["default_generation_settings"]["n_ctx"]
        return re.search(r"drafting: (\S+)", server.log())[1], n_ctx, server.log()


# ---- A model's own head ----


@pytest.mark.parametrize(
    "flags, types",
    [((), "ngram,draft-mtp"), (FIXED, "draft-mtp"), (("--spec-type", "ngram"), "ngram"), (("--draft", 0), "none")],
)
def test_a_head_is_used_unless_the_flags_say_otherwise(flags, types, tmp_path):
    model = write_pair("mtp", tmp_path)["target"]
    assert start("-m", model, *flags)[0] == types
    assert cria(*RUN, "-m", model, *flags).stdout == cria(*RUN, "-m", model, "--spec-type", "none").stdout


def test_a_damaged_head_is_left_out_unless_it_was_asked_for(tmp_path):
    model = write_pair("mtp", tmp_path)["target"]
    tensors = load_file(model / "model.safetensors")
    del tensors["mtp.pre_fc_norm_hidden.weight"]
    save_file(tensors, model / "model.safetensors")
    types, _, log = start("-m", model)
    assert types == "ngram" and LEFT_OUT in log
    assert cria(*RUN, "-m", model, "--spec-type", "draft-mtp", check=False).returncode == 1
    assert b"drafter" not in cria("embed", "-m", model, "-p", "abc", "--pooling", "last").stderr


def test_a_head_takes_no_memory_from_the_context(tmp_path):
    model = tiny_models.write_folder("qwen35", tmp_path, max_position_embeddings=1 << 22)
    limits = [f"--data={500 * 10**6}"]
    types, n_ctx, log = start("-m", model, limits=limits)
    assert n_ctx == start("-m", model, "--spec-type", "none", limits=limits)[1] < 1 << 22
    assert types == "ngram" and "lower -c to use it" in log
    assert start("-m", model, "-c", n_ctx // 4, limits=limits)[0] == "ngram,draft-mtp"


# ---- A repository's drafter ----


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    pair = write_pair("eagle3", folder) | {"foreign": write_drafter("assistant", folder)}
    return {part: convert(pair[part], folder / part, "Q8_0").read_bytes() for part in ("target", "drafter", "foreign")}


@pytest.fixture
def shipping(hub, files):  # noqa: F811
    hub.files = {MODEL: files["target"], DRAFTER: files["drafter"], "eagle3-N-F16.gguf": b"not this one"}
    return hub


def was_asked_for_a_drafter(mock):
    return any("eagle3" in request.path for request in mock.requests)


def test_it_is_fetched_once_and_used(shipping):
    assert start("-hf", REPO)[0] == "ngram,draft-eagle3"
    shipping.requests.clear()
    drafted = cria(*RUN, "-hf", REPO, *FIXED)
    assert b"drafted kept" in drafted.stderr and not shipping.requests
    assert drafted.stdout == cria(*RUN, "-hf", REPO, "--spec-type", "none").stdout


def test_it_is_not_fetched_for_nothing(shipping):
    for flags in (("--spec-type", "none"), ("--spec-type", "ngram"), ("--draft", 0)):
        cria(*RUN, "-hf", REPO, *flags)
    cria("embed", "-hf", REPO, "-p", "abc", "--pooling", "last")
    cria("tokenize", "-hf", REPO, stdin=b"abc")
    assert shipping.requests and not was_asked_for_a_drafter(shipping)


@pytest.mark.parametrize("trouble", ["offline", "busy", "wrong bytes", "cut short", "another model's"])
def test_the_model_runs_without_it(shipping, files, trouble):
    content = {"cut short": files["drafter"][:-1000], "another model's": files["foreign"]}
    shipping.files[DRAFTER] = content.get(trouble, files["drafter"])
    plain = cria(*RUN, "-hf", REPO, "--spec-type", "none")
    faults = {"busy": [Fault(status=503)], "wrong bytes": [Fault(content=files["drafter"][::-1])]}
    shipping.faults = faults.get(trouble, [])
    done = cria(*RUN, "-hf", REPO, *["--offline"] * (trouble == "offline"))
    assert done.stdout == plain.stdout and LEFT_OUT in done.stderr.decode()
    assert was_asked_for_a_drafter(shipping) == (trouble != "offline")
    if trouble not in content:
        assert LEFT_OUT not in cria(*RUN, "-hf", REPO).stderr.decode()


def test_fetching_it_leaves_the_models_revision_in_use(shipping):
    plain = cria(*RUN, "-hf", REPO, "--spec-type", "none")
    shipping.commit, shipping.files[MODEL] = "b" * 40, b"a later model"
    assert cria(*RUN, "-hf", REPO).stdout == cria(*RUN, "-hf", REPO, "--offline").stdout == plain.stdout
