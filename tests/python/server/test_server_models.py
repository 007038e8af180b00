"""Models that come and go in one server: which are served, and how they share its memory and its threads."""

import contextlib
import json
import os
import random
import re
import select
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tiny_adapters
import tiny_models
import tiny_towers
from harness import cria
from pictures import data_url, noise, saved
from serving import serve, wait_for
from stores import add_to_ollama

pytestmark = pytest.mark.sanitized

HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4, "seed": 1, "logprobs": True}
CHAT, LONG_CONTEXT = "/v1/chat/completions", 1 << 17


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three chat models as GGUF files, and an embedder and a reranker as folders."""
    sources, made = tmp_path_factory.mktemp("sources"), tmp_path_factory.mktemp("models")
    for name, kind in {"a": "llama", "b": "qwen3", "c": "phi3"}.items():
        source = tiny_models.write_folder(kind, sources, max_position_embeddings=LONG_CONTEXT)
        cria("convert", source, made / f"{name}.gguf")
    for name in ("bert", "bert-reranker"):
        tiny_models.write_folder(name, made)
    return made


@pytest.fixture
def serve_many(tmp_path):
    """No test meets the user's own models."""
    env = {"HF_HUB_CACHE": str(tmp_path / "hub"), "OLLAMA_MODELS": str(tmp_path / "ollama")}
    return lambda *flags, **options: serve("-t", 1, *flags, env=env, **options)


def states(server, path="/models"):
    return {model["id"]: model["status"]["value"] for model in server.json(path)["data"]}


def loaded(server):
    return {name for name, state in states(server).items() if state == "loaded"}


def chat(server, model, **options):
    return server.json(CHAT, HELLO | {"model": model}, **options)


def refusal(server, path, body=None, status=400, **options):
    return server.json(path, body, status=status, **options)["error"]["message"]


@contextlib.contextmanager
def in_use(server, model):
    """A stream that goes on until the block ends."""
    body = {"model": model, "prompt": "abc", "ignore_eos": True, "stream": True}
    with contextlib.closing(server.send("/completion", body)) as connection, connection.getresponse() as response:
        assert response.status == 200 and response.readline()
        yield


def queued(server, model):
    """Sends a chat, and returns its connection once it waits and the first in line has claimed its room."""
    n_waiting = server.metric("requests_deferred")
    connection = server.send(CHAT, HELLO | {"model": model})
    wait_for(lambda: server.metric("requests_deferred") > n_waiting and "waits for the room" in server.log())
    return connection


def has_answer(connection):
    return bool(select.select([connection.sock], [], [], 0)[0])


# ---- One model ----


def test_a_single_model_sleeps_and_wakes(folder):
    with serve("-m", folder / "a.gguf", "-t", 1, "--sleep-idle-seconds", 1) as server:
        awake, reply = server.json("/props"), server.json(CHAT, HELLO)
        wait_for(lambda: server.json("/props")["is_sleeping"])
        assert server.json("/health") and server.json("/v1/models")["data"][0]["meta"]["n_ctx"]
        assert server.metric("tokens_predicted_total") == 4
        assert server.json("/props") == awake | {"is_sleeping": True}
        assert chat(server, "any")["choices"] == reply["choices"]
        assert server.metric("tokens_predicted_total") == 8


# ---- Which are served ----


def test_three_kinds_of_model_answer_on_one_port_as_they_do_alone(folder, serve_many):
    requests = {
        "a": (CHAT, HELLO, "choices"),
        "bert": ("/v1/embeddings", {"input": "abc"}, "data"),
        "bert-reranker": ("/v1/rerank", {"query": "a", "documents": ["b", "c"]}, "results"),
    }
    with serve_many("--models-dir", folder, "-t", 2) as server:
        assert states(server) == dict.fromkeys(["a", "b", "bert", "bert-reranker", "c"], "unloaded")
        assert server.json("/props")["role"] == "router"
        for name, (path, body, key) in requests.items():
            reply = server.json(path, body | {"model": name})
            with serve("-m", folder / (f"{name}.gguf" if name == "a" else name), "-t", 1) as alone:
                assert reply[key] == alone.json(path, body)[key] and reply["model"] == name
        assert loaded(server) == set(requests)
        kinds = {model["name"]: model["capabilities"] for model in server.json("/v1/models")["models"]}
        assert [name for name in kinds if "completion" in kinds[name]] == ["a", "b", "c"]
        assert server.json("/props?model=bert")["model_alias"] == "bert"
        assert "tokens_predicted_total 4\n" in server.call("/metrics?model=a").text
        assert "tokens_predicted_total 0\n" in server.call("/metrics?model=b").text and "b" not in loaded(server)


