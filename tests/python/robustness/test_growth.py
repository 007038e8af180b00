"""Below the limits, ten times the input costs about ten times the CPU time and memory. `-s` shows the figures."""

import contextlib
import json
import resource
import struct

import pytest
import tiny_models
import tokenizer_kit
from chats import ASK, FILE, TOOLS, calling, described, drive, function, say, tool_result
from costs import call_measured, capped, cpu_seconds_of, peak_bytes_of, run_measured
from robustness.test_limits import TAGGED_CALLS, chat, choices, complete, gbnf, numbered, schema, tool
from serving import serve
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

pytestmark = pytest.mark.full

# A square would give 100. What is over 10 is for sorting and for the CPU's caches.
MOST_GROWTH = 40


def check_growth(name, measure, size):
    """`measure` gives the CPU seconds for a size, and may add the peak of memory."""
    (small, *small_peak), (large, *large_peak) = (min(measure(n) for _ in range(3)) for n in (size, 10 * size))
    print(f"{name:44} {size:>9,} {1000 * small:8.1f} ms {1000 * large:8.1f} ms {large / small:5.1f} times", *large_peak)
    assert large < MOST_GROWTH * small
    assert not small_peak or large_peak[0] < 12 * small_peak[0]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.write_folder("llama", tmp_path_factory.mktemp("growth"), max_position_embeddings=1 << 16)


def start(model, *flags):
    return serve("-m", model, "-t", 1, "--seed", 1, *flags, command=(*capped("unlimited"), "serve"))


def check_requests(name, server, make, size):
    def measure(n):
        path, body = make(n)
        peak_bytes_of(server.process)
        response = call_measured(server, path, body, 60)
        assert response.status == 200, response.text[:500]
        return response.cpu_seconds, peak_bytes_of(server.process) >> 20

    check_growth(name, measure, size)


# ---- Requests ----


def count(**fields):
    """All of a chat but running the model."""
    return "/v1/chat/completions/input_tokens", chat(**fields)[1]


def record(names, **keywords):
    return {"type": "object", "properties": {name: {"type": "string"} for name in names}} | keywords


def tagged(name):
    return {"type": "object", "properties": {"kind": {"const": name}, "x": {"type": "number"}}, "required": ["kind"]}


def blocks(role, *content):
    return "/v1/messages/count_tokens", {"messages": [say("user", "Hi"), say(role, content), say("user", "Hi")]}


def items(*listed):
    return "/v1/responses/input_tokens", {"input": [say("user", "Hi"), *listed]}


def calls(n):
    return [calling([("f", {})] * n), *(tool_result(i, "f", "ok") for i in range(n))]


def echoed(n):
    return "/v1/completions", {"prompt": "a" * n, "echo": True, "logprobs": 99, "stream": True, "max_tokens": 1}


def ring_of_definitions(n):
    definitions = {i: {"items": {"$ref": f"#/$defs/{(i + 1) % n}"}} for i in range(n)}
    return schema(**{"$ref": "#/$defs/0", "$defs": definitions})


