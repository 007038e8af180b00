"""One model over the ranks of an MPI job."""

import contextlib
import json
import os
import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tiny_drafters
import tiny_models
from forward import convert
from harness import BUILD, CRIA, cria, run
from mpi import machines, mpirun, needs_mpi, ranks_of
from serving import serve, wait_for
from tiny_models import FULL, SLIDING, TOKENS

pytestmark = needs_mpi
full = pytest.mark.full


def dense(folder):
    pair = tiny_drafters.write_pair("eagle3", folder)  # Its taps lie on every rank.
    return pair["target"], pair["spec_type"], pair["drafter"]


def moe(folder):
    target = tiny_models.write_folder("qwen3moe", folder, num_hidden_layers=3)
    return target, "draft-simple", target


def shared_cache(folder):
    layers = {"num_hidden_layers": 8, "layer_types": [SLIDING, FULL] * 4, "num_kv_shared_layers": 2}
    target = tiny_models.write_folder("gemma4-e2b", folder, **layers)
    return target, "draft-mtp", tiny_drafters.write_drafter("assistant", folder)  # It reads the last rank's cache.


def recurrent(folder):
    return tiny_drafters.write_pair("mtp", folder)["target"], "draft-mtp"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return tiny_models.write_folder("llama", tmp_path_factory.mktemp("ranks"), num_hidden_layers=8)


# ---- The same bits ----

CASES = [(dense, 3), (moe, 2), (shared_cache, 3)]
MORE_CASES = [(dense, 2), (moe, 3), (shared_cache, 2), (recurrent, 2), (recurrent, 3)]


def logits(launcher, model, folder):
    tokens, file = ",".join(map(str, TOKENS)), folder / f"logits-{len(launcher)}.npy"
    run(*launcher, CRIA, "logits", "-m", model, "--tokens", tokens, "-t", 1, "-o", file)
    return file.read_bytes()


def replies(call):
    """Four conversations at once. Each one's second turn reuses the first."""

    def converse(seed):
        request = {"seed": seed, "n_predict": 12, "n_probs": 3, "ignore_eos": True, "return_tokens": True}
        first = call(request | {"prompt": TOKENS[seed : seed + 100]})
        second = call(request | {"prompt": TOKENS[seed : seed + 100] + first["tokens"] + TOKENS[:20]})
        assert second["timings"]["cache_n"] >= 100
        assert first["timings"]["draft_n"] > 0
        return [(reply["content"], reply["tokens"], reply["completion_probabilities"]) for reply in (first, second)]

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(converse, range(4)))


def check_same_bits(launcher, n_ranks, make, folder, call=lambda server, body: server.json("/completion", body)):
    model, spec_type, *drafter = make(folder)
    assert logits(launcher, model, folder) == logits((), model, folder)

    flags = ["-m", model, "-t", 1, "-ub", 48, "-c", 1024, "--spec-type", spec_type, "--draft-min", 3, "--draft-max", 3]
    flags += ["-md", *drafter] if drafter else []
    with serve(*flags) as server:
        want = replies(lambda body: server.json("/completion", body))
    with job(*flags, launcher=launcher) as server:
        assert len(re.findall(r"rank \d has layers", server.log())) == n_ranks
        assert replies(lambda body: call(server, body)) == want


@contextlib.contextmanager
def job(*flags, launcher):
    """SIGINT to rank 0 stops a job cleanly, and sooner than mpirun would."""
    with serve(*flags, command=(*launcher, CRIA, "serve"), status=None) as server:
        try:
            yield server
            if server.process.poll() is None:
                os.kill(ranks_of(server.process)[0], signal.SIGINT)
                assert server.process.wait(timeout=120) == 0, server.log()
        finally:
            server.process.terminate()  # Killing mpirun would leave its ranks behind.
            server.process.wait(timeout=120)


@pytest.mark.parametrize("make, n_ranks", [*CASES, *(pytest.param(*case, marks=full) for case in MORE_CASES)])
def test_logits_and_replies_are_those_of_one_process(make, n_ranks, tmp_path):
    check_same_bits(mpirun(n_ranks), n_ranks, make, tmp_path)


def test_other_ranks_get_the_overrides_and_both_sets_of_longropes_factors(tmp_path):
    model, base = tiny_models.write_folder("phi3-longrope", tmp_path), ("env", "LLAMA_ARG_ROPE_FREQ_BASE=777")
    assert logits((*base, *mpirun(2)), model, tmp_path) == logits(base, model, tmp_path) != logits((), model, tmp_path)


@full
@pytest.mark.parametrize("make, n_ranks", CASES)
def test_across_network_namespaces(make, n_ranks, tmp_path):
    with machines(n_ranks, tmp_path) as network:

        def call(server, body):
            curl = ("curl", "--silent", "--fail", "--noproxy", "*", f"{server.url}/completion", "-d", json.dumps(body))
            return json.loads(run(*network.on_first(), *curl).stdout)

        check_same_bits(network.mpirun(), n_ranks, make, tmp_path, call)
        row_bytes = 4 * 128
        assert network.bytes_received(n_ranks) > row_bytes * (len(TOKENS) + 4 * 100)