def test_a_request_can_name_only_a_served_model(folder, serve_many):
    with serve_many("--models-dir", folder) as server:
        for name in [folder / "a.gguf", "a.gguf", "./a", "../a", "bert/", "ber", "a\0", "some/repository", "x" * 9999]:
            assert "not found" in refusal(server, CHAT, HELLO | {"model": str(name)})
        assert "missing" in refusal(server, CHAT, HELLO) and "string" in refusal(server, CHAT, HELLO | {"model": 1})
        assert "cria pull some/model:Q8_0" in refusal(server, "/models", {"model": "some/model:Q8_0"}, 501)
        assert "cria pull NAME" in refusal(server, "/models", {"model": "a; rm b"}, 501)
        assert "cria rm a" in refusal(server, "/models?model=a", None, 501, method="DELETE")
        assert refusal(server, "/v1/models/d", None, 404) and refusal(server, "/models/load", {"model": "d"}, 404)
        assert loaded(server) == set() and (folder / "a.gguf").exists()
        assert chat(server, "A:latest")["model"] == "a"


def test_the_folders_layouts(folder, serve_many, tmp_path):
    files = ["top.gguf", "one/x-Q8_0.gguf", "two/x.gguf", "two/y.gguf", "owner/repo/x.gguf", ".hidden/x.gguf"]
    files += ["linked.gguf", "assistant.gguf", "helper/assistant-Q8_0.gguf", os.fsdecode(b"caf\xe9.gguf")]
    for file in [*files, "mmproj-top.gguf", "one/mtp-x.gguf", "one/notes.txt", "._top.gguf"]:
        (tmp_path / "models" / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "models" / file).symlink_to(folder / "a.gguf")
    (tmp_path / "models/linked").symlink_to(folder / "bert")
    with serve_many("--models-dir", tmp_path / "models") as server:
        assert " ".join(states(server)) == "assistant caf_ helper linked linked.gguf one owner/repo top two/x two/y"
        assert chat(server, "owner/repo")["choices"] == chat(server, "one")["choices"]


def test_each_model_sees_with_its_own_projector(serve_many, tmp_path):
    source, made = tiny_towers.write_folder("qwen3vl", tmp_path), tmp_path / "models"
    made.mkdir()
    cria("convert", source, made / "top.gguf")
    models = ["blind.gguf", "one/x.gguf", "two/x-F16.gguf", "two/x-Q8_0.gguf", "two/y.gguf"]
    for file in [*models, "one/mmproj-F16.gguf", "two/mmproj-x-F16.gguf"]:
        (made / file).parent.mkdir(exist_ok=True)
        (made / file).symlink_to(made / ("top.gguf" if file in models else "mmproj-top.gguf"))
    (tmp_path / "models.ini").write_text(
        f"[given]\nmodel = {made}/top.gguf\nmmproj = {made}/mmproj-top.gguf\n[one]\n[folder]\nmodel = {source}\n"
        f"[off]\nmodel = {source}\nno-mmproj = true\n"
    )
    picture = {"type": "image_url", "image_url": {"url": data_url(saved(noise()))}}
    look = HELLO | {"messages": [{"role": "user", "content": [picture]}]}
    with serve("-m", made / "top.gguf", "--mmproj", made / "mmproj-top.gguf", "-t", 1) as alone:
        expected = alone.json(CHAT, look)["choices"]
    with serve_many("--models-dir", made, "--models-preset", tmp_path / "models.ini", "--models-max", 1) as server:
        inputs = {model["id"]: model["architecture"]["input_modalities"] for model in server.json("/models")["data"]}
        assert [name for name in inputs if "image" not in inputs[name]] == ["blind", "off", "two/y"]
        for name in ("top", "given", "one", "two/x-Q8_0", "folder"):
            assert server.json(CHAT, look | {"model": name})["choices"] == expected
        for name in ("blind", "off"):
            assert "image" in refusal(server, CHAT, look | {"model": name})


