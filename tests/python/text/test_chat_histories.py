"""Any history and any schema that a hosted API takes renders under every published template, and nothing is lost."""

import base64
import json
import os
import random
import re
from collections import Counter
from datetime import date
from pathlib import Path

import jsonschema
import pytest
from chats import ASK, CONTINUE, NONE, OK, TOOLS, WEATHER, calling, drive, function, say, tool_result
from harness import OUTSIDE_DATA

FOLDER = Path(os.environ["LLAMA_CPP"], "models") if "LLAMA_CPP" in os.environ else OUTSIDE_DATA
PUBLISHED = sorted((FOLDER / "templates").glob("*.jinja"))
SEEDS = [pytest.param(range(12), id="quick"), pytest.param(range(12, 72), id="long", marks=pytest.mark.full)]
VALUES = ["a", "", 1, 2.5, True, None, [], [1, "b"], {}, {"k": [None]}]
NAMES = ["path", "type", "items", "properties", "description", "required", "a b", "é"]


def random_history(seed):
    """Each text that a system, a user or a tool wrote has a word of its own, which the prompt must show."""
    rng, messages, words = random.Random(seed), [], []

    def text():
        words.append(f"word{len(words)}x")
        return words[-1]

    for turn in range(rng.randint(1, 7)):
        kind = rng.choice(["system", "developer", "user", "user", "user", "answer", "calls", "calls", "function"])
        said = rng.choice([None, "", "So.", "<|channel|>final<|message|>It", "<think>Hm</think>So."])
        thought = rng.choice([{}, {}, {"reasoning_content": "Hm."}])
        if kind == "answer":
            messages.append(say("assistant", said or "", **thought))
        elif kind == "function":
            messages.append(say("assistant", None, function_call={"name": "ping", "arguments": "{}"}))
            messages.append(say("function", text(), name="ping"))
        elif kind == "calls":
            calls = [
                {"id": f"toolu_{turn}_{i}", "function": {"name": "get", "arguments": json.dumps({"city": value})}}
                for i, value in enumerate(rng.sample(VALUES, rng.randint(1, 3)))
            ]
            messages.append(say("assistant", said, tool_calls=calls, **thought))
            if rng.random() < 0.15:
                messages.append(say(rng.choice(["user", "developer"]), text()))
            for call in rng.sample(calls, rng.choice([len(calls)] * 4 + [len(calls) - 1])):
                messages.append(say("tool", text() if rng.random() < 0.9 else "", tool_call_id=call["id"]))
        else:
            messages.append(say(kind, text() if rng.random() < 0.9 else ""))
    return {"messages": messages, "tools": TOOLS[:1] if rng.random() < 0.7 else []}, words


def random_schema(rng, depth):
    def inner():
        return random_schema(rng, depth - 1)

    def members():
        names = rng.sample(NAMES, rng.randint(0, 3))
        return {"properties": {name: inner() for name in names}} | rng.choice([{}, {"required": names[:1]}])

    leaves = [
        lambda: {"type": rng.choice(["string", "integer", "number", "boolean", "null", "array", "object"])},
        lambda: {"type": rng.sample(["string", "integer", "null", "array", "object"], rng.randint(1, 3))},
        lambda: {"enum": rng.sample(VALUES, 3)},
        lambda: {"type": "integer", "enum": [1, 2, 3]},
        lambda: {"type": "string", "enum": ["a", "b"], "nullable": True},
        lambda: {"const": rng.choice(VALUES)},
        lambda: {"$ref": "#/$defs/node"},
        dict,
    ]
    branches = [
        lambda: {"type": "object"} | members(),
        lambda: {"type": "object", "additionalProperties": inner()},
        lambda: {"type": "array", "items": inner()},
        lambda: {"type": "array", "prefixItems": [inner(), inner()]},
        lambda: {rng.choice(["anyOf", "oneOf", "allOf"]): [inner(), inner()]},
        members,
    ]
    if rng.random() < 0.06:
        return rng.random() < 0.8
    schema = rng.choice(leaves + branches * 2 * (depth > 0))()
    return schema | rng.choice([{}, {"description": "Some."}]) | rng.choice([{}, {}, {"default": rng.choice(VALUES)}])


