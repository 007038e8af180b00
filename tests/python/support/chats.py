"""What the tests of templates and chats share: the driver, the reference renderer, conversations and vocabularies."""

import functools
import inspect
import json
from datetime import datetime

import jinja2
import jinja2.ext
import jinja2.sandbox
import pytest
from harness import tool
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

OK, INVALID, UNSUPPORTED, LIMIT = 0, 3, 4, 9
NEW_TURN, CONTINUE, CLOSED = range(3)
AUTO, NONE, REQUIRED = range(3)


def drive(requests):
    """Sends each request to tests/tools/chat_driver.c."""
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    return [json.loads(line) for line in tool("chat_driver", stdin=lines.encode()).stdout.splitlines()]


class Generation(jinja2.ext.Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(["name:endgeneration"], drop_needle=True))


def refuse(message):
    raise jinja2.TemplateError(message)


def to_json(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    value = list(value) if inspect.isgenerator(value) else value
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


@functools.cache
def reference(source, now=None):
    """jinja2 as `transformers` configures it, but that lists may be changed and `tojson` takes a generator."""
    environment = jinja2.sandbox.SandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = to_json
    environment.globals["raise_exception"] = refuse
    environment.globals["strftime_now"] = lambda form: (now or datetime.now()).strftime(form)
    return environment.from_string(source)


def dates():
    """The variables that a chat adds to those of `transformers`."""
    return {"date_string": f"{datetime.now():%d %b %Y}", "datetime": f"{datetime.now():%b %d %Y}"}


def function(name, properties=None, required=None, strict=None, **keywords):
    parameters = {"type": "object", "properties": properties or {}, **keywords}
    if required is not None:
        parameters["required"] = required
    declared = {"name": name, "description": f"Does <{name}> & more.", "parameters": parameters}
    return {"type": "function", "function": declared | ({} if strict is None else {"strict": strict})}


def described(kind, **keywords):
    return {"type": kind, "description": f"A “{kind}”.", **keywords}


TOOLS = [
    function("get", {"city": described("string"), "unit": described("string", enum=["C", "F"])}, ["city"]),
    function(
        "get_file",
        {
            "text": described("string"),
            "code": described("string"),
            "count": described("integer", minimum=0, default=1),
            "ratio": described("number", examples=[1e16], default=0.1),
            "force": described("boolean"),
            "tags": described("array", items={"type": "string"}),
            "where": described(
                "object", properties={"line": described("integer"), "note": described("string")}, required=["line"]
            ),
        },
        ["text"],
    ),
    function("ping", required=[]),
]


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def calling(calls, content="", **fields):
    listed = [
        {"id": f"call0000{index}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for index, (name, arguments) in enumerate(calls)
    ]
    return say("assistant", content, tool_calls=listed, **fields)


def tool_result(index, name, content):
    return say("tool", content, tool_call_id=f"call0000{index}", name=name)


def thinking(text):
    return {"reasoning_content": text, "thinking": text}


ASK = say("user", "  What's the weather in Zürich, 東京?\n")
SYSTEM = say("system", 'Be "brief".\n')
WEATHER = ("get", {"city": "Zürich", "unit": "C"})
FILE = (
    "get_file",
    {
        "text": '    if a < b:\n\treturn "\\n" + é😀 {x: [1]}, </b>\n',
        "code": "007",
        "count": 12,
        "ratio": 2.5e-07,
        "force": True,
        "tags": ["a, b", "", "true"],
        "where": {"note": "}]", "line": 3},
    },
)
PING = ("ping", {})

CONVERSATIONS = {
    "plain": {"messages": [ASK]},
    "system": {"messages": [SYSTEM, ASK]},
    "turns": {"messages": [ASK, say("assistant", "\nSunny. "), say("user", "And now?")]},
    "closed": {"messages": [ASK, say("assistant", "Sunny.")], "add_generation_prompt": False},
    "tools": {"messages": [ASK], "tools": TOOLS},
    "call": {"messages": [SYSTEM, ASK, calling([FILE]), tool_result(0, "get_file", '{"ok": "é"}')], "tools": TOOLS},
    "calls": {
        "messages": [
            ASK,
            calling([WEATHER, PING], "Let me look."),
            tool_result(0, "get", "9°"),
            tool_result(1, "ping", "pong"),
        ]
        + [say("assistant", "It is 9°."), say("user", "Thanks")],
        "tools": TOOLS,
    },
    "reasoning": {
        "messages": [
            ASK,
            say("assistant", "Sun.", **thinking("Hm.\n")),
            ASK,
            say("assistant", "Rain.", **thinking("So")),
        ],
        "add_generation_prompt": False,
        "enable_thinking": True,
    },
    "reasoned call": {
        "messages": [ASK, calling([WEATHER], **thinking("I need a tool.")), tool_result(0, "get", "9°")],
        "tools": TOOLS,
        "enable_thinking": True,
        "reasoning_effort": "high",
    },
    "inline reasoning": {
        "messages": [ASK, say("assistant", "<think>\nHm.\n</think>\n\nSun."), ASK],
        "enable_thinking": False,
    },
}


# Of the families whose syntaxes cria knows. The end tokens are never part of a reply's text.
END_TOKENS = ["</s>", "<|im_end|>", "<|eot_id|>", "<turn|>", "<|tool_response>", "<|call|>", "<|return|>"]
MARKUP = [
    *["<think>", "</think>", "<tool_call>", "</tool_call>", "<|im_start|>", "<|user|>", "<|python_tag|>"],
    *["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]"],
    *["<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"],
    *["<|start|>", "<|channel|>", "<|message|>", "<|constrain|>", "<|end|>"],
]


class Vocabulary:
    """A folder with a tokenizer of bytes, in which the markup is control tokens, other added tokens, or only text."""

    def __init__(self, folder, markup, adds_bos=False):
        pieces = sorted(pre_tokenizers.ByteLevel.alphabet())
        self.tokenizer = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, []))
        self.tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        self.tokenizer.decoder = decoders.ByteLevel()
        self.plain = Tokenizer.from_str(self.tokenizer.to_str())
        self.tokenizer.add_special_tokens(["<s>", *END_TOKENS, *(MARKUP if markup == "control" else [])])
        self.tokenizer.add_tokens([AddedToken(text, normalized=False) for text in MARKUP if markup == "added"])
        if adds_bos:
            self.tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 256)])
        self.folder = folder
        self.tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def spelled(self, text):
        """In ordinary tokens alone."""
        return self.plain.encode(text).ids

    def request(self, template, messages=(ASK,), outputs=(), **options):
        """Outputs are texts or lists of ids."""
        for key in ["tools", "template_kwargs", "response_schema"]:
            if not isinstance(options.get(key, ""), str):
                options[key] = json.dumps(options[key])
        listed = [self.ids(output) if isinstance(output, str) else output for output in outputs]
        text = messages if isinstance(messages, str) else json.dumps(messages)
        return {"model": str(self.folder), "template": template, "messages": text, "outputs": listed} | options

    def attempt(self, *arguments, **options):
        return drive([self.request(*arguments, **options)])[0]

    def chat(self, *arguments, **options):
        answer = self.attempt(*arguments, **options)
        assert answer["status"] == OK, answer["error"]
        return answer


@pytest.fixture(scope="session")
def vocabularies(tmp_path_factory):
    return {markup: Vocabulary(tmp_path_factory.mktemp(markup), markup) for markup in ["control", "added", "text"]}


@pytest.fixture(scope="session")
def vocabulary(vocabularies):
    return vocabularies["control"]


@pytest.fixture(scope="session")
def published(outside_data):
    """The source of a published template, by a part of its file's name."""
    paths = sorted((outside_data / "templates").glob("*.jinja"))
    return lambda part: next(path for path in paths if part in path.name).read_text()