@pytest.mark.parametrize(
    "make, n_ranks, n_seeds",
    [(recurrent, 3, 1), *(pytest.param(*case, 5, marks=full) for case in CASES + MORE_CASES)],
)
def test_random_mixes_get_the_bits_of_one_process(make, n_ranks, n_seeds, tmp_path):
    model, *drafting = make(tmp_path)
    done = run(*mpirun(n_ranks), BUILD / "tests/request_mixes", model, n_seeds, *drafting)
    seen = json.loads(done.stdout.splitlines()[-1])
    assert min(seen["cached_tokens"], seen["drafts"]) > 0


def test_spans_reach_the_other_ranks(llama):
    run(*mpirun(3), BUILD / "tests/span_checks", llama)


# ---- Commands and flags ----


def test_run_follows_the_split(llama):
    command = ["run", "-m", llama, "--raw", "-p", "Once", "-n", 20, "--seed", 1, "-t", 1]
    done = run(*mpirun(3), CRIA, *command, "-ts", "1,0,3", "-v")
    assert done.stdout == cria(*command).stdout
    for line in ["rank 0 has layers 0 to 1, and the head", "rank 1 has no layers", "rank 2 has layers 2 to 7"]:
        assert line in done.stderr.decode()


def test_bench_runs_each_model_over_the_ranks(llama):
    tests = ["-p", 40, "-n", 4, "-d", "0,70", "-ub", 16, "-r", 1, "-t", 1, "-o", "json"]
    results = json.loads(run(*mpirun(2), CRIA, "bench", "-m", f"{llama},{llama}", *tests).stdout)
    assert len(results) == 8 and all(result["cpu_info"].endswith(" + rank 1") for result in results)


def test_the_program_needs_mpi_only_under_mpirun(llama, tmp_path):
    assert b"mpi" not in run("ldd", CRIA).stdout
    env = {"OMPI_COMM_WORLD_SIZE": "2", "CRIA_PLUGIN_DIR": str(tmp_path)}
    done = cria("run", "-m", llama, "-p", "a", env=env, check=False)
    assert done.returncode == 1 and b"libcria-mpi.so was not built" in done.stderr


# ---- Ranks that differ ----


def start_with(first, second):
    command = [CRIA, "run", "--raw", "-p", "a", "-n", 1, "-t", 1]
    return run(*mpirun(1), *command, *first, ":", "-n", 1, *command, *second, check=False, timeout=120)


def one_bit_changed(folder, other):
    data = bytearray(convert(folder, other, "Q8_0").read_bytes())
    data[len(data) // 3] ^= 1
    other.with_suffix(".2").write_bytes(data)
    return ["-m", other], ["-m", other.with_suffix(".2")]


def one_setting_changed(folder, other):
    config = shutil.copytree(folder, other) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"rms_norm_eps": 1e-3}))
    return ["-m", folder], ["-m", other]


def another_type(folder, _):
    return ["-m", folder, "--quant", "Q8_0"], ["-m", folder, "--quant", "Q4_0"]


@pytest.mark.parametrize(
    "change", [one_bit_changed, pytest.param(one_setting_changed, marks=full), pytest.param(another_type, marks=full)]
)
def test_ranks_with_different_models_refuse_to_start(change, llama, tmp_path):
    done = start_with(*change(llama, tmp_path / "other"))
    assert done.returncode == 1 and b"rank 1 has a different model" in done.stderr and not done.stdout


@full
def test_a_model_may_lie_elsewhere_but_must_be_there(llama, tmp_path):
    assert start_with(["-m", llama], ["-m", shutil.copytree(llama, tmp_path / "copy")]).returncode == 0
    done = start_with(["-m", llama], ["-m", tmp_path / "absent.gguf"])
    assert done.returncode == 1 and re.search(rb"rank 1: .*absent.gguf", done.stderr)


# ---- Idleness and death ----


def cpu_seconds(pid):
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def test_idle_ranks_sleep_and_a_dead_one_ends_the_job(llama):
    with job("-m", llama, "-t", 2, launcher=mpirun(3)) as server:
        server.json("/completion", {"prompt": "a", "n_predict": 4})
        ranks = ranks_of(server.process)
        time.sleep(0.5)
        before = [cpu_seconds(pid) for pid in ranks]
        time.sleep(2)
        assert max(cpu_seconds(pid) - seconds for pid, seconds in zip(ranks, before, strict=True)) < 0.04

        os.kill(ranks[1], signal.SIGSTOP)  # So that the requests are certain to be under way.
        plain = server.send("/completion", {"prompt": "b"})
        streamed = server.send("/completion", {"prompt": "c", "stream": True})
        wait_for(lambda: server.metric("requests_processing") + server.metric("requests_deferred") == 2)
        os.kill(ranks[1], signal.SIGKILL)
        for connection in (plain, streamed):
            response = connection.getresponse()
            assert "a rank has stopped" in response.read().decode() and (
                response.status == 500 or connection is streamed
            )
        assert server.process.wait(timeout=120) != 0
        assert re.search(r"rank 1 .*exited on signal 9", server.log(), re.DOTALL)
        wait_for(lambda: not any(Path(f"/proc/{pid}").exists() for pid in ranks))
