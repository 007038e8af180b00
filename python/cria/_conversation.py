"""Turning messages, pictures, tools and schemas, as Python has them, into one of the library's chats."""

import base64
import inspect
import io
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ._errors import InvalidError
from ._library import CData, create, lib
from ._options import Conversation, Image
from ._structs import Memory, as_plain_data

# ---- Pictures ----


def file_of(image: Image) -> bytes:
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser().read_bytes()
    if isinstance(image, bytes | bytearray):
        return image
    file = io.BytesIO()
    in_png = image.convert("RGB") if getattr(image, "mode", "") in ("CMYK", "YCbCr", "HSV", "LAB") else image
    in_png.save(file, "PNG", compress_level=1, exif=image.getexif())  # type: ignore[union-attr]
    return file.getvalue()


def image_part(image: Image) -> dict[str, Any]:
    url = "data:application/octet-stream;base64," + base64.b64encode(file_of(image)).decode()
    return {"type": "image_url", "image_url": {"url": url}}


def with_images(message: dict[str, Any], images: Any) -> dict[str, Any]:
    parts = [image_part(image) for image in (images if isinstance(images, list | tuple) else [images])]
    content = message.get("content") or []
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    return message | {"content": [*parts, *content]} if parts else message


def messages_of(conversation: Conversation, images: Any) -> list[dict[str, Any]]:
    given: Sequence[Any] = (
        [{"role": "user", "content": conversation}] if isinstance(conversation, str) else conversation
    )
    if not isinstance(given, Sequence):
        raise TypeError(f"a conversation is a string or a list of messages, not {type(given).__name__}")
    if any(isinstance(message, str) for message in given):
        raise TypeError("a message is a dict with a role and content, not a string")
    messages: list[Any] = [as_plain_data(message) for message in given]
    messages = [with_images(message, message.pop("images", None) or []) for message in messages]
    if images is not None:
        users = [index for index, message in enumerate(messages) if message.get("role") == "user"]
        if not users:
            raise InvalidError("images go into the last user message, and there is none")
        messages[users[-1]] = with_images(messages[users[-1]], images)
    return messages


# ---- Schemas and tools ----


def validator_of(kind: Any) -> Any:
    from pydantic import TypeAdapter  # Only those who describe data with Python's types need it.

    return TypeAdapter(kind)


def schema_of(kind: Any) -> Any:
    return kind if isinstance(kind, Mapping) else validator_of(kind).json_schema()


def tool_of(tool: Mapping[str, Any] | Callable[..., Any]) -> Mapping[str, Any]:
    if isinstance(tool, Mapping):
        return tool
    description = inspect.cleandoc(tool.__doc__ or "")
    function = {"name": tool.__name__, "description": description, "parameters": schema_of(tool)}
    return {"type": "function", "function": function}


def choose_tools(memory: Memory, struct: CData, choice: str) -> None:
    kinds = {"auto": lib.CRIA_TOOL_CHOICE_AUTO, "none": lib.CRIA_TOOL_CHOICE_NONE}
    struct.tool_choice = kinds.get(choice, lib.CRIA_TOOL_CHOICE_REQUIRED)
    if choice not in (*kinds, "required"):
        struct.allowed_tools = memory.views(choice)


# ---- Chats ----


def create_chat(model: CData, conversation: Conversation, options: Mapping[str, Any]) -> CData:
    """A last message of the assistant's is continued, as on the server."""
    memory = Memory()
    struct = memory.options("cria_chat_options", lib.cria_chat_options_init)
    messages = messages_of(conversation, options.get("images"))
    struct.messages = memory.json(messages)
    is_begun = messages and messages[-1].get("role") == "assistant" and not messages[-1].get("tool_calls")
    struct.ending = lib.CRIA_CHAT_CONTINUE if is_begun else lib.CRIA_CHAT_NEW_TURN
    memory.fill(struct, options, ["parallel_tool_calls", "reasoning_budget"])
    choose_tools(memory, struct, options.get("tool_choice", "auto"))
    if "tools" in options:
        struct.tools = memory.json([tool_of(tool) for tool in options["tools"]])
    if "template_kwargs" in options:
        struct.template_kwargs = memory.json(options["template_kwargs"])
    if "schema" in options:
        struct.response_schema = memory.json(schema_of(options["schema"]))
    if "grammar" in options:
        struct.response_gbnf = memory.view(options["grammar"])
    return create(lib.cria_chat_create, lib.cria_chat_destroy, model, struct, needs=model)