def test_the_listed_models_are_served_and_new_ones_found(folder, serve_many, tmp_path):
    with serve_many() as server:
        assert states(server) == {} and "cria pull" in server.log()
        repository = tmp_path / "hub/models--some--model-GGUF"
        (repository / "snapshots" / ("1" * 40)).mkdir(parents=True)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("1" * 40)
        shutil.copy(folder / "a.gguf", repository / "snapshots" / ("1" * 40) / "model-F16.gguf")
        wait_for(lambda: server.call(CHAT, HELLO | {"model": "some/model-GGUF"}).status == 200)
        assert states(server) == {"some/model-GGUF:F16": "loaded"}
        shutil.rmtree(repository)
        wait_for(lambda: states(server) == {} and "unloaded some/model-GGUF:F16" in server.log())


def test_a_model_is_looked_up_again_before_it_loads(folder, serve_many, tmp_path):
    """No client lists the models here, and each wait outlasts the server's latest look."""
    store, name = tmp_path / "ollama", "registry.ollama.ai/library/mine/latest"
    add_to_ollama(store, name, model=folder / "a.gguf")
    with serve_many() as server:
        shutil.rmtree(store)
        add_to_ollama(store, name, model=folder / "b.gguf")
        time.sleep(0.5)
        assert server.json("/props?model=mine")["model_alias"] == "mine:latest"
        assert server.json("/api/ps")["models"][0]["details"]["family"] == "qwen3"


def test_a_download_under_way_is_no_news(serve_many, tmp_path):
    """Each new list would repeat its notes."""
    for name in "some--model", "no--name--at--all":
        (tmp_path / f"hub/models--{name}/blobs").mkdir(parents=True)
    (partial := tmp_path / "hub/models--some--model/blobs/1.incomplete").touch()
    with serve_many() as server:
        partial.write_bytes(b"more")
        time.sleep(0.5)
        assert states(server) == {} and server.log().count("is not served") == server.log().count("not listed") == 1


def test_a_model_that_fails_to_load_fails_only_its_requests_and_is_tried_again(folder, serve_many, tmp_path):
    (models := tmp_path / "models").mkdir()
    (models / "a.gguf").symlink_to(folder / "a.gguf")
    (models / "cut.gguf").write_bytes((folder / "b.gguf").read_bytes()[:-9999])
    with serve_many("--models-dir", models, "--models-max", 1) as server:
        chat(server, "a")
        assert "cut did not load" in refusal(server, CHAT, HELLO | {"model": "cut"}, 500)
        assert server.json("/models/cut")["status"]["failed"] and loaded(server) == {"a"} and server.json("/health")
        shutil.copy(folder / "b.gguf", models / "cut.gguf")
        chat(server, "cut")
        assert "failed" not in server.json("/models/cut")["status"]


# ---- Presets ----

