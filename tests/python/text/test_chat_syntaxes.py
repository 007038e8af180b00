"""Syntaxes learned from templates: what jinja2 renders as a model's turn must fit the grammar and parse back."""

import json
import os
import random
import re
from pathlib import Path

import jsonschema
import pytest
from chats import (
    ASK,
    FILE,
    NONE,
    OK,
    PING,
    REQUIRED,
    TOOLS,
    WEATHER,
    Vocabulary,
    calling,
    dates,
    drive,
    function,
    reference,
    say,
    tool_result,
)
from harness import OUTSIDE_DATA
from tokenizers import AddedToken, Tokenizer

FOLDER = Path(os.environ["LLAMA_CPP"], "models") if "LLAMA_CPP" in os.environ else OUTSIDE_DATA
PUBLISHED = sorted((FOLDER / "templates").glob("*.jinja"))
WITHOUT_TOOLS = ("gemma-2", "Phi-3", "rwkv", "SmolLM")
THOUGHT = "a < b, so I call it."
THINKS = {"reasoning_content": THOUGHT, "thinking": THOUGHT, "reasoning": THOUGHT}
THINK = {"enable_thinking": True, "reasoning_effort": "high"}
MARKUP = (
    r"<\|[\w:]+\|>|<｜(?!DSML)[^<>｜]+｜>|｜DSML｜|</?\w+:opensource>|\]<\]minimax\[>\["
    r"|\[/?(?:TOOL_CALLS|ARGS|CALL_ID|THINK)\]"
)
END_TOKENS = [
    *["</s>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<turn|>", "<|tool_response>", "<|call|>"],
    *[
        "<|return|>",
        "<|calls|>",
        "<end_of_turn>",
        "<|end_of_text|>",
        "<|END_OF_TURN_TOKEN|>",
        "<｜end▁of▁sentence｜>",
        "<seed:eos>",
    ],
    *[
        "<|end_of_msg|>",
        "<end_of_sentence>",
        "[e~[",
        "<SPECIAL_12>",
        "<sep>",
        "</assistant>",
        "<｜hy_eos:opensource｜>",
    ],
]

# Reasoning that a template does not render before an answer, as the template's text has the model write it.
UNRENDERED_REASONING = {
    "Apertus": ("<|inner_prefix|>", "<|inner_suffix|>"),
    "Apriel": ("Here are my reasoning steps:\n", "\n[BEGIN FINAL RESPONSE]\n"),
    "r7b": ("<|START_THINKING|>", "<|END_THINKING|>"),
    "gemma-4": ("<|channel>thought\n", "\n<channel|>"),
    "Ministral": ("[THINK]", "[/THINK]"),
} | dict.fromkeys(
    ["SmolLM3", "K2-Thinking", "LFM2.5-Instruct", "Nano-v2", "QwQ", "R1", "deepseek-r1", "V3.1", "granite-3.3", "rwkv"],
    ("<think>\n", "\n</think>\n\n"),
)


def python_calls(calls):
    listed = [f"{name}({', '.join(f'{key}={value!r}' for key, value in values.items())})" for name, values in calls]
    return f"<|tool_call_start|>[{', '.join(listed)}]<|tool_call_end|>"


def json_calls(calls):
    return json.dumps([{"name": name, "arguments": values} for name, values in calls], ensure_ascii=False)


def deepseek_calls(calls):
    call = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{}\n```json\n{}\n```<｜tool▁call▁end｜>"
    listed = "\n".join(call.format(name, json.dumps(values)) for name, values in calls)
    return f"<｜tool▁calls▁begin｜>{listed}<｜tool▁calls▁end｜>"


# Calls that a template does not render from a message as `transformers` passes it, or renders without escapes.
UNRENDERED_CALLS = {
    "LFM2": python_calls,
    "granite-3.3": lambda calls: "<|tool_call|>" + json_calls(calls),
    "firefunction": lambda calls: " functools" + json_calls(calls),
    "functionary-medium-v3.2": lambda calls: ">>>".join(f"{name}\n{json.dumps(values)}" for name, values in calls),
    "Distill-Llama": deepseek_calls,
    "deepseek-r1": deepseek_calls,
}


