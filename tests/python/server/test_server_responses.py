"""Responses' namespaces, custom tools and stored replies, through OpenAI's client with its strict validation on."""

import functools
import json
import re

import openai
import pytest
import tiny_models
from serving import THINKING_TEMPLATE, serve

N_KEYS = 512  # So that each key's share of the store is 128 KiB at most.
TITLE = {"type": "object", "properties": {"title": {"enum": ["shopping"]}}, "required": ["title"]}
FIND = {"type": "function", "name": "find_note", "description": "Finds a note", "parameters": TITLE}
PATCH = r"""
// Edits, each of one file.
start: begin edit+ "*** End" LF?
begin: "*** Begin" LF

?edit: "*** Add: " path LF line~1..2
    | "*** Delete: " path LF -> deletion
path: /(.{1,3})/
line.2: ("+" | "-") [/.{1,3}/] LF  # May be empty.
%import common.LF
"""


def custom(definition, syntax="lark"):
    return {"type": "custom", "name": "edit", "format": {"type": "grammar", "syntax": syntax, "definition": definition}}


def notebook(*tools):
    return {"type": "namespace", "name": "mcp__notes", "description": "A notebook", "tools": list(tools)}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.write_folder("llama", tmp_path_factory.mktemp("model"), max_position_embeddings=8192)


@pytest.fixture(scope="module")
def server(model):
    with serve("-m", model, "-t", 1, "--seed", 1) as running:
        yield running


@functools.cache
def client_of(server, key="none"):
    return openai.OpenAI(base_url=server.url + "/v1", api_key=key, max_retries=0, _strict_response_validation=True)


def create(server, key="none", extra=None, **request):
    request = {"model": "", "input": "Hi", "parallel_tool_calls": False, "max_output_tokens": 400} | request
    return client_of(server, key).responses.create(**request, extra_body=extra)


def n_tokens(server, **request):
    return server.json("/v1/responses/input_tokens", request)["input_tokens"]


def written(server, tool, seed):
    request = {"input": "Hi", "tools": [tool], "tool_choice": "required", "parallel_tool_calls": False, "seed": seed}
    reply = server.json("/v1/responses", request | {"max_output_tokens": 1000})
    assert reply["status"] == "completed"
    return reply["output"][0]["input"]


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "name": "find_note"},
        {"type": "function", "name": "find_note", "namespace": "mcp__notes"},
        {"type": "allowed_tools", "mode": "required", "tools": [{"type": "namespace", "name": "mcp__notes"}]},
    ],
)
def test_a_call_carries_its_namespace_and_its_own_name(server, choice):
    (call,) = create(server, tools=[FIND | {"name": "other"}, notebook(FIND)], tool_choice=choice).output
    assert (call.type, call.namespace, call.name) == ("function_call", "mcp__notes", "find_note")
    assert json.loads(call.arguments) == {"title": "shopping"}


def test_a_name_may_be_both_inside_and_outside_a_namespace(server):
    (call,) = create(server, tools=[notebook(FIND), FIND], tool_choice={"type": "function", "name": "find_note"}).output
    assert (call.namespace, call.name) == (None, "find_note")


def test_earlier_calls_are_shown_to_the_model_as_it_wrote_them(server):
    def history(call, output):
        return [
            {"role": "user", "content": "Hi"},
            call | {"call_id": "c"},
            {"type": output, "call_id": "c", "output": "ok"},
        ]

    tools = [notebook({"type": "custom", "name": "edit"})]
    given = {"type": "custom_tool_call", "namespace": "mcp__notes", "name": "edit", "input": 'a"b'}
    plain = {"type": "function_call", "name": "mcp__notes__edit", "arguments": json.dumps({"input": 'a"b'})}
    n_given = n_tokens(server, input=history(given, "custom_tool_call_output"), tools=tools)
    assert n_given == n_tokens(server, input=history(plain, "function_call_output"), tools=tools)
    assert n_given > n_tokens(server, input=history(given, "custom_tool_call_output")) + len("A notebook")


@pytest.mark.parametrize(
    ("tool", "language"),
    [
        (custom('start: "BEGIN" /[a-z]{1,5}/ "END"'), "BEGIN[a-z]{1,5}END"),
        (custom(PATCH), r"\*\*\* Begin\n(\*\*\* (Add: .{1,3}\n([+-].{0,3}\n){1,2}|Delete: .{1,3}\n))+\*\*\* End\n?"),
        (custom(r'start: "a.\"\\\x41\t" "ok"i ("0".."3"){2} /[]x]|\//'), r'a\."\\A\t[oO][kK][0-3]{2}[]x/]'),
        (custom('start: N ("," N)~2\nN: D D\n%import common (DIGIT -> D)\n%ignore " "'), r" *\d\d( *, *\d\d){2} *"),
        (custom(r"\d{2}|x", "regex"), r"\d\d|x"),
        (custom(r"(?s)^(?P<word>[[:upper:]_]{2})[(][[:punct:]]$", "regex"), r"[A-Z_]{2}\([!-/:-@\[-`{-~]"),
        (custom(r'start: "\U0001F999" /[[:digit:]]/'), "\U0001f999[0-9]"),
    ],
)
def test_a_custom_tools_input_is_in_its_grammar(server, tool, language):
    inputs = {written(server, tool, seed) for seed in range(6)}
    assert len(inputs) > 1 and all(re.fullmatch(language, text) for text in inputs), inputs