LONG_NAME = "a-name-that-is-longer-than-some-readers-of-INI-allow:Q4_K_M"


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_presets_give_each_model_its_flags(folder, serve_many, tmp_path, start, line_end):
    lines = ["version = 1", "; For all", "[*]", "c = 1024", "temp = 0.25 # low", "top-k = 5", "jinja = true", "[b]"]
    lines += [f"[{LONG_NAME}]", f"model = {folder}/a.gguf", "LLAMA_ARG_CTX_SIZE = 2048", "alias = short", "n = 2"]
    lines += ["no-cache-prompt = true", "port = 1", "[absent]", "hf-repo = some/model", "[b]", "load-on-startup = true"]
    (preset := tmp_path / "models.ini").write_bytes((start + line_end.join(lines)).encode())
    with serve_many("--models-dir", folder, "--models-preset", preset, "--top-k", 7) as server:
        wait_for(lambda: loaded(server) == {"b"})
        for name, n_ctx in {"b": 1024, "c": 1024, "short": 2048}.items():
            defaults = server.json(f"/props?model={name}")["default_generation_settings"]
            assert defaults["n_ctx"] == n_ctx
            assert (defaults["params"]["temperature"], defaults["params"]["top_k"]) == (0.25, 7)
        replies = [server.json(CHAT, HELLO | {"model": "short", "max_tokens": None}) for _ in range(2)]
        assert replies[1]["model"] == LONG_NAME and replies[1]["usage"]["completion_tokens"] == 2
        assert replies[1]["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
        assert "cria pull some/model" in refusal(server, CHAT, HELLO | {"model": "absent"}, 500)
        assert "line 15: port has no effect" in server.log()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[*]\nno-such = 1", "line 2: no-such is not a flag"),
        ("[*]\nc = many", 'line 2: c: "many" is not'),
        ("[*]\napi-key = secret", "api-key belongs on the command line"),
        ("[*]\ncontext-shift = true", "context-shift is not supported"),
        ("\n\n[a", "line 3: a section begins"),
        ("c = 1", "in no section"),
        ("version = 2", "must be 1"),
        ("\ufeff[*]\r\n\r\nc = many\r\n", 'line 3: c: "many" is not'),
        ("[*]\r\rc = many", 'line 3: c: "many" is not'),
        ("[*]\nc = 512".encode("utf-16"), "UTF-16"),
        ("[unknown]", "give it `model = PATH`"),
        ("".join(f"[{i}]\n" for i in range(1025)), "limit of 1024 models"),
    ],
    ids=range(12),
)
def test_a_mistake_in_a_preset_stops_the_start(tmp_path, text, message):
    (tmp_path / "models.ini").write_bytes(text if isinstance(text, bytes) else text.encode())
    env = {"HF_HUB_CACHE": str(tmp_path), "OLLAMA_MODELS": str(tmp_path)}
    refused = cria("serve", "--port", 0, "--models-preset", tmp_path / "models.ini", env=env, check=False, timeout=30)
    assert refused.returncode == 1 and message in refused.stderr.decode()


def test_a_preset_takes_a_part_of_a_name_with_all_that_belongs_to_it(folder, serve_many, tmp_path):
    add_to_ollama(tmp_path / "ollama", "registry.ollama.ai/library/mine/v1", model=folder / "a.gguf", system="Hm.")
    (tmp_path / "models.ini").write_text("[own]\nmodel = min\nquant = Q8_0\nchat-template = {{ messages }}\n")
    with serve_many("--models-preset", tmp_path / "models.ini") as server:
        shown = server.json("/api/show", {"model": "own"})
    assert (shown["system"], shown["template"]) == ("Hm.", "{{ messages }}")
    assert shown["details"]["quantization_level"] == "Q8_0"


def test_a_reload_changes_only_the_models_that_have_changed(folder, serve_many, tmp_path):
    def write(**contexts):
        sections = (f"[{name}]\nmodel = {folder}/a.gguf\nc = {n_ctx}\n" for name, n_ctx in contexts.items())
        (tmp_path / "models.ini").write_text("".join(sections))

    write(same=512, changed=512, gone=65536)
    with serve_many("--models-preset", tmp_path / "models.ini") as server:
        chat(server, "same"), chat(server, "changed")
        with in_use(server, "gone"):
            write(same=512, changed=1024, new=512)
            after = {"changed": "unloaded", "new": "unloaded", "same": "loaded"}
            assert states(server, "/models?reload=1") == after and "unloaded gone" not in server.log()
        wait_for(lambda: "unloaded gone" in server.log())
        assert server.json("/props?model=changed")["default_generation_settings"]["n_ctx"] == 1024
        write(same="many")
        assert "many" in refusal(server, "/models?reload=1") and loaded(server) == {"changed", "same"}


