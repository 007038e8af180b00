"""What a model answers."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ._conversation import validator_of
from ._errors import Error
from ._library import Floats, Tokens

FinishReason = Literal["end", "stop", "length", "context"]


@dataclass(frozen=True)
class Delta:
    """A piece of a reply, as it is made."""

    content: str = ""
    reasoning: str = ""


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments_json: str

    @property
    def arguments(self) -> dict[str, Any]:
        try:
            arguments: dict[str, Any] = json.loads(self.arguments_json)
        except ValueError:
            raise Error(f"the call of {self.name} was cut short; allow more tokens") from None
        return arguments


@dataclass(frozen=True, eq=False)
class Reply:
    content: str
    reasoning: str
    tool_calls: list[ToolCall]
    finish_reason: FinishReason
    seed: int
    n_cached: int
    """How many of the prompt's tokens came from the cache."""
    prompt_tokens: Tokens = field(repr=False)
    tokens: Tokens = field(repr=False)
    """All that were drawn, with the one that ended the turn."""
    logprobs: Floats = field(repr=False)
    """One for each of `tokens`, if they were asked for. Otherwise this and the next two are empty."""
    top_tokens: Tokens = field(repr=False)
    """[tokens, n_top_logprobs], likeliest first."""
    top_logprobs: Floats = field(repr=False)
    _schema: Any = field(repr=False)

    def __str__(self) -> str:
        return self.content

    @property
    def parsed(self) -> Any:
        """The content as an instance of the class that `schema` gave, or else as JSON's data."""
        if self.finish_reason != "end":
            raise Error(f"the reply was cut short, by {self.finish_reason!r}, so its JSON may not be whole")
        if self._schema is None or isinstance(self._schema, Mapping):
            return json.loads(self.content)
        return validator_of(self._schema).validate_json(self.content)

    @property
    def message(self) -> dict[str, Any]:
        """The reply as a message, to be appended to the conversation."""
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments_json}}
            for call in self.tool_calls
        ]
        extras = {"reasoning_content": self.reasoning, "tool_calls": calls}
        return {"role": "assistant", "content": self.content} | {key: value for key, value in extras.items() if value}
