"""Past each limit of docs/limits.md, the refusal names the cause and is cheap: in 1 GB, and within a second."""

import contextlib
import json
import os
import shutil
import struct

import pytest
import tiny_models
from costs import call_measured, capped, run_measured
from files import assert_refused
from mock_hub import REPO, MockHub
from serving import serve, wait_for

MIB = 1 << 20
HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
TAGGED_CALLS = (
    "{{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}<tool_call>\n"
    "<function={{ c.function.name }}>\n{% for key, value in c.function.arguments.items() %}<parameter={{ key }}>\n"
    "{{ value }}\n</parameter>\n{% endfor %}</function>\n</tool_call>{% endfor %}{% endfor %}"
)


@pytest.fixture(params=[pytest.param(5, id="any machine"), pytest.param(1, id="a second", marks=pytest.mark.full)])
def seconds(request):
    """Of CPU time."""
    return request.param


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.write_folder("llama", tmp_path_factory.mktemp("limits"), max_position_embeddings=8192)


# ---- Commands. Each case makes its files in the current folder, where `model` is a copy, and gives its arguments. ----


def blank(name, size_bytes, start=b""):
    """A file that takes no room on the disk."""
    with open(name, "wb") as file:
        file.write(start)
        file.truncate(size_bytes)
    return name


def text_file(text):
    with open("text", "w") as file:
        file.write(text)
    return "text"


def run(*flags):
    return ["run", "-m", "model", "-t", 1, "-n", 1, *flags]


def ask(*flags):
    return run("-p", "Hi", *flags)


def render(source):
    return ask("--chat-template-file", text_file(source))


def gguf(n_tensors, n_keys, rest=b""):
    return ["inspect", blank("m.gguf", 200 * MIB, b"GGUF" + struct.pack("<IQQ", 3, n_tensors, n_keys) + rest)]


def gguf_tensor(*shape):
    return gguf(1, 0, struct.pack(f"<QcI{len(shape)}QIQ", 1, b"t", len(shape), *shape, 0, 0))


def with_file(name, size_bytes, start=b""):
    blank(f"model/{name}", size_bytes, start)
    return ask()


def with_json(name, change):
    with open(f"model/{name}") as file:
        content = json.load(file)
    with open(f"model/{name}", "w") as file:
        json.dump(content | change, file)
    return ask()


def with_config(**change):
    return with_json("config.json", change)


def with_tokenizer(**change):
    return with_json("tokenizer.json", change)


def tokenize(text, **change):
    with_tokenizer(**change)
    return ["run", "-m", "model", "-t", 1, "--raw", "-f", text_file(text)]


def unigram(*pieces):
    return {"type": "Unigram", "unk_id": 0, "vocab": [[piece, -1.0] for piece in pieces]}


def replacing(pattern, content):
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def bench(*flags):
    return ["bench", "-m", "model", *flags]


