"""Reasoning and tool calls: what the grammars allow and what the parser makes of it.

The driver feeds each output whole and byte by byte, and on request cut in two at every byte. It requires one
message from them all, equal to the sum of the deltas."""

import json
import random
import re

import jsonschema
import pytest
from chats import (
    ASK,
    END_TOKENS,
    FILE,
    MARKUP,
    NONE,
    PING,
    REQUIRED,
    TOOLS,
    UNSUPPORTED,
    WEATHER,
    calling,
    drive,
    function,
    reference,
    say,
    thinking,
    tool_result,
)

FAMILIES = ["Qwen3-0.6B", "Qwen3.5", "llama-Llama-3.1", "Nemo", "Small-3.2", "Ministral", "gemma-4-31B-it.", "gpt-oss"]
RELATIVES = ["Hermes-2", "Hermes-3", "Qwen2.5", "Qwen3-Coder", "Llama-3.2", "Llama-3.3", "Devstral", "interleaved"]
THINK = {"enable_thinking": True}
CALL = '<tool_call>\n{"name": "get", "arguments": {"city": "Bern"}}\n</tool_call>'
SKETCH = CALL.replace('"Bern"', "...")
CALLED = [("get", {"city": "Bern"})]


def written_by(source, message, tools=TOOLS):
    """The model's part of a turn, as the family's own template writes it."""
    template = reference(source)
    variables = {"tools": tools, "bos_token": "<s>", "eos_token": "</s>"} | THINK
    prompt = template.render(variables, messages=[ASK], add_generation_prompt=True)
    whole = template.render(variables, messages=[ASK, message], add_generation_prompt=False)
    assert whole.startswith(prompt.rstrip())
    return re.split("|".join(map(re.escape, END_TOKENS)), whole[len(prompt) :])[0]


def parsed(result):
    message = result["message"]
    return message["reasoning"], message["content"], [(name, json.loads(text)) for name, text in message["calls"]]


def outcomes(vocabulary, source, outputs, **options):
    return vocabulary.chat(source, outputs=outputs, **{"tools": TOOLS, "template_kwargs": THINK} | options)["results"]


def allowed(*arguments, **options):
    return [result["allowed"] for result in outcomes(*arguments, **options)]


def tagged(name, **values):
    body = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"


@pytest.mark.parametrize("family", FAMILIES + RELATIVES)
def test_calls_as_the_template_writes_them_parse_back(vocabularies, published, family):
    source = published(family)
    turns = [[WEATHER], [FILE], [PING]]
    if "Llama" not in family and family != "gpt-oss":
        turns.append([WEATHER, PING, FILE])
    messages = [calling(calls, **thinking("a < b, so <call> it")) for calls in turns] + [
        calling([WEATHER], "One moment.")
    ]
    outputs = [written_by(source, message) for message in messages]
    for vocabulary in vocabularies.values():
        results = outcomes(vocabulary, source, outputs, every_cut=family in FAMILIES)
        for message, output, result in zip(messages, outputs, results, strict=True):
            reasoning, content, calls = parsed(result)
            assert calls == [
                (call["function"]["name"], call["function"]["arguments"]) for call in message["tool_calls"]
            ]
            assert reasoning + content == "".join(
                text for text in ["a < b, so <call> it", "One moment."] if text in output
            )
            assert "<call>" not in content
            assert result["streamed"]["calls"] == result["message"]["calls"], "arguments must not wait for the end"
            # Gemma 4's template puts a remark after the calls, where the model never writes one.
            assert result["allowed"] or output.endswith("One moment."), output


@pytest.mark.parametrize("family", FAMILIES)
def test_an_answer_as_the_template_writes_it_parses_back(vocabularies, published, family):
    source, text = published(family), 'If a < b [or {"name": 1}]:\n\n    é😀 <tool, [TOOL'
    output = written_by(source, say("assistant", text, **thinking("1 < 2 </thin")))
    for vocabulary in vocabularies.values():
        for tools in [TOOLS, []]:
            result = outcomes(vocabulary, source, [output], tools=tools, every_cut=True)[0]
            assert parsed(result) == ("1 < 2 </thin" if "</thin" in output else "", text, [])
            assert result.get("allowed") == (True if tools else None)


