"""Requests that only read a prompt, and give numbers."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ._engine import Engine
from ._errors import InvalidError
from ._library import CData, Floats, Tokens, array_of, call, ffi, lib, take_tokens
from ._request import Request, request_options
from ._structs import Memory

POOLINGS = {"mean": lib.CRIA_POOLING_MEAN, "first": lib.CRIA_POOLING_FIRST, "last": lib.CRIA_POOLING_LAST}


class Evaluation(Request[Floats]):
    def __init__(
        self, engine: Engine, prompt: Tokens, options: Mapping[str, Any], read: Callable[[CData], Floats], **fields: int
    ) -> None:
        memory = Memory()
        struct = request_options(memory, engine, options)
        struct.prompt, struct.max_tokens = memory.tokens(prompt), 0
        memory.fill(struct, fields, fields)
        self.read = read
        super().__init__(engine, struct)

    def conclude(self, request: CData, parser: CData) -> Floats:
        return self.read(request)


def start_scores(engine: Engine, prompt: Tokens, options: Mapping[str, Any]) -> Evaluation:
    def read(request: CData) -> Floats:
        scores = (call(lib.cria_request_prompt_score, request, at) for at in range(1, len(prompt)))
        return np.array([score.logprob for score in scores], np.float32)

    return Evaluation(engine, prompt, options, read, prompt_logprobs=True)


def start_logits(engine: Engine, prompt: Tokens, options: Mapping[str, Any]) -> Evaluation:
    positions = range(len(prompt))[options["start"] :]
    n_vocab = lib.cria_model_describe(engine.model).n_vocab

    def read(request: CData) -> Floats:
        rows = np.empty((len(positions), n_vocab), np.float32)
        for row, position in zip(rows, positions, strict=True):
            ffi.memmove(row, call(lib.cria_request_logits, request, position).data, row.nbytes)
        return rows

    return Evaluation(engine, prompt, options, read, logits_from=positions.start)


def read_vector(request: CData) -> Floats:
    return array_of(call(lib.cria_request_embedding, request, 0), np.float32)


def read_unit_vector(request: CData) -> Floats:
    vector = read_vector(request)
    lib.cria_python_normalise(ffi.from_buffer("float[]", vector), len(vector))
    return vector


def start_embedding(engine: Engine, prompt: Tokens, options: Mapping[str, Any]) -> Evaluation:
    own = lib.cria_model_describe(engine.model).pooling
    pooling = POOLINGS.get(options["pooling"], -1) if "pooling" in options else own
    if pooling not in POOLINGS.values():
        reason = "" if "pooling" in options else "this model was not trained to embed, so "
        raise InvalidError(f"{reason}pooling must be one of: {', '.join(POOLINGS)}")
    read = read_unit_vector if options.get("normalize", True) else read_vector
    return Evaluation(engine, prompt, options, read, embed=True, pooling=pooling)


def start_ranking(engine: Engine, document: str, options: Mapping[str, Any]) -> Evaluation:
    memory, tokens = Memory(), ffi.new("cria_token_span *")
    texts = memory.view(options["query"]), memory.view(document)
    second_segment = call(lib.cria_tokenize_pair, engine.model, *texts, tokens)
    fields = {"embed": True, "pooling": lib.CRIA_POOLING_RANK, "second_segment": second_segment}
    return Evaluation(engine, take_tokens(tokens[0]), options, lambda request: read_vector(request)[0], **fields)
