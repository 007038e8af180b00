"""A model's files are overwritten in place while cria has them open."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from files import assert_refused, split
from forward import convert
from harness import CRIA
from serving import serve
from tiny_models import CONFIGS, TOKENS, write_folder
from tiny_weights import make_weights

LARGE_TABLE = {"vocab_size": 10_000}  # 5 MB, which stays in the file.


def two_folders(name, parent, **settings):
    """Of the same shape, and with other weights."""
    weights = make_weights(CONFIGS[name] | settings)
    others = {key: tensor[::-1].copy() for key, tensor in weights.items()}
    return write_folder(name, parent / "served", weights, **settings), write_folder(
        name, parent / "other", others, **settings
    )


def stored_as(form, folder):
    """What to give -m, and the files that hold the weights."""
    if form == "folder":
        return folder, [folder / "model.safetensors"]
    whole = convert(folder, folder / "model.gguf", "F32")
    files = split(whole) if form == "split" else [whole]
    return files[0], files


def copy_another(file, other):
    subprocess.run(["cp", other, file], check=True)


def copy_the_same(file, other):
    subprocess.run(["cp", shutil.copy(file, f"{file}.same"), file], check=True)


def cut_short(file, other):
    os.truncate(file, 100)


def reply(server, prompt=TOKENS[:20], status=200):
    body = {"prompt": prompt, "n_predict": 6, "temperature": 0, "n_probs": 2, "cache_prompt": False}
    answer = server.json("/completion", body, status)
    return answer.get("completion_probabilities") or answer["error"]["message"]


@pytest.mark.parametrize(
    ("form", "write"),
    [
        ("gguf", copy_another),
        ("gguf", copy_the_same),
        ("gguf", cut_short),
        ("split", copy_another),
        ("folder", copy_another),
    ],
)
def test_a_loaded_model_goes_on_answering(tmp_path, form, write):
    served, other = two_folders("llama3", tmp_path, **LARGE_TABLE)
    (model, files), (_, others) = stored_as(form, served), stored_as(form, other)
    new_prompt = list(range(9000, 9020))
    with serve("-m", model, "-t", 1) as server:
        expected = reply(server, new_prompt)
    with serve("-m", model, "-t", 1) as server:
        first = reply(server)
        for file, other_file in zip(files, others, strict=True):
            write(file, other_file)
        assert (reply(server), reply(server, new_prompt)) == (first, expected)


@pytest.mark.parametrize("name", ["gemma4-e2b", "gpt2"])
def test_so_do_a_quantised_folder_with_other_tables_and_its_drafter(tmp_path, name):
    served, other = two_folders(name, tmp_path)
    drafter = convert(served, tmp_path / "drafter.gguf", "F32")
    with serve("-m", served, "--quant", "Q8_0", "-md", drafter, "-t", 1) as server:
        expected = reply(server)
        copy_another(served / "model.safetensors", other / "model.safetensors")
        cut_short(drafter, None)
        assert reply(server) == expected
        assert "drafter failed" not in server.log()


def test_a_table_takes_no_memory_until_a_writer_comes(tmp_path):
    model, _ = stored_as("gguf", write_folder("llama3", tmp_path, **LARGE_TABLE))

    def resident_bytes():
        counted = Path(f"/proc/{server.process.pid}/smaps_rollup").read_text()  # Those of `status` may lag.
        return 1024 * int(re.search(r"Anonymous:\s+(\d+)", counted)[1])

    with serve("-m", model, "-t", 1) as server:
        before = resident_bytes()
        cut_short(model, None)
        assert resident_bytes() - before > 4.9e6


def test_weights_beyond_the_memory_fail_by_name_but_outlast_a_rename(tmp_path):
    served, other = two_folders("llama3", tmp_path, intermediate_size=4096, num_hidden_layers=20)  # 130 MB.
    weights, second_name = served / "model.safetensors", tmp_path / "second name"
    limited = ("prlimit", f"--data={120 << 20}", CRIA, "serve")
    with serve("-m", served, "-t", 1, "-c", 64, "-ub", 4, "-np", 1, command=limited) as server:
        assert "read from the file at each step" in server.log()
        expected = reply(server, TOKENS[:2])
        weights.chmod(0o600)
        os.link(weights, second_name)
        os.rename(shutil.copy(other / "model.safetensors", tmp_path / "next"), weights)
        assert reply(server, TOKENS[:2]) == expected

        copy_another(second_name, weights)
        assert f"{weights} changed" in reply(server, TOKENS[:2], status=500)
        cut_short(second_name, None)
        assert f"{weights} changed" in reply(server, TOKENS[:3], status=500)
        assert server.json("/tokenize", {"content": "yes"})["tokens"]


@pytest.mark.parametrize("write", [copy_another, cut_short])
@pytest.mark.parametrize("name", ["llama3", "gpt2"])
def test_a_conversion_fails_by_name(tmp_path, name, write):
    served, other = two_folders(name, tmp_path)
    command = [CRIA, "convert", served, "/dev/stdout", "--quant", "F16"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(4)  # It now waits for room in the pipe.
        write(served / "model.safetensors", other / "model.safetensors")
        _, message = process.communicate()
    assert_refused(
        subprocess.CompletedProcess(command, process.returncode, stderr=message), "model.safetensors changed"
    )
