"""`cria tune` as its user meets it: interrupted, resumed, and found by the commands that generate."""

import fcntl
import json
import os
import re
import shutil
import signal
import subprocess

import gguf
import harness
import pytest
import tiny_models
from forward import convert
from harness import CRIA, cria
from hub.test_hub import hub  # noqa: F401
from mock_hub import REPO
from serving import serve, wait_for
from tuning import HEADER_BYTES, N_REPLIES, path_in, tune, write_model

RUN = ("run", "--raw", "-p", "abc", "-n", 40, "--temp", 0, "--ignore-eos", "-t", 1)
FIXED = ("--spec-draft-n-min", 2, "--spec-draft-n-max", 2)  # N-grams then stay out, if there is a drafter.
FEWEST = 16


def run(folder, *flags, **options):
    return cria(*RUN, *flags, env={"CRIA_CACHE": str(folder)}, **options)


def n_accepted(done):
    found = re.search(rb"(\d+) of \d+ drafted kept", done.stderr)
    return int(found[1]) if found else 0


def drafters_of_a_server(folder, *flags):
    with serve(*flags, "-t", 1, command=("env", f"CRIA_CACHE={folder}", CRIA, "serve")) as server:
        server.json("/completion", {"prompt": "abc", "n_predict": 20})
        assert "blas" not in open(f"/proc/{server.process.pid}/maps").read()  # noqa: SIM115
        return re.search(r"drafting: (\S+)", server.log())[1]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return convert(write_model("qwen2", folder), folder / "model.gguf", "Q8_0")


@pytest.fixture(scope="module")
def drafter(model, tmp_path_factory):
    return path_in(tune(tmp_path_factory.mktemp("cache"), "-m", model))


def place_in(folder, drafter):
    (folder / "tuned").mkdir(exist_ok=True)
    return folder / "tuned" / drafter.name


# ---- Finding it ----


def test_run_and_serve_find_it_wherever_the_model_lies(model, drafter, tmp_path):
    folder, moved = drafter.parents[1], shutil.copy(model, tmp_path / "moved.gguf")
    assert [file.name for file in drafter.parent.iterdir()] == [drafter.name]
    assert drafters_of_a_server(folder, "-m", moved) == "ngram,draft-tuned"
    assert drafters_of_a_server(folder, "-m", moved, "--spec-type", "ngram") == "ngram"
    assert drafters_of_a_server(folder, "-m", moved, "--spec-type", "draft-tuned") == "draft-tuned"
    before, drafted = drafter.read_bytes(), run(folder, "-m", moved, *FIXED)
    assert drafted.stdout == run(folder, "-m", model, "--spec-type", "none").stdout
    assert n_accepted(drafted) > 3
    assert drafter.read_bytes() == before


def test_another_model_of_the_same_shape_does_not(drafter, tmp_path):
    other = convert(tiny_models.write_folder("qwen2", tmp_path), tmp_path / "model.gguf", "Q8_0")
    assert drafters_of_a_server(drafter.parents[1], "-m", other) == "ngram"
    assert b"'cria tune' makes one" in run(tmp_path, "-m", other, "--spec-type", "draft-tuned", check=False).stderr
    assert b"tuned for another model" in run(tmp_path, "-m", other, "-md", drafter, check=False).stderr


def test_nor_does_the_same_model_with_another_rope(model, drafter):
    folder = drafter.parents[1]
    assert "draft-tuned" in drafters_of_a_server(folder, "-m", model, "--override-kv", "general.name=str:other")
    assert "draft-tuned" not in drafters_of_a_server(folder, "-m", model, "--rope-scale", 2)


def change_key(path, key):
    field = gguf.GGUFReader(path, "r+").fields[f"cria-tuned.{key}"]
    field.parts[field.data[0]][0] += 1


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-5000] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: change_key(path, "version"), "another release"),
        (lambda path: change_key(path, "target"), "another model"),
        (lambda path: change_key(path, "replies"), "damaged"),
        (lambda path: change_key(path, "embedding_length"), "rows"),
        (flip_a_bit, "damaged"),
        (lambda path: os.truncate(path, 100_000), ""),
        (lambda path: path.write_text("no GGUF"), ""),
    ],
)
def test_a_spoilt_one_is_left_out(model, drafter, tmp_path, spoil, reason):
    shutil.copy(drafter, place_in(tmp_path, drafter))
    spoil(place_in(tmp_path, drafter))
    done = run(tmp_path, "-m", model)
    assert re.search(f"a drafter is left out: .*{reason}", done.stderr.decode())
    assert done.stdout == run(tmp_path, "-m", model, "--spec-type", "none").stdout


