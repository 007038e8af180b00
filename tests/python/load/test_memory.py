"""What a model and its cache cost in memory."""

import json
import re
from pathlib import Path

import pytest
from forward import convert
from harness import CRIA, run
from serving import serve


def test_a_model_is_held_once_and_its_cache_only_where_it_is_used(smol, tmp_path):
    model = convert(smol, tmp_path / "model.gguf", "F16")
    with serve("-m", model, "-c", 32768, "-np", 4, "-t", 2) as server:  # 779 MB of cache, if it were all taken.
        server.json("/completion", {"prompt": "Hello", "n_predict": 8})
        peak_kib = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]
    assert int(peak_kib) * 1024 <= 1.15 * model.stat().st_size


def answer(model, *limits, flags=()):
    done = run("prlimit", *limits, CRIA, "run", "-m", model, "-p", "Hello " * 300, "-n", 8, "--temp", 0, "-v", *flags)
    return done.stdout, done.stderr.decode()


@pytest.fixture(scope="module")
def long_context(smol, tmp_path_factory):
    """Its cache would take 3 GB. With what it answers under no limit."""
    folder = tmp_path_factory.mktemp("long_context")
    for file in smol.glob("*.*"):
        (folder / file.name).symlink_to(file)
    (folder / "config.json").unlink()
    config = json.loads((smol / "config.json").read_text()) | {"max_position_embeddings": 131072}
    (folder / "config.json").write_text(json.dumps(config))
    return folder, answer(folder)[0]


@pytest.mark.parametrize("limit", ["--data", "--as"])
def test_the_default_context_fits_a_limit_of_the_process(long_context, limit):
    """A thread's stack would be as large as the main one may grow, and so take all there is."""
    model, unlimited = long_context
    reply, log = answer(model, f"{limit}={10**9}", f"--stack={10**9}")
    assert reply == unlimited and 2048 <= int(re.search(r"the context is (\d+)", log)[1]) < 131072
    assert "read from the file at each step" not in log


@pytest.mark.parametrize("megabytes", [150, 300, 330])
def test_weights_that_nearly_fill_the_memory_leave_room_for_an_engine(long_context, megabytes):
    model, unlimited = long_context
    assert answer(model, f"--data={megabytes * 10**6}")[0] == unlimited


def test_a_drafter_fits_under_a_limit_too(long_context):
    model, unlimited = long_context
    assert answer(model, f"--data={6 * 10**8}", flags=("-md", model))[0] == unlimited


@pytest.mark.parametrize("limit", ["--data", "--as"])
def test_a_server_answers_several_clients_under_a_limit(long_context, limit):
    with serve("-m", long_context[0], command=("prlimit", f"{limit}={10**9}", CRIA, "serve")) as server:
        connections = [server.send("/completion", {"prompt": f"{n} is", "n_predict": 4}) for n in range(8)]
        assert [connection.getresponse().status for connection in connections] == [200] * 8


def test_a_context_that_was_asked_for_is_refused_if_it_does_not_fit(long_context):
    done = run("prlimit", f"--data={10**9}", CRIA, "run", "-m", long_context[0], "-p", "a", "-c", 65536, check=False)
    assert b"a cache of 65536 tokens needs 1485 MiB" in done.stderr