def test_adapters_answer_as_they_do_alone_and_take_no_models_name(serve_many, tmp_path):
    base = tiny_models.write_folder("llama", tmp_path)
    poet, sql = (tiny_adapters.write_adapter(tmp_path / name, base, seed=i) for i, name in enumerate(["poet", "sql"]))
    with serve("-m", base, "-t", 1, "--lora", f"{poet},{sql}", "--lora-init-without-apply") as alone:
        expected = {name: chat(alone, name)["choices"] for name in ("base", "poet", "sql")}
    assert expected["base"] != expected["poet"] != expected["sql"] != expected["base"]
    (tmp_path / "cut.gguf").write_bytes(b"GGUF")
    (tmp_path / "models.ini").write_text(
        f"[base]\nmodel = {base}\nlora = {poet}\nlora = {sql}\nlora-init-without-apply = true\nalias = broken\n"
        f"[sql]\nmodel = {base}\nlora = {sql}\n[broken]\nmodel = {base}\nlora = {tmp_path}/cut.gguf\n"
    )
    with serve_many("--models-preset", tmp_path / "models.ini", "--models-max", 1) as server:
        listed = [(model["id"], model.get("parent")) for model in server.json("/v1/models")["data"]]
        assert listed == [("base", None), ("poet", "base"), ("broken", None), ("cut", "broken"), ("sql", None)]
        assert {name: chat(server, name)["choices"] for name in expected} == expected and loaded(server) == {"sql"}
        assert "cut.gguf" in refusal(server, CHAT, HELLO | {"model": "broken"}, 500)
        server.json("/lora-adapters?model=base", [{"id": 1, "scale": 1}])
        chat(server, "sql")
        assert [adapter["scale"] for adapter in server.json("/lora-adapters?model=base")] == [0, 1]
        assert chat(server, "base")["choices"] == expected["sql"]


# ---- Loading and unloading ----


def test_a_model_that_slept_or_made_room_resumes_from_the_disk(folder, serve_many, tmp_path):
    def tell(server, name):
        story = [{"role": "user", "content": "Once upon a time. " * 20}]
        reply = server.json(CHAT, HELLO | {"model": name, "messages": story})
        return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"] > 64

    (tmp_path / "models.ini").write_text(f"[*]\ncache-dir = {tmp_path}/cache\n[b]\nsleep-idle-seconds = 1\n")
    with serve_many("--models-dir", folder, "--models-preset", tmp_path / "models.ini", "--models-max", 1) as server:
        (first, has_first_resumed), (second, has_second_resumed) = tell(server, "a"), tell(server, "b")
        assert first != second and not has_first_resumed and not has_second_resumed
        wait_for(lambda: states(server)["b"] == "sleeping")
        assert tell(server, "b") == (second, True)
        server.json("/v1/embeddings", {"model": "bert", "input": "abc"})
        assert tell(server, "a") == (first, True)


def test_loading_by_hand_with_a_key_and_its_events(folder, serve_many):
    key = {"headers": {"Authorization": "Bearer k"}}
    with serve_many("--models-dir", folder, "--no-models-autoload", "--api-key", "k") as server:
        for path, body in [("/models", None), ("/models/sse", None), ("/models/load", {"model": "a"})]:
            assert server.call(path, body).status == 401
        events = server.send("/models/sse", **key).getresponse()

        def wait_for_event(status):
            sent = (json.loads(line[6:]) for line in events if line.startswith(b"data"))
            assert next(event for event in sent if event["data"]["status"] == status)["model"] == "a"

        assert "not loaded" in refusal(server, CHAT, HELLO | {"model": "a"}, **key)
        assert server.json("/models/load", {"model": "a"}, **key) == {"success": True}
        wait_for_event("loaded")
        assert "not loaded" in refusal(server, "/props?model=b", **key)
        stored = server.json("/v1/responses", {"model": "a", "input": "Hi", "max_output_tokens": 2}, **key)
        assert server.json("/models/unload", {"model": "a"}, **key) == {"success": True}
        wait_for_event("unloaded")
        again = {"model": "b", "input": "So?", "max_output_tokens": 2, "previous_response_id": stored["id"]}
        assert server.json("/v1/responses?autoload=true", again, **key)["model"] == "b"


