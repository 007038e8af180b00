"""A model cut into stages within one process. The devices are stand-ins that run on the CPU, so no bit may change."""

import json

import pytest
import tiny_models
from harness import cria, tool

# The number of devices, and of the layers whose experts stay on the host.
QUICK = {"llama": "2", "gemma4-e2b": "3", "qwen35": "3", "bert": "2", "gemma4-26b": "2,2", "gpt-oss": "1,9"}
QUICK |= {"qwen4exp": "1", "inkling2-loop": "3,2"}


def mixes(split, *arguments):
    return json.loads(tool("request_mixes", *arguments, env={"TEST_SPLIT": split}).stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return tiny_models.write_folder("llama", tmp_path_factory.mktemp("stages"))


@pytest.mark.sanitized
@pytest.mark.parametrize("name", QUICK)
def test_requests_get_the_bits_they_get_on_one_device(name, tmp_path):
    seen = mixes(QUICK[name], tiny_models.write_folder(name, tmp_path), 1)
    assert name not in tiny_models.GENERATORS or min(seen["cached_tokens"], seen["drafts"]) > 0


@pytest.mark.sanitized
@pytest.mark.parametrize("name", ["llama", "gemma4-e2b", "qwen35"])
def test_a_span_in_a_causal_model_sees_itself_whole(name, tmp_path):
    tool("span_checks", tiny_models.write_folder(name, tmp_path), env={"TEST_SPLIT": QUICK[name]})


@pytest.mark.full
@pytest.mark.parametrize("split", ["2", "3,1"])
@pytest.mark.parametrize("name", tiny_models.VARIANTS)
def test_every_variant(name, split, tmp_path):
    mixes(split, tiny_models.write_folder(name, tmp_path), 2)


@pytest.fixture
def no_gpu(tmp_path):
    return {"CRIA_PLUGIN_DIR": str(tmp_path)}


@pytest.mark.parametrize("layers", [99, "all", "auto"])
def test_asking_for_a_gpu_that_is_not_there_gives_a_note(layers, llama, no_gpu):
    command = ["run", "-m", llama, "--raw", "-p", "a", "-n", 8, "--seed", 1, "-t", 1]
    asked = cria(*command, "-ngl", layers, "-ncmoe", 3, "-ts", "3,1", env=no_gpu)
    assert b"-ngl has no effect, and the model runs on the CPU: " in asked.stderr
    plain = cria(*command, env=no_gpu)
    assert asked.stdout == plain.stdout and b"-ngl" not in plain.stderr


@pytest.mark.parametrize("command", ["run", "serve", "bench"])
def test_the_list_of_devices_says_why_there_is_no_gpu(command, no_gpu):
    listed = cria(command, "--list-devices", env=no_gpu).stdout.decode()
    assert "\n  CPU: " in listed and "No GPU can be used: " in listed and "libcria-cuda.so" in listed


@pytest.mark.parametrize(
    "flags, words",
    [
        (["-ngl", "many"], "not a number of layers"),
        (["-ts", "1,,2"], "not a list of shares"),
        (["-ts", "1,-2"], "not a list of shares"),
        (["-ts", "nan"], "not a list of shares"),
        (["-ts", "0,0"], "not all zero"),
        (["-ts", ",".join("1" * 65)], "at most 64 shares"),
        (["-sm", "diagonal"], "not one of layer"),
    ],
)
def test_a_placement_that_means_nothing_is_refused(flags, words, llama):
    done = cria("run", "-m", llama, "-p", "a", *flags, check=False)
    assert done.returncode == 1 and words in done.stderr.decode()
