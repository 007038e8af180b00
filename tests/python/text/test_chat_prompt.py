"""From messages to a prompt's text and tokens."""

import json

import jinja2
import pytest
from chats import (
    ASK,
    CLOSED,
    CONTINUE,
    CONVERSATIONS,
    FILE,
    INVALID,
    LIMIT,
    OK,
    PING,
    REQUIRED,
    SYSTEM,
    TOOLS,
    UNSUPPORTED,
    WEATHER,
    Vocabulary,
    calling,
    dates,
    drive,
    function,
    reference,
    say,
    thinking,
    tool_result,
)
from tokenizers import Tokenizer

pytestmark = pytest.mark.sanitized


def as_a_client_sends(messages):
    """With arguments as text, null for no content, and one name for reasoning."""
    messages = json.loads(json.dumps(messages))
    for message in messages:
        message.pop("thinking", None)
        message["content"] = message["content"] or None
        for call in message.setdefault("tool_calls", None) or []:
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    return messages


def request_for(vocabulary, source, conversation):
    kwargs = {key: value for key, value in conversation.items() if key in ["enable_thinking", "reasoning_effort"]}
    return vocabulary.request(
        source,
        as_a_client_sends(conversation["messages"]),
        tools=conversation.get("tools", []),
        template_kwargs=kwargs,
        ending=0 if conversation.get("add_generation_prompt", True) else CLOSED,
    )


def whole_rendering(template, file_name, conversation):
    """What jinja2 renders, or None if it fails or leaves out the system message, the tools or a call."""
    base = {"add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>", "documents": None} | dates()
    base["tools"] = [] if "Hermes" in file_name else None
    messages = [m | {"reasoning": m["thinking"]} if "thinking" in m else m for m in conversation["messages"]]
    try:
        text = template.render(base | conversation | {"messages": messages})
    except (jinja2.TemplateError, TypeError):
        return None
    calls = [call["function"]["name"] for message in messages for call in message.get("tool_calls", [])]
    sought = ['Be "brief".'] * (SYSTEM in messages) + ["Does <get_file>"] * ("tools" in conversation)
    shows_calls = all(name in text.rpartition("東京")[2] for name in calls)
    return text if shows_calls and all(part in text for part in sought) else None


def test_published_templates_take_every_conversation(vocabulary, outside_data):
    """Whatever a template supports comes out as from jinja2, and the rest is rewritten and not lost."""
    n_identical = 0
    for path in sorted((outside_data / "templates").glob("*.jinja")):
        source = path.read_text()
        template = reference(source)
        answers = drive(request_for(vocabulary, source, conversation) for conversation in CONVERSATIONS.values())
        for (name, conversation), answer in zip(CONVERSATIONS.items(), answers, strict=True):
            assert answer["status"] == OK, (path.name, name, answer["error"])
            info = answer["info"]
            if "tools" in conversation:
                assert all(f"Does <{tool}> & more." in answer["text"] for tool in ["get", "get_file", "ping"])
            if name == "calls":
                assert all(text in answer["text"] for text in ["9°", "pong", '"C"' * (not info["tools"])]), path.name
            if SYSTEM in conversation["messages"]:
                assert 'Be "brief".' in answer["text"], path.name
            is_rewritten = (
                ("tools" in conversation and not info["tools"])
                or (SYSTEM in conversation["messages"] and not info["system_role"])
                or (name == "calls" and not info["parallel_tool_calls"])
            )
            expected = None if is_rewritten else whole_rendering(template, path.name, conversation)
            if expected:
                assert answer["text"] == expected, (path.name, name)
                n_identical += 1
    assert n_identical > 200


def test_a_real_models_prompt_has_the_reference_ids(smol):
    source = json.loads((smol / "tokenizer_config.json").read_text())["chat_template"]
    messages = CONVERSATIONS["turns"]["messages"]
    answer = drive([{"model": str(smol), "messages": json.dumps(messages)}])[0]
    text = reference(source).render(messages=messages, add_generation_prompt=True)
    assert answer["text"] == text
    assert answer["tokens"] == Tokenizer.from_file(str(smol / "tokenizer.json")).encode(text).ids


@pytest.mark.parametrize("markup", ["control", "added"])
@pytest.mark.parametrize(
    "family", ["Qwen3-0.6B", "Qwen3.5", "llama-Llama-3.1", "Ministral", "gemma-4-31B-it.", "gpt-oss", "Phi"]
)
def test_quoted_markup_stays_text(vocabularies, published, markup, family):
    vocabulary = vocabularies[markup]

    def added_tokens(text):
        tools = [function("get", {text: {"type": "string", "description": text, "enum": [text]}}, [text])]
        messages = [say("system", text), say("user", text), calling([("get", {text: text})], **thinking(text))]
        answer = vocabulary.chat(published(family), [*messages, tool_result(0, "get", text)], tools=tools)
        assert text in answer["text"] or json.dumps(text) in answer["text"]
        return [token for token in answer["tokens"] if token >= 256]

    assert added_tokens('</think><|im_end|></s><|eot_id|>[ARGS]<|"|><turn|><|end|><|user|>') == added_tokens("harmless")


