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
        (["-ngl", 9, "-dev", "none"], []),
        (["-ngl", "auto", "-dev", "CUDA1"], ["CUDA1 has layers 0 to 3, and the head"]),
        (
            ["-ngl", 9, "-dev", "CUDA1,CUDA0", "-ts", "1,3"],
            ["CUDA1 has layers 0 to 0", "CUDA0 has layers 1 to 3, and the head"],
        ),
        (["-ngl", 9, "-sm", "none"], ["CUDA0 has layers 0 to 3, and the head"]),
        (["-ngl", 9, "-sm", "none", "-mg", 1, "-ts", "1,1"], ["CUDA1 has layers 0 to 3, and the head"]),
        (["-ngl", 9, "-sm", "none", "-mg", 1, "-dev", "CUDA1,CUDA0"], ["CUDA0 has layers 0 to 3, and the head"]),
        (["-ngl", 9, "-sm", "none", "-mg", -1], []),
    ],
)
def test_layers_go_where_the_flags_say(flags, want, model):
    assert places(generate(model, *flags)) == want


def test_a_share_for_a_gpu_that_is_not_there_is_refused(model):
    assert "3 shares, but the number of GPUs is 2" in generate(model, "-ngl", 9, "-ts", "1,1,1", check=False)


@pytest.mark.parametrize(
    "flags, words",
    [
        (["-dev", "CUDA2"], 'there is no GPU "CUDA2"; the last is CUDA1'),
        (["-dev", "CUDA1,CUDA1"], "--device names CUDA1 twice"),
        (["-sm", "none", "-mg", 2], 'there is no GPU "CUDA2"'),
        (["-sm", "none", "-mg", 1, "-dev", "CUDA1"], "is not a number from -1 to 0"),
        (["-sm", "row"], "--split-mode row is not supported"),
        (["-ot", "exps"], "is not of the form REGEX=DEVICE"),
        (["-ot", "(exps=CPU"], '--override-tensor: "(exps=CPU"'),
        (["-ot", "exps=CPU," * 129], "at most 128 rules"),
        (["-dev", "CUDA0," * 129], "at most 128 devices"),
        (["-ot", "attn_q=CPU"], "puts blk.0.attn_q.weight on CPU, but it must be on CUDA0"),
        (["-ot", "exps=CUDA0"], "puts blk.2.ffn_gate_exps.weight on CUDA0, but it must be on CUDA1"),
    ],
)
def test_a_choice_that_cannot_be_honoured_is_refused(flags, words, model):
    assert words in generate(model, "-ngl", 9, *flags, check=False)


@pytest.mark.parametrize(
    "flags, words",
    [
        (["-sm", "row", "-dev", "CUDA1"], "--split-mode has no effect"),
        (["-mg", 1], "--main-gpu has no effect"),
        (["-ot", "nothing=CPU"], '"nothing=CPU" matches no matrix'),
        (["-ot", ".ffn_(up|down)_exps.=CPU"], "so also blk.0.ffn_gate_exps.weight"),
        (["-ot", r"blk\.[23]\.ffn_.*=CPU"], "so not blk.2.ffn_gate_inp.weight"),
    ],
)
def test_a_choice_that_is_not_followed_to_the_letter_gets_a_note(flags, words, model):
    assert words in generate(model, "-ngl", 9, *flags)


@pytest.mark.parametrize(
    "rules, n_layers",
    [
        (["exps=CPU"], 4),
        ([r"\.ffn_(up|down|gate)_exps\.=CPU"], 4),
        ([r"blk\.[0-1]{1,2}\.ffn_.*_exps\.=CPU"], 2),
        ([r"blk\.1\..*exps=CPU,blk\.3\..*exps=CPU"], 2),
        ([r"blk\.(0|2|3)\.ffn_.*=CUDA0", "exps=CPU"], 1),
    ],
)
def test_rules_keep_experts_on_the_cpu(rules, n_layers, model):
    def gpu_mib(*flags):
        """With too little memory, the refusal tells how large the weights are."""
        log = generate(model, "-ngl", 9, *flags, n_gpus=1, memory_bytes=1000, check=False)
        return float(re.search(r"needs ([\d.]+) MiB for the weights", log)[1])

    flags = [part for rule in rules for part in ("-ot", rule)]
    assert f"keeps the experts of {n_layers} layer" in generate(model, "-ngl", 9, *flags, n_gpus=1)
    assert gpu_mib(*flags) == gpu_mib("-ncmoe", n_layers) < gpu_mib("-ncmoe", n_layers - 1)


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


def test_code_for_an_older_generation_gets_a_warning(model):
    def log_with(code_capability):
        machine = gpu(capability=121, code_capability=code_capability)
        return cria("run", "-m", model, "--raw", "-p", "a", "-n", 1, "-c", 64, "-ngl", 1, env=machine).stderr.decode()

    assert "12.1, but the plug-in's newest code for it is for 7.5" in log_with(75)
    assert "newest code" not in log_with(120)


def test_the_list_has_each_gpu_or_why_it_cannot_be_used():
    def listed(**machine):
        return cria("run", "--list-devices", env=gpu(devices=2, **machine)).stdout.decode().splitlines()[1:]

    cpu, *gpus = listed(memory_bytes=1 << 30)
    assert re.fullmatch(r"  CPU: \d+ cores? \(\d+ MiB, \d+ MiB free\)", cpu)
    assert [re.fullmatch(r"  (\w+): .+ \(1024 MiB, 1024 MiB free\)", line)[1] for line in gpus] == ["CUDA0", "CUDA1"]
    reasons = [re.fullmatch(r"  (\w+) cannot be used: .* capability 6.1.*", line) for line in listed(capability=61)[1:]]
    assert [reason[1] for reason in reasons] == ["CUDA0", "CUDA1"]