REQUESTS = {
    "a long message": (lambda n: count(messages=[say("user", "a few words " * n)]), 20000),
    "escapes in a message": (lambda n: count(messages=[say("user", '"\n\ud800é' * n)]), 20000),
    "messages": (lambda n: count(messages=[say("user", "Hi"), say("assistant", "Yes")] * n), 2000),
    "system messages": (lambda n: count(messages=[say("system", "Be brief."), say("user", "Hi")] * n), 2000),
    "parts of a message": (lambda n: count(messages=[say("user", [{"type": "text", "text": "Hi"}] * n)]), 10000),
    "calls in a message": (lambda n: count(messages=[ASK, *calls(n)], tools=[tool()]), 1000),
    "thinking blocks": (lambda n: blocks("assistant", *[{"type": "thinking", "thinking": "Hm. " * 10}] * n), 2000),
    "tool results": (lambda n: blocks("user", *[{"type": "tool_result", "content": "ok"}] * n), 2000),
    "reasoning items": (lambda n: items(*[{"type": "reasoning", "content": [{"text": "Hm. " * 10}]}] * n), 2000),
    "unknown fields": (lambda n: complete(**dict.fromkeys(numbered(n), 1)), 10000),
    "template variables": (lambda n: count(chat_template_kwargs=dict.fromkeys(numbered(n), 1)), 10000),
    "tools": (lambda n: count(tools=[tool(name, **record(numbered(9, name))) for name in numbered(n, "f")]), 100),
    "a tool's properties": (lambda n: count(tools=[tool(**record(numbered(n), required=numbered(n)))]), 1000),
    "tokens as ids": (lambda n: ("/detokenize", {"tokens": [50] * n}), 100000),
    "pieces": (lambda n: ("/tokenize", {"content": "a" * n, "with_pieces": True}), 20000),
    "a prompt's parts": (lambda n: ("/tokenize", {"content": ["a", 50] * n}), 10000),
    "prompts": (lambda n: complete(prompt=numbered(n)), 25),
    "choices": (lambda n: complete(n=n, n_predict=16, ignore_eos=True), 12),
    "stop strings": (lambda n: complete(stop=numbered(n, "a" * 200), n_predict=200, ignore_eos=True), 25),
    "DRY breakers": (
        lambda n: complete(dry_sequence_breakers=numbered(n), dry_multiplier=1, n_predict=200, ignore_eos=True),
        25,
    ),
    "biases": (lambda n: complete(logit_bias=[[50, 0.001]] * n), 10000),
    "scores in a stream": (echoed, 200),
    "inputs to embed": (lambda n: ("/embedding", {"content": numbered(n)}), 200),
    "a literal": (lambda n: gbnf('"' + "ab" * n + '"'), 10000),
    "alternatives": (lambda n: gbnf(choices(n), n_predict=8), 5000),
    "rules": (lambda n: gbnf("r0" + "".join(f'\nr{i} ::= "a" r{(i + 1) % n}?' for i in range(n))), 5000),
    "a class": (lambda n: gbnf("[" + "".join(chr(0x10000 + 2 * i) for i in range(n)) + "]"), 5000),
    "an enum of strings": (lambda n: complete(json_schema={"enum": numbered(n, "item ")}, n_predict=16), 1000),
    "an enum of numbers": (lambda n: schema(enum=list(range(n)), minimum=0), 2000),
    "properties": (lambda n: complete(json_schema=record(numbered(n)), n_predict=16), 1000),
    "required properties": (lambda n: schema(**record(numbered(n), required=numbered(n))), 1000),
    "properties and others": (lambda n: schema(**record(numbered(n), additionalProperties=True)), 1000),
    "a tuple": (lambda n: schema(prefixItems=[{"type": "string"}] * n), 2000),
    "anyOf": (lambda n: schema(anyOf=[tagged(name) for name in numbered(n)]), 500),
    "oneOf constants": (lambda n: schema(oneOf=[{"const": name, "title": name} for name in numbered(n)]), 2000),
    "oneOf tagged objects": (lambda n: schema(oneOf=[tagged(name) for name in numbered(n)]), 500),
    "definitions": (ring_of_definitions, 500),
    "a pattern": (lambda n: schema(pattern="^(" + "|".join(numbered(n)) + ")$"), 2000),
}


@pytest.fixture(scope="module")
def server(model):
    with start(model, "--chat-template", TAGGED_CALLS) as running:
        yield running


@pytest.mark.parametrize("name", REQUESTS)
def test_requests(name, server):
    check_requests(name, server, *REQUESTS[name])


