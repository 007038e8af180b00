"""Filling the library's option structs from Python's values."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ._errors import InvalidError
from ._library import UNLIMITED, CData, Tokens, ffi


class Memory:
    """Keeps alive what a struct points to. The library copies all of it in the call that takes the struct."""

    def __init__(self) -> None:
        self.kept: list[object] = []

    def keep(self, value: Any) -> Any:
        self.kept.append(value)
        return value

    def options(self, kind: str, init: Any, *arguments: object) -> CData:
        struct = self.keep(ffi.new(f"{kind} *"))
        init(struct, ffi.sizeof(kind), *arguments)
        return struct

    def view(self, text: str) -> tuple[CData, int]:
        if not isinstance(text, str):
            raise TypeError(f"expected a string, not {type(text).__name__}")
        data = text.encode()
        return self.keep(ffi.new("char[]", data)), len(data)

    def json(self, value: object) -> tuple[CData, int]:
        return self.view(json.dumps(value, ensure_ascii=False, default=as_plain_data))

    def string(self, text: "str | os.PathLike[str]") -> CData:
        data = os.fsencode(text)
        if b"\0" in data:
            raise InvalidError(f"{text!r} holds a NUL")
        return self.keep(ffi.new("char[]", data))

    def span(self, kind: str, items: Iterable[object]) -> tuple[CData, int]:
        array = self.keep(ffi.new(f"{kind}[]", list(items)))
        return array, len(array)

    def views(self, texts: str | Iterable[str]) -> tuple[CData, int]:
        return self.span("cria_str", map(self.view, [texts] if isinstance(texts, str) else texts))

    def tokens(self, tokens: Tokens) -> tuple[CData, int]:
        return self.keep(ffi.from_buffer("cria_token[]", tokens)), len(tokens)

    def fill(self, struct: CData, values: Mapping[str, Any], names: Iterable[str]) -> None:
        """Sets those of the named fields that have a value. -1 means no limit, or for a seed a fresh one."""
        fields = dict(ffi.typeof(struct).item.fields)
        converters = {"char *": self.string, "cria_str": self.view, "cria_str_span": self.views}
        for name in values.keys() & names:
            kind, value = fields[name].type.cname, values[name]
            try:
                if kind in converters:
                    value = converters[kind](value)
                setattr(struct, name, int(ffi.cast(kind, -1)) if kind.startswith("uint") and value == -1 else value)
            except OverflowError:
                raise InvalidError(f"{name} is {value}, which is out of range") from None
            except TypeError as error:
                raise TypeError(f"{name}: {error}") from None


def as_plain_data(value: Any) -> object:
    """For messages that another client returned."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


def as_tokens(ids: Any) -> Tokens:
    array = np.asarray(ids)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError("token ids are whole numbers, in a flat list")
    if array.size and not 0 <= array.min() <= array.max() < UNLIMITED:
        raise InvalidError("a token's id is negative or too large")
    return np.ascontiguousarray(array, np.uint32)
