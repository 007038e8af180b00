"""Blocks that agents leave in a history, and errors that name the client's own fields."""

import pytest
import tiny_models
from serving import serve, wait_for

ASK = {"role": "user", "content": "Hi"}
SNAP = {"name": "snap", "input_schema": {"type": "object", "properties": {}}}
CALL = {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "snap", "input": {}}]}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}}
NOTE = "[image left out: this model reads only text]"
# It fails with the last message, which is how a test sees what a route without /apply-template has rendered.
ECHO = "{% for m in messages %}{{ m.content }}{% endfor %}{{ raise_exception(messages[-1].content) if echo }}"
ECHO += "{{ raise_exception(messages[1].reasoning_content ~ messages[1].content) if turn }}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tiny_models.write_folder("llama", tmp_path_factory.mktemp("model"))
    with serve("-m", folder, "-t", 1, "--chat-template", ECHO) as started:
        yield started


def result(**fields):
    return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", **fields}]}


ADDITION = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "snap"}}
DOCUMENT = {"type": "document", "source": {"type": "text", "data": "Body"}}
FROM_AN_AGENT = {"type": "agent_message", "author": "/root/a", "content": [{"type": "input_text", "text": "Done."}]}
SCREENSHOT = {"type": "function_call_output", "call_id": "t1", "output": [{"type": "input_image", "image_url": "x"}]}


@pytest.mark.parametrize(
    ("path", "body", "text"),
    [
        ("/v1/messages", {"messages": [ASK, CALL, result(content=[IMAGE])]}, NOTE),
        ("/v1/messages", {"messages": [ASK, CALL, result(content="exit 1", is_error=True)]}, "Error: exit 1"),
        ("/v1/messages", {"messages": [ASK, {"role": "system", "content": [ADDITION]}]}, "snap is available"),
        ("/v1/messages", {"messages": [{"role": "user", "content": [DOCUMENT]}]}, "Body"),
        ("/v1/responses", {"input": [ASK, SCREENSHOT]}, NOTE),
        ("/v1/responses", {"input": [ASK, {"type": "web_search_call", "id": "w"}]}, "[web_search_call left out"),
        ("/v1/responses", {"input": [ASK, {"type": "context_compaction"}]}, "[context_compaction left out"),
        ("/v1/responses", {"input": [ASK, FROM_AN_AGENT]}, "Done."),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "[audio left"),
    ],
)
def test_the_conversation_goes_on(server, path, body, text):
    server.json(path, body | {"max_tokens": 1})
    assert text in server.json(path, body | {"chat_template_kwargs": {"echo": True}}, status=400)["error"]["message"]
    wait_for(lambda: text != NOTE or '"image" is not text' in server.log())


SAID = {"role": "assistant", "content": "So.", "reasoning_content": "Hm."}
SNAPPED = {"id": "t1", "type": "function", "function": {"name": "snap", "arguments": '{"input": "x"}'}}
CALL_ITEM = {"type": "function_call", "call_id": "t1"} | SNAPPED["function"]
BLOCKS = [{"type": "text", "text": "So."}, CALL["content"][0] | {"input": {"input": "x"}}]
CUSTOM_CALL = {"id": "t1", "type": "custom", "custom": {"name": "snap", "input": "x"}}


@pytest.mark.parametrize(
    ("path", "turn"),
    [
        ("/v1/responses", [SAID | {"tool_calls": None}, CALL_ITEM]),
        ("/v1/responses", [CALL_ITEM, SAID | {"tool_calls": []}]),
        ("/v1/responses", [SAID | {"tool_calls": [SNAPPED]}]),
        ("/v1/messages", [SAID | {"content": BLOCKS, "tool_calls": None}]),
        ("/v1/chat/completions", [SAID | {"tool_calls": [CUSTOM_CALL]}]),
    ],
)
def test_a_turn_keeps_its_reasoning_and_calls_in_any_mix_of_dialects(server, path, turn):
    def shown(path, turn):
        body = {"input" if path == "/v1/responses" else "messages": [ASK, *turn, ASK]}
        return server.json(path, body | {"chat_template_kwargs": {"turn": True}}, status=400)["error"]["message"]

    wanted = shown("/v1/chat/completions", [SAID | {"tool_calls": [SNAPPED]}])
    assert shown(path, turn) == wanted and all(word in wanted for word in ("Hm.", "So.", "snap"))


HOSTED = {"type": "web_search_20250305", "name": "web_search"}
UNENFORCEABLE = {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}


@pytest.mark.parametrize(
    ("fields", "beginning"),
    [
        ({"messages": [ASK, {"role": "user", "sent": "today"}]}, "messages[1]: it has no content"),
        (
            {"messages": [ASK, CALL, result(content=[IMAGE, {"type": "text"}])]},
            "messages[2].content[0].content[1].text",
        ),
        ({"messages": [ASK, CALL, result(images=["aGk="])]}, "messages[2].content[0]: it has images"),
        ({"messages": [ASK, CALL | {"content": [{"type": "tool_use"}]}]}, "messages[1].content[0].name must"),
        ({"messages": [ASK, "Hi"]}, "messages[1] must be an object"),
        ({"system": [{"type": "text", "text": 1}]}, "system[0].text must"),
        ({"tools": [HOSTED, SNAP | {"name": "a<b"}]}, "tools[1].name is"),
        ({"tools": [HOSTED, SNAP, SNAP]}, "tools[2]: an earlier tool"),
        ({"tools": [HOSTED, SNAP | {"input_schema": {"type": "string"}}]}, "tools[1].input_schema must"),
        ({"tools": [HOSTED, SNAP | {"input_schema": UNENFORCEABLE, "strict": True}]}, "tools[1].input_schema"),
        ({"thinking": {"type": "enabled", "budget_tokens": "many"}}, "thinking.budget_tokens must"),
        ({"stop_sequences": [1]}, "stop_sequences must"),
        ({"output_config": {"effort": 1}}, "output_config.effort must"),
    ],
)
def test_an_error_begins_with_the_clients_own_path(server, fields, beginning):
    body = {"system": "Be brief.", "messages": [ASK], "max_tokens": 1} | fields
    assert server.json("/v1/messages", body, status=400)["error"]["message"].startswith(beginning)


FUNCTION = {"type": "function", "name": "f", "parameters": {"type": "string"}}


@pytest.mark.parametrize(
    ("fields", "beginning"),
    [
        ({"input": [ASK, {"role": "user", "sent": "today"}]}, "input[1]: it has no content"),
        ({"input": [ASK, SCREENSHOT | {"output": [{"type": "input_text"}]}]}, "input[1].output[0].text must"),
        ({"input": [ASK, {"type": "input_text", "text": "Hi"}]}, 'input[1].type "input_text" is that of a part'),
        ({"input": [ASK, {"type": "configuration_update"}]}, 'input[1].type "configuration_update" is not'),
        ({"tools": [{"type": "web_search"}, FUNCTION]}, "tools[1].parameters must"),
        ({"tools": [{"type": "namespace", "name": "n", "tools": [FUNCTION]}]}, "tools[0].tools[0].parameters must"),
        ({"max_output_tokens": "many"}, "max_output_tokens must"),
        ({"reasoning": {"effort": 1}}, "reasoning.effort must"),
    ],
)
def test_so_does_one_of_a_streamed_response(server, fields, beginning):
    body = {"instructions": "Be brief.", "input": [ASK], "stream": True} | fields
    assert server.json("/v1/responses", body, status=400)["error"]["message"].startswith(beginning)
