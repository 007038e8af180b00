"""Chats on a real model, through the engine. SmolLM2's template has no tools, so calls take the fallback."""

import json

import jsonschema
from chats import OK, REQUIRED, drive, function, say

QUESTION = json.dumps([say("user", "What is the weather in Paris?")])
CITY = {"city": {"type": "string", "maxLength": 20}}
TOOLS = json.dumps([function("weather", CITY, ["city"]), function("shutdown", required=[])])
OPENS_REASONING = (
    "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n<think>\n{# then </think> #}"
)


def reply(smol, **options):
    answer = drive([{"model": str(smol), "messages": QUESTION, "generate": 80} | options])[0]
    assert answer["status"] == OK, answer["error"]
    return answer["message"]


def test_the_named_tool_is_called_whatever_the_prompt_favours(smol):
    options = {"tools": TOOLS, "tool_choice": REQUIRED, "parallel_tool_calls": False}
    [(name, arguments)] = reply(smol, allowed_tools=["shutdown"], **options)["calls"]
    assert (name, json.loads(arguments)) == ("shutdown", {})
    [(name, arguments)] = reply(smol, allowed_tools=["weather"], stop="</tool_call>!", **options)["calls"]
    assert (name, json.loads(arguments)) == ("weather", {"city": "Paris"})


def test_free_reasoning_within_its_budget_and_then_a_constrained_answer(smol):
    schema = {"type": "object", "properties": CITY, "required": ["city"]}
    message = reply(smol, template=OPENS_REASONING, reasoning_budget=6, response_schema=json.dumps(schema))
    assert 0 < len(message["reasoning"].split()) <= 6
    jsonschema.validate(json.loads(message["content"]), schema)
