"""Refusing each demand for memory in turn, those of other libraries too. A quick sweep refuses one demand from each
chain of callers, and a full one refuses them all."""

import functools
import http.client
import json
import re
import time

import pictures
import pytest
import tiny_drafters
import tiny_models
import tiny_sight
import tokenizer_kit
from chats import ASK, CONVERSATIONS, FILE, REQUIRED, SYSTEM, TOOLS, calling, say, thinking
from forward import convert
from harness import BUILD, tool
from peft_reference import replay
from quantised_folders import write_twins
from serving import serve, wait_for
from shortage import ALL_LATER, Shortage
from text.test_chat_reply import CALL, FAMILIES, THINK, written_by
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

PROMPT = "Is the café<|im_end|> open at ½ past 9? yes"
SCHEMA = {
    "type": "object",
    "$defs": {"name": {"type": "string", "pattern": "^[a-z]+(-[0-9]{2})?$", "maxLength": 20}},
    "properties": {
        "a rather long name": {"$ref": "#/$defs/name"},
        "size": {"anyOf": [{"type": "number", "minimum": 0.5}, {"enum": ["small", {"x": [1]}]}]},
        "days": {"type": "array", "items": {"type": "string", "format": "date"}, "minItems": 1},
    },
    "required": ["a rather long name"],
}
GBNF = 'root ::= (word " "?){2,5} [^a-z]+\nword ::= "yes" | "no" | [a-é]+'
REQUESTS = {
    "tools": CONVERSATIONS["calls"] | {"tools": TOOLS[:1], "tool_choice": REQUIRED, "output": CALL},
    "schema": {"schema": SCHEMA},
    "chat-schema": {"messages": [SYSTEM, ASK], "response_schema": SCHEMA, "template_kwargs": THINK},
    "gbnf": {"gbnf": GBNF},
    "trigger": {"gbnf": "root ::= [a-z] .*", "trigger": "([a-z])"},
}


def sweep(phase, extent, model, **job):
    as_text = {key: json.dumps(value) for key, value in job.items() if isinstance(value, dict | list)}
    text = json.dumps({"model": model, "prompt": PROMPT} | job | as_text, default=str)
    done = tool("starved_library", phase, extent, stdin=text.encode(), timeout=3000, check=False)
    assert done.returncode == 0, done.stderr.decode()[:3000]
    counts = json.loads(done.stdout)
    assert counts["tried"] > 0 or phase == "shutdown"
    if counts["known_crashes"]:
        pytest.xfail(f"all is well but for the known faults of Jansson and libwebp: {counts}")