def row(table, name):
    return next((value for part, value in table.items() if part in name), None)


class Model(Vocabulary):
    """A template, with a vocabulary in which its markup is control tokens or only text."""

    def __init__(self, folder, name, source, has_controls=True):
        folder.mkdir(exist_ok=True)
        super().__init__(folder, "text")
        self.name, self.source = name, source
        self.tools = json.loads(json.dumps(TOOLS))
        if "r-plus" in name:  # jinja2 fails without it.
            self.tools[1]["function"]["parameters"]["properties"]["where"]["additionalProperties"] = {"type": "string"}
        self.ends = END_TOKENS + ["<|end|>"] * ("Apriel" in name or "Phi" in name)
        markup = re.findall(MARKUP, source + python_calls([])) if has_controls else []
        markup = [text for text in markup if text != "<|end|>" or "gpt-oss" in name or "Solar" in name]
        self.tokenizer = Tokenizer.from_str(self.plain.to_str())
        specials = ["<s>", *self.ends, *markup, *["<|flush|>", "<|constrain|>"]]
        self.tokenizer.add_special_tokens([AddedToken(text, normalized=False) for text in specials])
        self.tokenizer.save(str(folder / "tokenizer.json"))
        ends = [self.tokenizer.token_to_id(text) for text in self.ends]
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))

    def render(self, messages, adds_prompt, **variables):
        variables = (
            {"tools": self.tools, "bos_token": "<s>", "eos_token": "</s>", "documents": None} | THINK | variables
        )
        if "firefunction" in self.name or "deepseek-r1" in self.name:  # With tools, these fail in jinja2.
            variables |= {"tools": None, "functions": "", "datetime": ""}
        return reference(self.source).render(dates() | variables, messages=messages, add_generation_prompt=adds_prompt)

    def writes(self, message):
        """The model's part of a turn."""
        prompt = self.render([ASK], True)
        calls = [(call["function"]["name"], call["function"]["arguments"]) for call in message.get("tool_calls", [])]
        if calls and row(UNRENDERED_CALLS, self.name):
            text = row(UNRENDERED_CALLS, self.name)(calls)
        else:
            whole = self.render([ASK, message], False)
            shared = (
                prompt if whole.startswith(prompt) else re.sub(r"<[^<>]*$", "", os.path.commonprefix([prompt, whole]))
            )
            text = whole[len(shared) :]
            if "r-plus" in self.name:  # Its prompt has a further system turn.
                text = text.removeprefix("<|CHATBOT_TOKEN|>").split("<|START_OF_TURN_TOKEN|>")[0]
            text = re.split("|".join(map(re.escape, self.ends)), text)[0]
        if THOUGHT not in text and "thinking" in message and (tags := row(UNRENDERED_REASONING, self.name)):
            is_open = prompt.rstrip().endswith(tags[0].strip())
            text = text.removeprefix(tags[0].strip()).removeprefix(tags[1].strip())
            text = tags[0] * (not is_open) + THOUGHT + tags[1] + text
        return text

    def reads(self, outputs, **options):
        return self.chat(self.source, outputs=outputs, **{"tools": self.tools, "template_kwargs": THINK} | options)


def parsed(result):
    message = result["message"]
    calls = [(name, json.loads(text)) for name, text in message["calls"]]
    return message["reasoning"].strip(), message["content"].strip(), calls


