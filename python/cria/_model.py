"""The one class through which a program runs a model."""

from __future__ import annotations

import atexit
import itertools
import numbers
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from . import _engine
from ._errors import Error
from ._evaluation import start_embedding, start_logits, start_ranking, start_scores
from ._generation import Generation, start_chat, start_completion
from ._library import Floats, Tokens, call, lib, string_of, take_text, take_tokens
from ._options import (
    ChatOptions,
    CompletionOptions,
    Conversation,
    EmbeddingOptions,
    ModelOptions,
    Prompt,
    RequestOptions,
    StrPath,
    given,
)
from ._reply import Reply
from ._request import Request, close_requests
from ._structs import Memory, as_tokens
from ._waiting import Batch, Stream

if TYPE_CHECKING:
    from typing_extensions import Unpack

    Prompts = list[str] | Sequence[Sequence[int]] | Sequence[Tokens]
    Conversations = list[str] | Sequence[Sequence[Mapping[str, Any]]]
    Start = Callable[[_engine.Engine, Any, Mapping[str, Any]], Request[Any]]

WINDOW = 16  # A batch has this many requests for each place, so that one long reply does not leave the others empty.

groups = itertools.count(1)
models: weakref.WeakSet[Model] = weakref.WeakSet()


@dataclass(frozen=True)
class ModelInfo:
    name: str
    architecture: str
    quant: str
    n_parameters: int
    n_vocab: int
    d_embedding: int
    generates: bool
    sees: bool
    device: str
    n_ctx: int
    """The most tokens of a prompt and its reply together."""
    n_sequences: int


def describe(engine: _engine.Engine) -> ModelInfo:
    model, running = lib.cria_model_describe(engine.model), lib.cria_engine_describe(engine.handle)
    return ModelInfo(
        name=string_of(model.name),
        architecture=string_of(model.architecture),
        quant=string_of(model.quant),
        n_parameters=model.n_parameters,
        n_vocab=model.n_vocab,
        d_embedding=model.d_embedding,
        generates=model.generates,
        sees=bool(model.image_marker),
        device=string_of(running.device),
        n_ctx=running.n_ctx_per_sequence,
        n_sequences=running.n_sequences,
    )


def is_many(value: Any) -> bool:
    """One conversation is a string or a list of messages, and one prompt a string or a list of ids."""
    if isinstance(value, str | bytes | Mapping):
        return False
    if not hasattr(value, "__len__"):
        raise TypeError(f"expected a string or a list, not {type(value).__name__}")
    first = next(iter(value), "")
    is_id = isinstance(first, numbers.Number) or getattr(first, "ndim", None) == 0  # As in PyTorch's tensors.
    is_message = isinstance(first, Mapping) or hasattr(first, "model_dump")
    return isinstance(first, str) or not (is_id or is_message)


