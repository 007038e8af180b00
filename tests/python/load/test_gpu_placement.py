"""Which layers go to which GPU, on emulated ones."""

import re

import pytest
import tiny_models
from backend.test_cuda import gpu
from harness import BUILD, cria

EMULATION = BUILD / "tests/cuda/emulation"
pytestmark = pytest.mark.cuda


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.write_folder("qwen3moe", tmp_path_factory.mktemp("placement"), num_hidden_layers=4)


def generate(model, *flags, n_gpus=2, memory_bytes=1 << 30, check=True):
    machine = {"CRIA_EMULATED_DEVICES": str(n_gpus), "CRIA_EMULATED_MEMORY_BYTES": str(memory_bytes)}
    command = ["run", "-m", model, "--raw", "-p", "a", "-n", 1, "-t", 1, "-c", 128, "-ub", 4, "-v", *flags]
    return cria(*command, env=machine | {"CRIA_PLUGIN_DIR": str(EMULATION)}, check=check).stderr.decode()


def places(log):
    return re.findall(r"^cria: (\w+ has .*)", log, re.MULTILINE)


@pytest.mark.parametrize(
    "flags, want",
    [
        ([], []),
        (["-ngl", 1], ["CPU has layers 0 to 3", "CUDA1 has only the head"]),
        (["-ngl", 3, "-ts", "1"], ["CPU has layers 0 to 1", "CUDA0 has layers 2 to 3, and the head"]),
        (["-ngl", 99], ["CUDA0 has layers 0 to 1", "CUDA1 has layers 2 to 3, and the head"]),
        (["-ngl", "all", "-ts", "1/3"], ["CUDA0 has layers 0 to 0", "CUDA1 has layers 1 to 3, and the head"]),
        (["-ngl", "auto", "-ts", "0,1"], ["CUDA1 has layers 0 to 3, and the head"]),
    ],
)
def test_layers_go_where_the_flags_say(flags, want, model):
    assert places(generate(model, *flags)) == want


def test_a_share_for_a_gpu_that_is_not_there_is_refused(model):
    assert "3 shares, but the number of GPUs is 2" in generate(model, "-ngl", 9, "-ts", "1,1,1", check=False)


def test_llama_cpps_finer_choices_are_refused_only_where_they_would_matter(model):
    assert places(generate(model, "-ngl", 9, "-dev", "none")) == []
    for choice in (["--device", "CUDA0"], ["--main-gpu", "0"], ["--split-mode", "row"]):
        assert f"{choice[0]} has no effect: only one GPU" in generate(model, "-ngl", 9, *choice, n_gpus=1)
        assert f"{' '.join(choice)} is not supported" in generate(model, "-ngl", 9, *choice, check=False)
    assert "--n-cpu-moe" in generate(model, "-ngl", 9, "-ot", "exps=CPU", n_gpus=1, check=False)


def test_auto_leaves_room_for_a_large_step(tmp_path):
    """The vocabulary is large enough to bound the rows of the head, as real ones do."""
    model = tiny_models.write_folder("llama", tmp_path, vocab_size=16384, hidden_size=32, intermediate_size=2048)

    def log_of(*flags, **options):
        return generate(model, *flags, n_gpus=1, memory_bytes=800_000_000, **options)

    assert places(log_of("-ngl", "auto", "-ub", 1024)) == ["CUDA0 has layers 0 to 1, and the head"]
    assert "for a step's values" in log_of("-ngl", "all", "-ub", 32768, check=False)
    assert places(log_of("-ngl", "auto", "-ub", 32768)) == [
        "CPU has layers 0 to 0",
        "CUDA0 has layers 1 to 1, and the head",
    ]


def test_auto_takes_what_fits_beside_the_cache_and_the_drafter(model):
    def n_on_gpu(*flags, memory_bytes=4_000_000):
        log = generate(model, "-ngl", "auto", *flags, n_gpus=1, memory_bytes=memory_bytes)
        found = re.search(r"CUDA0 has layers (\d)", log)
        return 4 - int(found[1]) if found else 0

    assert n_on_gpu("--cpu-moe") == 4 > n_on_gpu() > n_on_gpu("-c", 1024, "-kvu") > 0
    assert n_on_gpu("-ncmoe", 4, "--cpu-moe=off") == 4 > n_on_gpu("--cpu-moe", "--cpu-moe=off")
    assert n_on_gpu(memory_bytes=8_000_000) == 4 > n_on_gpu("-md", model, memory_bytes=8_000_000)
    assert "no part of the model fits" in generate(model, "-ngl", "auto", n_gpus=1, memory_bytes=100_000)


def test_auto_leaves_room_for_the_largest_test_of_a_benchmark(model):
    machine = {"CRIA_EMULATED_DEVICES": "1", "CRIA_EMULATED_MEMORY_BYTES": "4000000", "CRIA_PLUGIN_DIR": str(EMULATION)}
    command = ["bench", "-m", model, "-ngl", "auto", "-p", 0, "-n", 1, "-r", 1, "-t", 1, "-ub", 4, "-v"]
    alone, many = (places(cria(*command, "-np", n, env=machine).stderr.decode()) for n in ("1", "1,4"))
    assert "CUDA0" in alone[-1] and alone != many


def test_the_list_has_each_gpu_or_why_it_cannot_be_used():
    def listed(**machine):
        return cria("run", "--list-devices", env=gpu(devices=2, **machine)).stdout.decode().splitlines()[1:]

    cpu, *gpus = listed(memory_bytes=1 << 30)
    assert re.fullmatch(r"  CPU: \d+ cores? \(\d+ MiB, \d+ MiB free\)", cpu)
    assert [re.fullmatch(r"  (\w+): .+ \(1024 MiB, 1024 MiB free\)", line)[1] for line in gpus] == ["CUDA0", "CUDA1"]
    reasons = [re.fullmatch(r"  (\w+) cannot be used: .* capability 6.1.*", line) for line in listed(capability=61)[1:]]
    assert [reason[1] for reason in reasons] == ["CUDA0", "CUDA1"]