def small(name, parent):
    return tiny_models.write_folder(
        name, parent, hidden_size=32, intermediate_size=32, num_hidden_layers=1, max_position_embeddings=1024
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return small("llama", tmp_path_factory.mktemp("model"))


@pytest.fixture(params=["quick", pytest.param("all", marks=pytest.mark.full)])
def extent(request):
    return request.param


def test_loading_a_folder(folder, extent):
    sweep("load", extent, folder, quant="Q8_0", messages=[ASK])


@pytest.mark.sanitized
@pytest.mark.parametrize("phase", ["load", "engine", "shutdown"])
def test_a_gguf_file(folder, tmp_path, phase, extent):
    sweep(phase, extent, convert(folder, tmp_path / "model.gguf", "Q8_0"), messages=[ASK])


@pytest.mark.full
@pytest.mark.parametrize("case", ["dora", "patterns", "saved"])
@pytest.mark.parametrize("phase", ["load", "engine", "request"])
def test_adapters(tmp_path, case, phase):
    model, adapter, _ = replay(case, tmp_path)
    sweep(phase, "quick", convert(model, tmp_path / "model.gguf", "Q8_0"), adapter=adapter)


@pytest.mark.full
@pytest.mark.parametrize("name", ["smolvlm", "qwen3vl", "gemma4-26b", "mistral3"])
@pytest.mark.parametrize("phase", ["load", "engine", "request"])
def test_an_image(tmp_path, name, phase):
    sweep(phase, "quick", tiny_sight.write_folder(name, tmp_path), picture=tiny_sight.write_pictures(tmp_path)[0])


@pytest.mark.full
def test_pictures_in_a_chat(tmp_path):
    kinds = ["jpeg-progressive", "png-turned", "webp-alpha", "webp-lossless", "gif-interlaced"]
    parts = [pictures.image_part(file) for kind, file in pictures.every_kind().items() if kind in kinds]
    messages = [say("user", parts[:3]), calling([FILE]), say("tool", parts[3:])]
    sweep("request", "quick", tiny_sight.write_folder("mistral3", tmp_path), messages=messages)


@pytest.mark.parametrize("kind", REQUESTS)
def test_a_request(folder, kind, extent):
    sweep("request", extent, folder, **REQUESTS[kind])


@pytest.mark.parametrize("phase", ["engine", pytest.param("request", marks=pytest.mark.full), "shutdown"])
def test_a_cache_on_disk(folder, tmp_path, phase):
    sweep(phase, "quick", folder, cache_dir=tmp_path, messages=[{"role": "user", "content": PROMPT * 3}])


@pytest.mark.sanitized
def test_an_embedding(tmp_path, extent):
    sweep("request", extent, small("bert", tmp_path))


@pytest.mark.full
@pytest.mark.parametrize("name", ["mixtral", "qwen35", "gemma4-e2b", "gpt-oss-mxfp4", "bert", "qwen3-reranker"])
@pytest.mark.parametrize("phase", ["load", "engine", "request"])
def test_other_architectures(tmp_path, name, phase):
    sweep(phase, "quick", tiny_models.write_folder(name, tmp_path))


@pytest.mark.full
@pytest.mark.parametrize("format", ["gptq4-order", "nvfp4"])
def test_quantised_folders(tmp_path, format):
    sweep("load", "quick", write_twins("qwen3moe", tmp_path, format, num_hidden_layers=1)[0])


@pytest.mark.full
@pytest.mark.parametrize("name", ["eagle3", "dspark", "mtp"])
@pytest.mark.parametrize("phase", ["engine", "request"])
def test_drafters(tmp_path, name, phase):
    setup = tiny_drafters.write_pair(name, tmp_path)
    sweep(phase, "quick", setup["target"], draft=setup.get("drafter"), spec_type=setup.get("spec_type"))


def word_piece():
    pieces = ["[UNK]", "is", "the", "caf", "##e", "?"]
    tokenizer = Tokenizer(models.WordPiece({piece: n for n, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    return tokenizer


def unigram():
    tokenizer = Tokenizer(models.Unigram([("<unk>", 0), ("▁", -1.5), ("▁the", -2), ("e", -3), ("é", -4)], 0))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.Metaspace()
    return tokenizer


@pytest.mark.full
@pytest.mark.parametrize("make", [tokenizer_kit.byte_level, tokenizer_kit.llama2, word_piece, unigram])
@pytest.mark.parametrize("phase", ["load", "request"])
def test_other_tokenizers(tmp_path, make, phase):
    sweep(phase, "quick", tokenizer_kit.save(make(), tmp_path), vocab_only=True)


@pytest.mark.full
@pytest.mark.parametrize("phase", ["load", "request"])
def test_a_vocabulary_as_llama_cpp_stores_it(tmp_path, phase):
    keys = tokenizer_kit.standard_keys(tokenizer_kit.byte_level())
    path = tokenizer_kit.write_gguf(tmp_path / "vocab.gguf", model="gpt2", pre="qwen2", **keys)
    sweep(phase, "quick", path, vocab_only=True)


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("phase", ["load", "request"])
def test_published_templates(vocabulary, published, family, phase):
    source = published(family)
    output = written_by(source, calling([FILE], **thinking("Hm.")))
    chat = CONVERSATIONS["calls"] | {"template_kwargs": THINK, "output": output}
    sweep(phase, "quick", vocabulary.folder, vocab_only=True, template=source, **chat)


@pytest.mark.full
@pytest.mark.parametrize("family", ["gpt-oss", "Ministral"])
def test_a_request_that_its_template_refuses_at_first(vocabulary, published, family):
    parts = [{"type": "file", "file": {"file_data": "SGk="}}, {"type": "server_tool_use", "name": "find"}]
    messages = [say("assistant", "<|channel|>final<|message|>", **thinking("Hm.")), calling([FILE]), say("user", parts)]
    speeds = {"speed": {"enum": [1, 2], "default": 1}, "steps": {"type": "array", "items": {"type": "object"}}}
    tools = [{"function": {"name": "fan", "parameters": {"properties": speeds | {"any": True}}}}]
    sweep(
        "request",
        "quick",
        vocabulary.folder,
        vocab_only=True,
        template=published(family),
        messages=messages,
        tools=tools,
    )


# ---- The server ----

CHAT = {"max_tokens": 3, "seed": 1, "cache_prompt": False}
BILLED = "x-anthropic-billing-header: a=1;\nBe brief."
NATIVE_TOOL = {"name": "ping", "description": "Pings.", "strict": True}
LARK = {"type": "grammar", "syntax": "lark", "definition": "start: DIGIT /a|b/\n%import common.DIGIT"}
CUSTOM_TOOL = {"type": "custom", "name": "e", "format": LARK}
TEXT_BLOCK = {"type": "text", "text": "Hi"}
BODIES = {
    "/v1/chat/completions": CHAT
    | {"messages": [say("system", BILLED), ASK], "reasoning_effort": "low", "logprobs": True},
    "/v1/completions": CHAT | {"prompt": "Hi", "echo": True, "logprobs": 2, "stream": True},
    "/completion": CHAT
    | {"prompt": [5, 6], "response_fields": ["prompt", "content"], "logit_bias": {"no": 2, "7": -1}},
    "/v1/embeddings": {"input": ["a", {"text": "b c d"}], "dimensions": 4, "truncate_prompt_tokens": 2},
    "/tokenize": {"content": PROMPT, "with_pieces": True},
    "/props": None,
    "/v1/messages": CHAT
    | {
        "system": "Be brief.",
        "messages": [
            say("user", [TEXT_BLOCK]),
            say("assistant", [{"type": "thinking", "thinking": "Hm"}, {"type": "tool_use", "id": "a", "name": "ping"}]),
            say("user", [{"type": "tool_result", "tool_use_id": "a", "content": [TEXT_BLOCK]}]),
        ],
        "tools": [NATIVE_TOOL | {"input_schema": {"type": "object"}}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
        "thinking": {"type": "disabled"},
        "stop_sequences": ["never"],
        "max_tokens": 70,
    },
    "/api/chat": {
        "messages": [
            ASK,
            {"role": "assistant", "thinking": "Hm", "tool_calls": [{"function": {"name": "ping"}}]},
            {"role": "tool", "tool_name": "ping", "content": "pong"},
        ],
        "tools": [{"function": NATIVE_TOOL | {"parameters": {"properties": {"a": {"type": "null, boolean"}}}}}],
        "options": {"seed": 1, "num_predict": 3},
        "think": True,
        "cache_prompt": False,
    },
    "/api/embed": {"input": ["a", "b"], "dimensions": 4},
    "/api/show": {},
    "/responses": CHAT
    | {
        "input": [
            {"type": "additional_tools", "tools": [{"type": "namespace", "name": "n", "tools": [CUSTOM_TOOL]}]},
            {"type": "custom_tool_call", "namespace": "n", "name": "e", "input": "a"},
            say("assistant", "", reasoning_content="Hm", tool_calls=[{"custom": {"name": "e", "input": "a"}}]),
            {"type": "agent_message", "content": "Hi"},
        ],
        "store": False,
    },
    "/v1/responses": CHAT
    | {
        "instructions": "Be brief.",
        "input": [
            say("assistant", [TEXT_BLOCK]),
            {"type": "function_call", "call_id": "a", "name": "ping", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": "pong"},
        ],
        "tools": [NATIVE_TOOL | {"type": "function"}],
        "reasoning": {"effort": "none"},
        "store": False,  # A stored reply would count as a leak.
        "stream": True,
    },
}
# Shows all that it is given, so that a field that went missing changes the count of tokens.
TELLING_TEMPLATE = "{{ messages | tojson }}{{ enable_thinking }}{{ reasoning_effort }}"
VARYING = re.compile(r'"(\w*id|created|\w+_at|\w+_duration)":("[^"]*"|\d+)|"timings":\{[^}]*\}')


def answer_of(server, route, body):
    """None if the server admits that memory ran out, or hangs up."""
    try:
        response = server.call(route, body)
    except (http.client.HTTPException, ConnectionError):
        return None
    is_error = response.status == 503 or response.headers["Content-Type"] in (
        "text/event-stream",
        "application/x-ndjson",
    )
    if is_error and "out of memory" in response.text.strip().splitlines()[-1]:
        return None
    return response.status, sorted(response.headers), VARYING.sub("", response.text)


def starve_server(folder, tmp_path, route, every, body=None):
    shortage = Shortage.at(tmp_path / "shortage")
    flags = ["-m", folder, "-t", 1, "--pooling", "mean", "--spec-type", "none", "--chat-template", TELLING_TEMPLATE]
    command, environment = [BUILD / "tests" / "starved_cria", "serve"], {"SHORTAGE_FILE": str(tmp_path / "shortage")}
    with serve(*flags, "--media-path", tmp_path, command=command, env=environment) as server:
        ask = functools.partial(answer_of, server, route, body or BODIES[route])
        usual = ask()
        assert usual[0] == 200, usual
        # The C library keeps a few finished threads, so let it have them before anything is counted.
        for connection in [server.send("/health") for _ in range(8)]:
            connection.getresponse()
        time.sleep(0.3)
        n_held, n_failed = shortage.n_held, 0
        for demand in shortage.demands_of(ask, every):
            for n_to_refuse in 1, ALL_LATER:
                answer = shortage.during(ask, demand, n_to_refuse)
                assert answer in (usual, None), f"after refusing {n_to_refuse} from demand {demand}"
                n_failed += answer is None
        assert n_failed > 20 and ask() == usual
        wait_for(lambda: shortage.n_held <= n_held, timeout=20)


def test_the_server_answers_or_hangs_up_and_lives(folder, tmp_path):
    starve_server(folder, tmp_path, "/v1/chat/completions", every=False)


@pytest.mark.full
def test_a_stored_reply_is_whole_or_unknown(folder, tmp_path):
    shortage = Shortage.at(tmp_path / "shortage")
    command, environment = [BUILD / "tests" / "starved_cria", "serve"], {"SHORTAGE_FILE": str(tmp_path / "shortage")}
    with serve("-m", folder, "-t", 1, "--spec-type", "none", command=command, env=environment) as server:

        def reply_to(previous):
            """The new reply's id, if there is one."""
            try:
                response = server.call("/v1/responses", CHAT | {"input": "Hi", "previous_response_id": previous})
            except (http.client.HTTPException, ConnectionError):
                return None
            return json.loads(response.text).get("id")

        def recalled(reply):
            response = server.call("/v1/responses/input_tokens", {"input": "Hi", "previous_response_id": reply})
            return "not found" if "was not found" in response.text else json.loads(response.text)["input_tokens"]

        usual, outcomes = recalled(reply_to(reply_to(None))), set()
        for demand in shortage.demands_of(functools.partial(reply_to, reply_to(None)), every=False):
            reply = shortage.during(functools.partial(reply_to, reply_to(None)), demand, 1)
            outcomes.add(reply and recalled(reply))
    assert outcomes == {usual, "not found", None}


@pytest.mark.full
@pytest.mark.parametrize("route", BODIES)
def test_every_demand_of_every_dialect(folder, tmp_path, route):
    starve_server(folder, tmp_path, route, every=True)


@pytest.mark.full
def test_a_raw_prompt_with_pictures(tmp_path):
    (tmp_path / "a.png").write_bytes(file := pictures.saved(pictures.noise()))
    urls = ["file://a.png", pictures.in_base64(file)]
    prompt = {"prompt_string": "<__media__>or<__media__>", "multimodal_data": urls}
    folder = tiny_sight.write_folder("mistral3", tmp_path)
    starve_server(folder, tmp_path, "/completion", every=False, body=CHAT | {"prompt": prompt})
