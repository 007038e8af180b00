"""Ten turns shaped like a coding agent's: each evaluates only what follows the longest common prefix of tokens."""

import json
import os

from serving import serve

SCHEMA = {"type": "object", "properties": {"path": {"enum": ["a.c", "b.c"]}}, "required": ["path"]}
NAMES = [f"tool_{i}" for i in range(30)]
CACHED = {"cache_control": {"type": "ephemeral"}}
TASK = "Find the fault in a.c."


def system(turn):
    header = {"type": "text", "text": f"x-anthropic-billing-header: cc_version=2.1; cch={turn * 7919:05x};"}
    return [header, {"type": "text", "text": "You are a coding agent."} | CACHED]


def result(turn):
    return [{"type": "text", "text": f"int f{turn}(void) {{ return {turn}; }}"} | CACHED]


def openai_turns(server):
    """Yields each turn's counts of prompt and cached tokens, after checking the latter."""
    tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in NAMES]
    messages, evaluated = [{"role": "user", "content": TASK}], []
    for turn in range(10):
        request = {"messages": [{"role": "system", "content": system(turn)}, *messages], "tools": tools}
        request |= {"tool_choice": "required", "parallel_tool_calls": False, "logprobs": True}
        prompt = server.json("/tokenize", {"content": server.json("/apply-template", request)["prompt"]})["tokens"]
        reply = server.json("/v1/chat/completions", request)
        choice, n_cached = reply["choices"][0], reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        assert reply["usage"]["prompt_tokens"] == len(prompt)
        assert n_cached == len(os.path.commonprefix([evaluated, prompt])) == len(prompt) - reply["timings"]["prompt_n"]
        evaluated = prompt + [score["id"] for score in choice["logprobs"]["content"][:-1]]
        (call,) = choice["message"]["tool_calls"]
        assert json.loads(call["function"]["arguments"])["path"] in ("a.c", "b.c")
        messages += [choice["message"], {"role": "tool", "tool_call_id": call["id"], "content": result(turn)}]
        yield len(prompt), n_cached


def anthropic_turns(server):
    tools = [{"name": name, "input_schema": SCHEMA} for name in NAMES]
    tools[-1] |= CACHED
    messages = [{"role": "user", "content": TASK}]
    for turn in range(10):
        request = {"system": system(turn), "messages": messages, "tools": tools, "max_tokens": 100}
        request["tool_choice"] = {"type": "any", "disable_parallel_tool_use": True}
        reply = server.json("/v1/messages?beta=true", request)
        answer = {"type": "tool_result", "tool_use_id": reply["content"][-1]["id"], "content": result(turn)}
        messages += [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [answer]}]
        n_cached = reply["usage"]["cache_read_input_tokens"]
        yield reply["usage"]["input_tokens"] + n_cached, n_cached


def test_later_turns_reuse_the_longest_common_prefix_in_both_dialects(smol):
    counts = []
    for turns in (openai_turns, anthropic_turns):
        with serve("-m", smol, "--quant", "Q8_0", "--temp", 0) as server:
            counts.append(list(turns(server)))
    assert counts[0] == counts[1]
    for (n_before, _), (_, n_cached) in zip(counts[0], counts[0][1:], strict=False):
        assert n_cached >= n_before