@pytest.mark.parametrize("family", [*FAMILIES, "Phi"])
def test_whatever_the_grammar_allows_is_a_valid_call(vocabularies, published, family):
    closers = '"}],\n</parameter></s></think>[/THINK]<channel|><|end|><|"|>'
    for vocabulary in [vocabularies["control"], vocabularies["added"]]:
        # A walk would take too long to spell the end of a tagged string.
        tools = [
            TOOLS[2],
            function("get_file", {"force": {"type": "boolean"}, "count": {"type": "integer"}}, ["force"]),
        ]
        tools = tools if family == "Qwen3.5" else TOOLS
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
        results = vocabulary.chat(
            published(family),
            tools=tools,
            tool_choice=REQUIRED,
            template_kwargs=THINK,
            walks=40,
            seed=1,
            favoured=vocabulary.ids(closers) + vocabulary.ids("</s>") * 5,
        )["results"]
        assert len(results) >= 15
        for result in results:
            _, content, calls = parsed(result)
            assert calls and content == "", vocabulary.tokenizer.decode(result["tokens"], skip_special_tokens=False)
            for name, arguments in calls:
                jsonschema.validate(arguments, schemas[name])


@pytest.mark.parametrize("family", [*FAMILIES, "Phi"])
def test_no_walk_under_tool_choice_none_meets_a_dead_end_or_calls(vocabulary, published, family):
    markup = vocabulary.ids("".join(MARKUP) + "</s>")
    results = outcomes(vocabulary, published(family), [], tool_choice=NONE, walks=20, favoured=markup)
    assert len(results) >= 10 and not any(result["message"]["calls"] for result in results)


@pytest.mark.parametrize("family", [*FAMILIES, "Phi"])
def test_tool_choice_and_parallel_calls(vocabularies, published, family):
    source = published(family)
    writer = published("Qwen2.5") if family == "Phi" else source  # The fallback has the same syntax.
    outputs = [written_by(writer, message) for message in [say("assistant", "Hi"), calling([WEATHER]), calling([PING])]]
    for vocabulary in [vocabularies["added"]] if family == "Phi" else vocabularies.values():
        assert allowed(vocabulary, source, outputs) == [True, True, True]
        assert allowed(vocabulary, source, outputs, tool_choice=NONE) == [True, False, False]
        assert allowed(vocabulary, source, outputs, tool_choice=REQUIRED) == [False, True, True]
        assert allowed(vocabulary, source, outputs, tool_choice=REQUIRED, allowed_tools=["ping"]) == [
            False,
            False,
            True,
        ]
        assert allowed(vocabulary, source, outputs, allowed_tools=["ping"]) == [True, False, True]
        assert all(not parsed(result)[2] for result in outcomes(vocabulary, source, outputs, tool_choice=NONE))
        if "Llama" not in family and family != "gpt-oss":
            both = [outputs[1], written_by(writer, calling([WEATHER, PING]))]
            assert allowed(vocabulary, source, both) == [True, True]
            assert allowed(vocabulary, source, both, parallel_tool_calls=False) == [True, False]


@pytest.mark.parametrize("family", FAMILIES)
def test_arguments_keep_to_their_schema_in_any_order(vocabulary, published, family):
    calls = [("get", {"unit": "F", "city": "Bern"}), ("get", {"city": "Bern", "unit": "K"}), ("get", {"unit": "C"})]
    calls += [("get_file", {"text": "", "count": -1}), ("ping", {"extra": 1}), ("put", {})]
    outputs = [written_by(published(family), calling([call])) for call in calls]
    assert allowed(vocabulary, published(family), outputs, tool_choice=REQUIRED) == [True] + [False] * 5


