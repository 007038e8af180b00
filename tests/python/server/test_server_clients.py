"""The server on a real model, through the official clients."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import anthropic
import numpy as np
import openai
import pydantic
import pytest
from harness import cria, download
from serving import THINKING_TEMPLATE, serve

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 12}, "unit": {"enum": ["C", "F"]}},
    "required": ["city", "unit"],
}
ASK_WEATHER = [{"role": "user", "content": "What is the weather in Paris, in C?"}]
TOOLS = [("get_time", {"type": "object", "properties": {}}), ("get_weather", WEATHER)]
OPENAI_TOOLS = [{"type": "function", "function": {"name": name, "parameters": schema}} for name, schema in TOOLS]
RESPONSES_TOOLS = [{"type": "function", "name": name, "parameters": schema} for name, schema in TOOLS]
ANTHROPIC_TOOLS = [{"name": name, "input_schema": schema} for name, schema in TOOLS]


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]
    is_large: bool


def start(smol, *flags):
    return serve("-m", smol, "--quant", "Q8_0", "--temp", 0, "-n", 60, "--alias", "smol", *flags)


@pytest.fixture(scope="module")
def server(smol):
    with start(smol, "-np", 16, "-kvu") as running:
        yield running


def openai_client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def anthropic_client(server):
    return anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0)


@pytest.fixture
def gpt(server):
    return openai_client(server)


@pytest.fixture
def claude(server):
    return anthropic_client(server)


def test_every_dialect_gives_the_same_answer_whole_and_streamed(gpt, claude):
    assert [model.id for model in gpt.models.list()] == ["smol"]
    whole = gpt.chat.completions.create(model="smol", messages=QUESTION)
    answer, usage = whole.choices[0].message.content, whole.usage
    assert "Paris" in answer and whole.choices[0].finish_reason == "stop"
    with gpt.chat.completions.stream(model="smol", messages=QUESTION, stream_options={"include_usage": True}) as stream:
        final = stream.get_final_completion()
    assert final.choices[0].message.content == answer
    assert final.usage.prompt_tokens_details.cached_tokens == usage.prompt_tokens - 1

    assert gpt.responses.create(model="smol", input=QUESTION).output_text == answer
    with gpt.responses.stream(model="smol", input=QUESTION[0]["content"]) as stream:
        assert "".join(event.delta for event in stream if event.type == "response.output_text.delta") == answer
        assert stream.get_final_response().usage.output_tokens == usage.completion_tokens

    message = claude.messages.create(model="smol", messages=QUESTION, max_tokens=60)
    assert (message.content[0].text, message.stop_reason) == (answer, "end_turn")
    with claude.messages.stream(model="smol", messages=QUESTION, max_tokens=60) as stream:
        assert "".join(stream.text_stream) == answer
        assert stream.get_final_message().usage == message.usage
    assert claude.messages.count_tokens(model="smol", messages=QUESTION).input_tokens == usage.prompt_tokens


def test_stops_lengths_and_prefill(gpt, claude):
    message = claude.messages.create(model="smol", messages=QUESTION, max_tokens=60, stop_sequences=["Par"])
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", "Par")
    assert gpt.responses.create(model="smol", input=QUESTION, max_output_tokens=2).status == "incomplete"
    begun = [*QUESTION, {"role": "assistant", "content": "The capital of France is"}]
    assert claude.messages.create(model="smol", messages=begun, max_tokens=1).content[0].text == " Paris"


def test_structured_output(gpt, claude):
    chat = gpt.chat.completions.parse(model="smol", messages=QUESTION, response_format=Capital)
    response = gpt.responses.parse(model="smol", input=QUESTION, text_format=Capital)
    message = claude.messages.parse(model="smol", messages=QUESTION, max_tokens=60, output_format=Capital)
    assert chat.choices[0].message.parsed.city == response.output_parsed.city == message.parsed_output.city == "Paris"


def test_a_tool_round_trip_in_chat_completions(gpt):
    request = {"model": "smol", "tools": OPENAI_TOOLS, "parallel_tool_calls": False}
    named = {"type": "function", "function": {"name": "get_weather"}}
    choice = gpt.chat.completions.create(messages=ASK_WEATHER, tool_choice=named, **request).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
    assert set(json.loads(call.function.arguments)) == {"city", "unit"}
    chunks = gpt.chat.completions.create(messages=ASK_WEATHER, tool_choice=named, stream=True, **request)
    pieces = [delta.function.arguments for chunk in chunks for delta in chunk.choices[0].delta.tool_calls or []]
    assert "".join(pieces) == call.function.arguments

    result = {"role": "tool", "tool_call_id": call.id, "content": "21 degrees and sunny"}
    final = gpt.chat.completions.create(messages=[*ASK_WEATHER, choice.message, result], tool_choice="none", **request)
    assert final.choices[0].message.content and not final.choices[0].message.tool_calls


def test_a_tool_round_trip_in_responses(gpt):
    request = {"model": "smol", "tools": RESPONSES_TOOLS, "parallel_tool_calls": False}
    with gpt.responses.stream(
        input=ASK_WEATHER, tool_choice={"type": "function", "name": "get_weather"}, **request
    ) as s:
        arguments = "".join(event.delta for event in s if event.type == "response.function_call_arguments.delta")
        call = s.get_final_response().output[-1]
    assert (call.name, call.arguments) == ("get_weather", arguments) and json.loads(arguments)["unit"] in "CF"
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "21 degrees and sunny"}
    assert gpt.responses.create(input=[*ASK_WEATHER, call, result], tool_choice="none", **request).output_text


def test_a_tool_round_trip_in_messages(claude):
    request = {"model": "smol", "tools": ANTHROPIC_TOOLS, "max_tokens": 60}
    named = {"type": "tool", "name": "get_weather", "disable_parallel_tool_use": True}
    whole = claude.messages.create(messages=ASK_WEATHER, tool_choice=named, **request)
    with claude.messages.stream(messages=ASK_WEATHER, tool_choice=named, **request) as stream:
        call = stream.get_final_message().content[-1]
    assert (whole.stop_reason, call.name, call.input) == ("tool_use", "get_weather", whole.content[-1].input)
    assert set(call.input) == {"city", "unit"}
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "21 degrees and sunny"}
    messages = [*ASK_WEATHER, {"role": "assistant", "content": whole.content}, {"role": "user", "content": [result]}]
    assert claude.messages.create(messages=messages, tool_choice={"type": "none"}, **request).content[0].text


def test_reasoning_is_kept_apart_and_within_its_budget(smol):
    with start(smol, "--chat-template", THINKING_TEMPLATE, "--reasoning-budget", 4, "--ignore-eos", "-n", 20) as server:
        gpt, claude = openai_client(server), anthropic_client(server)
        message = gpt.chat.completions.create(model="smol", messages=QUESTION).choices[0].message
        assert message.reasoning_content and message.content and "think>" not in message.content
        thought, said = gpt.responses.create(model="smol", input=QUESTION).output
        assert (thought.content[0].text, said.content[0].text) == (message.reasoning_content, message.content)
        longer = {"type": "enabled", "budget_tokens": 6}
        with claude.messages.stream(model="smol", messages=QUESTION, max_tokens=20, thinking=longer) as stream:
            thinking, text = stream.get_final_message().content
        assert thinking.thinking.startswith(message.reasoning_content) and text.text
        assert thinking.thinking != message.reasoning_content


def test_echo_scores_a_prompt_as_the_logits_do(gpt, server, smol, tmp_path):
    prompt = "The capital of France is Paris."
    request = {"model": "smol", "prompt": prompt, "max_tokens": 0, "echo": True, "logprobs": 2}
    (choice,) = gpt.completions.create(**request).choices
    assert choice.text == "".join(choice.logprobs.tokens) == prompt and choice.logprobs.token_logprobs[0] is None
    ids = server.json("/tokenize", {"content": prompt})["tokens"]
    cria("logits", "-m", smol, "--quant", "Q8_0", "--tokens", ",".join(map(str, ids)), "-o", tmp_path / "logits.npy")
    logits = np.load(tmp_path / "logits.npy").astype(np.float64)
    expected = logits[range(len(ids) - 1), ids[1:]] - np.logaddexp.reduce(logits[:-1], axis=1)
    np.testing.assert_allclose(choice.logprobs.token_logprobs[1:], expected, atol=1e-4)
    assert next(iter(gpt.completions.create(stream=True, **request))).choices[0].logprobs == choice.logprobs


def test_a_seeded_reply_is_the_same_cold_warm_and_among_fifteen_others(gpt):
    def ask(topic):
        messages = [{"role": "user", "content": f"Write a line about {topic}."}]
        settings = {"seed": 7, "temperature": 0.9, "logprobs": True, "top_logprobs": 3, "max_tokens": 24}
        return gpt.chat.completions.create(model="smol", messages=messages, **settings).choices[0]

    cold = ask("llamas")
    assert len(cold.logprobs.content[0].top_logprobs) == 3 and ask("llamas") == cold
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, [*range(7), "llamas", *range(7, 15)]))[7] == cold


def test_overflow_is_a_400_that_each_client_recognises(gpt, claude):
    messages = [{"role": "user", "content": "word " * 9000}]
    with pytest.raises(openai.BadRequestError, match="exceeds the available context size") as caught:
        gpt.chat.completions.create(model="smol", messages=messages, stream=True)
    assert (caught.value.code, caught.value.type) == ("context_length_exceeded", "exceed_context_size_error")
    assert caught.value.body["n_prompt_tokens"] > 9000 and caught.value.body["n_ctx"] == 8192
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        claude.messages.create(model="smol", messages=messages, max_tokens=1)


def test_embeddings_and_reranking():
    texts = ["A llama is an animal.", "Alpacas are mammals.", "Interest rates rose."]
    folder = download("sentence-transformers/all-MiniLM-L6-v2")
    with serve("-m", folder) as server:
        vectors = np.array(
            [item.embedding for item in openai_client(server).embeddings.create(model="", input=texts).data]
        )
        native = server.json("/embedding", {"content": texts[0]})[0]["embedding"]
        assert "encoder" in server.json("/completion", {"prompt": "x"}, status=400)["error"]["message"]
    expected = json.loads(cria("embed", "-m", folder, stdin="\n".join(texts).encode()).stdout)
    assert np.array_equal(np.float32(vectors), np.float32(expected)) and np.allclose(native, vectors[:1])
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2]
    with serve("-m", download("cross-encoder/ms-marco-MiniLM-L6-v2")) as server:
        results = server.json("/rerank", {"query": "What did rates do?", "documents": texts, "top_n": 2})["results"]
    assert len(results) == 2 and results[0]["index"] == 2