def test_run_mentions_the_command_once_and_only_where_it_would_help(model, drafter, tmp_path):
    def is_mentioned(folder, *flags):
        return b"cria tune" in run(folder, *flags).stderr

    assert not is_mentioned(tmp_path, "-m", model, "--spec-type", "none")
    assert not is_mentioned(tmp_path, "-m", tiny_models.write_folder("qwen35", tmp_path))
    shutil.copy(drafter, place_in(tmp_path, drafter))
    assert not is_mentioned(tmp_path, "-m", model)
    place_in(tmp_path, drafter).unlink()
    assert [is_mentioned(tmp_path, "-m", model) for _ in range(3)] == [True, False, False]
    assert not is_mentioned(os.devnull, "-m", model)


@pytest.mark.parametrize(("variable", "below"), [("XDG_CACHE_HOME", "cria"), ("HOME", ".cache/cria")])
def test_the_cache_is_in_the_usual_place(model, tmp_path, variable, below):
    cria(*RUN, "-m", model, env={"CRIA_CACHE": "", "XDG_CACHE_HOME": "", variable: str(tmp_path)})
    assert (tmp_path / below / "tune-was-mentioned").exists()


# ---- Going on ----


@pytest.fixture(scope="module")
def interrupted(model, drafter, tmp_path_factory):
    """The replies that Ctrl-C left."""
    folder = tmp_path_factory.mktemp("interrupted")
    replies = place_in(folder, drafter).with_suffix(".replies")
    command = [CRIA, "tune", "-m", model, "--replies", "2000", "-t", "1"]
    with subprocess.Popen(command, env=os.environ | {"CRIA_CACHE": str(folder)}, stderr=subprocess.PIPE) as process:
        wait_for(lambda: replies.exists() and replies.stat().st_size > 1_000_000)
        process.send_signal(signal.SIGINT)
        assert b"the same command goes on" in process.communicate(timeout=60)[1] and process.returncode == 1
    assert list(replies.parent.iterdir()) == [replies]
    return replies.read_bytes()


def with_bit_flipped(content, offset):
    return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda content: content, rb"\d+ replies were kept"),
        (lambda content: with_bit_flipped(content, 700_000)[:900_000], rb"\d+ replies were kept"),
        (lambda content: with_bit_flipped(content, HEADER_BYTES - 12), rb"starts over"),
    ],
    ids=["as it was", "damaged", "another model's"],
)
def test_going_on_gives_the_same_file(model, drafter, interrupted, tmp_path, change, note):
    place_in(tmp_path, drafter).with_suffix(".replies").write_bytes(change(interrupted))
    done = tune(tmp_path, "-m", model, "-v")
    assert re.search(note, done.stderr) and path_in(done).read_bytes() == drafter.read_bytes()


def test_two_do_not_tune_one_model_at_once(model, drafter, tmp_path):
    with open(place_in(tmp_path, drafter).with_suffix(".replies"), "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert b"another process is tuning" in tune(tmp_path, "-m", model, check=False).stderr


# ---- Kinds of model ----


def check_that_it_drafts(folder, *flags, tuning_flags=()):
    tune(folder, *flags, *tuning_flags, n_replies=FEWEST)
    drafted = run(folder, *flags, "--spec-type", "draft-tuned", *FIXED)
    assert drafted.stdout == run(folder, *flags, "--spec-type", "none").stdout
    assert n_accepted(drafted) > 3


@pytest.mark.parametrize(
    "name", ["llama", "qwen35", "gemma4-e2b", "gpt2", pytest.param("qwen4exp", marks=pytest.mark.full)]
)
def test_tied_recurrent_capped_short_and_many_streamed_models(name, tmp_path):
    check_that_it_drafts(tmp_path, "-m", write_model(name, tmp_path))


def test_a_model_without_a_template_quantised_while_loading(tmp_path):
    folder = write_model("qwen2", tmp_path, hidden_size=80, num_attention_heads=2)  # Not whole blocks of Q8_0.
    config = json.loads((folder / "tokenizer_config.json").read_text())
    del config["chat_template"]
    tiny_models.write_json(folder / "tokenizer_config.json", config)
    check_that_it_drafts(tmp_path, "-m", folder, tuning_flags=("--quant", "Q8_0"))


def test_a_model_on_the_hub(model, hub, tmp_path):  # noqa: F811
    hub.files = {"N-Q8_0.gguf": model.read_bytes()}
    check_that_it_drafts(tmp_path, "-hf", REPO)


def test_refusals(model, tmp_path):
    encoder = tiny_models.write_folder("bert", tmp_path)
    assert b"does not generate text" in tune(tmp_path, "-m", encoder, check=False).stderr
    assert b"--replies" in tune(tmp_path, "-m", model, n_replies=FEWEST - 1, check=False).stderr
    assert b"cannot create" in tune(os.devnull, "-m", model, n_replies=N_REPLIES, check=False).stderr
    assert list(tmp_path.glob("tuned/*")) == []


def test_a_tight_limit_on_memory_is_refused_and_does_not_hang(model, tmp_path):
    command = ("prlimit", f"--as={150 * 10**6}", CRIA, "tune", "-m", model, "-t", 1)
    done = harness.run(*command, env={"CRIA_CACHE": str(tmp_path)}, check=False, timeout=60)
    assert done.returncode == 1 and b"address space" in done.stderr