@pytest.mark.parametrize("family", FAMILIES)
def test_a_response_format_binds_the_content_and_not_the_reasoning(vocabulary, published, family):
    source = published(family)
    turns = [say("assistant", text, **thinking("FREE {text}!")) for text in ["abc", '{"a": 1}', '{"a": "1"}']]
    outputs = [written_by(source, turn) for turn in [*turns, calling([WEATHER])]]
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    assert allowed(vocabulary, source, outputs, tools=[], response_gbnf="root ::= [a-z]+") == [
        True,
        False,
        False,
        False,
    ]
    assert allowed(vocabulary, source, outputs, tools=[], response_schema=schema) == [False, True, False, False]
    assert allowed(vocabulary, source, outputs, response_schema=schema) == [False, True, False, True]


def test_tagged_strings_are_byte_exact_and_the_schema_decides_types(vocabulary, published):
    properties = {
        "s": {"type": "string"},
        "n": {"type": "integer"},
        "b": {"type": "boolean"},
        "maybe": {"anyOf": [{"$ref": "#/$defs/text"}, {"type": "null"}]},
        "either": {"type": ["integer", "string"]},
        "listed": {"enum": ["1", "true"]},
        "any": {},
        "indexed": {"$ref": "#/properties/maybe/anyOf/0"},
        "escaped": {"$ref": "#/$defs/Id%3Ca~1b%3E"},
    }
    cases = [
        ("s", text, text)
        for text in ["    x\n", "\n\n", "", "007", "12", "true", "None", '"q"', "a</parameter>b", "\x01\\"]
    ]
    cases += [("n", "12", 12), ("b", "False", False), ("b", "true", True), ("listed", "1", "1")]
    cases += [("maybe", "None", None), ("maybe", "null", None), ("maybe", "12", "12"), ("maybe", '"q"', '"q"')]
    cases += [("either", "12", 12), ("either", "012", "012"), ("either", " 12", " 12"), ("either", "1.5", "1.5")]
    cases += [("any", '{"a": [1]}', {"a": [1]}), ("any", "{a", "{a")]
    cases += [("indexed", "12", "12"), ("escaped", "12", "12")]
    tools = [function("f", properties, **{"$defs": {"text": {"type": "string"}, "Id<a/b>": {"type": "string"}}})]
    outputs = [tagged("f", **{key: text}) for key, text, _ in cases]
    for (key, _, value), result in zip(
        cases, outcomes(vocabulary, published("Coder"), outputs, tools=tools), strict=True
    ):
        assert json.dumps(parsed(result)[2]) == json.dumps([("f", {key: value})])
        assert result["allowed"], (key, value)


@pytest.mark.parametrize("family", ["Qwen3-0.6B", "Qwen3.5", "gemma-4-31B-it."])
def test_unusual_names_and_keys(vocabulary, published, family):
    arguments = {"xml:lang": "a", "two words": -1, "-i": False, "größe[0]": [{"true": 1}], "12": {}}
    kinds = ["string", "integer", "boolean", "array", "object"]
    tools = [
        function("mcp:files/read.v2 (é$#~;)", {key: {"type": kind} for key, kind in zip(arguments, kinds, strict=True)})
    ]
    call = (tools[0]["function"]["name"], arguments)
    output = written_by(published(family), calling([call]))
    result = outcomes(vocabulary, published(family), [output], tools=tools, every_cut=True)[0]
    assert parsed(result)[2] == [call]
    assert result["allowed"]


@pytest.mark.parametrize("key", ["", "],a", " a", "a:1", "a: true", "[0]"])
def test_a_key_that_cannot_stand_bare_is_quoted(vocabulary, published, key):
    tools = [function("f", {key: {"type": "integer"}}, [key])]
    outputs = [f"<|tool_call>call:f{{{spelled}:1}}<tool_call|>" for spelled in [key, f'<|"|>{key}<|"|>']]
    bare, quoted = outcomes(vocabulary, published("gemma-4-31B-it."), outputs, tools=tools)
    assert not bare["allowed"] and quoted["allowed"]
    assert parsed(quoted)[2] == [("f", {key: 1})]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.sanitized