@pytest.mark.parametrize("name", ["text", "items", "calls"])
def test_a_streamed_reply(name, vocabulary):
    """The grammar and the parser, token by token, without a model."""

    def measure(n):
        text = {"text": "word " * 5 * n, "items": json.dumps(numbered(3 * n)), "calls": "word"}[name]
        call = f"<tool_call>\n<function=f>\n<parameter={name}>\n{text}\n</parameter>\n</function>\n</tool_call>"
        tools = [tool(properties={name: {"type": "array" if name == "items" else "string"}})]
        request = vocabulary.request(TAGGED_CALLS, tools=tools, outputs=[call * (n // 4 if name == "calls" else 1)])
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        answer = drive([request | {"timed": True}])[0]
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        assert answer["results"][0]["allowed"] and answer["results"][0]["message"]["calls"]
        return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime,)

    check_growth(f"a streamed tool call's {name}", measure, 2000)


def test_a_queue(model):
    """Requests of 250 prompts wait behind one another."""
    request = complete(prompt=["a"] * 250)
    with start(model) as server:

        def measure(n):
            before = cpu_seconds_of(server.process)
            with contextlib.ExitStack() as stack:
                waiting = [stack.enter_context(contextlib.closing(server.send(*request))) for _ in range(n)]
                assert all(len(json.load(connection.getresponse())) == 250 for connection in waiting)
            return (cpu_seconds_of(server.process) - before,)

        check_growth("waiting requests", measure, 10)


# ---- Published templates ----

CALL_AND_RESULT = [calling([FILE]), tool_result(0, "get_file", "x" * 99)]
CHATS = {
    "messages": (lambda n: count(messages=[ASK, *[say("assistant", "Yes."), say("user", "Go on.")] * n]), 100),
    "calls": (
        lambda n: count(messages=[ASK, *CALL_AND_RESULT * n], tools=TOOLS),
        100,
    ),
    "properties": (lambda n: count(tools=[function("f", dict.fromkeys(numbered(n), described("string")), [])]), 500),
}


FAMILIES = ["Cohere", "GLM", "SmolLM3", "Kimi", "Small-3.2", "Hermes-3", "Qwen3-0", "Qwen3-Coder", "Qwen3.5", "granite"]
FAMILIES += ["R1-Distill-Qwen", "Llama-3.1-8B", "Ministral", "Nemo", "gemma-2", "gemma-4-31B-it.", "gpt-oss"]
SQUARE_BY_THEIR_OWN_LOOPS = [("gpt-oss", "calls"), ("Cohere", "calls")]


@pytest.mark.parametrize("family", FAMILIES)
def test_published_templates(family, model, published):
    with start(model, "--chat-template", published(family)) as server:
        for name, (make, size) in CHATS.items():
            if (family, name) not in SQUARE_BY_THEIR_OWN_LOOPS:
                check_requests(f"{family}: {name}", server, make, size)


# ---- Commands ----


def check_command(name, make, size):
    def measure(n):
        arguments, stdin = make(n)
        done = run_measured([*capped(60), *arguments], stdin)
        assert done.returncode == 0, done.stderr
        return (done.cpu_seconds,)

    check_growth(name, measure, size)


TEXTS = {
    "prose": "The quick brown fox, 42. ",
    "one word": "a",
    "capitals": "A",
    "digits": "1",
    "spaces": " ",
    "line ends": " \n",
    "symbols": "=",
    "marks": "\u0323\u0301",
    "Chinese": "中文",
    "beginnings of added tokens": "<|im_star",
}


def encoder(model, normalizer, pre_tokenizer):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    return tokenizer


PIECES = ["?", "a", "aa", "##a", "=", "=="]
TOKENIZERS = {
    "Qwen": lambda: tokenizer_kit.byte_level("qwen2"),
    "GPT-4o": lambda: tokenizer_kit.byte_level("gpt-4o"),
    "Llama 2": tokenizer_kit.llama2,
    "Gemma": tokenizer_kit.gemma4,
    "WordPiece": lambda: encoder(
        models.WordPiece({piece: i for i, piece in enumerate(PIECES)}, unk_token="?"),
        normalizers.BertNormalizer(),
        pre_tokenizers.BertPreTokenizer(),
    ),
    "Unigram": lambda: encoder(
        models.Unigram([(piece, -1.0) for piece in PIECES], 0), normalizers.NFKC(), pre_tokenizers.Metaspace()
    ),
}


@pytest.mark.parametrize("family", TOKENIZERS)
@pytest.mark.parametrize("name", TEXTS)
def test_texts(name, family, tmp_path):
    folder = tokenizer_kit.save(TOKENIZERS[family](), tmp_path / "tokenizer")

    def make(n):
        (tmp_path / "text").write_text(TEXTS[name] * (n // len(TEXTS[name].encode())) + "x")
        return ["tokenize", "-m", folder], tmp_path / "text"

    check_command(f"{family}: bytes of {name}", make, 100000)


def named(text):
    return struct.pack("<Q", len(text)) + text.encode()


def many_keys(folder, n):
    keys = b"".join(named(name) + struct.pack("<II", 4, 1) for name in numbered(n))
    (folder / "m.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, n) + keys)
    return ["inspect", folder / "m.gguf"]


def many_tensors(folder, n):
    tensors = b"".join(named(str(i)) + struct.pack("<IQIQ", 1, 8, 0, 32 * i) for i in range(n))
    (folder / "m.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, n, 0) + tensors + bytes(32 * n + 32))
    return ["inspect", "--tensors", folder / "m.gguf"]


def many_added_tokens(folder, n):
    tokenizer = tiny_models.make_tokenizer()
    tokenizer.add_special_tokens(numbered(n, "<|audio"))
    return ["tokenize", "-m", tokenizer_kit.save(tokenizer, folder / "tokenizer")]


def run_tiny(name, setting):
    def make(folder, n):
        model = folder / str(n) / name
        if not model.exists():
            tiny_models.write_folder(name, model.parent, **{setting: n})
        return ["run", "-m", model, "-t", 1, "-n", 1, "-c", 64, "-p", "a"]

    return make


def many_lines(folder, n):
    (folder / "text").write_text("\n".join(numbered(n)))
    return ["embed", "-m", tiny_models.write_folder("bert", folder), "-t", 1, "-f", folder / "text"]


FILES = {
    "GGUF keys": (many_keys, 6000),
    "GGUF tensors": (many_tensors, 20000),
    "added tokens": (many_added_tokens, 5000),
    "layers": (run_tiny("llama", "num_hidden_layers"), 20),
    "experts": (run_tiny("qwen3moe", "num_experts"), 50),
    "lines to embed": (many_lines, 1000),
}


@pytest.mark.parametrize("name", FILES)
def test_files(name, tmp_path):
    make, size = FILES[name]
    check_command(name, lambda n: (make(tmp_path, n), "/dev/null"), size)
