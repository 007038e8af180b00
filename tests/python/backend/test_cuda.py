"""The CUDA plug-in's own sources on the emulated GPU of tests/cuda/emulation."""

import json
import os

import pytest
import tiny_models
import tiny_sight
from disk import PROMPT, once
from gpu_cases import ADAPTED, ARCHITECTURES, DRAFTERS, EIGHT_BITS, PICTURE, SPLITS, TOWERS, write_case
from harness import BUILD, ROOT, cria, run, tool
from model.test_drafters import TOLERANCE, error_of
from serving import serve
from tiny_drafters import write_pair

pytestmark = pytest.mark.cuda


def gpu(**settings):
    """The environment for a machine with the settings of emulation/machine.h."""
    own = {f"CRIA_EMULATED_{name.upper()}": str(value) for name, value in settings.items()}
    return own | {"CRIA_PLUGIN_DIR": str(BUILD / "tests/cuda/emulation")}


SMALL_GPU = gpu(shared_bytes=32 << 10)


def quick_only(names, *quick):
    """The others repeat what these show, and are left to the full suite."""
    return [name if name in quick else pytest.param(name, marks=pytest.mark.full) for name in names]


def check(program, *arguments, env):
    assert b"[       OK ]" in tool(program, *arguments, env=env).stdout


def agreement(name, folder, settings, env):
    lines = tool("gpu_agreement", *write_case(name, folder, settings), env=env).stdout.splitlines()
    return json.loads(next(line for line in lines if line.startswith(b"{")))


def test_the_emulation_reproduces_a_real_gpu(outside_data):
    recording = outside_data / "warp-primitives.json"
    if not recording.exists():
        pytest.skip(f"{recording} is absent")
    tool("replay_recording", recording)


def test_operators_agree_with_the_cpu():
    check("test_operators", "gpu", env=gpu())


def test_attentions_options_latents_and_selections_agree_with_the_cpu():
    check("test_attention", "gpu", env=gpu())


def test_the_back_end():
    check("gpu_checks", env=gpu())


@pytest.mark.parametrize("pattern", ["every_type_is_*", "long_rows_*"])
def test_products_with_turings_instructions(pattern):
    check("gpu_checks", pattern, env=gpu(capability=75))


@pytest.mark.parametrize("pattern", ["products_*", "experts_*"])
def test_products_with_little_shared_memory(pattern):
    check("test_operators", "gpu", pattern, env=SMALL_GPU)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_architecture(name, tmp_path):
    assert agreement(name, tmp_path, ARCHITECTURES[name], gpu())["device"] == "GPU 0 Emulated GPU"


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in tiny_models.VARIANTS if name not in ARCHITECTURES])
def test_every_other_variant(name, tmp_path):
    assert agreement(name, tmp_path, {}, gpu())["device"].endswith("GPU 0 Emulated GPU")


@pytest.mark.parametrize("name", quick_only(TOWERS, "qwen3vl"))
def test_a_tower(name, tmp_path):
    agreement(name, tmp_path, TOWERS[name], gpu())


@pytest.mark.full
@pytest.mark.parametrize("name", tiny_sight.VARIANTS)
def test_every_tower(name, tmp_path):
    assert agreement(name, tmp_path, PICTURE, gpu())["device"] == "GPU 0 Emulated GPU"


@pytest.mark.parametrize("name", ADAPTED)
def test_requests_with_and_without_an_adapter_share_steps(name, tmp_path):
    agreement(name, tmp_path, ADAPTED[name], gpu())


@pytest.mark.parametrize("name", quick_only(DRAFTERS, "eagle3", "dflash", "mtp", "assistant"))
def test_each_drafter(name, tmp_path):
    agreement(name, tmp_path, {}, gpu())


@pytest.mark.parametrize("name", quick_only(DRAFTERS, "dspark"))
def test_a_drafters_logits_match_the_recorded_reference(name, tmp_path, monkeypatch):
    """A wrong guess changes no reply, so the test above would not notice."""
    for variable, value in gpu().items():
        monkeypatch.setenv(variable, value)
    setup = write_pair(name, tmp_path)
    on_gpu = error_of(name, setup, n_gpu_layers=99)
    assert on_gpu < TOLERANCE and on_gpu != error_of(name, setup)


def test_a_model_that_drafts_for_itself_is_always_right(tmp_path):
    settings = {"drafter": tmp_path / "qwen3", "spec_type": "draft-simple"}
    seen = agreement("qwen3", tmp_path, settings, gpu(capability=75))
    assert seen["accepted"] >= 0.8 * seen["drafted"]  # The drafter does not see the penalties.


