"""A hub name means to the package what it means to the program."""

import json

import numpy as np
from harness import cria
from mock_hub import REPO, Fault
from safetensors.numpy import load, save
from stores import content_of
from tiny_models import write_folder

LOAD = """
import sys, cria
for name in sys.argv[1:]:
    try:
        model = cria.Model(name, n_threads=1)
        print(model.info.quant, model.complete("yes", max_tokens=8, temperature=0).content.strip().encode().hex())
    except cria.Error as error:
        print(type(error).__name__, str(error).splitlines()[0])
"""


def loaded(script, *names, **options):
    return [line.split(" ", 1) for line in script(LOAD, *names, **options).stdout.decode().splitlines()]


def reply_of(name):
    run = cria("run", "-hf", name, "--offline", "--raw", "-p", "yes", "-n", 8, "--temp", 0, "-t", 1)
    return run.stdout.decode().strip().encode().hex()


def downloaded(cache):
    return {file.name for file in cache.glob("*/snapshots/*/*")}


def test_a_folder_in_shards_is_quantised_once_and_shared_with_the_program(script, empty_hub, cache, tmp_path):
    files = content_of(write_folder("llama", tmp_path))
    tensors = load(files.pop("model.safetensors"))
    shards = {name: f"part[{index % 2}].safetensors" for index, name in enumerate(tensors)}
    files |= {shard: save({k: v for k, v in tensors.items() if shards[k] == shard}) for shard in set(shards.values())}
    files["model.safetensors.index.json"] = json.dumps({"weight_map": shards}).encode()
    empty_hub.files = files | {"other.safetensors": save({"x": np.zeros(1)}), "README.md": b"-"}

    [[quant, reply]] = loaded(script, f"{REPO}:Q8_0")
    assert downloaded(cache) == set(files) and len(list(cache.glob("*/cria/Q8_0.gguf"))) == 1
    assert (quant, reply) == ("Q8_0", reply_of(f"{REPO}:Q8_0"))
    assert loaded(script, f"{REPO}:Q8_0", env={"HF_HUB_OFFLINE": "1"}) == [[quant, reply]]


def test_one_gguf_file_is_chosen_and_failures_are_named(script, empty_hub, cache, tmp_path):
    folder = write_folder("llama", tmp_path)
    for quant in "Q8_0", "F16":
        cria("convert", folder, tmp_path / "model.gguf", "--quant", quant)
        empty_hub.files[f"model-{quant}.gguf"] = (tmp_path / "model.gguf").read_bytes()
    found, no_quant, no_repository = loaded(script, REPO, f"{REPO}:Q5_0", "owner/absent")
    assert found == ["Q8_0", reply_of(REPO)] and downloaded(cache) == {"model-Q8_0.gguf"}
    assert no_quant == ["NotFoundError", f"{REPO} has no Q5_0 file; choose one of Q8_0, F16"]
    assert no_repository[0] == "NotFoundError" and "owner/absent cannot be downloaded" in no_repository[1]


def test_a_download_that_fails_halfway_is_an_error_of_the_package(script, empty_hub, tmp_path):
    empty_hub.files = content_of(write_folder("llama", tmp_path))
    empty_hub.faults = [Fault(status=400)]
    [[kind, message]] = loaded(script, REPO)
    assert kind == "Error" and message.startswith(f"{REPO} cannot be downloaded: ")
