"""As test_out_of_memory.py, for removing a model and for a server of many."""

import http.client
import json
import shutil
import time

import pytest
import tiny_models
from forward import convert
from harness import BUILD, run
from serving import serve, wait_for
from shortage import ALL_LATER, Shortage
from stores import add_to_ollama, content_of

pytestmark = pytest.mark.full

STARVED = BUILD / "tests" / "starved_cria"


@pytest.fixture
def shortage(tmp_path, monkeypatch):
    monkeypatch.setenv("SHORTAGE_FILE", str(tmp_path / "shortage"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    return Shortage.at(tmp_path / "shortage")


def test_rm_removes_its_model_or_nothing(shortage, tmp_path):
    repository = tmp_path / "hub/models--a--b"
    files = ["m-Q4_0.gguf", "m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf", "mmproj-F16.gguf"]

    def fill():
        shutil.rmtree(repository, ignore_errors=True)
        (repository / "blobs").mkdir(parents=True)
        (snapshot := repository / "snapshots" / ("a" * 40)).mkdir(parents=True)
        for number, file in enumerate(files):
            (repository / "blobs" / str(number)).write_text(file)
            (snapshot / file).symlink_to(f"../../blobs/{number}")
        return content_of(repository)

    def remove():
        return run(STARVED, "rm", "a/b:Q4_0", check=False).returncode

    before = fill()
    after = {name: content for name, content in before.items() if content != files[0].encode()}
    outcomes = set()
    for demand in shortage.demands_of(remove, every=True):
        for n_to_refuse in 1, ALL_LATER:
            fill()
            status = shortage.during(remove, demand, n_to_refuse)
            assert (status, content_of(repository)) in [(0, after), (1, before)], f"{n_to_refuse} from {demand}"
            outcomes.add(status)
    assert outcomes == {0, 1}


@pytest.mark.parametrize("route", ["/models?reload=1", "/props?model=own"])
def test_a_server_lists_or_loads_its_models_or_says_why_not(shortage, tmp_path, route):
    def ask():
        """None if it failed."""
        try:
            response = server.call(route)
        except (http.client.HTTPException, ConnectionError):
            return None
        return json.loads(response.text).get("model_alias", True) if response.status == 200 else None

    def unload():
        server.json("/models/unload", {"model": "own"})
        wait_for(lambda: server.log().count("cria: unloaded") == server.log().count("\nmemory "), timeout=20)

    folder = tiny_models.write_folder("llama", tmp_path, hidden_size=32, intermediate_size=32, num_hidden_layers=1)
    (tmp_path / "models").mkdir()
    file = convert(folder, tmp_path / "models/a.gguf", "Q8_0")
    add_to_ollama(tmp_path / "ollama", "registry.ollama.ai/library/mine/latest", model=file, system="Hm.")
    (tmp_path / "models.ini").write_text("[own]\nmodel = mine\nalias = other\nc = 64\n")
    flags = ["--models-dir", tmp_path / "models", "--models-preset", tmp_path / "models.ini", "-t", 1]
    with serve(*flags, command=[STARVED, "serve"], env={"CRIA_CACHE": str(tmp_path / "own")}) as server:
        usual, n_failed = ask(), 0
        unload()
        time.sleep(0.5)
        for demand in shortage.demands_of(ask, every=False):
            for n_to_refuse in 1, ALL_LATER:
                unload()
                answer = shortage.during(ask, demand, n_to_refuse)
                assert answer in (usual, None), f"{n_to_refuse} from {demand}"
                assert server.process.poll() is None, f"{n_to_refuse} from {demand}"
                n_failed += answer is None
                assert [model["id"] for model in server.json("/models?reload=1")["data"]] == ["a", "own"]
        assert n_failed > 20 and usual and ask() == usual