def test_a_recursive_rule_nests(server):
    inputs = {written(server, custom('start: "(" start ")" | "x"'), seed) for seed in range(16)}
    assert all(text == "(" * (len(text) // 2) + "x" + ")" * (len(text) // 2) for text in inputs)
    assert max(map(len, inputs)) >= len("((x))") and "deep recursion" in server.log()


@pytest.mark.parametrize(
    ("definition", "words"),
    [
        ("start: missing", '"missing" is not defined'),
        ('start: ("a"', "not closed"),
        ('start: "a', "does not end"),
        ("start: /a/i", "flags"),
        ("start: /a)|(b/", "brackets"),
        (r"start: /(a)\1/", "back references"),
        ('start: "a"\nstart: "b"', "twice"),
        ("%import python.NAME", "common"),
        ("start: " + "(" * 5000, "nests"),
        ("start: r0\n" + "".join(f"r{i}: r{i + 1} r{i + 1}\n" for i in range(60)) + "r60:", "limit"),
    ],
    ids=range(10),
)
def test_a_grammar_that_cannot_be_enforced_is_refused(server, definition, words):
    request = {"input": "Hi", "tools": [FIND, notebook(custom(definition))]}
    message = server.json("/v1/responses", request, status=400)["error"]["message"]
    assert message.startswith("tools[1].tools[0].format.definition") and words in message


def test_a_grammar_that_nothing_matches_is_refused(server):
    request = {"input": "Hi", "tools": [FIND, custom('start: "(" start ")"')]}
    message = server.json("/v1/responses", request, status=400)["error"]["message"]
    assert message.startswith("tools[1].format is unsatisfiable")


@pytest.mark.parametrize("kind", ["additional_tools", "tool_search_output"])
def test_an_item_brings_tools_that_last_as_long_as_it_does(server, kind):
    ask, outdated = {"role": "user", "content": "Hi"}, FIND | {"parameters": {}}
    brought = {"type": kind, "tools": [notebook(FIND)]}
    n_listed = n_tokens(server, input=[ask], tools=[notebook(FIND)])
    assert n_tokens(server, input=[brought, ask, brought], tools=[notebook(outdated)]) == n_listed
    first = create(server, input=[brought, ask], max_output_tokens=1)
    (call,) = create(server, previous_response_id=first.id, tool_choice="required").output
    assert (call.namespace, call.name) == ("mcp__notes", "find_note")
    request = {"input": [ask, brought | {"tools": [FIND | {"name": "a<b"}]}], "previous_response_id": first.id}
    assert server.json("/v1/responses", request, status=400)["error"]["message"].startswith("input[1].tools[0].name")


def test_input_that_may_be_dropped_is_answered_if_it_fits(server):
    assert create(server, truncation="auto", max_output_tokens=1).usage.input_tokens == n_tokens(server, input="Hi")
    with pytest.raises(openai.BadRequestError, match="exceeds the available context"):
        create(server, truncation="auto", input="Hi " * 9000)


def test_tools_are_counted_before_any_grammar_is_read(server):
    request = {"input": "Hi", "tools": [custom("start: missing"), notebook(*[FIND] * 1024)]}
    assert "1025 tools" in server.json("/v1/responses", request, status=400)["error"]["message"]


def test_a_requests_grammars_share_one_limit_on_work(server):
    costly = "start: r0\n" + "".join(f"r{i}: r{i + 1} r{i + 1}\n" for i in range(15)) + "r15:"
    request = {"input": "Hi", "tools": [custom(costly) | {"name": f"edit{i}"} for i in range(100)]}
    message = server.json("/v1/responses", request, status=400)["error"]["message"]
    assert re.match(r"tools\[\d\d\].format.definition .* together", message), message


def test_a_custom_call_streams_and_may_be_cut_anywhere(server):
    text = 'a"\\\né'
    request = {"tools": [notebook(custom(r'start: "a\"\\\né"'))], "tool_choice": {"type": "custom", "name": "edit"}}
    events = list(create(server, stream=True, **request))
    kinds = [event.type.removeprefix("response.") for event in events[2:-1]]
    assert kinds == [
        "output_item.added",
        "custom_tool_call_input.delta",
        "custom_tool_call_input.done",
        "output_item.done",
    ]
    reply = events[-1].response
    assert events[3].delta == events[4].input == reply.output[0].input == text and events[2].item.input == ""
    assert (reply.output[0].namespace, reply.output[0].name) == ("mcp__notes", "edit")
    lengths = range(max(1, reply.usage.output_tokens - 40), reply.usage.output_tokens)
    items = [item for n in lengths for item in create(server, max_output_tokens=n, **request).output]
    heads = [item.content[0].text for item in items if item.type == "message"]  # Cut before the arguments began.
    assert all("{" not in head.partition('"arguments"')[2] for head in heads)
    cut = {item.input for item in items[len(heads) :]}
    assert cut - {text[:-1] + "\ufffd"} == {text[:n] for n in range(len(text) + 1)}


def test_reasoning_text_and_logprobs_pass_validation_whole_and_streamed(model):
    request = {"include": ["message.output_text.logprobs"], "top_logprobs": 2}
    extra = {"grammar": 'root ::= "Hello"', "reasoning_budget_tokens": 3}
    with serve("-m", model, "-t", 1, "--seed", 1, "--chat-template", THINKING_TEMPLATE) as thinker:
        whole, events = (
            create(thinker, extra=extra, **request),
            list(create(thinker, extra=extra, stream=True, **request)),
        )
    assert [item.type for item in whole.output] == ["reasoning", "message"]
    assert whole.output_text == events[-1].response.output_text == "Hello"


@pytest.mark.parametrize("stream", [False, True])
def test_a_stored_reply_stands_for_its_conversation(server, stream):
    def reply_to(**request):
        reply = create(server, stream=stream, max_output_tokens=8, extra={"grammar": "root ::= [a-z]{4}"}, **request)
        return list(reply)[-1].response if stream else reply

    def user(text):
        return {"role": "user", "content": text}

    first = reply_to(input="One", instructions="For this reply only.")
    second = reply_to(input="Two", previous_response_id=first.id)
    assert second.previous_response_id == first.id
    said = [{"role": "assistant", "content": reply.output_text} for reply in (first, second)]
    named = [{"type": "item_reference", "id": first.output[0].id}, {"id": second.output[0].id}]
    spelled = reply_to(input=[user("One"), said[0], user("Two"), said[1], user("Three")])
    for reply in (
        reply_to(input="Three", previous_response_id=second.id),
        reply_to(input=[user("One"), named[0], user("Two"), named[1], user("Three")]),
    ):
        assert reply.output_text == spelled.output_text
        assert reply.usage.input_tokens_details.cached_tokens + 1 == spelled.usage.input_tokens


def test_a_tool_loop_goes_on_from_the_previous_response(server):
    tools = [notebook(FIND)]
    first = create(server, tools=tools, tool_choice="required")
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "Milk"}
    spelled = [{"role": "user", "content": "Hi"}, first.output[0].model_dump(exclude_none=True), result]
    n_spelled = n_tokens(server, input=spelled, tools=tools)
    assert n_tokens(server, input=[result], tools=tools, previous_response_id=first.id) == n_spelled


def test_an_unknown_id_is_named(server):
    unkept, kept = create(server, store=False, max_output_tokens=2), create(server, max_output_tokens=2)
    for unknown in ("msg_0001", unkept.output[0].id, kept.id):
        request = {"input": [{"role": "user", "content": "Hi"}, {"type": "item_reference", "id": unknown}]}
        assert f'input[1].id "{unknown}"' in server.json("/v1/responses", request, status=400)["error"]["message"]
    for unknown in (unkept.id, kept.output[0].id):
        with pytest.raises(openai.BadRequestError, match=unknown):
            create(server, previous_response_id=unknown)


def test_each_key_has_a_bounded_store_of_its_own(model):
    with serve("-m", model, "-t", 1, "--seed", 1, "--api-key", ",".join(f"k{i}" for i in range(N_KEYS))) as server:

        def put(key):
            item = {"id": "x" * 20_000, "role": "user", "content": "Hi"}
            return create(server, key, input=[item], max_output_tokens=2)

        def has(key, reply):
            request = {"input": "Hi", "previous_response_id": reply.id}
            return server.call("/v1/responses/input_tokens", request, {"X-Api-Key": key}).status == 200

        others, unused, used = put("k0"), put("k1"), put("k1")
        assert has("k1", unused) and not has("k1", others)
        with pytest.raises(openai.BadRequestError, match="not found"):
            create(server, "k1", input=[{"type": "item_reference", "id": others.output[0].id}])
        for _ in range(8):
            put("k1")
            assert has("k1", used)
        assert has("k0", others) and not has("k1", unused)