TWO_LOOPS = "{% set r = range(100000) %}{% for a in r %}{% for b in r %}{% set c = b %}@{% endfor %}{% endfor %}"
COMMANDS = {
    "GGUF keys": (lambda: gguf(0, 65537), "65536"),
    "GGUF tensors": (lambda: gguf(2**20 + 1, 0), "1048576"),
    "GGUF name": (lambda: gguf(0, 1, struct.pack("<Q", 1025) + b"k" * 1025), "1024 bytes"),
    "GGUF header": (lambda: gguf(0, 1, struct.pack("<QcIQ", 1, b"k", 8, 100 * MIB)), "100 MiB"),
    "GGUF dimensions": (lambda: gguf_tensor(1, 1, 1, 1, 1), "GGUF allows 4"),
    "tensor size": (lambda: gguf_tensor(2**20, 2**20 + 1), "impossible extent"),
    "safetensors header": (
        lambda: with_file("model.safetensors", 200 * MIB, struct.pack("<Qc", 100 * MIB + 1, b"{")),
        "100 MiB",
    ),
    "JSON file": (lambda: with_file("config.json", 128 * MIB + 1), "config.json is larger than the limit of 134217728"),
    "tokenizer file": (lambda: with_file("tokenizer.json", 1 << 40), "tokenizer.json is larger than the limit"),
    "template file": (lambda: with_file("chat_template.jinja", 16 * MIB + 1), "limit of 16777216"),
    "JSON nesting": (lambda: with_config(deep=json.loads("[" * 128 + "]" * 128)), "128 levels"),
    "layers": (lambda: with_config(num_hidden_layers=513), "the limit is 512"),
    "head width": (lambda: with_config(head_dim=1026), "the limit is 1024"),
    "count in a config": (lambda: with_config(intermediate_size=2**28 + 1), "268435456"),
    "added token": (lambda: with_tokenizer(added_tokens=[{"id": 290, "content": "a" * 1025}]), "the limit is 1024"),
    "Unigram token": (lambda: with_tokenizer(model=unigram("?", "b", "c", "a" * 1025)), "the limit is 1024"),
    "normalisers": (
        lambda: with_tokenizer(normalizer={"type": "Sequence", "normalizers": [{"type": "NFC"}] * 17}),
        "more than 16",
    ),
    "pre-tokenizers": (
        lambda: with_tokenizer(pre_tokenizer={"type": "Sequence", "pretokenizers": [{"type": "Digits"}] * 17}),
        "more than 16",
    ),
    "normaliser's growth": (lambda: tokenize("a" * MIB, normalizer=replacing("a", "b" * 1000)), "grows a text past"),
    "backtracking": (lambda: tokenize("a" * 60 + "cb", normalizer=replacing("(a|aa)+b", "")), "backtracks too much"),
    "BPE word": (lambda: tokenize("ye" + "s" * 30 * MIB, model=JOINS_ANY_RUN), "limit of 4194304 characters"),
    "Unigram word": (lambda: tokenize("a" * (4 * MIB + 1), model=unigram("?", "b", "c", "a")), "limit of 4194304"),
    "template source": (lambda: render("{{ 1 }}" + "x" * MIB), "1048576"),
    "template nesting": (lambda: render("{% if 1 %}" * 65), "limit of 64"),
    "template depth": (lambda: render("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), "limit of 512 levels"),
    "template range": (lambda: render("{{ range(100001) }}"), "100000 items"),
    "template steps": (lambda: render(TWO_LOOPS.replace("@", "{% if a + b < 0 %}{% endif %}")), " steps"),
    "template steps in calls": (lambda: render(TWO_LOOPS.replace("@", "{% if a is string %}{% endif %}")), " steps"),
    "template memory": (lambda: render("{{ ('x' * 10 ** 6) * 10 ** 6 }}"), " MiB"),
    "template memory in lists": (lambda: render(TWO_LOOPS.replace("@", "{% set c = [a, b] * 50 %}")), " MiB"),
    "prompt file": (lambda: run("-f", blank("big", 32 * MIB + 1)), "limit of 33554432"),
    "system prompt file": (lambda: ask("-sysf", "/dev/zero"), "limit of 33554432"),
    "grammar file": (lambda: ask("--grammar-file", "/dev/zero"), "limit of 33554432"),
    "GBNF source": (lambda: ask("--grammar-file", text_file(" " * (16 * MIB + 1))), "the limit is 16777216"),
    "corpus": (lambda: ["perplexity", "-m", "model", "-f", "/dev/zero"], "limit of 268435456"),
    "texts to embed": (lambda: ["embed", "-m", "model", "-f", text_file("\n" * (4 * MIB + 1))], "limit of 4194304"),
    "key file": (lambda: ["serve", "-m", "model", "--api-key-file", blank("keys", MIB + 1)], "limit of 1048576"),
    "prompt past the context": (lambda: run("-f", text_file("a " * MIB)), "the context holds 8192"),
    "sequences": (lambda: ask("-np", 1025), "to 1024"),
    "context": (lambda: ask("-c", 2**24 + 1), "to 16777216"),
    "rows": (lambda: ask("-ub", 65537), "to 65536"),
    "threads": (lambda: ask("-t", 1025), "at most 1024"),
    "checkpoints": (lambda: ask("--ctx-checkpoints", 1025), "to 1024"),
    "draft": (lambda: ask("--spec-draft-n-max", 65), "64"),
    "samplers": (lambda: ask("--sampler-seq", "k" * 17), "at most 16"),
    "shares": (lambda: ask("--tensor-split", ",".join("1" * 65)), "at most 64"),
    "bench's values": (lambda: bench("-p", ",".join("1" * 257)), "at most 256"),
    "bench's repetitions": (lambda: bench("-r", 1001), "at most 1000"),
    "bench's sequences": (lambda: bench("-np", 257), "256"),
}
JOINS_ANY_RUN = {"type": "BPE", "vocab": {"y": 3, "e": 4, "s": 5, "ss": 6}, "merges": ["s s"]}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_is_refused(name, seconds, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model, "model")
    prepare, words = COMMANDS[name]
    done = run_measured([*capped(2 * seconds), *prepare()])
    shutil.rmtree(tmp_path)
    print(f"{done.cpu_seconds:.2f} s: {name}")
    assert_refused(done, words)
    assert done.cpu_seconds < seconds


# ---- Downloads. Each case changes the mock hub or the environment, and gives a repository's name. ----


def listing(hub, entries=(), **headers):
    body = entries if isinstance(entries, bytes) else json.dumps(entries).encode()
    hub.overrides[f"/api/models/{REPO}/tree/{hub.commit}"] = (200, body, headers)
    return REPO


def endless_listing(hub, _):
    return listing(hub, Link=f'<{hub.endpoint}/api/models/{REPO}/tree/{hub.commit}>; rel="next"')


DOWNLOADS = {
    "pages": (endless_listing, "100 pages"),
    "page": (lambda hub, _: listing(hub, b" " * (16 * MIB + 1)), "16 MiB"),
    "file's name": (lambda hub, _: listing(hub, [{"type": "file", "path": "a" * 1025}]), "a file named"),
    "token": (lambda _, setenv: setenv("HF_TOKEN_PATH", blank("token", 4097)) or REPO, "limit of 4096"),
    "cache's path": (lambda _, setenv: setenv("HF_HUB_CACHE", "a/" * 1025) or REPO, "2048 bytes"),
}


@pytest.mark.parametrize("name", DOWNLOADS)
def test_a_download_is_refused(name, seconds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in [each for each in os.environ if each.startswith("HF_") or each.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    prepare, words = DOWNLOADS[name]
    with contextlib.closing(MockHub()) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.endpoint)
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        done = run_measured([*capped(2 * seconds), "pull", prepare(hub, monkeypatch.setenv)])
    assert_refused(done, words)
    assert done.cpu_seconds < seconds


# ---- Requests ----


@pytest.fixture(scope="module")
def servers(model, tmp_path_factory):
    reranker = tiny_models.write_folder(tiny_models.RERANKERS[0], tmp_path_factory.mktemp("reranker"))
    command = (*capped("unlimited"), "serve")
    with (
        serve("-m", model, "-t", 1, "--chat-template", TAGGED_CALLS, command=command) as usual,
        serve("-m", reranker, "-t", 1, command=command) as ranking,
    ):
        yield lambda path: ranking if path == "/rerank" else usual


def complete(**fields):
    return "/completion", {"prompt": "a", "n_predict": 1} | fields


def chat(**fields):
    return "/v1/chat/completions", HELLO | fields


def gbnf(rule, **fields):
    return complete(grammar=f"root ::= {rule}", **fields)


def schema(**keywords):
    return complete(json_schema=keywords)


def lazy(*patterns):
    triggers = [{"type": 2, "value": pattern} for pattern in patterns]
    return gbnf('"a"', grammar_lazy=True, grammar_triggers=triggers, n_predict=1000, ignore_eos=True)


def tool(name="f", **keywords):
    return {"type": "function", "function": {"name": name, "parameters": keywords}}


def reused(target, n_uses=20000):
    """A schema that is small for the work that it asks."""
    return {"$defs": {"a": target}, "properties": {str(i): {"$ref": "#/$defs/a"} for i in range(n_uses)}}


def chain(n_links, link):
    return {"$ref": "#/$defs/0", "$defs": {str(i): link(f"#/$defs/{i + 1}") for i in range(n_links)} | {n_links: {}}}


def numbered(n_items, prefix=""):
    return [f"{prefix}{i}" for i in range(n_items)]


def choices(n_items):
    return " | ".join(f'"{text}"' for text in numbered(n_items))


WORK = "too much work"
REQUESTS = {
    "body": (lambda: ("/completion", b" " * (32 * MIB + 1)), "32 MiB"),
    "nesting": (lambda: ("/completion", b"[" * 32 * MIB), "128 levels"),
    "objects": (lambda: ("/completion", b"[" + b"{}," * 10 * MIB), "2097152 values"),
    "numbers": (lambda: ("/completion", b"[" + b"1," * 15 * MIB), "2097152 values"),
    "context": (lambda: complete(prompt="a" * 8192), "8192 tokens"),
    "context, by far": (lambda: chat(messages=[{"role": "user", "content": "a few words " * 200000}]), "8192 tokens"),
    "choices": (lambda: complete(n=129), "to 128"),
    "prompts": (lambda: complete(prompt=["a"] * 257), "the limit is 256"),
    "prompts times choices": (lambda: complete(prompt=["a"] * 3, n=100), "the limit is 256"),
    "top logprobs": (lambda: complete(n_probs=257), "the limit is 256"),
    "scores": (lambda: ("/v1/completions", {"prompt": "a" * 4096, "echo": True, "logprobs": 256}), "1048576"),
    "stops": (lambda: complete(stop=numbered(257)), "the limit is 256"),
    "stop": (lambda: complete(stop="a" * 4097), "the limit is 4096"),
    "stops in all": (lambda: complete(stop=numbered(17, "a" * 4000)), "limit of 65536 bytes"),
    "breakers": (lambda: complete(dry_sequence_breakers=numbered(257)), "the limit is 256"),
    "breaker": (lambda: complete(dry_sequence_breakers=["a" * 257]), "1 to 256"),
    "samplers": (lambda: complete(samplers="k" * 17), "limit of 16"),
    "unknown samplers": (lambda: complete(samplers="?" * MIB), "limit of 64"),
    "biases": (lambda: complete(logit_bias=[["a" * 1000, 1]] * 1000, n=128), "limit of 524288 tokens"),
    "response fields": (lambda: complete(response_fields=["content"] * 65), "limit of 64"),
    "pieces": (lambda: ("/tokenize", {"content": "a" * (MIB + 1), "with_pieces": True}), "the limit is 1048576"),
    "inputs": (lambda: ("/embedding", {"content": ["a"] * 2049}), "the limit is 2048"),
    "numbers in embeddings": (lambda: ("/embedding", {"content": ["a" * 200] * 2048}), "the limit is 16777216"),
    "documents": (lambda: ("/rerank", {"query": "a", "documents": ["a"] * 2049}), "to 2048"),
    "query": (lambda: ("/rerank", {"query": "a" * 4097, "documents": ["a"] * 2048}), "limit of 8 MiB"),
    "tools": (lambda: chat(tools=[tool(name) for name in numbered(1025)]), "the limit is 1024"),
    "tool's name": (lambda: chat(tools=[tool("a" * 257)]), "1 to 256 bytes"),
    "parentheses": (lambda: gbnf("(" * 201), "200 deep"),
    "parts": (lambda: gbnf('"' + "a" * 2 * MIB + '"'), "1048576 parts"),
    "work to compile": (lambda: gbnf(". " * 4 * MIB), WORK),
    "rules at one place": (
        lambda: gbnf("r0" + "".join(f'\nr{i} ::= r{i + 1} "a"' for i in range(1001)) + '\nr1001 ::= "a"'),
        "1000 rules",
    ),
    "work for a token": (
        lambda: gbnf("r0" + "".join(f'\nr{i} ::= r{i + 1} "a" | r{i + 1} "b"' for i in range(40)) + '\nr40 ::= "a"'),
        " grammar ",
    ),
    "triggers": (lambda: lazy(*numbered(65)), "1 to 64"),
    "work for triggers": (lambda: lazy(*["[^]*" * 16 + "(?!)"] * 64), WORK),
    "schemas for a value": (lambda: schema(allOf=[{"minLength": i} for i in range(257)]), "too many schemas"),
    "references": (lambda: schema(**chain(129, lambda target: {"$ref": target})), "too many schemas"),
    "groups in a pattern": (lambda: schema(pattern="(" * 101), "nest too deep"),
    "assertions in a pattern": (lambda: schema(pattern="(?=a)" * 1001), "too many assertions"),
    "categories in a pattern": (lambda: schema(pattern=r"\p{Lu}" * 100), WORK),
    "divisor": (lambda: schema(multipleOf=10001), "above 10000"),
    "branches that multiply": (
        lambda: schema(allOf=[{"anyOf": [{"minLength": i}, {"maxLength": 99 + i}]} for i in range(40)]),
        WORK,
    ),
    "numbers to print": (lambda: schema(enum=[1 / 7] * 70000), WORK),
    "bounds to compare": (
        lambda: schema(prefixItems=[{"minimum": 1 / 7, "maximum": 1e300}] * 20000),
        WORK,
    ),
    "branches to compare": (lambda: schema(oneOf=[{"const": [i]} for i in range(20000)]), WORK),
    "lists to compare": (lambda: schema(allOf=[{"enum": numbered(3000, "a" * 1000 + p)} for p in "ab"]), WORK),
    "a long list, reused": (lambda: schema(**reused({"required": ["a"] * 200000})), WORK),
    "a long reference, reused": (lambda: schema(**reused({"$ref": "#/" + "a" * 4096}) | {"a" * 4096: {}}), WORK),
    "a name in a reference": (lambda: schema(**{"$ref": "#/" + "a" * 4097, "a" * 4097: {}}), "4096"),
    "a long enum, reused in a tool": (lambda: chat(tools=[tool(**reused({"enum": [1] * 200000}))]), WORK),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_is_refused(name, seconds, servers):
    prepare, words = REQUESTS[name]
    path, body = prepare()
    response = call_measured(servers(path), path, body, seconds)
    print(f"{response.cpu_seconds:.2f} s: {name}")
    assert response.status == (413 if name == "body" else 400), response.text[:500]
    assert words in json.loads(response.text)["error"]["message"]
    assert response.cpu_seconds < seconds


def test_a_request_that_hangs_up_in_the_queue_makes_room(model):
    with serve("-m", model, "-t", 1, "-np", 1, "--max-waiting", 1) as server:
        endless = {"n_predict": -1, "ignore_eos": True}
        with contextlib.closing(server.send(*complete(n=128, **endless))):
            wait_for(lambda: server.metric("requests_processing") == 1)
            with contextlib.closing(server.send(*complete(prompt=["a"] * 256, **endless))):
                wait_for(lambda: server.metric("requests_deferred") > 256)
                assert server.call(*complete()).headers["Retry-After"] == "1"
            wait_for(lambda: server.metric("requests_deferred") < 128 and "cut short" in server.log())
            assert server.metric("requests_processing") == 1
        wait_for(lambda: server.metric("requests_deferred") + server.metric("requests_processing") == 0)


def test_headers_are_limited(servers):
    server = servers("/health")
    assert server.call("/health", headers={"Padding": "a" * 15000}).status == 200
    assert server.call("/health", headers={"Padding": "a" * 32768}).status == 431