@pytest.mark.parametrize("name", quick_only(SPLITS, "llama", "qwen35", "bert", "qwen3moe", "eagle3"))
def test_a_split_between_cpu_and_gpu(name, tmp_path):
    device = agreement(name, tmp_path, SPLITS[name], gpu())["device"]
    assert "CPU" in device and "GPU 0" in device


@pytest.mark.parametrize("name", quick_only(["qwen35moe", "assistant"], "qwen35moe"))
def test_a_split_between_two_gpus(name, tmp_path):
    device = agreement(name, tmp_path, {"first_share": 0.4}, gpu(devices=2))["device"]
    assert "GPU 0" in device and "GPU 1" in device


@pytest.mark.parametrize("name", quick_only([*ARCHITECTURES, "dflash"], "llama", "mixtral", "bert"))
def test_a_gpu_with_little_shared_memory_uses_cublas(name, tmp_path):
    # Here only the CPU rounds inputs to 8 bits. That can change an expert, and a recurrence passes it on to later rows.
    settings = {"quant": "F16", "tolerance": 0.02} if name == "qwen35moe" else {"quant": "Q8_0"} | EIGHT_BITS
    assert "cuBLAS" in agreement(name, tmp_path, settings, SMALL_GPU)["device"]


@pytest.fixture
def llama(tmp_path):
    return tiny_models.write_folder("llama", tmp_path)


@pytest.mark.parametrize(
    "present, want, warns",
    [("9.0\\n8.6\\n9.0", "86;90", False), ("12.0", "90", True), ("8.8\\n6.1", "86", True), ("6.1", "", False)],
)
def test_a_gpu_that_nvcc_does_not_know_gets_the_nearest_older_code(present, want, warns, tmp_path):
    for name, output in {"nvcc": "sm_70\\nsm_75\\nsm_90\\nsm_80\\nsm_86", "nvidia-smi": present}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\nprintf '{output}\\n'\n")
        (tmp_path / name).chmod(0o755)
    script = ROOT / "cmake/cuda_architectures.cmake"
    done = run("cmake", "-DCRIA_NVCC=nvcc", "-P", script, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert done.stdout.decode().endswith(f"[{want}]\n")
    assert (b"nvcc has no code" in done.stderr) == warns


def test_the_gpu_is_used_only_when_asked_for(llama):
    command = ["run", "-m", llama, "--raw", "-p", "a", "-n", 2, "-t", 1, "-c", 64]
    cria(*command, env=gpu(kernels=0))
    failed = cria(*command, "-ngl", "all", env=gpu(kernels=0), check=False)
    assert failed.returncode == 1 and b"emulated fault" in failed.stderr


def test_a_model_that_does_not_fit_is_refused_with_the_amounts(llama):
    done = cria("run", "-m", llama, "-p", "a", "-ngl", "all", env=gpu(memory_bytes=1 << 19), check=False)
    assert done.returncode == 1 and b"MiB for the weights, and 0.5 of 0.5 MiB are free" in done.stderr


def test_a_fault_fails_requests_and_health_but_not_the_server(llama):
    with serve("-m", llama, "-ngl", "all", "-t", 1, "-c", 128, env=gpu(kernels=300)) as server:
        assert server.json("/completion", {"prompt": "a", "n_predict": 2, "ignore_eos": True})["tokens_predicted"] == 2
        server.json("/health")
        for _ in range(2):
            failed = server.call("/completion", {"prompt": "a", "n_predict": 50, "ignore_eos": True})
            assert failed.status == 500 and "emulated fault" in failed.text
            server.json("/health", status=503)


@pytest.mark.parametrize(
    ("name", "n_gpu_layers"), [("qwen35", 2), pytest.param("gemma4-e2b", 99, marks=pytest.mark.full)]
)
def test_the_cache_on_disk(name, n_gpu_layers, tmp_path, monkeypatch):
    for variable, value in gpu().items():
        monkeypatch.setenv(variable, value)
    setup = {"target": tiny_models.write_folder(name, tmp_path), "spec_type": "none", "cache_type": "f16"}
    options = {"max_tokens": 2, "cache_dir": tmp_path / "cache"}
    results = [once(setup, PROMPT[:70], n_gpu_layers=n, **options) for n in (0, n_gpu_layers, n_gpu_layers)]
    assert [result["cached"] for result in results] == [0, 0, 69]
    assert results[2]["events"] == results[1]["events"]