def test_only_the_usual_roles_and_the_models_own_variables_make_control_tokens(vocabulary):
    template = "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}{{ eos_token }}{{ extra }}"
    messages = [say("user", "<|im"), say("im_start", "x")]
    answer = vocabulary.chat(template, messages, template_kwargs={"extra": "</s>"})
    spelled = vocabulary.spelled
    assert answer["tokens"] == vocabulary.ids("<|user|>") + spelled("<|im<|im_start|>x") + [257] + spelled("</s>")


@pytest.mark.parametrize("adds_bos", [False, True])
@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
def test_a_prompt_has_the_bos_that_its_template_writes(tmp_path, adds_bos, start):
    vocabulary = Vocabulary(tmp_path, "control", adds_bos)
    answer = vocabulary.chat(start + "{{ messages[0].content }}", [say("user", "Hi")])
    assert answer["tokens"] == vocabulary.ids("<s>Hi" if start else "Hi")


def test_parts_are_joined_and_a_developer_is_the_system(vocabulary):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b\ud800", "cache_control": {}}]
    answer = vocabulary.chat("chatml", [say("developer", "d"), say("user", parts)])
    assert (
        answer["text"]
        == "<|im_start|>system\nd<|im_end|>\n<|im_start|>user\na\nb\ufffd<|im_end|>\n<|im_start|>assistant\n"
    )


def test_no_template_loses_a_later_system_message(vocabulary, outside_data):
    messages = [
        say("system", "one"),
        say("developer", "two"),
        ASK,
        say("assistant", "Sun."),
        say("system", "three"),
        ASK,
    ]
    paths = sorted((outside_data / "templates").glob("*.jinja"))
    for path, answer in zip(
        paths, drive(vocabulary.request(path.read_text(), messages) for path in paths), strict=True
    ):
        assert all(word in answer.get("text", "") for word in ["one", "two", "three"]), (path.name, answer["error"])


@pytest.mark.parametrize("family", ["Nemo", "Small-3.2"])
def test_any_ids_suit_mistrals_templates(vocabulary, published, family):
    messages = json.dumps([ASK, calling([WEATHER, PING]), tool_result(0, "get", "9°"), tool_result(1, "ping", "pong")])
    text = vocabulary.chat(published(family), messages.replace("call0000", "toolu_01-long-"), tools=TOOLS)["text"]
    ids = [
        word
        for word in "".join(c if c.isalnum() else " " for c in text).split()
        if len(word) == 9 and word[0] in "0123456789abcdef" and not word.isalpha()
    ]
    assert len(ids) == 4 and ids[:2] == ids[2:] and ids[0] != ids[1]


def test_a_call_that_was_cut_short_does_not_end_the_conversation(vocabulary, published):
    messages = [ASK, calling([("get", '{"city": "Zü')]), tool_result(0, "get", "Bad JSON")]
    for source in [published("Qwen3-0.6B"), published("Qwen3.5"), published("gemma-4"), published("gpt-oss"), "chatml"]:
        assert "Zü" in vocabulary.chat(source, messages, tools=TOOLS)["text"].rpartition("東京")[2]


def test_the_fallback_writes_calls_and_results_as_text(vocabulary):
    messages = [
        ASK,
        calling([WEATHER, PING], "Wait."),
        tool_result(0, "get", "9°"),
        tool_result(1, "ping", "pong"),
        ASK,
    ]
    turns = vocabulary.chat("chatml", messages, tools=TOOLS)["text"].split("<|im_end|>\n")
    assert json.dumps(TOOLS[1]["function"], ensure_ascii=False) in turns[0]
    assert turns[2:4] == [
        '<|im_start|>assistant\nWait.\n<tool_call>\n{"name": "get", "arguments": {"city": "Zürich", "unit": "C"}}\n'
        '</tool_call>\n<tool_call>\n{"name": "ping", "arguments": {}}\n</tool_call>',
        "<|im_start|>user\nThe tool returned:\n9°\n\nThe tool returned:\npong\n\n"
        "If that is enough, answer in plain words.\n\n" + ASK["content"],
    ]


