"""tests/cuda/check-gpu gets few days with a GPU, so it is rehearsed on the emulation."""

import re

import gpu_bundle
import pytest
from gpu_cases import ARCHITECTURES
from harness import ROOT, run

pytestmark = pytest.mark.cuda

LIMITS = re.findall(r'^part "(.*?)" (\d+) ', (ROOT / "tests/cuda/check-gpu").read_text(), re.MULTILINE)
TOY_SIZES = """
prompt=2 steps=1,2 generated=1 cpu_prompt=4 cpu_generated=2 rounds=1 divisor=32 slowness=20
operators='top_k_*' attention='sizes_*' checks='loading_*' types='long_rows_*'
"""


def test_the_parts_end_within_ten_minutes():
    assert len(LIMITS) > 10 and sum(int(seconds) + 1 for _, seconds in LIMITS) < 595


@pytest.mark.full
def test_every_part_runs_though_one_fails(tmp_path):
    bundle = tmp_path / "a bundle"
    (bundle / "bin").mkdir(parents=True)
    gpu_bundle.copy_programs(bundle, ["tests/cuda/emulation/libcria-cuda.so"])
    gpu_bundle.write_cases(bundle, [("mixtral", ARCHITECTURES["mixtral"])])
    gpu_bundle.write_real_model(bundle)
    for name in ("large", "medium"):
        gpu_bundle.write_header(bundle, name, "llama-toy")
    (bundle / "toy-sizes").write_text(TOY_SIZES)
    for name, command in {"bin/compute-sanitizer": 'shift 4; exec "$@"', "gpu_ceilings": "exit 1"}.items():
        (bundle / name).write_text(f"#!/bin/sh\n{command}\n")
        (bundle / name).chmod(0o755)

    done = run(bundle / "check-gpu", env={"CUDA_HOME": str(bundle)}, check=False, timeout=1800)
    printed = done.stdout.decode()
    print(printed, done.stderr.decode())
    outcomes = dict(re.findall(r"^(.*): (\w+).* \(\d+ s\)$", printed.split("== Summary")[1], re.MULTILINE))
    assert done.returncode == 1
    assert outcomes == {name: "FAILED" if "ceilings" in name else "passed" for name, _ in LIMITS}
    assert "| linear Q4_K 1024 x 256" in printed and "| sampling" in printed