def check_turns(model, every_cut=False):
    info = model.reads([])["info"]
    assert info["tools"] == (not any(part in model.name for part in WITHOUT_TOOLS))
    assert info["reasoning"] == (THOUGHT in model.writes(say("assistant", "Hi", **THINKS)))
    turns = [[WEATHER], [FILE], [PING]] + [[WEATHER, PING, FILE]] * info["parallel_tool_calls"] if info["tools"] else []
    text = 'If a < b [or {"name": 1}]:\n\n    é😀 <tool, [TOOL'
    outputs = [model.writes(calling(calls, **THINKS)) for calls in turns]
    outputs.append(model.writes(say("assistant", text, **THINKS)))
    expected = [("", calls) for calls in turns] + [(text, [])]
    results = model.reads(outputs, every_cut=every_cut)["results"]
    for output, (content, calls), result in zip(outputs, expected, results, strict=True):
        assert json.dumps(parsed(result), sort_keys=True) == json.dumps(
            (THOUGHT * (THOUGHT in output), content, calls), sort_keys=True
        ), output
        assert result["streamed"]["calls"] == result["message"]["calls"], "arguments must not wait for the end"
        assert result["allowed"], output
    assert parsed(model.reads(outputs[-1:], tools=[])["results"][0]) == parsed(results[-1])
    if turns:
        both = [outputs[0], outputs[-1]]
        for choice, verdicts in [(REQUIRED, [True, False]), (NONE, [False, True])]:
            assert [result["allowed"] for result in model.reads(both, tool_choice=choice)["results"]] == verdicts
    return info


def published_model(path, folder, has_controls=True):
    return Model(folder, path.stem, path.read_text(), has_controls)


@pytest.mark.parametrize("path", PUBLISHED, ids=lambda path: path.stem)
def test_a_published_templates_turns_parse_back(path, tmp_path):
    check_turns(published_model(path, tmp_path))


@pytest.mark.full
@pytest.mark.parametrize("path", PUBLISHED, ids=lambda path: path.stem)
def test_so_they_do_where_the_markup_is_only_text(path, tmp_path):
    check_turns(published_model(path, tmp_path, has_controls=False))


@pytest.mark.parametrize(
    "path", [p for p in PUBLISHED if not row(dict.fromkeys(WITHOUT_TOOLS, 1), p.stem)], ids=lambda p: p.stem
)
def test_the_prompt_is_jinja2s_unless_that_would_lose_the_tools_or_calls(path, tmp_path):
    model = published_model(path, tmp_path)
    history = [ASK, calling([("get", {"city": "Lugano"})]), tool_result(0, "get", "9°")]
    requests = [model.request(model.source, history[:n], tools=model.tools, template_kwargs=THINK) for n in (1, 3)]
    first, later = drive(requests)
    assert first["status"] == later["status"] == OK, first["error"] + later["error"]
    assert all(text in later["text"] for text in ["get_file", "Lugano", "9°"])
    if "Does <get_file>" in model.render([ASK], True):
        assert first["text"] == model.render([ASK], True)
        if not row(UNRENDERED_CALLS, model.name) or "LFM2.5-8B" in model.name:
            assert later["text"] == model.render(history, True)


