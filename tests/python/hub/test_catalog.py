"""`cria list`, `cria rm` and models by name, in caches of the tests' own."""

import fcntl
import json
import os
import random
import shutil

import huggingface_hub
import pytest
from files import assert_refused
from forward import convert
from harness import cria
from huggingface_hub.utils import _shared_blobs
from mock_hub import REPO
from stores import add_to_ollama, content_of, listed, remove_on_terminal
from tiny_models import write_folder

LIBRARY = "registry.ollama.ai/library"


@pytest.fixture
def hub(empty_hub):
    return empty_hub


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder("mistral", tmp_path_factory.mktemp("catalog"))


@pytest.fixture(scope="module")
def ggufs(folder):
    return {mix: convert(folder, folder.parent / f"{mix}.gguf", mix) for mix in ("Q8_0", "Q4_0")}


@pytest.fixture
def repository(cache):
    return cache / f"models--{REPO.replace('/', '--')}"


@pytest.fixture
def two_quants(hub, ggufs):
    hub.files = {f"m-{mix}.gguf": path.read_bytes() for mix, path in ggufs.items()}
    for mix in ggufs:
        cria("pull", f"{REPO}:{mix}")


@pytest.fixture
def store(tmp_path, hub, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    return tmp_path / "ollama"


def files_by_huggingface(cache):
    scan = huggingface_hub.scan_cache_dir(cache)
    assert scan.warnings == []
    revisions = [revision for repository in scan.repos for revision in repository.revisions]
    return sorted((revision.commit_hash[0], file.file_name) for revision in revisions for file in revision.files)


def to_bytes(size):
    number, unit = size.split()
    return float(number) * 1000 ** ["B", "kB", "MB"].index(unit)


def reply(*arguments, **options):
    return cria("run", *arguments, "-p", "Hi", "-n", 12, "-t", 1, **options).stdout


# ---- Listing ----


def test_an_empty_machine(hub, cache):
    assert listed() == {} and b"no models yet" in cria("list").stderr and not cache.exists()


def test_what_huggingface_hub_downloaded_is_listed(hub, cache, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("CRIA_CACHE", str(tmp_path / "own"))
    hub.files = content_of(folder)
    snapshot = cria("pull", REPO).stdout.decode().strip()
    (size,) = (repository.size_on_disk for repository in huggingface_hub.scan_cache_dir(cache).repos)
    row = listed()[REPO]
    assert (row["Type"], row["From"], row["Runs"]) == ("F32", "hub", "yes: chats")
    assert to_bytes(row["Size"]) == pytest.approx(size, rel=0.04)

    (memo,) = (tmp_path / "own/facts").iterdir()
    memo.write_text(json.dumps(json.loads(memo.read_text()) | {"type": "recalled"}))
    assert listed()[REPO]["Type"] == "recalled"
    with open(f"{snapshot}/config.json", "w") as file:
        json.dump(json.loads(hub.files["config.json"]) | {"model_type": "unheard_of"}, file)
    assert listed()[REPO]["Runs"].startswith('no: cria cannot run the model_type "unheard_of"')


def test_each_gguf_file_has_a_name_that_hf_takes(hub, ggufs):
    small, large = ggufs["Q4_0"].read_bytes(), ggufs["Q8_0"].read_bytes()
    hub.files = {"a-Q8_0.gguf": large, "b-Q8_0.gguf": small, "sub/c.Q4_0.gguf": small + b"\0"}
    for file in hub.files:
        cria("pull", REPO, "-hff", file)
    rows = listed()
    assert {name: row["Type"] for name, row in rows.items()} == {
        f"{REPO}:Q8_0": "Q8_0",
        f"{REPO}:b-Q8_0": "Q4_0",
        f"{REPO}:Q4_0": "Q4_0",
    }
    assert {os.path.basename(cria("pull", name).stdout.strip()) for name in rows} == {
        b"a-Q8_0.gguf",
        b"b-Q8_0.gguf",
        b"c.Q4_0.gguf",
    }


def test_a_model_whose_name_sounds_like_a_drafters(hub, ggufs):
    hub.files = {f"Assistant-{mix}.gguf": path.read_bytes() for mix, path in ggufs.items()}
    for mix in ggufs:
        cria("pull", f"{REPO}:{mix}")
    cria("rm", f"{REPO}:Q4_0")
    assert {name: row["Runs"] for name, row in listed().items()} == {f"{REPO}:Q8_0": "yes: chats"}


def test_what_is_not_whole_says_so(hub, repository, folder):
    hub.files = content_of(folder) | {"chat_template.jinja": b"{{ 1 }}"}
    cria("pull", REPO)
    (repository / "snapshots" / hub.commit / "chat_template.jinja").unlink()
    assert "unfinished" in listed()[REPO]["Runs"]
    assert_refused(cria("tokenize", "-m", REPO, check=False), "cria pull")
    cria("tokenize", REPO)
    assert listed()[REPO]["Runs"] == "yes: chats"


def test_a_projector_comes_with_its_model_which_runs_even_if_that_does_not(hub, repository, ggufs):
    others = {"mmproj-m-Q8_0.gguf": b"1", "mmproj-other-F16.gguf": b"2", "sub/mmproj-m-F16.gguf": b"3"}
    hub.files = others | {"m-Q8_0.gguf": ggufs["Q8_0"].read_bytes(), "mmproj-m-F16.gguf": b"not a tower"}
    cria("tokenize", REPO)
    assert [path.name for path in repository.glob("snapshots/*/*")] == ["m-Q8_0.gguf"]
    expected = reply(ggufs["Q8_0"], "--seed", 1)
    for name, environment in (REPO, {"HF_HUB_OFFLINE": "1"}), (REPO, {}), ("Q8", {}):
        done = cria("run", name, "-p", "Hi", "-n", 12, "--seed", 1, env=environment)
        assert done.stdout == expected and b"will not see images" in done.stderr
    assert sorted(path.name for path in repository.glob("snapshots/*/*")) == ["m-Q8_0.gguf", "mmproj-m-F16.gguf"]
    assert listed()[f"{REPO}:Q8_0"]["Runs"] == "yes: chats"


def test_a_folder_comes_with_the_settings_of_its_tower(hub, repository, folder):
    hub.files = content_of(folder) | {"preprocessor_config.json": b"{}", "processor_config.json": b"{ }"}
    cria("logits", REPO, "--tokens", 5, "-o", os.devnull)
    assert listed()[REPO]["Runs"] == "yes: chats" and list(repository.glob("snapshots/*/*processor*")) == []
    reply(REPO)
    assert len(list(repository.glob("snapshots/*/*processor*"))) == 2


# ---- Removing ----


def test_one_quant_goes_in_every_revision_and_the_last_takes_the_repository(two_quants, hub, cache, repository):
    hub.commit = "b" * 40
    hub.files["m-Q4_0.gguf"] += b"\0"
    hub.files["mmproj-F16.gguf"] = b"projector"
    cria("pull", f"{REPO}:Q4_0")
    rows = listed()
    assert {name: row["Runs"][:3] for name, row in rows.items()} == {f"{REPO}:Q4_0": "yes", f"{REPO}:Q8_0": "yes"}
    total = huggingface_hub.scan_cache_dir(cache).size_on_disk
    assert sum(to_bytes(row["Size"]) for row in rows.values()) == pytest.approx(total, rel=0.04)

    cria("rm", f"{REPO}:Q4_0")
    assert files_by_huggingface(cache) == [("a", "m-Q8_0.gguf"), ("b", "mmproj-F16.gguf")]
    assert len(list(repository.glob("blobs/*"))) == 2
    cria("rm", f"{REPO}:Q8_0")
    assert not repository.exists() and listed() == {}


def test_a_blob_stays_while_another_model_links_to_it(hub, cache, ggufs):
    hub.files = dict.fromkeys(["m-Q4_0.gguf", "m-Q8_0.gguf"], ggufs["Q8_0"].read_bytes())
    for mix in ggufs:
        cria("pull", f"{REPO}:{mix}")
    assert b"frees 0 B" in cria("rm", f"{REPO}:Q4_0").stderr
    assert files_by_huggingface(cache) == [("a", "m-Q8_0.gguf")] and listed()[f"{REPO}:Q8_0"]["Runs"] == "yes: chats"


def test_content_that_repositories_share_goes_with_the_last(hub, cache, repository, ggufs):
    hub.files = {"m-Q8_0.gguf": ggufs["Q8_0"].read_bytes()}
    cria("pull", REPO)
    shutil.copytree(repository, cache / "models--other--copy", symlinks=True)
    for blob in list(cache.glob("models--*/blobs/*")):
        options = {"xet_hash": "c" * 64, "cache_dir": cache, "expected_size": blob.stat().st_size}
        assert _shared_blobs.publish_blob_to_shared_store(blob_path=str(blob), **options)
    content = cache / "blobs/cc" / ("c" * 64)
    cria("rm", f"{REPO}:Q8_0")
    assert content.exists() and listed()["other/copy:Q8_0"]["Runs"] == "yes: chats"
    cria("rm", "other/copy:Q8_0")
    assert not content.exists() and huggingface_hub.scan_cache_dir(cache).size_on_disk == 0


def test_files_that_another_program_uses_outlast_a_gguf_file(hub, cache, repository, ggufs):
    hub.files = {"m-Q8_0.gguf": ggufs["Q8_0"].read_bytes()}
    cria("pull", REPO)
    (repository / "snapshots" / hub.commit / "model.onnx").write_bytes(bytes(1 << 20))
    cria("rm", f"{REPO}:Q8_0")
    assert files_by_huggingface(cache) == [("a", "model.onnx")] and listed()[REPO]["Runs"].startswith("no")


def test_an_interrupted_download_is_listed_and_a_running_one_is_left_alone(two_quants, cache, repository):
    partial = repository / "blobs" / f"{'d' * 64}.incomplete"
    partial.write_bytes(bytes(5000))
    assert listed()[f"{REPO}:unfinished"]["Size"] == "5.0 kB"
    with open(cache / ".locks" / repository.name / f"{'d' * 64}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert_refused(cria("rm", f"{REPO}:unfinished", check=False), "is downloading")
    assert partial.exists()
    cria("rm", f"{REPO}:unfinished")
    assert not partial.exists() and len(listed()) == 2


@pytest.mark.parametrize("ending", ["incomplete", "downloadInProgress"])
def test_an_interrupted_download_outlasts_the_last_model(two_quants, repository, ending):
    (repository / "blobs" / f"{'d' * 64}.{ending}").write_bytes(bytes(5000))
    cria("rm", f"{REPO}:Q4_0"), cria("rm", f"{REPO}:Q8_0")
    assert [blob.suffix for blob in repository.glob("blobs/*")] == [f".{ending}"]
    assert "unfinished" in listed()[REPO]["Runs"]
    cria("rm", REPO)
    assert not repository.exists()


@pytest.mark.parametrize("moved", ["", "blobs", "snapshots", "blobs/*", "snapshots/*", "snapshots/*/*"])
def test_no_link_is_followed_out_of_the_cache(two_quants, repository, tmp_path, moved):
    outside = tmp_path / "outside"
    outside.mkdir()
    for path in list(repository.glob(moved)) if moved else [repository]:
        path.resolve().rename(outside / path.name)
        path.unlink(missing_ok=True)
        path.symlink_to(outside / path.name)
    before = sorted(outside.rglob("*"))
    for name in listed():
        cria("rm", name, check=False)
    assert before and sorted(outside.rglob("*")) == before
    assert repository.exists() == (moved == "")


@pytest.mark.parametrize("name", ["Q8_0", REPO, f"{REPO}:q8_0", f"{REPO}:Q", "", "/", "..", "nothing"])
def test_nothing_but_a_whole_name_is_removed_unasked(two_quants, name):
    assert cria("rm", name, stdin=b"y\n", check=False).returncode == 1
    assert len(listed()) == 2


def test_a_person_may_agree(two_quants, repository):
    assert remove_on_terminal(REPO, b"\n").returncode == 1 and len(listed()) == 2
    asked = remove_on_terminal(REPO, b"y\n")
    assert b":Q4_0" in asked.stderr and b":Q8_0" in asked.stderr and not repository.exists()


def test_a_repository_is_never_taken_for_a_longer_one(two_quants, repository):
    repository.rename(f"{repository}-chat")
    for name in REPO, f"{REPO}:Q8_0":
        assert b"not on this machine" in remove_on_terminal(name, b"y\n").stderr
    assert len(listed()) == 2


def test_random_caches_stay_sound(hub, cache, repository):
    """After each removal, every other file still has its content, and no blob is left without a link."""
    chance = random.Random(1)
    for _ in range(6):
        (repository / "blobs").mkdir(parents=True)
        for commit in "abc":
            (snapshot := repository / "snapshots" / (commit * 40)).mkdir(parents=True)
            for mix in chance.sample(["Q2_K", "Q4_0", "Q6_K", "Q8_0"], 2):
                (blob := repository / "blobs" / chance.choice("12345")).write_bytes(b"?")
                (snapshot / f"m-{mix}.gguf").symlink_to(f"../../blobs/{blob.name}")
        files, names = files_by_huggingface(cache), list(listed())
        for name in chance.sample(names, len(names)):
            cria("rm", name)
            files = [file for file in files if name.split(":")[1] not in file[1]]
            assert files_by_huggingface(cache) == files
            assert set(repository.glob("blobs/*")) == {link.resolve() for link in repository.glob("snapshots/*/*")}
        assert not repository.exists()


# ---- Names ----


def test_a_model_is_a_path_a_hub_name_or_a_part(two_quants, hub, ggufs, tmp_path):
    expected = reply("-m", ggufs["Q8_0"], "--seed", 1)
    hub.requests.clear()
    for naming in [ggufs["Q8_0"]], [f"{REPO}:Q8_0"], ["q8"], [f"{REPO[1:4]}:Q8"], ["-m", "Q8_0"]:
        assert reply(*naming, "--seed", 1) == expected
    assert b"Q4_0: " in cria("inspect", "Q4").stdout and b"Q4_0" in cria("bench", "-m", "Q4", "-p", 0, "-n", 1).stdout
    assert convert("Q8", tmp_path / "copy.gguf", "Q8_0").exists()
    assert_refused(cria("run", REPO[:3], "-p", "Hi", check=False), f"{REPO}:Q4_0, {REPO}:Q8_0")
    assert_refused(cria("run", "nothing", "-p", "Hi", check=False), "cria list")
    assert_refused(cria("run", "-m", "Q8", "Hello", check=False), "belongs to no flag")
    assert_refused(cria("inspect", "other/model", check=False), "cria pull")
    for missing in ["./Q8"], ["models/m.gguf"], ["-m", "other/model"]:
        assert_refused(cria("run", *missing, "-p", "Hi", check=False), "check the path")
    assert hub.requests == []


def test_a_hub_name_is_never_taken_for_a_part(two_quants, hub):
    hub.requests.clear()
    done = cria("run", f"{REPO[:-1]}:Q8_0", "-p", "Hi", "-n", 1, check=False)
    assert b"using" not in done.stderr and f"{REPO[:-1]}/" in hub.requests[0].path


# ---- Ollama's store ----


def test_ollamas_models_are_listed_under_its_names_and_never_removed(store, ggufs):
    for name in f"{LIBRARY}/tiny/latest", "registry.ollama.ai/someone/tiny/q8", "hf.co/owner/repo/Q8_0":
        add_to_ollama(store, name, model=ggufs["Q8_0"], license="Free")
    add_to_ollama(store, f"{LIBRARY}/remote/cloud")
    add_to_ollama(store, f"{LIBRARY}/tensors/latest", tensor="x")
    add_to_ollama(store, f"{LIBRARY}/twice/latest", ("model", ggufs["Q4_0"]), model=ggufs["Q8_0"])
    add_to_ollama(store, f"{LIBRARY}/torn/latest").write_text('{"layers": [')
    add_to_ollama(store, f"{LIBRARY}/astray/latest").write_text('{"layers": [{"digest": "sha256:/../../x"}]}')
    rows, before = listed(), content_of(store)
    assert {name for name, row in rows.items() if row["Runs"] == "yes: chats"} == {
        "tiny:latest",
        "someone/tiny:q8",
        "hf.co/owner/repo:Q8_0",
    }
    assert len(rows) == 8 and {row["From"] for row in rows.values()} == {"Ollama"}
    expected = reply(ggufs["Q8_0"], "--seed", 1)
    assert [reply(name, "--seed", 1) for name in ("tiny", "someone/tiny:q8")] == [expected] * 2
    assert_refused(cria("run", "tensors", "-p", "Hi", check=False), '"tensor"')
    assert_refused(cria("rm", "tiny:latest", check=False), "ollama rm tiny:latest")
    assert content_of(store) == before


def test_the_store_is_in_the_home_folder_by_default(hub, ggufs, tmp_path):
    add_to_ollama(tmp_path / ".ollama/models", f"{LIBRARY}/at-home/latest", model=ggufs["Q8_0"])
    assert "at-home:latest" in listed(env={"HOME": str(tmp_path), "OLLAMA_MODELS": ""})


def test_the_modelfile_gives_defaults(store, ggufs):
    path = ggufs["Q8_0"]
    parameters = {"temperature": 1.7, "top_k": 5, "seed": 3, "num_ctx": 2048, "tfs_z": 1}
    add_to_ollama(store, f"{LIBRARY}/mine/latest", model=path, system="Be brief.", params=parameters, template="x")
    flags = ("--temp", 1.7, "--top-k", 5, "--seed", 3)
    expected = reply(path, "-sys", "Be brief.", *flags)
    assert reply("mine") == expected != reply(path, *flags)
    assert reply("mine", "--seed", 4, "-sys", "Other") == reply(path, *flags, "--seed", 4, "-sys", "Other")
    notes = cria("run", "mine", "-p", "Hi", "-n", 1).stderr
    assert b"TEMPLATE" in notes and b"tfs_z" in notes and b"num_ctx" not in notes

    turns = [{"role": "user", "content": "One"}, {"role": "assistant", "content": "Two"}]
    add_to_ollama(store, f"{LIBRARY}/primed/latest", model=path, params=parameters, messages=turns)
    assert reply("primed") != reply(path, *flags)
    stop = next(chr(byte) for byte in expected[1:] if chr(byte).isalpha() and byte < 128)
    add_to_ollama(store, f"{LIBRARY}/curt/latest", model=path, system="Be brief.", params=parameters | {"stop": [stop]})
    assert reply("curt").strip() == expected.split(stop.encode())[0].strip()
