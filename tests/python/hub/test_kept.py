"""`-hf OWNER/REPO:QUANT` quantises safetensors once. The oracle is the same folder outside the cache."""

import json
import os
import shutil
import subprocess

import huggingface_hub
import pytest
from files import limit_file_size
from harness import CRIA, cria
from mock_hub import REPO
from safetensors.numpy import load_file
from stores import content_of, listed, remove_on_terminal
from tiny_models import write_folder

NAME = f"{REPO}:Q4_0"
LOGITS = ("logits", "--tokens", "5,6,7", "-o", "/dev/stdout", "-t", "1", "-v")


@pytest.fixture
def folder(tmp_path, empty_hub):
    folder = write_folder("mistral", tmp_path)
    empty_hub.files = content_of(folder)
    return folder


@pytest.fixture
def kept(cache):
    return cache / f"models--{REPO.replace('/', '--')}" / "cria" / "Q4_0.gguf"


def plain(folder):
    return cria(*LOGITS, folder, "--quant", "Q4_0").stdout


def from_kept(*naming):
    done = cria(*LOGITS, *(naming or ("-hf", NAME)))
    assert b"matrices come from" in done.stderr, done.stderr
    return done.stdout


def test_it_is_made_once_and_list_and_rm_see_it(folder, kept, cache):
    assert from_kept() == plain(folder) != cria(*LOGITS, folder).stdout
    made = kept.stat()
    assert from_kept() == from_kept("-hf", NAME.replace("Q4", "q4")) == from_kept("Q4_0") == plain(folder)
    assert kept.stat().st_ino == made.st_ino and kept.stat().st_mtime_ns == made.st_mtime_ns
    assert {name: row["Type"] for name, row in listed().items()} == {REPO: "F32", NAME: "Q4_0"}
    assert huggingface_hub.scan_cache_dir(cache).warnings == []
    assert cria(*LOGITS, REPO[:3]).stdout == cria(*LOGITS, folder).stdout

    cria("rm", NAME)
    assert list(listed()) == [REPO] and not kept.exists()
    assert from_kept(f"{REPO[:3]}:Q4_0") == plain(folder)
    assert b"nothing was removed" in cria("rm", REPO, check=False).stderr and list(listed()) == [REPO, NAME]
    assert NAME.encode() in remove_on_terminal(REPO, b"y\n").stderr and listed() == {}


def test_a_repository_that_was_cached_without_its_owner(folder, kept, cache):
    cria("pull", REPO)
    kept.parents[1].rename(cache / "models--old")
    assert from_kept("old:Q4_0") == plain(folder) and list(listed()) == ["old", "old:Q4_0"]
    assert cria(*LOGITS, "old").stdout == cria(*LOGITS, folder).stdout
    cria("rm", "old:Q4_0"), cria("rm", "old")
    assert list(cache.glob("models*")) == []


def test_the_rest_still_comes_from_the_folder(folder, empty_hub):
    empty_hub.files["generation_config.json"] = json.dumps({"temperature": 1.5, "top_k": 3}).encode()
    cria("pull", NAME)
    empty_hub.commit = "b" * 40
    empty_hub.files["chat_template.jinja"] = b"{{ 'a new template' }}"
    cria("pull", REPO)
    done = cria("inspect", NAME, "-v")
    assert b"matrices come from" in done.stderr and b"a new template" in done.stdout and b"sampling.temp" in done.stdout


def test_new_weights_replace_it(folder, empty_hub, kept, tmp_path):
    old = from_kept()
    weights = load_file(folder / "model.safetensors")
    weights["model.layers.0.mlp.up_proj.weight"][0] += 1  # One row, and the same size.
    revised = write_folder("mistral", tmp_path / "revised", weights)
    empty_hub.files, empty_hub.commit = content_of(revised), "b" * 40
    cria("pull", REPO)
    assert from_kept() == plain(revised) != old
    assert os.listdir(kept.parent) == [kept.name]


@pytest.mark.parametrize("damage", ["cut", "stamp", "values"])
def test_a_file_that_is_torn_or_another_releases_is_not_used(folder, kept, damage):
    expected, content = from_kept(), bytearray(kept.read_bytes())
    if damage == "stamp":
        content[content.index(b"cria.kept.stamp") + 20] ^= 1
    half = len(content) // 2
    kept.write_bytes({"cut": content[:half], "stamp": content, "values": content[:half].ljust(len(content))}[damage])
    done = cria(*LOGITS, NAME)
    assert done.stdout == expected
    assert (b"does not match" if damage == "values" else b"matrices come from") in done.stderr


def test_the_cache_on_disk_goes_by_every_kept_byte(folder, kept, tmp_path):
    def resumes():
        done = cria("run", "-hf", NAME, "--raw", "-p", "x" * 70, "-n", 1, "-t", 1, "-v", "--cache-dir", tmp_path / "kv")
        assert b"matrices come from" in done.stderr
        return b"resumes from the disk" in done.stderr

    assert not resumes() and resumes()
    content = bytearray(kept.read_bytes())
    content[-40] ^= 1
    kept.write_bytes(content)
    assert not resumes()


@pytest.mark.parametrize("disk", ["full", "unwritable"])
def test_the_model_runs_where_nothing_can_be_kept(folder, kept, disk):
    cria("pull", REPO)
    if disk == "unwritable":
        kept.parent.touch()  # Permissions do not bind root.
    limit = limit_file_size(2000) if disk == "full" else None
    done = subprocess.run([CRIA, *LOGITS, NAME], capture_output=True, preexec_fn=limit)
    assert done.stdout == plain(folder) and b"cannot be kept" in done.stderr
    assert list(kept.parent.glob("*")) == []


def test_processes_that_race_or_are_killed_agree(folder, kept):
    cria("pull", REPO)
    expected = plain(folder)
    for delay in 0.002, 0.005, 0.01, 0.02:
        shutil.rmtree(kept.parent, ignore_errors=True)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        victim, *others = (subprocess.Popen([CRIA, *LOGITS, NAME], **pipes) for _ in range(3))
        try:
            victim.communicate(timeout=delay)
        except subprocess.TimeoutExpired:
            victim.kill()
            victim.communicate()
        assert [process.communicate()[0] for process in others] == [expected] * 2
        assert from_kept() == expected
