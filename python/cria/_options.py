"""The keyword arguments that the package takes. Where cria.h has a field of the same name, it means the same."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict

from numpy.typing import NDArray

StrPath = str | os.PathLike[str]
Adapters = StrPath | Sequence[StrPath] | Mapping[Any, float]


class PillowImage(Protocol):
    def convert(self, mode: Any) -> Any: ...
    def getexif(self) -> Any: ...


Image = StrPath | bytes | PillowImage
Conversation = str | Sequence[Mapping[str, Any]]
Prompt = str | Sequence[int] | NDArray[Any]


class LoadOptions(TypedDict, total=False):
    quant: str | None
    chat_template: str | None
    overrides: Sequence[str] | None
    n_gpu_layers: int | Literal["auto"] | None
    n_cpu_moe: int | None
    projector_path: StrPath | None
    no_projector: bool | None
    image_min_tokens: int | None
    image_max_tokens: int | None


class EngineOptions(TypedDict, total=False):
    n_ctx: int | None
    n_sequences: int | None
    n_ubatch: int | None
    n_threads: int | None
    cache_type_k: str | None
    cache_type_v: str | None
    spec_type: str | None
    draft_path: StrPath | None
    cache_dir: StrPath | None
    cache_dir_bytes: int | None


class ModelOptions(LoadOptions, EngineOptions, total=False):
    adapters: Adapters | None


class SamplingOptions(TypedDict, total=False):
    seed: int | None
    temperature: float | None
    dynatemp_range: float | None
    dynatemp_exponent: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    typical_p: float | None
    top_n_sigma: float | None
    min_keep: int | None
    xtc_probability: float | None
    xtc_threshold: float | None
    repeat_last_n: int | None
    repeat_penalty: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    dry_multiplier: float | None
    dry_base: float | None
    dry_allowed_length: int | None
    dry_penalty_last_n: int | None
    dry_sequence_breakers: Sequence[str] | None
    mirostat: int | None
    mirostat_tau: float | None
    mirostat_eta: float | None
    adaptive_target: float | None
    adaptive_decay: float | None
    ignore_eos: bool | None


class RequestOptions(TypedDict, total=False):
    adapters: Adapters | None
    cache_salt: str | None
    reuse_prefix: bool | None


class EmbeddingOptions(RequestOptions, total=False):
    pooling: Literal["mean", "first", "last"] | None
    normalize: bool | None


class CompletionOptions(SamplingOptions, RequestOptions, total=False):
    max_tokens: int | None
    stop: str | Sequence[str] | None
    samplers: Sequence[str] | None
    logit_bias: Mapping[int, float] | None
    logprobs: bool | None
    n_top_logprobs: int | None
    post_sampling_logprobs: bool | None
    schema: Mapping[str, Any] | type | None
    grammar: str | None


class ChatOptions(CompletionOptions, total=False):
    images: Image | Sequence[Image] | None
    tools: Sequence[Mapping[str, Any] | Callable[..., Any]] | None
    tool_choice: str | None
    parallel_tool_calls: bool | None
    template_kwargs: Mapping[str, Any] | None
    reasoning_budget: int | None


def given(options: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """Those that are not None. Python itself would let a misspelt name pass."""
    if unknown := sorted(options.keys() - kind.__annotations__.keys()):
        raise TypeError(f"there is no option {unknown[0]!r}; there are: {', '.join(sorted(kind.__annotations__))}")
    return {name: value for name, value in options.items() if value is not None}


def scales_of(adapters: Adapters) -> dict[str, float]:
    if isinstance(adapters, str | os.PathLike):
        adapters = [adapters]
    pairs = adapters.items() if isinstance(adapters, Mapping) else [(path, 1.0) for path in adapters]
    return {os.path.abspath(os.path.expanduser(path)): scale for path, scale in pairs}
