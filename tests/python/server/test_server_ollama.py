"""Ollama's API. Each request is held against the same one in OpenAI's dialect. test_server_ollama_clients.py has the
real clients."""

import json
import re
from datetime import UTC, datetime

import numpy as np
import pytest
import tiny_sight
from forward import convert
from pictures import image_part, in_base64, noise, saved
from scripted_model import TEMPLATE, call, write_scripted_model
from serving import THINKING_TEMPLATE, serve, wait_for
from stores import add_to_ollama
from tiny_adapters import seeded, write_gguf_adapter
from tiny_models import write_folder

HI = [{"role": "user", "content": "Hi"}]
OPTIONS = {"seed": 7, "temperature": 1.5, "top_k": 20, "repeat_penalty": 1.3, "num_predict": 12}
SAME = {"seed": 7, "temperature": 1.5, "top_k": 20, "repeat_penalty": 1.3, "max_tokens": 12}
CHAT, GENERATE = {"messages": HI, "options": OPTIONS}, {"prompt": "Hi", "options": OPTIONS}
# Unions and nulls as the Python and Go clients write them.
PLACE = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer, number"}}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": PLACE | {"required": ["city"]}}},
    {"type": "function", "function": {"name": "clock", "parameters": {"type": "object", "required": None}}},
]
CALLS = call("weather", city="Oslo", days=0.1234567890123) + call("clock")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder("mistral", tmp_path_factory.mktemp("ollama"), max_position_embeddings=512)


@pytest.fixture(scope="module")
def server(folder):
    with serve(folder, "-t", 1) as running:
        yield running


def lines_of(server, route, body):
    response = server.call(route, body)
    assert (response.status, response.headers["Content-Type"]) == (200, "application/x-ndjson"), response.text
    *lines, rest = response.text.split("\n")
    assert rest == ""
    return [json.loads(line) for line in lines]


def both_ways(server, route, body):
    """The whole reply, after checking that the stream adds up to it."""
    whole, lines = server.json(route, body | {"stream": False}), lines_of(server, route, body)
    assert [line["done"] for line in lines] == [False] * (len(lines) - 1) + [True]
    for key in "content", "response", "thinking":
        joined = "".join(line.get("message", line).get(key, "") for line in lines)
        assert joined == whole.get("message", whole).get(key, "")
    calls = [made["function"] for line in lines for made in line.get("message", {}).get("tool_calls", [])]
    assert calls == [made["function"] for made in whole.get("message", {}).get("tool_calls", [])]
    assert [score for line in lines for score in line.get("logprobs", [])] == whole.get("logprobs", [])
    for key in "done_reason", "prompt_eval_count", "eval_count", "context":
        assert lines[-1].get(key) == whole.get(key)
    return whole


def by_openai(server, messages=HI, **fields):
    return server.json("/v1/chat/completions", {"messages": messages} | SAME | fields)


def text_of(reply):
    return reply["choices"][0]["message"]["content"]


def last_letter(text):
    return re.findall("[A-Za-z]", text)[-1]


def error_of(server, route, body, status=400, **options):
    ((key, message),) = server.json(route, body, status=status, **options).items()
    assert key == "error" and isinstance(message, str)
    return message


def test_a_chat(server):
    expected = by_openai(server, logprobs=True, top_logprobs=2)
    reply = both_ways(server, "/api/chat", CHAT | {"model": "any:latest", "logprobs": True, "top_logprobs": 2})
    assert reply["message"] == {"role": "assistant", "content": text_of(expected)}
    assert reply["logprobs"] == expected["choices"][0]["logprobs"]["content"]
    assert (reply["model"], reply["done_reason"], reply["eval_count"]) == ("any:latest", "length", 12)
    assert reply["prompt_eval_count"] == expected["usage"]["prompt_tokens"]
    assert reply["total_duration"] >= reply["prompt_eval_duration"] + reply["eval_duration"] > 10_000
    assert abs(datetime.fromisoformat(reply["created_at"]) - datetime.now(UTC)).total_seconds() < 120

    shouted = both_ways(server, "/api/chat", CHAT | {"messages": [{"role": "User", "content": "Hi"}]})
    assert shouted["message"] == reply["message"]
    assert both_ways(server, "/api/chat", CHAT | {"options": OPTIONS | {"num_predict": 1}})["eval_duration"] > 0

    stop = last_letter(text_of(expected))
    stopped = both_ways(server, "/api/chat", {"messages": HI, "options": OPTIONS | {"stop": [stop]}})
    assert (stopped["message"]["content"], stopped["done_reason"]) == (text_of(expected).split(stop)[0], "stop")