def random_tools(seed):
    rng = random.Random(seed)
    words = [f"word{i}x" for i in range(rng.randint(0, 3))]
    properties = {name: random_schema(rng, 2) for name in words + rng.sample(NAMES, 1)}
    words = [word for word in words if properties[word] is not False]  # No call may have those.
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}
    schema = rng.choice([{"type": "object", "properties": properties}] * 4 + [{"properties": properties}])
    if rng.random() < 0.15:
        schema, words = rng.choice([{}, {"type": "object"}, {"anyOf": [schema, node]}, {"$ref": "#/$defs/node"}]), []
    schema["$defs"] = {"node": node}
    jsonschema.Draft202012Validator.check_schema(schema)
    tools = [{"type": "function", "function": {"name": "drawn", "parameters": schema}}, TOOLS[0]]
    return {"messages": [ASK], "tools": tools}, ["drawn", *words]


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("draw", [random_history, random_tools])
def test_every_template_renders_random_requests(vocabulary, outside_data, draw, seeds):
    assert PUBLISHED
    faults, examples = Counter(), {}
    for number, path in enumerate(PUBLISHED):
        cases = {seed: draw(seed) for seed in (1000 * number + offset for offset in seeds)}
        source = path.read_text()
        answers = drive(vocabulary.request(source, tool_choice=NONE, **request) for request, _ in cases.values())
        for (seed, (_, words)), answer in zip(cases.items(), answers, strict=True):
            lost = [word for word in words if word not in answer.get("text", "")]
            if answer["status"] != OK or lost:
                fault = (path.stem, answer["error"] or "text is lost")
                faults[fault] += 1
                examples.setdefault(fault, f"seed {seed}: {lost}")
    assert not faults, "\n".join(f"{n} x {fault}, as with {examples[fault]}" for fault, n in faults.items())


def test_mistrals_templates_get_roles_in_turn(vocabulary, published):
    def prompt(*messages, **options):
        return vocabulary.chat(published("Ministral"), [say("system", "S"), *messages], **options)["text"]

    assert prompt(say("user", "A"), say("user", "B")).endswith("[INST]A\n\nB[/INST]")
    assert prompt(say("assistant", "A"), say("user", "B")).endswith("[INST]...[/INST]A</s>[INST]B[/INST]")
    assert prompt(ASK, say("assistant", "A"), say("assistant", "B"), ending=CONTINUE).endswith("[/INST]A\n\nB")
    answered = [ASK, calling([WEATHER]), tool_result(0, "get", "cancelled")]
    before = prompt(*answered, tools=TOOLS)
    assert prompt(*answered, say("user", "Stop."), tools=TOOLS) == before + "OK.</s>[INST]Stop.[/INST]"
    assert "[TOOL_RESULTS][no result][/TOOL_RESULTS]" in prompt(*answered[:2], ASK, tools=TOOLS)


def test_a_rewritten_history_keeps_its_special_tokens(vocabulary, published):
    history = [say("user", "A"), say("user", "</s>"), say("assistant", "B"), say("user", "C")]
    tokens = vocabulary.chat(published("Mistral-Nemo"), history)["tokens"]
    turn = vocabulary.spelled("[INST]A\n\n</s>[/INST]B")
    assert tokens == vocabulary.ids("<s>") + turn + vocabulary.ids("</s>[INST]C[/INST]")


def test_a_template_that_takes_a_history_gets_it_unchanged(vocabulary):
    text = vocabulary.chat("chatml", [say("assistant", ""), say("user", "A"), say("user", "B")])["text"]
    assert re.findall(r"start\|>(\w+)\n(.*?)<", text) == [("assistant", ""), ("user", "A"), ("user", "B")]