def test_the_least_recently_used_idle_model_makes_room(folder, serve_many):
    with serve_many("--models-dir", folder, "--models-max", 2) as server:
        for name in "aba":
            chat(server, name)
        server.json("/props?model=b")
        chat(server, "c")
        assert loaded(server) == {"a", "c"}
        with in_use(server, "a"):
            chat(server, "c"), chat(server, "b")
            server.json("/models/unload", {"model": "a"})
            assert loaded(server) == {"a", "b"}
        wait_for(lambda: loaded(server) == {"b"})


def test_requests_wait_for_room_in_order_and_later_ones_cannot_keep_it(folder, serve_many):
    with serve_many("--models-dir", folder, "--models-max", 1, "--max-waiting", 0) as server:
        with in_use(server, "a"):
            waiting = [queued(server, name) for name in "bac"]
            assert server.call(CHAT, HELLO | {"model": "b"}).status == 429
            assert server.json("/health") and loaded(server) == {"a"} and not any(map(has_answer, waiting))
        assert [connection.getresponse().status for connection in waiting] == [200] * 3
        wait_for(lambda: "to c:" in server.log())
        assert re.findall(r"^model +(\w) ", server.log(), re.MULTILINE) == list("abac")


def test_a_client_that_hangs_up_while_it_waits_costs_no_model_its_place(folder, serve_many):
    with serve_many("--models-dir", folder, "--models-max", 1) as server:
        with in_use(server, "a"):
            impatient, held_back = queued(server, "b"), queued(server, "a")
            impatient.close()
            assert held_back.getresponse().status == 200
        chat(server, "a")
        assert "unloaded" not in server.log()


def test_a_stop_lets_those_that_wait_finish(folder, serve_many):
    with serve_many("--models-dir", folder, "--models-max", 1, status=None) as server:
        with in_use(server, "a"):
            waiting = queued(server, "b")
            server.process.terminate()
            wait_for(lambda: "finishing 2 requests" in server.log())
        assert waiting.getresponse().status == 200 and server.process.wait(timeout=60) == 0


@pytest.mark.parametrize("seconds", [0.5, pytest.param(20, marks=pytest.mark.full)])
def test_replies_stay_the_same_while_models_are_switched_replaced_and_abandoned(folder, serve_many, tmp_path, seconds):
    def meddle(server, rng, name):
        match rng.randrange(6):
            case 0 | 1:
                server.json(rng.choice(["/models/load", "/models/unload"]), {"model": name})
            case 2:
                server.json("/api/generate", {"model": name, "keep_alive": rng.choice([0, "1ms", -1])})
            case 3:
                (draft := tmp_path / str(rng.random())).write_text(f"{sections}[{name}]\ntags = {draft.name}\n")
                draft.rename(preset)
                server.json("/models?reload=1")
            case 4:
                server.send(CHAT, HELLO | {"model": name, "stream": True}).close()
            case 5:
                assert server.json(f"/props?model={name}")["model_alias"] == name

    def be_a_client(seed):
        rng = random.Random(seed)
        while time.monotonic() < deadline:
            meddle(server, rng, rng.choice("abc"))
            name = rng.choice("abc")
            assert chat(server, name)["choices"] == expected[name]

    sections = "".join(f"[{name}]\nmodel = {folder}/{name}.gguf\n" for name in "abc")
    (preset := tmp_path / "models.ini").write_text(sections)
    with serve_many("--models-preset", preset, "--models-max", 2, "-c", 512) as server:
        expected, deadline = {name: chat(server, name)["choices"] for name in "abc"}, time.monotonic() + seconds
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(be_a_client, range(8)))
        for name in "abc":
            server.json("/models/unload", {"model": name})
        wait_for(lambda: server.log().count("cria: unloaded") == server.log().count("\nmemory "))


