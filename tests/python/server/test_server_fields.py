"""A request's field is honoured, refused by name or logged, and never dropped without a word."""

import json

import pytest
import tiny_models
from serving import THINKING_TEMPLATE, serve, wait_for

pytestmark = pytest.mark.sanitized

HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 40}
SCHEMA = {"const": "yes"}
CHATS = [("/v1/chat/completions", "messages"), ("/v1/messages", "messages"), ("/v1/responses", "input")]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.write_folder("llama", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(model):
    with serve("-m", model, "-t", 1, "--seed", 1) as running:
        yield running


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"schema": SCHEMA}},
        {"response_format": {"json_schema": {"name": "answer", "schema": SCHEMA}}},
        {"response_format": {"type": "json_object"}, "json_schema": SCHEMA},
        {"response_format": {"type": "json_object", "schema": {}}, "json_schema": SCHEMA},
        {"response_format": {"type": "json_schema", "schema": SCHEMA}, "json_schema": SCHEMA},
        {"response_format": {"type": "text"}, "json_schema": SCHEMA},
    ],
)
def test_a_schema_is_followed_wherever_it_is_put(server, fields):
    assert json.loads(server.json("/v1/chat/completions", HELLO | fields)["choices"][0]["message"]["content"]) == "yes"
    assert json.loads(server.json("/completion", {"prompt": "a", "n_predict": 40} | fields)["content"]) == "yes"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"response_format": {"type": "json_object", "schema": {"const": 1}}, "json_schema": SCHEMA}, "only one"),
        ({"response_format": {"schema": SCHEMA | {"type": "null"}}}, "response_format is unsatisfiable"),
        ({"response_format": {"type": "text", "schema": SCHEMA}}, "response_format.type"),
        ({"response_format": {"properties": {"a": {}}}}, "response_format.type"),
        ({"response_format": {"type": "json_object", "json_schema": SCHEMA}}, "json_schema.schema"),
    ],
)
def test_a_schema_that_cannot_be_followed_is_refused(server, fields, words):
    assert words in server.json("/v1/chat/completions", HELLO | fields, status=400)["error"]["message"]


@pytest.mark.parametrize(("path", "key"), CHATS)
def test_text_in_place_of_content_is_read(server, path, key):
    counter = f"{path}/count_tokens" if path == "/v1/messages" else f"{path}/input_tokens"
    counts = [server.json(counter, {key: [{"role": "user", name: "Hello there"}]}) for name in ("content", "text")]
    assert counts[0] == counts[1]


@pytest.mark.parametrize(("path", "key"), CHATS)
@pytest.mark.parametrize(
    ("message", "words"),
    [
        ({"images": ["aGk="]}, "images"),
        ({"content": "What is this?", "images": ["aGk="]}, "images"),
        ({"content": "One thing", "text": "Another"}, "text would be lost"),
        ({"parts": [{"text": "Hi"}]}, "parts"),
        ({"message": "Hi"}, '"message"'),
        ({"content": [{"type": "text", "content": "Hi"}]}, '"text"'),
        ({"role": "assistant", "function_call": {"arguments": "{}"}}, "function.name"),
    ],
)
def test_a_message_that_would_lose_its_substance_is_refused(server, path, key, message, words):
    assert words in server.json(path, {key: [{"role": "user"} | message]}, status=400)["error"]["message"]


def test_an_empty_reply_may_carry_a_clients_notes(server):
    user, reply = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": ""}
    prompts = [
        server.json("/apply-template", {"messages": [user, reply | notes, user]}) for notes in ({}, {"sent": "today"})
    ]
    assert prompts[0] == prompts[1]


def test_a_member_that_the_template_reads_may_stand_alone(model):
    with serve("-m", model, "--chat-template", "{% for m in messages %}{{ m.plan }}{{ m.content }}{% endfor %}") as own:
        messages = [{"role": "user", "plan": "A"}, {"role": "user", "content": "B", "images": [], "sent": "today"}]
        assert own.json("/apply-template", {"messages": messages})["prompt"] == "AB"


def test_an_unknown_field_inside_another_is_logged(server):
    server.json(
        "/v1/responses", {"input": "Hi", "max_output_tokens": 1, "text": {"verbosity": "low"}, "include": ["x"]}
    )
    wait_for(lambda: '"text.verbosity"' in server.log() and 'include "x"' in server.log())


def test_responses_include_the_logprobs_of_their_text(model):
    """Those of the reasoning and its tags are no part of it."""
    shared = {"grammar": 'root ::= "Hello there"', "top_logprobs": 2, "reasoning_budget_tokens": 3}
    request = {"input": "Hello", "include": ["message.output_text.logprobs"]} | shared
    with serve("-m", model, "-t", 1, "--seed", 1, "--chat-template", THINKING_TEMPLATE) as server:
        chat = server.json("/v1/chat/completions", HELLO | shared)["choices"][0]["logprobs"]["content"]
        (part,) = server.json("/v1/responses", request)["output"][-1]["content"]
        events = server.events("/v1/responses", request)
    assert "".join(score["token"] for score in part["logprobs"]) == part["text"] == "Hello there"
    assert all(score in chat and len(score["top_logprobs"]) == 2 for score in part["logprobs"])
    deltas = [event for event in events if event["type"] == "response.output_text.delta"]
    assert [score for event in deltas for score in event["logprobs"]] == part["logprobs"]


def test_an_error_names_the_flag_for_the_librarys_option(model):
    with serve("-m", model, "--chat-template", "{% broken") as broken:
        message = broken.json("/v1/chat/completions", HELLO, status=400)["error"]["message"]
    assert "--chat-template-file" in message and "`" not in message
