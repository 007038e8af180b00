"""Requests that generate text."""

import secrets
import string
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._conversation import create_chat, schema_of
from ._engine import Engine
from ._errors import InvalidError
from ._library import UNLIMITED, CData, Tokens, array_of, call, create, ffi, lib, text_of
from ._options import Conversation, SamplingOptions
from ._reply import Delta, FinishReason, Reply, ToolCall
from ._request import Request, request_options
from ._structs import Memory, as_tokens

FINISH_REASONS: dict[int, FinishReason] = {
    lib.CRIA_FINISH_END: "end",
    lib.CRIA_FINISH_STOP: "stop",
    lib.CRIA_FINISH_LENGTH: "length",
    lib.CRIA_FINISH_CONTEXT: "context",
}
LOGPROB = np.dtype([("token", np.uint32), ("logprob", np.float32)])


def sampler_kind(memory: Memory, name: str) -> int:
    kind = ffi.new("cria_sampler_kind *")
    if not lib.cria_sampler_find(memory.view(name), kind):
        raise InvalidError(f"there is no sampler {name!r}")
    return int(kind[0])


def sampling_of(memory: Memory, model: CData, options: Mapping[str, Any]) -> CData:
    struct = memory.options("cria_sampling", lib.cria_sampling_init, model)
    memory.fill(struct, options, SamplingOptions.__annotations__)
    if "logit_bias" in options:
        biases = options["logit_bias"]
        struct.logit_bias = memory.span("cria_bias", zip(as_tokens(list(biases)), biases.values(), strict=True))
    if "samplers" in options:
        kinds = [sampler_kind(memory, name) for name in options["samplers"]]
        if len(kinds) > lib.CRIA_MAX_SAMPLERS:
            raise InvalidError(f"there are {len(kinds)} samplers; the limit is {lib.CRIA_MAX_SAMPLERS}")
        struct.samplers, struct.n_samplers = kinds, len(kinds)
    return struct


def generation_options(memory: Memory, engine: Engine, options: Mapping[str, Any]) -> CData:
    struct = request_options(memory, engine, options)
    struct.max_tokens = UNLIMITED  # Also for an encoder, which then says that it cannot generate.
    memory.fill(struct, options, ["max_tokens", "stop", "logprobs", "n_top_logprobs", "post_sampling_logprobs"])
    struct.logprobs = struct.logprobs or struct.n_top_logprobs > 0
    struct.sampling = sampling_of(memory, engine.model, options)
    return struct


def new_call_id() -> str:
    """Mistral's templates take no other form."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


class Generation(Request[Reply]):
    def __init__(self, engine: Engine, options: CData, schema: Any, parser: CData = None) -> None:
        self.prompt = array_of(options.prompt, np.uint32)
        self.schema, self.wants_scores, self.n_top = schema, options.logprobs, options.n_top_logprobs
        self.tokens: list[int] = []
        self.logprobs: list[float] = []
        self.tops: list[Any] = []
        self.content: list[str] = []
        self.reasoning: list[str] = []
        self.deltas: deque[Delta] | None = None  # Only a stream wants them.
        self.finish = lib.CRIA_FINISH_LENGTH
        super().__init__(engine, options, parser)

    def take(self, event: CData, parser: CData) -> None:
        if event.kind == lib.CRIA_EVENT_TOKEN:
            self.tokens.append(event.token)
            if self.wants_scores:
                self.logprobs.append(event.score.logprob)
                self.tops.append(array_of(event.score.top, LOGPROB))
        elif event.kind == lib.CRIA_EVENT_FINISH:
            self.finish = event.finish
        else:
            return
        if not parser:
            return self.add(text_of(event.text), is_reasoning=False)
        deltas = call(lib.cria_reply_feed, parser, event)
        for delta in (deltas.data[index] for index in range(deltas.len)):
            if delta.kind in (lib.CRIA_DELTA_CONTENT, lib.CRIA_DELTA_REASONING):
                self.add(text_of(delta.text), is_reasoning=delta.kind == lib.CRIA_DELTA_REASONING)

    def add(self, text: str, *, is_reasoning: bool) -> None:
        (self.reasoning if is_reasoning else self.content).append(text)
        if text and self.deltas is not None:
            self.deltas.append(Delta(reasoning=text) if is_reasoning else Delta(content=text))

    def top_table(self) -> Any:
        """After sampling fewer tokens may be possible than were asked for, and the others' places are filled."""
        table = np.full((len(self.tops), self.n_top), np.array((UNLIMITED, -np.inf), LOGPROB))
        for row, top in zip(table, self.tops, strict=True):
            row[: len(top)] = top
        return table

    def conclude(self, request: CData, parser: CData) -> Reply:
        stats = ffi.new("cria_request_stats *")
        lib.cria_request_read_stats(request, stats, ffi.sizeof(stats[0]))
        message = lib.cria_reply_message(parser) if parser else None
        calls = [message.calls[index] for index in range(message.n_calls)] if message else []
        tops = self.top_table()
        return Reply(
            content="".join(self.content),
            reasoning="".join(self.reasoning),
            tool_calls=[ToolCall(new_call_id(), text_of(each.name), text_of(each.arguments)) for each in calls],
            finish_reason=FINISH_REASONS[self.finish],
            seed=stats.seed,
            n_cached=stats.n_cached,
            prompt_tokens=self.prompt,
            tokens=np.array(self.tokens, np.uint32),
            logprobs=np.array(self.logprobs, np.float32),
            top_tokens=tops["token"].copy(),
            top_logprobs=tops["logprob"].copy(),
            _schema=self.schema,
        )


def start_chat(engine: Engine, conversation: Conversation, options: Mapping[str, Any]) -> Generation:
    memory = Memory()
    struct = generation_options(memory, engine, options)
    chat = create_chat(engine.model, conversation, options)
    lib.cria_chat_fill_request(chat, struct)
    parser = create(lib.cria_reply_create, lib.cria_reply_destroy, chat, needs=chat)
    return Generation(engine, struct, options.get("schema"), parser)


def grammar_of(memory: Memory, model: CData, options: Mapping[str, Any]) -> CData:
    if "schema" in options and "grammar" in options:
        raise InvalidError("give a schema or a grammar, but not both")
    if "schema" in options:
        compile_from, source = lib.cria_grammar_from_schema, memory.json(schema_of(options["schema"]))
    elif "grammar" in options:
        compile_from, source = lib.cria_grammar_from_gbnf, memory.view(options["grammar"])
    else:
        return ffi.NULL
    return memory.keep(create(compile_from, lib.cria_grammar_destroy, model, source, needs=model))


def start_completion(engine: Engine, prompt: Tokens, options: Mapping[str, Any]) -> Generation:
    memory = Memory()
    struct = generation_options(memory, engine, options)
    struct.prompt = memory.tokens(prompt)
    struct.grammar = grammar_of(memory, engine.model, options)
    return Generation(engine, struct, options.get("schema"))