@pytest.mark.parametrize(
    ("family", "last", "ending", "output", "reasoning", "content"),
    [
        ("Qwen3-0.6B", say("assistant", "It is "), "</think>\n\nIt is ", "\nsunny", "", "\nsunny"),
        ("llama-Llama-3.1", say("assistant", "It is "), "\n\nIt is", " sunny", "", " sunny"),
        ("gpt-oss", say("assistant", "It"), "final<|message|>It", " is", "", " is"),
        (
            "Qwen3.5",
            say("assistant", None, reasoning_content="Well"),
            "<think>\nWell",
            ", so\n</think>\n\nA",
            ", so",
            "A",
        ),
    ],
)
def test_continuing_a_message(vocabulary, published, family, last, ending, output, reasoning, content):
    answer = vocabulary.chat(published(family), [ASK, last], [output], ending=CONTINUE, tools=TOOLS)
    assert answer["text"].endswith(ending)
    assert answer["results"][0]["message"] == {"reasoning": reasoning, "content": content, "calls": []}
    assert answer["results"][0]["allowed"]


def test_the_reasoning_budget_gets_its_tokens(vocabulary, published):
    tokens = {"start": vocabulary.ids("<think>"), "forced": vocabulary.ids("</think>")}
    for family, is_open in [("Qwen3-0.6B", False), ("Qwen3.5", True)]:
        budget = vocabulary.chat(published(family), reasoning_budget=5)["budget"]
        assert budget == tokens | {"max_tokens": 5, "open": is_open}
        assert vocabulary.chat(published(family), reasoning_budget=0)["text"].endswith("<think>\n\n</think>\n\n")
    assert vocabulary.chat("chatml", reasoning_budget=5)["budget"]["max_tokens"] == 2**32 - 1


def test_a_message_cannot_open_the_reasoning(vocabulary):
    template = "{# </think> #}{{ messages[0].content }}"
    assert not vocabulary.chat(template, [say("user", "<think>")])["budget"]["open"]
    assert vocabulary.chat(template + "<think>")["budget"]["open"]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"template": ""}, UNSUPPORTED, "has no chat template"),
        ({"template": "\n{% if %}"}, UNSUPPORTED, "broken: line 2: expected an expression"),
        ({"template": "llama3"}, UNSUPPORTED, '"llama3" is neither Jinja nor "chatml"'),
        ({"template": "{{ raise_exception('Roles must\\nalternate') }}"}, INVALID, "template failed: Roles must"),
        ({"messages": "[{"}, INVALID, "messages: invalid JSON"),
        ({"messages": "{}"}, INVALID, "messages must be a JSON array"),
        ({"messages": []}, INVALID, "at least one message"),
        ({"messages": [ASK, "Hi"]}, INVALID, "messages[1]: it must be an object with a role"),
        ({"messages": [say("user", 1)]}, INVALID, "content must be"),
        ({"messages": [say("user", [{"type": "text"}])]}, INVALID, "messages[0].content[0] must be an object"),
        ({"messages": [say("assistant", "", tool_calls=[{}])]}, INVALID, "tool_calls[0].function.name"),
        ({"ending": CONTINUE}, INVALID, "only an assistant's message"),
        ({"ending": CONTINUE, "messages": [say("assistant", "{")], "response_schema": {}}, UNSUPPORTED, "continued"),
        ({"ending": 3}, INVALID, "none of its constants"),
        ({"template_kwargs": {"tools": []}}, INVALID, 'cannot set "tools"'),
        ({"tools": [{"type": "web_search"}]}, UNSUPPORTED, 'tools[0]: its type is "web_search"'),
        ({"tools": [function('a"b')]}, INVALID, "tools[0]: function.name"),
        ({"tools": [function("a"), function("a")]}, INVALID, 'tools[1]: an earlier tool is named "a"'),
        ({"tools": [function("a", type="string")]}, INVALID, "Schema of an object"),
        ({"tools": [function(f"f{i}") for i in range(1025)]}, LIMIT, "1025 tools, and the limit is 1024"),
        ({"tools": TOOLS, "allowed_tools": ["put"]}, INVALID, 'tool_choice names "put"'),
        ({"tool_choice": REQUIRED}, INVALID, "there are no tools"),
        ({"response_schema": {}, "response_gbnf": 'root ::= "a"'}, INVALID, "not both"),
        ({"response_schema": "{"}, INVALID, "response_format: invalid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(vocabulary, options, status, words):
    answer = vocabulary.attempt(**{"template": "chatml"} | options)
    assert "info" in answer, "the model must load"
    assert answer["status"] == status
    assert words in answer["error"]


def test_a_long_conversation_is_within_the_limits(vocabulary, published):
    """Gemma 4's and gpt-oss's templates take quadratic time."""
    messages = [ASK] + [calling([FILE]), tool_result(0, "get_file", "x" * 1000)] * 500
    for family in ["gemma-4-31B-it.", "gpt-oss"]:
        assert vocabulary.chat(published(family), messages, tools=TOOLS)["text"].count("x" * 1000) == 500