def test_any_output_parses_the_same_however_it_is_cut(vocabularies, published, family):
    """Without a grammar's restraint: pieces of well-formed turns and stray bytes, in any order."""
    source, rng = published(family), random.Random(1)
    for vocabulary in [vocabularies["control"], vocabularies["text"]]:
        turn = vocabulary.ids(written_by(source, calling([WEATHER], **thinking("So."))))
        starts = [0, 0, *range(0, len(turn), 9)]

        def piece(turn=turn, starts=starts):
            return turn[rng.choice(starts) :][: rng.randrange(150)] + rng.choices(range(256), k=rng.randrange(2))

        results = outcomes(vocabulary, source, [piece() + piece() + piece() for _ in range(150)])
        assert any(result["message"]["calls"] for result in results)


def test_json_arguments_are_the_models_own_bytes(vocabulary):
    text = '{ "text":"\\u00e9\\"}</tool_call>\\\\",\n  "ratio": 1.50}'
    output = f'<tool_call>{{"name":"get_file","arguments":{text}}}</tool_call>'
    result = outcomes(vocabulary, "chatml", [vocabulary.spelled(output)])[0]
    assert result["message"]["calls"] == [["get_file", text]]
    assert result["allowed"]


@pytest.mark.parametrize(
    ("family", "output", "reasoning", "content", "calls"),
    [
        ("Qwen3-0.6B", f"<think>\nSo.\n{CALL}", "So.", "", CALLED),
        ("Qwen3-0.6B", f"<think>\nSo.\n{CALL}\n{CALL}", "So.", "", CALLED * 2),
        ("Qwen3-0.6B", f"<think>\n{CALL} or\n{CALL}", f"{CALL} or", "", CALLED),
        ("Qwen3-0.6B", f"<think>\n{SKETCH}\n{CALL}", SKETCH, "", CALLED),
        ("Qwen3-0.6B", f"<think>\nNot {CALL}.\n</think>\n\nNo.", f"Not {CALL}.", "No.", []),
        ("Qwen3-0.6B", "<think>\nUse <tool_call> tags.\n</think>\n\n" + CALL, "Use <tool_call> tags.", "", CALLED),
        ("Qwen3-0.6B", f"{CALL}\n", "", "", CALLED),
        ("Qwen3-0.6B", f"<think>\nSo.\n{CALL}\n", "So.", "", CALLED),
        ("Qwen3.5", "So.\n" + tagged("get", city="Bern"), "So.", "", CALLED),
        ("Coder", tagged("get", city="Bern").removeprefix("<tool_call>\n"), "", "", CALLED),
        (
            "llama-Llama-3.1",
            '<|python_tag|>{"type": "function", "name": "get", "parameters": {"city": "Bern"}}',
            "",
            "",
            CALLED,
        ),
        ("llama-Llama-3.1", '{"name": "Ada", "parameters": {}}', "", '{"name": "Ada", "parameters": {}}', []),
        ("Ministral", '[THINK]So.[/THINK]Wait.[TOOL_CALLS]get[ARGS]{"city": "Bern"}', "So.", "Wait.", CALLED),
        ("gemma-4-31B-it.", "<|channel>thought\nSo.\n<channel|>Yes.", "So.", "Yes.", []),
        (
            "gpt-oss",
            "<|channel|>analysis<|message|>So.<|end|><|start|>assistant<|channel|>commentary<|message|>Wait.<|end|>"
            '<|start|>assistant<|channel|>commentary to=functions.get <|constrain|>json<|message|>{"city":"Bern"}',
            *("So.", "Wait.", CALLED),
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
@pytest.mark.sanitized
def test_what_models_write_besides(vocabularies, published, family, output, reasoning, content, calls):
    for markup in ["added", "text"] + ["control"] * ("Qwen3-" not in family):  # Qwen's tags are no control tokens.
        result = outcomes(vocabularies[markup], published(family), [output], every_cut=True)[0]
        assert parsed(result) == (reasoning, content, calls)
        assert result["allowed"]


def test_markup_spelled_in_ordinary_tokens_is_text(vocabulary, published):
    ids, spelled = vocabulary.ids, vocabulary.spelled
    output = ids("<|channel>thought\n") + spelled("<channel|>") + ids('<channel|><|tool_call>call:get{city:<|"|>')
    output += spelled("<tool_call|><|end|>") + ids('<|"|>}<tool_call|>')
    result = outcomes(vocabulary, published("gemma-4-31B-it."), [output])[0]
    assert parsed(result) == ("<channel|>", "", [("get", {"city": "<tool_call|><|end|>"})])
    assert parsed(outcomes(vocabulary, "chatml", ["a<|im_start|>b"], tools=[])[0]) == ("", "ab", [])


def test_inline_reasoning_keeps_its_tags(vocabulary, published):
    output = "<think>\nSo.\n</think>\n\nYes."
    for family, text in [("Qwen3-0.6B", output), ("Qwen3.5", output.removeprefix("<think>\n"))]:
        result = outcomes(vocabulary, published(family), [text], reasoning_format=1)[0]
        assert parsed(result) == ("", output, [])


@pytest.mark.parametrize("family", FAMILIES)
def test_output_cut_short_gives_the_start_of_the_whole_call(vocabulary, published, family):
    source = published(family)
    tokens = vocabulary.ids(written_by(source, calling([WEATHER], **thinking("So."))))
    *results, whole = outcomes(vocabulary, source, [tokens[:n] for n in range(len(tokens) + 1)], cut_short=True)
    for message in [result["message"] for result in results]:
        for (name, text), (whole_name, whole_text) in zip(message["calls"], whole["message"]["calls"], strict=False):
            assert name == whole_name and whole_text.startswith(text.rstrip("\ufffd"))
            assert (message["reasoning"], message["content"]) == parsed(whole)[:2]


def test_a_keyword_that_cannot_be_enforced_is_relaxed_unless_the_tool_is_strict(vocabulary, published):
    awkward = {"tags": {"type": "array", "uniqueItems": True}}
    for source in ["chatml", published("Qwen3.5"), published("gemma-4")]:
        assert "uniqueItems" in "".join(vocabulary.chat(source, tools=[function("f", awkward)])["logged"])
        refusal = vocabulary.attempt(source, tools=[TOOLS[0], function("f", awkward, strict=True)])
        assert refusal["status"] == UNSUPPORTED
        assert "tools[1]" in refusal["error"] and "uniqueItems" in refusal["error"]


@pytest.mark.parametrize("family", ["Qwen3-0.6B", "Qwen3.5", "gemma-4-31B-it."])
def test_schemas_that_broke_other_engines(vocabulary, published, family):
    nested = {"type": "object", "properties": {"s": {"type": "string", "maxLength": 2000}}}
    tools = [
        function("long", {"o": nested}, strict=True),
        function("code", {"s": {"type": "string", "pattern": "[0-9]{3}"}}, strict=True),
        function("big", {"n": {"type": "integer", "maximum": 18446744073709551615}}),
        {"type": "function", "function": {"name": "bare", "parameters": {"type": "object"}}},
        {"type": "function", "function": {"name": "absent"}},
    ]
    good = [
        ("long", {"o": {"s": "x" * 2000}}),
        ("code", {"s": "a123b"}),
        ("big", {"n": 5}),
        ("bare", {}),
        ("bare", {"a": 1}),
        ("absent", {}),
    ]
    bad = [("long", {"o": {"s": "x" * 2001}}), ("code", {"s": "a12b"}), ("absent", {"a": 1})]
    outputs = [written_by(published(family), calling([call])) for call in good + bad]
    verdicts = allowed(vocabulary, published(family), outputs, tools=tools, tool_choice=REQUIRED)
    assert verdicts == [True] * len(good) + [False] * len(bad)


@pytest.mark.parametrize("family", ["Qwen3.5", "llama-Llama-3.1", "Nemo", "gemma-4-31B-it.", "Phi"])
@pytest.mark.sanitized
def test_any_allocation_may_fail(vocabulary, published, family):
    source = published(family)
    output = written_by(published("Qwen2.5") if family == "Phi" else source, calling([WEATHER]))
    output = vocabulary.spelled(output) if family == "Phi" else output
    history = [ASK, calling([WEATHER, PING]), tool_result(0, "get", "9°"), tool_result(1, "ping", "pong")]
    request = vocabulary.request(
        source, history, [output], tools=[TOOLS[0], TOOLS[2]], template_kwargs=THINK, starve=True
    )
    assert parsed(drive([request])[0]["results"][0])[2] == [WEATHER]