class Model:
    """A model and its engine, which any number of threads and tasks may share.

    `source` is a GGUF file, a Hugging Face folder, or OWNER/REPO[:QUANT] on the hub. A method that takes a conversation
    or a prompt also takes a list of them, which runs as one batch and gives the bits that each would alone.
    """

    def __init__(self, source: StrPath, **options: Unpack[ModelOptions]) -> None:
        engine = _engine.start(source, given(options, ModelOptions))
        self._engine: _engine.Engine | None = engine
        self.info = describe(engine)
        models.add(self)

    def __repr__(self) -> str:
        return f"<cria.Model {self.info.name}, {self.info.quant}>"

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels all requests, and frees the memory as soon as no other thread is in a call."""
        engine, self._engine = self._engine, None
        if engine:
            close_requests(engine)

    # ---- Generating ----

    @overload
    def chat(self, messages: Conversation, **options: Unpack[ChatOptions]) -> Reply: ...
    @overload
    def chat(self, messages: Conversations, **options: Unpack[ChatOptions]) -> list[Reply]: ...
    def chat(self, messages: Any, **options: Any) -> Any:
        """Answers a user's text, or a list of messages in OpenAI's shape."""
        return self._run(start_chat, messages, given(options, ChatOptions))

    @overload
    async def achat(self, messages: Conversation, **options: Unpack[ChatOptions]) -> Reply: ...
    @overload
    async def achat(self, messages: Conversations, **options: Unpack[ChatOptions]) -> list[Reply]: ...
    async def achat(self, messages: Any, **options: Any) -> Any:
        return await self._run_in_loop(start_chat, messages, given(options, ChatOptions))

    def stream(self, messages: Conversation, **options: Unpack[ChatOptions]) -> Stream:
        """`chat`, piece by piece."""
        return self._stream(start_chat, messages, given(options, ChatOptions))

    @overload
    def complete(self, prompt: Prompt, **options: Unpack[CompletionOptions]) -> Reply: ...
    @overload
    def complete(self, prompt: Prompts, **options: Unpack[CompletionOptions]) -> list[Reply]: ...
    def complete(self, prompt: Any, **options: Any) -> Any:
        """Continues a text or its tokens, without a chat template."""
        return self._run(self._on_tokens(start_completion), prompt, given(options, CompletionOptions))

    @overload
    async def acomplete(self, prompt: Prompt, **options: Unpack[CompletionOptions]) -> Reply: ...
    @overload
    async def acomplete(self, prompt: Prompts, **options: Unpack[CompletionOptions]) -> list[Reply]: ...
    async def acomplete(self, prompt: Any, **options: Any) -> Any:
        return await self._run_in_loop(self._on_tokens(start_completion), prompt, given(options, CompletionOptions))

    def stream_completion(self, prompt: Prompt, **options: Unpack[CompletionOptions]) -> Stream:
        """`complete`, piece by piece."""
        return self._stream(self._on_tokens(start_completion), prompt, given(options, CompletionOptions))

    # ---- Numbers ----

    @overload
    def score(self, prompt: Prompt, **options: Unpack[RequestOptions]) -> Floats: ...
    @overload
    def score(self, prompt: Prompts, **options: Unpack[RequestOptions]) -> list[Floats]: ...
    def score(self, prompt: Any, **options: Any) -> Any:
        """The log-probability of each token but the first."""
        return self._run(self._on_tokens(start_scores), prompt, given(options, RequestOptions))

    @overload
    def logits(self, prompt: Prompt, start: int = 0, **options: Unpack[RequestOptions]) -> Floats: ...
    @overload
    def logits(self, prompt: Prompts, start: int = 0, **options: Unpack[RequestOptions]) -> list[Floats]: ...
    def logits(self, prompt: Any, start: int = 0, **options: Any) -> Any:
        """[positions, vocabulary], for the positions [start:]. Each row predicts the token after its own."""
        return self._run(self._on_tokens(start_logits), prompt, given(options, RequestOptions) | {"start": start})

    def embed(self, text: Prompt | Prompts, **options: Unpack[EmbeddingOptions]) -> Floats:
        """A vector of length 1, or for a list a row for each text."""
        start = self._on_tokens(start_embedding, parse_special=False)
        return self._as_vectors(self._run(start, text, given(options, EmbeddingOptions)))

    async def aembed(self, text: Prompt | Prompts, **options: Unpack[EmbeddingOptions]) -> Floats:
        start = self._on_tokens(start_embedding, parse_special=False)
        return self._as_vectors(await self._run_in_loop(start, text, given(options, EmbeddingOptions)))

    def rerank(self, query: str, documents: Sequence[str], **options: Unpack[RequestOptions]) -> Floats:
        """A reranker's score for each document, in their order. Higher is better."""
        scores = self._run(start_ranking, documents, given(options, RequestOptions) | {"query": query})
        return np.array(scores, np.float32)

    async def arerank(self, query: str, documents: Sequence[str], **options: Unpack[RequestOptions]) -> Floats:
        scores = await self._run_in_loop(start_ranking, documents, given(options, RequestOptions) | {"query": query})
        return np.array(scores, np.float32)

    # ---- Tokens ----

    def tokenize(self, text: str, *, add_special: bool = True, parse_special: bool = True) -> Tokens:
        """`add_special` adds such as BOS. With `parse_special`, a control token's spelling becomes that token."""
        memory, flags = Memory(), lib.CRIA_ADD_SPECIAL * add_special | lib.CRIA_PARSE_SPECIAL * parse_special
        return take_tokens(call(lib.cria_tokenize, self._open().model, memory.view(text), flags))

    def detokenize(self, tokens: Sequence[int] | Tokens) -> str:
        memory = Memory()
        return take_text(call(lib.cria_detokenize, self._open().model, memory.tokens(as_tokens(tokens))))

    # ---- Running requests ----

    def _open(self) -> _engine.Engine:
        if (engine := self._engine) is None:
            raise Error("the model is closed")
        _engine.check_process(engine.process)
        return engine

    def _on_tokens(self, start: Start, *, parse_special: bool = True) -> Start:
        def start_on_tokens(engine: _engine.Engine, prompt: Prompt, options: Mapping[str, Any]) -> Request[Any]:
            is_text = isinstance(prompt, str)
            tokens = self.tokenize(str(prompt), parse_special=parse_special) if is_text else as_tokens(prompt)
            return start(engine, tokens, options)

        return start_on_tokens

    def _submit(self, start: Start, item: Any, options: Mapping[str, Any]) -> Request[Any]:
        request = start(self._open(), item, options)
        if self._engine is None:  # It was closed meanwhile.
            request.close()
        return request

    def _batch(self, start: Start, value: Any, options: Mapping[str, Any]) -> Batch[Any]:
        options = {**options, "group": next(groups)}
        items = list(value) if is_many(value) else [value]
        return Batch(items, lambda item: self._submit(start, item, options), WINDOW * self.info.n_sequences)

    def _run(self, start: Start, value: Any, options: Mapping[str, Any]) -> Any:
        results = self._batch(start, value, options).run()
        return results if is_many(value) else results[0]

    async def _run_in_loop(self, start: Start, value: Any, options: Mapping[str, Any]) -> Any:
        results = await self._batch(start, value, options).run_in_loop()
        return results if is_many(value) else results[0]

    def _stream(self, start: Start, value: Any, options: Mapping[str, Any]) -> Stream:
        generation = self._submit(start, value, options)
        assert isinstance(generation, Generation)
        return Stream(generation)

    def _as_vectors(self, vectors: Any) -> Floats:
        return np.array(vectors, np.float32) if len(vectors) else np.empty((0, self.info.d_embedding), np.float32)


@atexit.register
def close_models() -> None:
    """An engine may have pages to write to its folder yet."""
    for model in list(models):
        model.close()