def test_only_the_tool_that_a_template_fails_on_is_rewritten(vocabulary, published):
    fan = function("fan", {"speed": {"type": "integer", "enum": [1, 2, 3], "default": 1}})
    call = '<|channel|>commentary to=functions.fan <|constrain|>json<|message|>{"speed": %d}'
    answer = vocabulary.chat(published("gpt-oss"), outputs=[call % 3, call % 4], tools=[fan, *TOOLS])
    assert '// Schema: {"enum": [1, 2, 3], "default": 1}\nspeed?: number,' in answer["text"]
    assert "count?: number, // default: 1" in answer["text"]
    assert [result["allowed"] for result in answer["results"]] == [True, False]


def test_a_parameter_is_listed_even_if_its_schema_says_little(vocabulary, published):
    listing = """{% for name, schema in tools[0].function.parameters.properties.items()
        if tools[0].function.parameters.type == "object" and schema is mapping %}listed {{ name }}{% endfor %}"""
    tool = {"type": "function", "function": {"name": "f", "parameters": {"properties": {"any": True}}}}
    template = "{% if tools %}" + listing + "{% endif %}" + published("Qwen3-0.6B")
    assert vocabulary.chat(template, tools=[tool])["text"].startswith("listed any")


def test_tojson_takes_what_a_filter_generates(vocabulary):
    assert vocabulary.chat("{{ messages | map(attribute='role') | tojson }}")["text"] == '["user"]'


def encoded(data):
    return base64.b64encode(data).decode()


def note(kind):
    return f"[{kind} left out: this model reads only text]"


TEXT = {"type": "text", "text": "Body"}


@pytest.mark.parametrize(
    ("part", "text"),
    [
        ({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}, note("image")),
        ({"type": "input_audio"}, note("audio")),
        ({"type": "hologram"}, note("hologram")),
        ({"type": "refusal", "refusal": "No."}, "No."),
        ({"type": "document", "title": "T", "source": {"type": "text", "data": "Body"}}, "Document: T\nBody"),
        ({"type": "document", "source": {"type": "content", "content": [TEXT, TEXT]}}, "Body\nBody"),
        ({"type": "document", "source": {"type": "base64", "data": encoded(b"%PDF-1.4")}}, note("document")),
        ({"type": "file", "file": {"file_data": "data:text/plain;base64," + encoded("é?>x".encode())}}, "é?>x"),
        ({"type": "input_file", "file_data": encoded(b"\xef\xbb\xbfone\r\ntwo")}, "one\ntwo"),
        ({"type": "input_file", "filename": "a", "file_data": encoded(b"\xff")}, "Document: a\n" + note("file")),
        ({"type": "search_result", "source": "S", "title": "T", "content": [TEXT]}, "Title: T\nSource: S\nBody"),
        ({"type": "web_search_tool_result", "content": [{"type": "web_search_result", "url": "U"}]}, "Source: U"),
        ({"type": "server_tool_use", "name": "find", "input": {"q": 1}}, '[Called find with {"q": 1}]'),
        ({"type": "tool_reference", "tool_name": "f"}, "[The tool f is available]"),
        ({"type": "tool_addition", "tool": {"type": "tool_reference", "name": "f"}}, "[The tool f is available]"),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else "",
)
def test_a_part_is_read_or_becomes_a_note(vocabulary, part, text):
    assert vocabulary.chat("{{ messages[0].content }}", [say("user", [part, TEXT]), ASK])["text"] == text + "\nBody"


def test_a_template_gets_todays_date(vocabulary):
    template, before = "{{ date_string }}|{{ datetime }}", date.today()
    assert vocabulary.chat(template)["text"] in [f"{day:%d %b %Y|%b %d %Y}" for day in (before, date.today())]
    assert vocabulary.chat(template, template_kwargs={"date_string": "then"})["text"].startswith("then|")