def invented(reasoning, calls):
    """A template that nobody has published. `calls` is Jinja that sees the message `m`."""
    return (
        "{% if tools %}Tools: {{ tools | tojson }}\n{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n"
        f"{{% if m.reasoning_content %}}{reasoning.replace('...', '{{ m.reasoning_content }}')}{{% endif %}}"
        f"{{{{ m.content }}}}{{% if m.tool_calls %}}{calls}{{% endif %}}<|im_end|>\n{{% endfor %}}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def each_call(text):
    return "{% for c in m.tool_calls %}{% set f = c.function %}" + text + "{% endfor %}"


def each_argument(text, separator=""):
    text = text.replace("RAW", "{{ v if v is string else v | tojson }}")
    return f"{{% for k, v in f.arguments.items() %}}{text}{{{{ '' if loop.last else '{separator}' }}}}{{% endfor %}}"


INVENTED = {
    "json": invented("<|muse|>...<|/muse|>", each_call("<|do|>{{ f.name }}<|with|>{{ f.arguments | tojson }}<|done|>")),
    "punctuation": invented(
        "(~ponder; $)...(#pondered%)",
        each_call("@@run({{ loop.index }}; {{ c.id }}) {{ f.name }} \\ {{ f.arguments | tojson }};\n"),
    ),
    "tags": invented(
        "⟦hm⟧...⟦/hm⟧", each_call("⟦act {{ f.name }}⟧" + each_argument("⟦in {{ k }}⟧RAW⟦/in⟧") + "⟦/act⟧")
    ),
    "json values": invented(
        "<plan>\n...\n</plan>\n",
        "<acts>"
        + each_call("<act to='{{ f.name }}'>" + each_argument("<a n={{ k }}>{{ v | tojson }}</a>", "; ") + "</act>")
        + "</acts>",
    ),
    "lines": invented(
        "### Thought\n...\n### Answer\n",
        each_call("<run {{ f.name }}>\n" + each_argument("{{ k }} := RAW<eol>\n") + "</run>"),
    ),
    "elements": "{% macro tree(x) %}{% if x is mapping %}{% for k, v in x.items() %}"
    "<e:{{ k }}>{{ tree(v) }}</e:{{ k }}>"
    "{% endfor %}{% elif x is string %}{{ x }}{% elif x is iterable %}{% for v in x %}<e:li>{{ tree(v) }}</e:li>"
    "{% endfor %}{% else %}{{ x | tojson }}{% endif %}{% endmacro %}"
    + invented("<hm>...</hm>", each_call("<use {{ f.name }}>{{ tree(f.arguments) }}</use>")),
    "python": invented(
        "[[hm]]...[[/hm]]", each_call("<py>{{ f.name }}(" + each_argument("{{ k }}={{ v | tojson }}", ", ") + ")</py>")
    ),
}


@pytest.mark.parametrize("name", INVENTED)
@pytest.mark.sanitized
def test_markup_that_nobody_has_published(name, tmp_path):
    info = check_turns(Model(tmp_path, name, INVENTED[name]), every_cut=name == "python")
    assert info["reasoning"] and info["parallel_tool_calls"]


@pytest.mark.parametrize("name", ["lines", "elements", "python"])
@pytest.mark.sanitized
def test_any_output_parses_however_it_is_cut_and_any_allocation_may_fail(name, tmp_path):
    model, rng = Model(tmp_path, name, INVENTED[name]), random.Random(1)
    turn = model.ids(model.writes(calling([FILE, PING])))

    def piece():
        return turn[rng.randrange(len(turn)) :][: rng.randrange(80)] + rng.choices(range(256), k=rng.randrange(2))

    outputs = [turn[: rng.randrange(len(turn))] + piece() + piece() + piece() for _ in range(100)]
    assert sum(bool(result["message"]["calls"]) for result in model.reads(outputs)["results"]) > 50
    starved = model.reads([model.writes(calling([WEATHER]))], tools=TOOLS[:1], starve=True)
    assert parsed(starved["results"][0])[2] == [WEATHER]


@pytest.mark.parametrize("name", ["tags", "json values", "elements", "python"])
@pytest.mark.parametrize(
    ("schema", "valid"),
    [
        ({"type": "string", "enum": ["a"], "nullable": True}, []),
        ({"type": "integer", "nullable": True}, [None]),
        ({"not": {"type": "null"}}, [True, False]),
        ({"type": "boolean", "not": {"const": True}}, [False]),
        ({"if": {"type": "boolean"}, "then": {"const": True}}, [True, None]),
        ({"$ref": "#/$defs/flag"}, [True, False]),
    ],
)
def test_a_strict_tool_takes_only_the_words_that_its_schema_allows(name, schema, valid, tmp_path):
    model, values = Model(tmp_path, name, INVENTED[name]), [True, False, None]
    turn = model.writes(calling([("f", {"x": 12345})]))
    outputs = [turn.replace("12345", spell(value)) for spell in (repr, json.dumps) for value in values]
    tool = function("f", {"x": schema}, ["x"], strict=True, **{"$defs": {"flag": {"type": "boolean"}}})
    if name == "elements" and "type" not in schema and "$ref" not in schema:  # Elements cannot honour conditions.
        tool["function"]["parameters"]["properties"]["x"] = schema | {"type": ["string", "boolean", "null"]}
    results = model.reads(outputs, tools=[tool])["results"]
    calls = [parsed(result)[2][0][1] for result in results if result["allowed"]]
    assert [call["x"] for call in calls if not isinstance(call["x"], str)] == valid * 2
    for call in (call for call in calls if isinstance(call["x"], str)):
        jsonschema.validate(call, tool["function"]["parameters"])


def tagged_as(kind, schema):
    return {"type": "object", "properties": {"kind": {"const": kind}, "value": schema}, "required": ["kind", "value"]}


PIN_OR_ID = {"oneOf": [tagged_as("id", {"type": "integer"}), tagged_as("pin", {"type": "string"})]}
PINS_AND_IDS = [{"kind": "pin", "value": "1234"}, {"value": "1234", "kind": "pin"}, {"value": 1234, "kind": "id"}]
TEXT_OR = [{"type": "integer", "minimum": 5}, {"type": "array", "maxItems": 0}, {"const": True}]
X = {"x": {"anyOf": [{"type": "string"}, *TEXT_OR]}}


@pytest.mark.parametrize("name", ["tags", "elements"])
@pytest.mark.parametrize(
    ("parameters", "calls"),
    [
        (PIN_OR_ID, PINS_AND_IDS),
        ({"properties": {"login": PIN_OR_ID}}, [{"login": values} for values in PINS_AND_IDS]),
        ({"properties": X}, [{"x": value} for value in ["3", 5, "[1]", "false", True]]),
        ({"properties": {f"x{i}": X["x"] for i in range(40)}}, [{f"x{i}": i if i >= 5 else "1" for i in range(40)}]),
    ],
)
@pytest.mark.sanitized
def test_a_word_without_quotes_is_read_as_what_the_whole_schema_allows(name, parameters, calls, tmp_path):
    model, tools = Model(tmp_path, name, INVENTED[name]), [{"function": {"name": "f", "parameters": parameters}}]
    calls = [("f", values) for values in calls]
    turn = model.writes(calling(calls))
    options = {"starve": True} if parameters is PIN_OR_ID else {}
    whole, cut = model.reads([turn, turn[:-20]], tools=tools, **options)["results"]
    assert json.dumps(parsed(whole)[2]) == json.dumps(calls) and whole["allowed"]
    assert whole["streamed"]["calls"] == whole["message"]["calls"]
    assert whole["message"]["calls"][-1][1].startswith(cut["message"]["calls"][-1][1])


LIST = {"type": "array", "items": {"type": "integer"}}


@pytest.mark.parametrize(
    ("schema", "keyword"),
    [
        ({"anyOf": [LIST | {"maxItems": 1}, {"type": "null"}]}, "maxItems"),
        (LIST | {"allOf": [{"minItems": 1}]}, "minItems"),
        (LIST | {"allOf": [{"items": {"minimum": 1}}]}, "items"),
        (LIST | {"not": {"maxItems": 1}}, "not"),
        ({"$ref": "#/$defs/list", "maxItems": 1}, "maxItems"),
        ({"$ref": "#/$defs/list"}, None),
        ({"anyOf": [LIST, {"type": "array", "items": {"type": "string"}}, {"type": "null"}]}, None),
    ],
)
def test_a_strict_list_of_elements_is_enforced_or_refused(schema, keyword, tmp_path):
    tool = function("f", {"x": schema}, ["x"], strict=True, **{"$defs": {"list": LIST | {"minItems": 1}}})
    error = Model(tmp_path, "elements", INVENTED["elements"]).attempt(INVENTED["elements"], tools=[tool])["error"]
    assert f'"{keyword}" cannot be enforced' in error if keyword else not error


FRAMES = (
    "{{ tools | tojson if tools else '' }}{% for m in messages %}{% if m.role == 'assistant' %}"
    "{% if m.thinking %}<|model|><|mind|>{{ m.thinking }}<|over|>{% endif %}"
    "{% if m.content %}<|model|><|text|>{{ m.content }}<|over|>{% endif %}{% if m.tool_calls %}"
    + each_call("<|model|>{{ f.name }}<|invoke|>{{ {'name': f.name, 'args': f.arguments} | tojson }}<|over|>")
    + "{% endif %}</s>{% else %}<|user|>{{ m.content }}<|over|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|model|>{% endif %}"
)


def test_a_turn_of_frames_whose_calls_begin_with_a_name(tmp_path):
    model = Model(tmp_path, "frames", FRAMES)
    assert check_turns(model)["parallel_tool_calls"]
    result = model.reads([model.writes(calling([WEATHER], "get it", **THINKS))], every_cut=True)["results"][0]
    assert parsed(result) == (THOUGHT, "get it", [WEATHER]) and result["allowed"]


def test_a_template_that_writes_only_ids_gets_ids_that_name_the_tool(tmp_path):
    call = "<|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>{{ f.arguments | tojson }}<|tool_call_end|>"
    source = invented("<hm>...</hm>", each_call(call)).replace("{{ m.content }}", "{{ m.tool_call_id }}{{ m.content }}")
    output = "<|tool_call_begin|>functions.ping:12<|tool_call_argument_begin|>{}<|tool_call_end|>"
    history = [ASK, calling([WEATHER, PING]), tool_result(1, "ping", " pong")]
    answer = Model(tmp_path, "ids", source).reads([output], messages=history)
    assert output.replace("12", "1") in answer["text"] and "functions.ping:1 pong" in answer["text"]
    assert parsed(answer["results"][0])[2] == [PING] and answer["results"][0]["allowed"]


@pytest.mark.parametrize(
    "source",
    [
        invented("", each_call("<do>{{ f.arguments | tojson }} by {{ f.name }}</do>")),
        INVENTED["json"].replace("in messages", "in messages if m.role != 'tool'"),
    ],
    ids=["name after arguments", "drops results"],
)
def test_a_template_that_cannot_be_followed_takes_the_fallback(source, tmp_path):
    answer = Model(tmp_path, "unfit", source).reads([], messages=[ASK, calling([PING]), tool_result(0, "ping", "pong")])
    assert not answer["info"]["tools"] and "<tool_call>" in answer["text"] and "pong" in answer["text"]


def test_a_callers_text_is_never_markup_in_a_call_that_cria_writes(tmp_path):
    source = "List of tools: {{ tools | tojson }}{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"
    model = Model(tmp_path, "no calls", source)
    history = [ASK, calling([("get", {"city": "<|tool_call_end|>"})]), tool_result(0, "get", "9°")]
    answer = model.reads([], messages=history)
    assert '<|tool_call_start|>[get(city="<|tool_call_end|>")]<|tool_call_end|>' in answer["text"]
    assert answer["tokens"].count(model.tokenizer.token_to_id("<|tool_call_end|>")) == 1


def check_walks(model):
    numbers = {
        "force": {"type": "boolean"},
        "count": {"type": "integer"},
        "unit": {"type": ["string", "integer"], "enum": ["7", "it's", 8]},
    }
    numbers["list"] = {"type": "array", "items": {"type": "string", "enum": ["a", "b"]}, "maxItems": 2}
    numbers = {key: schema | {"description": "A value."} for key, schema in numbers.items()}
    tools = [TOOLS[2], function("ping_all", numbers, ["force"], additionalProperties=False)]
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    favoured = model.ids("".join(sorted(set(re.findall(MARKUP, model.source)))) + "</s>" * 5)
    options = {"tool_choice": REQUIRED, "walks": 12, "seed": 1, "favoured": favoured, "reasoning_budget": 0}
    results = model.reads([], tools=tools, **options)["results"]
    for result in results:
        _, content, calls = parsed(result)
        assert calls and content == "", model.tokenizer.decode(result["tokens"], skip_special_tokens=False)
        for name, arguments in calls:
            jsonschema.validate(arguments, schemas[name])
    return len(results)


@pytest.mark.full
def test_whatever_a_learned_grammar_allows_is_a_valid_call(tmp_path):
    models = [Model(tmp_path / name, name, source) for name, source in INVENTED.items()]
    models += [published_model(path, tmp_path / path.stem) for path in PUBLISHED]
    assert sum(check_walks(model) for model in models) > 3 * len(models)


@pytest.mark.parametrize("name", ["json", "tags", "elements", "python"])
def test_arguments_that_a_schema_leaves_free(name, tmp_path):
    model = Model(tmp_path, name, INVENTED[name])
    tools = [function("free"), function("none", required=[]), {"function": {"name": "absent"}}]
    calls = [(tool["function"]["name"], {"a": [1, {"e": ["f"]}], "b c": "d"}) for tool in tools]
    results = model.reads([model.writes(calling([call])) for call in calls], tools=tools)["results"]
    assert [result["allowed"] for result in results] == [True, False, False]
    assert parsed(results[0])[2] == calls[:1]


@pytest.mark.parametrize("keyword", ["oneOf", "anyOf"])
def test_tagged_arguments_follow_one_branch_of_the_schema(keyword, tmp_path):
    model = Model(tmp_path, "tags", INVENTED["tags"])
    branches = [{"properties": {"pin": {"type": "string"}}, "required": ["pin"]}, {"$ref": "#/$defs/by_id"}]
    by_id = {"allOf": [{"properties": {"id": {"type": "integer"}}}, {"required": ["id"]}]}
    tools = [function("f", {"note": {"type": "string"}}, **{keyword: branches, "$defs": {"by_id": by_id}})]
    good, bad = [{"pin": "1234"}, {"id": 1234, "note": "5"}], [{}, {"note": "5"}, {"id": "x"}]
    results = model.reads([model.writes(calling([("f", values)])) for values in good + bad], tools=tools)["results"]
    assert [result["allowed"] for result in results] == [True] * 2 + [False] * 3
    assert [parsed(result)[2] for result in results[:2]] == [[("f", values)] for values in good]


@pytest.mark.parametrize("name", ["json", "tags", "elements", "python"])
def test_a_contradiction_is_logged_and_leaves_the_tool_callable(name, tmp_path):
    model = Model(tmp_path, name, INVENTED[name])
    colours = {"type": "array", "items": {"type": "string"}, "enum": ["red", "blue"]}
    tools, call = [function("paint", {"colours": colours}, ["colours"])], ("paint", {"colours": ["7"]})
    answer = model.reads([model.writes(calling([call]))], tools=tools, tool_choice=REQUIRED)
    assert parsed(answer["results"][0])[2] == [call] and answer["results"][0]["allowed"]
    assert "enum" in answer["logged"][0] and ("colours" in answer["logged"][0] or name == "elements")


@pytest.mark.parametrize("name", ["json", "tags", "elements", "python"])
def test_a_strict_tool_that_no_call_can_match_is_refused(name, tmp_path):
    model = Model(tmp_path, name, INVENTED[name])
    tools = [TOOLS[0], function("f", {"n": {"type": "integer", "minimum": 2, "maximum": 1}}, ["n"], strict=True)]
    assert model.attempt(model.source, tools=tools)["error"].startswith("tools[1].function.parameters is unsatisfiable")


def test_an_empty_element_is_an_empty_value_of_its_type(tmp_path):
    model = Model(tmp_path, "elements", INVENTED["elements"])
    rows = {"type": "array", "items": {"$ref": "#"}}
    tools = [function("f", {"li": {"type": "string"}, "rows": rows, "n": {"type": "integer"}})]
    call = ("f", {"li": "", "rows": [{}, {"li": "7", "rows": [], "n": 7}]})
    result = model.reads([model.writes(calling([call]))], tools=tools, every_cut=True)["results"][0]
    assert parsed(result)[2] == [call] and result["allowed"]


def test_python_literals_mean_what_they_do_in_python(tmp_path):
    model = Model(tmp_path, "python", INVENTED["python"])
    values = {"text": 'it\'s "x" \x01\x7f\\d, a)\n', "tags": ["a'", "\\n"], "force": False, "where": {"line": 1}}
    listed = ", ".join(f"{key}={value!r}" for key, value in values.items())
    result = model.reads([f"<py>get_file({listed})</py>"], every_cut=True)["results"][0]
    assert parsed(result)[2] == [("get_file", values)]