def test_generating(server):
    system = [{"role": "system", "content": "Be brief."}]
    reply = both_ways(server, "/api/generate", GENERATE | {"system": "Be brief."})
    assert reply["response"] == text_of(by_openai(server, system + HI))
    raw = server.json("/v1/completions", {"prompt": "Hi"} | SAME)["choices"][0]["text"]
    for way in {"raw": True, "logprobs": True}, {"template": "{{ .Prompt }}"}:
        assert both_ways(server, "/api/generate", GENERATE | way)["response"] == raw

    turn = server.json("/api/generate", GENERATE | {"stream": False})["context"][:-12]
    following = both_ways(server, "/api/generate", GENERATE | {"context": reply["context"]})
    assert following["context"][:-12] == reply["context"] + turn
    expected = server.json("/v1/completions", {"prompt": reply["context"] + turn} | SAME)
    assert following["response"].strip() == expected["choices"][0]["text"].strip()


def test_formats(server):
    schema = {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"], "additionalProperties": False}
    longer = {"options": OPTIONS | {"num_predict": 99}, "format": schema}
    assert json.loads(both_ways(server, "/api/chat", CHAT | longer)["message"]["content"])["a"] in (1, 2)
    assert json.loads(both_ways(server, "/api/generate", GENERATE | longer | {"raw": True})["response"])["a"] in (1, 2)
    expected = text_of(by_openai(server, response_format={"type": "json_object"}))
    assert both_ways(server, "/api/generate", GENERATE | {"format": "json"})["response"] == expected
    assert both_ways(server, "/api/generate", GENERATE | {"format": ""})["response"] != expected


def test_thinking(folder):
    template = "{% if enable_thinking %}On.{% endif %}{{ reasoning_effort }}" + THINKING_TEMPLATE
    with serve(folder, "-t", 1, "--chat-template", template) as server:
        assert "thinking" in server.json("/api/show", {})["capabilities"]
        ways = {True: {"chat_template_kwargs": {"enable_thinking": True}}, "low": {"reasoning_effort": "low"}}
        for think, fields in (ways | {False: {"reasoning_budget_tokens": 0}}).items():
            expected = by_openai(server, **fields)
            reply = both_ways(server, "/api/chat", CHAT | {"think": think})
            assert reply["message"].get("thinking") == expected["choices"][0]["message"].get("reasoning_content")
            assert ("thinking" in reply["message"]) == bool(think)
            assert reply["prompt_eval_count"] == expected["usage"]["prompt_tokens"]
        assert both_ways(server, "/api/generate", GENERATE)["thinking"]
        earlier = [*HI, {"role": "assistant", "content": "A", "thinking": "Some thought"}, *HI]
        reply = both_ways(server, "/api/chat", CHAT | {"messages": earlier})
        assert reply["prompt_eval_count"] == by_openai(server, earlier)["usage"]["prompt_tokens"]


def test_tools(tmp_path):
    with serve(write_scripted_model(tmp_path, {"Oslo": CALLS, "9": "Only half.", "noon": "Mild."}), "-t", 1) as server:
        ask = {"messages": [{"role": "user", "content": "Oslo?"}], "tools": TOOLS, "options": {"temperature": 0}}
        message = both_ways(server, "/api/chat", ask)["message"]
        assert [made["function"] for made in message["tool_calls"]] == [
            {"index": 0, "name": "weather", "arguments": {"city": "Oslo", "days": 0.1234567890123}},
            {"index": 1, "name": "clock", "arguments": {}},
        ]
        results = [{"role": "tool", "content": content} for content in ("9", "noon")]
        reply = both_ways(server, "/api/chat", ask | {"messages": [*ask["messages"], message, *results]})
        assert reply["message"] == {"role": "assistant", "content": "Mild."}
        cut = both_ways(server, "/api/chat", ask | {"options": {"temperature": 0, "num_predict": 1}})
        assert "tool_calls" not in cut["message"] and cut["done_reason"] == "length"


def test_a_result_finds_its_call_by_name(folder):
    """The template tells that the ids are as expected by overflowing the context."""
    template = (
        "{% if messages[-1].content == 'last' %}"
        "{% set ids = messages[1].tool_calls | map(attribute='id') | list %}"
        "{% set answered = messages[2:] | map(attribute='tool_call_id') | list %}"
        "{% if answered == [ids[1], ids[0], ids[2]] %}{{ 'matched ' * 999 }}{% endif %}{% endif %}"
    )
    calls = [{"function": {"name": name, "arguments": {}}} for name in "aba"]
    results = [{"role": "tool", "tool_name": name, "content": said} for name, said in ("b1", "a2", ("a", "last"))]
    with serve(folder, "-t", 1, "--chat-template", "{% set awaited = [] %}" + TEMPLATE + template) as server:
        body = {"messages": [*HI, {"role": "assistant", "tool_calls": calls}, *results]}
        assert "too long" in error_of(server, "/api/chat", body)
        results[0]["tool_name"], results[1]["tool_name"] = "a", "b"
        both_ways(server, "/api/chat", CHAT | body)


def test_embeddings(tmp_path):
    with serve(write_folder("bert", tmp_path), "-t", 1) as server:
        texts = ["One", "Two and three"]
        expected = server.json("/v1/embeddings", {"input": texts})
        reply = server.json("/api/embed", {"input": texts, "dimensions": 0})
        assert reply["embeddings"] == [item["embedding"] for item in expected["data"]]
        assert reply["prompt_eval_count"] == expected["usage"]["prompt_tokens"]
        (short,) = server.json("/api/embed", {"input": "One", "dimensions": 8})["embeddings"]
        assert len(short) == 8 and np.linalg.norm(short) == pytest.approx(1)
        raw = np.array(server.json("/api/embeddings", {"prompt": "One"})["embedding"])
        assert abs(np.linalg.norm(raw) - 1) > 0.1 and raw / np.linalg.norm(raw) == pytest.approx(reply["embeddings"][0])

        assert len(server.json("/api/embed", {"input": "word " * 5000})["embeddings"]) == 1
        assert "too large" in error_of(server, "/api/embed", {"input": "word " * 5000, "truncate": False})
        assert server.json("/api/embed", {"input": []})["embeddings"] == []
        assert server.json("/api/embeddings", {}) == {"embedding": []}
        assert server.json("/api/show", {})["capabilities"] == ["embedding"]
        assert error_of(server, "/api/chat", CHAT)


def test_images(tmp_path, server):
    files = [saved(noise(seed=seed)) for seed in (1, 2)]
    images, scored = [in_base64(file) for file in files], {"options": OPTIONS, "logprobs": True}
    asking = {"role": "user", "content": "Hi", "images": images}
    with serve(tiny_sight.write_folder("smolvlm", tmp_path), "-t", 1) as seeing:
        assert "vision" in seeing.json("/api/show", {})["capabilities"]
        content = [*map(image_part, files), {"type": "text", "text": "Hi"}]
        expected = by_openai(seeing, [{"role": "user", "content": content}], logprobs=True)
        scores = expected["choices"][0]["logprobs"]["content"]
        assert both_ways(seeing, "/api/chat", scored | {"messages": [asking]})["logprobs"] == scores
        assert both_ways(seeing, "/api/generate", scored | {"prompt": "Hi", "images": images})["logprobs"] == scores
        assert (
            both_ways(seeing, "/api/generate", scored | {"prompt": "Hi", "images": images[::-1]})["logprobs"] != scores
        )
        damaged = {"images": [images[0], "AAAA"]}
        assert error_of(seeing, "/api/chat", {"messages": [asking | damaged]}).startswith("messages[0].images[1]")
        assert error_of(seeing, "/api/generate", GENERATE | damaged).startswith("images[1]")
    assert "cannot see" in error_of(server, "/api/chat", {"messages": [asking]})


def test_many_models(folder, server, tmp_path):
    def reply(name, **fields):
        return both_ways(many, "/api/chat", CHAT | {"model": name, "logprobs": True} | fields)["logprobs"]

    def names(route):
        return [model["name"] for model in many.json(route)["models"]]

    file, store = convert(folder, tmp_path / "m.gguf", "F32"), tmp_path / "store"
    width = json.loads((folder / "config.json").read_text())["hidden_size"]
    halves = {"a": (4, width), "b": (width, 4)}
    tensors = {f"blk.0.attn_q.weight.lora_{half}": seeded(half, shape) for half, shape in halves.items()}
    adapter = write_gguf_adapter(tmp_path / "adapter.gguf", tensors)
    add_to_ollama(store, "registry.ollama.ai/library/tuned/latest", model=file, adapter=adapter)
    add_to_ollama(
        store,
        "registry.ollama.ai/library/embedder/v1",
        model=convert(write_folder("bert", tmp_path), tmp_path / "e.gguf", "F32"),
    )
    (tmp_path / "models.ini").write_text(
        f"[a/b]\nmodel = {folder}\nlora = {adapter}\nlora-init-without-apply = true\n[tuned:latest]\n[embedder:v1]\n"
    )
    with serve("--models-preset", tmp_path / "models.ini", "-t", 1, env={"OLLAMA_MODELS": str(store)}) as many:
        assert names("/api/tags") == ["a/b", "adapter", "embedder:v1", "tuned:latest"]
        assert many.json("/api/show", {"model": "hf.co/a/b"})["details"]["family"] == "llama" and not names("/api/ps")
        plain = by_openai(server, logprobs=True)["choices"][0]["logprobs"]["content"]
        assert reply("a/b:latest") == reply("hf.co/a/b") == plain != reply("adapter") == reply("tuned", keep_alive=0)
        wait_for(lambda: names("/api/ps") == ["a/b"])
        assert "cannot generate" in error_of(many, "/api/chat", CHAT | {"model": "embedder"})
        for name in "absent", str(file), "hf.co/a/c":
            for route in "chat", "generate", "embed", "embeddings", "show":
                assert "not found" in error_of(many, f"/api/{route}", {"model": name}, 404)


def test_a_model_is_not_put_to_a_use_that_gives_nonsense(tmp_path):
    for name in "gpt2", "bert-reranker":
        folder = write_folder(name, tmp_path)
        (folder / "tokenizer_config.json").write_text("{}")
        convert(folder, tmp_path / f"{name}.gguf", "F32")
    templates = {
        "base": ("gpt2", "{{ .Prompt }}"),
        "chat": ("gpt2", "Q: {{ .Prompt }}"),
        "ranker": ("bert-reranker", ""),
    }
    for name, (file, template) in templates.items():
        add_to_ollama(
            tmp_path, f"registry.ollama.ai/library/{name}/latest", model=tmp_path / f"{file}.gguf", template=template
        )
    with serve("-t", 1, env={"OLLAMA_MODELS": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}) as many:
        assert both_ways(many, "/api/generate", GENERATE | {"model": "base"})["eval_count"] > 0
        assert "no chat template" in error_of(many, "/api/generate", GENERATE | {"model": "chat"})
        assert "cannot generate" in error_of(many, "/api/chat", CHAT | {"model": "ranker"})
        assert "/v1/rerank" in error_of(many, "/api/embed", {"model": "ranker", "input": "Hi"})


def test_the_one_model_is_described(server):
    (tag,), (running,) = server.json("/api/tags")["models"], server.json("/api/ps")["models"]
    shown = server.json("/api/show", {"name": tag["name"]})
    assert tag["name"] == running["model"] == server.json("/v1/models")["data"][0]["id"]
    assert tag["details"] == running["details"] == shown["details"] and len(tag["digest"]) == 64 and tag["size"] > 0
    assert (tag["details"]["family"], tag["details"]["quantization_level"]) == ("llama", "F32")
    assert running["context_length"] == shown["model_info"]["llama.context_length"] == 512
    assert (
        shown["capabilities"] == ["completion", "tools"] and shown["template"] == server.json("/props")["chat_template"]
    )
    assert len(server.json("/api/version")["version"].split(".")) == 3


def test_keep_alive(folder):
    def seconds_left():
        running = server.json("/api/ps")["models"]
        return [(datetime.fromisoformat(model["expires_at"]) - datetime.now(UTC)).total_seconds() for model in running]

    with serve(folder, "-t", 1) as server:
        expected = both_ways(server, "/api/generate", GENERATE)["response"]
        for duration, seconds in (900, 900), ("1h30m", 5400), ("1.5h", 5400), ("600", 600), ("900000ms", 900):
            assert server.json("/api/chat", {"keep_alive": duration})["done_reason"] == "load"
            assert seconds_left() == [pytest.approx(seconds, abs=60)]
        server.json("/api/generate", {"keep_alive": "-1m"})
        assert seconds_left()[0] > 1e9
        assert server.json("/api/generate", {"keep_alive": 0})["done_reason"] == "unload"
        wait_for(lambda: seconds_left() == [])
        assert server.json("/api/show", {})["capabilities"] and server.json("/api/tags") and seconds_left() == []
        assert both_ways(server, "/api/generate", GENERATE | {"keep_alive": "0s"})["response"] == expected
        wait_for(lambda: seconds_left() == [])


@pytest.mark.parametrize(
    ("route", "body", "beginning"),
    [
        ("chat", CHAT | {"keep_alive": "soon"}, "keep_alive must"),
        ("chat", CHAT | {"keep_alive": "1m30"}, "keep_alive must"),
        ("chat", CHAT | {"think": "hard"}, "think must"),
        ("chat", CHAT | {"format": "yaml"}, "format must"),
        ("chat", CHAT | {"options": {"temperature": "hot"}}, "options.temperature must"),
        ("chat", CHAT | {"options": {"num_predict": 1.5}}, "options.num_predict must"),
        ("chat", {"messages": "Hi"}, "messages must"),
        ("chat", {"messages": [*HI, {"role": "user", "images": [1]}]}, "messages[1].images must"),
        ("chat", {"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "messages[0].tool_calls[0].function.name"),
        ("chat", {"messages": [{"role": "user", "content": "long " * 999}]}, "the request ("),
        ("generate", GENERATE | {"template": "{{ .System }}"}, "template is not supported"),
        ("generate", GENERATE | {"raw": True, "system": "x"}, "system is not supported"),
        ("generate", GENERATE | {"context": [1 << 30]}, "context has an item"),
        ("generate", b"{", "the request's body"),
    ],
)
def test_an_error_has_ollamas_shape_and_the_clients_own_words(server, route, body, beginning):
    assert error_of(server, f"/api/{route}", body).startswith(beginning)


def test_no_request_changes_a_model(server):
    commands = {"a/b:Q8_0": "cria pull a/b:Q8_0", "hf.co/a/b": "cria pull a/b", "llama3": "ollama pull llama3"}
    for name, command in commands.items():
        assert error_of(server, "/api/pull", {"model": name}, 501).endswith(command)
    assert error_of(server, "/api/delete", {"model": "a/b"}, 501, method="DELETE").endswith("cria rm a/b")
    for route in "create", "push", "copy":
        assert "run: ollama" in error_of(server, f"/api/{route}", {"model": "a"}, 501)


def test_the_guards_and_the_probe(folder, server):
    assert server.call("/", method="HEAD").status == 200
    with serve(folder, "-t", 1, "--api-key", "secret", "--no-ui") as locked:
        key = {"Authorization": "Bearer secret"}
        for route, body in ("tags", None), ("ps", None), ("version", None), ("chat", CHAT), ("show", {}), ("pull", {}):
            assert "API Key" in error_of(locked, f"/api/{route}", body, 401)
            assert "--cors" in error_of(locked, f"/api/{route}", body, 403, headers=key | {"Origin": "https://a.test"})
        assert locked.json("/api/tags", headers=key)["models"]
        assert locked.call("/", method="HEAD", headers={"User-Agent": "ollama/0.33.0"}).status == 200
        assert locked.call("/").status == 404


def test_a_modelfile_holds_in_every_dialect(folder, server, tmp_path):
    turns = [{"role": "user", "content": "One"}, {"role": "assistant", "content": "Two"}]
    system, own = ([{"role": "system", "content": text}] for text in ("Be brief.", "Be long."))
    whole = text_of(by_openai(server, system + turns + HI))
    file, stop = convert(folder, tmp_path / "m.gguf", "F32"), last_letter(whole)
    layers = {"system": "Be brief.", "messages": turns, "params": OPTIONS | {"stop": [stop]}}
    add_to_ollama(tmp_path, "registry.ollama.ai/library/mine/latest", model=file, **layers)
    with serve("mine", "-t", 1, env={"OLLAMA_MODELS": str(tmp_path)}) as mine:
        assert text_of(mine.json("/v1/chat/completions", {"messages": HI})) == whole.split(stop)[0]
        assert both_ways(mine, "/api/generate", {"prompt": "Hi", "options": {"stop": []}})["response"] == whole
        reply = both_ways(mine, "/api/chat", {"messages": own + HI, "options": {"stop": []}})
        assert reply["message"]["content"] == text_of(by_openai(server, own + turns + HI))
        refused = mine.json("/v1/chat/completions", {"messages": [*HI, {"content": "?"}]}, status=400)
        assert refused["error"]["message"].startswith("messages[1]")
        shown = mine.json("/api/show", {"model": "mine"})
        assert (shown["system"], shown["messages"]) == ("Be brief.", turns)
        assert ["top_k", "20"] in [line.split() for line in shown["parameters"].splitlines()]
        assert mine.json("/api/tags")["models"][0]["name"] == "mine:latest"
        assert error_of(mine, "/api/delete", {"model": "mine"}, 501, method="DELETE").endswith("ollama rm mine")
