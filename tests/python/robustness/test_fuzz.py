"""Runs the fuzzers of tests/fuzz from their seeds. An input that fails is left in the fuzzer's working folder."""

import re
import shutil
import subprocess

import pytest
from fuzz_seeds import FUZZERS, prepare
from harness import ROOT

FUZZ_BUILD = ROOT / "build-fuzz"

# For each fuzzer: the inputs of its short run, and the branches that its seeds must reach. Seeds that have gone stale
# are refused at once, and reach far fewer.
SHORT_RUNS = {
    "gguf": (600, 2800),
    "safetensors": (600, 2800),
    "adapter": (500, 1500),
    "tower": (500, 2800),
    "tokenizer": (2000, 2500),
    "template": (20000, 1200),
    "disk": (2000, 60),
    "gbnf": (5000, 750),
    "schema": (1000, 1500),
    "catalog": (1000, 300),
    "picture": (5000, 200),
    "preset": (3000, 100),
    "reply": (1000, 2500),
    "request": (1500, 4000),
}


def fuzz(name, folder, *flags):
    command = [FUZZ_BUILD / "tests" / "fuzz" / f"fuzz_{name}", *flags, *prepare(name, folder)]
    done = subprocess.run(command, cwd=folder, stderr=subprocess.PIPE, text=True, errors="replace")
    report = "\n".join(line[:300] for line in done.stderr.splitlines() if not re.match(r'#\d|"', line))
    assert done.returncode == 0, f"in {folder}:\n{report}"
    assert int(re.search(r"INITED cov: (\d+)", done.stderr)[1]) >= SHORT_RUNS[name][1]


@pytest.mark.fuzz
@pytest.mark.parametrize("name", FUZZERS)
def test_a_short_seeded_run(name):
    """Without the hints from memcmp, each run tries the same inputs. Those of the request fuzzer vary a little, since
    the server's branches depend on the timing of the engine's thread."""
    folder = FUZZ_BUILD / "short" / name
    shutil.rmtree(folder, ignore_errors=True)
    fuzz(name, folder, "-seed=1", f"-runs={SHORT_RUNS[name][0]}", "-use_cmp=0", "-use_memmem=0", "-reload=0")


@pytest.mark.full
@pytest.mark.parametrize("name", FUZZERS)
def test_ten_minutes(name):
    """Goes on from the inputs that earlier runs found."""
    if not FUZZ_BUILD.is_dir():
        pytest.skip("the fuzzers are not built; run make fuzzers")
    fuzz(name, FUZZ_BUILD / "long" / name, "-max_total_time=600")