# ---- What they share ----


def test_contexts_follow_the_budget_and_not_what_is_loaded(folder, serve_many):
    def context_of(server, name):
        return server.json(f"/props?model={name}")["default_generation_settings"]["n_ctx"]

    with serve_many("--models-dir", folder, "--models-memory", 9999) as server:
        assert context_of(server, "a") == LONG_CONTEXT
    with serve_many("--models-dir", folder, "--models-memory", 120, "--spec-type", "none") as server:
        n_ctx = context_of(server, "a")
        context_of(server, "bert"), context_of(server, "bert-reranker")
        assert 4096 <= n_ctx < LONG_CONTEXT and len(loaded(server)) == 3
        server.json("/models/unload", {"model": "a"})
        assert context_of(server, "a") == n_ctx
    with serve_many("--models-dir", folder, "--models-memory", 30) as server:
        assert "--models-memory is 30" in refusal(server, CHAT, HELLO | {"model": "a"}, 503)
        server.json("/v1/embeddings", {"model": "bert", "input": "abc"})


def test_models_share_one_set_of_threads(folder, serve_many):
    def count_threads(server):
        return len(os.listdir(f"/proc/{server.process.pid}/task"))

    with serve_many("--models-dir", folder, "-t", 12) as server:
        alone = [chat(server, name)["choices"] for name in "abc"]
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(lambda name: chat(server, name)["choices"], "abc" * 4)) == alone * 4
        wait_for(lambda: 12 <= count_threads(server) < 24)


# ---- The soak ----


def memory_mib(server, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024


@pytest.mark.full
def test_sixteen_clients_over_three_models_with_room_for_two(serve_many, tmp_path):
    """CRIA_SOAK_SECONDS sets its length. Each model's weights take 75 MiB, so three would exceed the budget."""
    budget_mib, names = 215, ["llama", "qwen3", "phi3"]
    requests = [
        HELLO | {"model": name, "seed": i, "max_tokens": 1 + i, "messages": [{"role": "user", "content": "ab " * i}]}
        for name in names
        for i in range(8)
    ]
    expected = []
    for name in names:
        model = tiny_models.write_folder(name, tmp_path / "models", intermediate_size=16384, num_hidden_layers=3)
        with serve("-m", model, "-c", 512) as alone:
            expected += [alone.json(CHAT, request)["choices"] for request in requests if request["model"] == name]
    deadline = time.monotonic() + float(os.environ.get("CRIA_SOAK_SECONDS", 300))
    flags = ["--models-memory", budget_mib, "-c", 512, "-ub", 16, "--spec-type", "none", "-t", 2]
    with serve_many("--models-dir", tmp_path / "models", *flags) as server:
        empty_mib = memory_mib(server, "VmRSS")

        def be_a_client(seed):
            rng, waits = random.Random(seed), []
            while (start := time.monotonic()) < deadline:
                index = rng.randrange(len(requests))
                assert server.json(CHAT, requests[index])["choices"] == expected[index]
                waits.append(time.monotonic() - start)
            return waits

        with ThreadPoolExecutor(16) as pool:
            waits = list(pool.map(be_a_client, range(16)))
        peak_mib, n_switches = memory_mib(server, "VmHWM"), server.log().count("to make room")
        print(f"{sum(map(len, waits))} replies, {n_switches} switches, longest wait {max(map(max, waits)):.1f} s,")
        print(f"peak {peak_mib:.0f} MiB of {budget_mib}")
        assert len(loaded(server)) == 2 and n_switches > 3 and budget_mib * 2 / 3 < peak_mib <= budget_mib
        for name in names:
            server.json("/models/unload", {"model": name})
        wait_for(lambda: memory_mib(server, "VmRSS") < empty_mib + 10)
