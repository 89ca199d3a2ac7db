"""Hold a chat's messages and tools, in OpenAI's shape. Every protocol is translated into these."""

import json
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from makeway.protocol import ReasoningEffort
from makeway.protocol.image import IMAGE_PARTS, Image
from makeway.protocol.validation import Items

Parts = list[str | Image]

ONLY_FROM_USERS = "Only a user's message or a tool's result can have an image"
_NOT_TEXT = ("images", "image", "audio", "videos", "function_call")

log = logging.getLogger("makeway.server")


class Function(BaseModel):
    name: str = Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = Field(None, exclude=True)
    """Whether a call must be valid, so that a schema which can't be enforced is an error."""

    @model_validator(mode="before")
    @classmethod
    def _drop_what_is_no_schema(cls, fields: Any) -> Any:
        key = cls.model_fields["parameters"].alias or "parameters"
        is_loose = isinstance(fields, dict) and not fields.get("strict")
        if is_loose and not isinstance(fields.get(key), dict | None):
            log.warning("A tool's %s is no schema, so its arguments may be any object.", key)
            return fields | {key: {"type": "object", "additionalProperties": True}}
        return fields


class CalledFunction(BaseModel):
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    """The arguments as an object, which chat templates need. OpenAI sends them as JSON text."""

    @field_validator("arguments", mode="before")
    @classmethod
    def _parse(cls, arguments: Any) -> Any:
        if not isinstance(arguments, str):
            return arguments or {}
        try:
            parsed = json.loads(arguments or "{}")
        except ValueError:  # A call that the token limit cut off must still be valid input.
            parsed = None
        return parsed if isinstance(parsed, dict) else {"unparsed": arguments}


class PastCall(BaseModel):
    id: str = ""
    type: Literal["function"] = "function"
    function: CalledFunction


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | None = None
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: Items[PastCall] | None = None
    tool_call_id: str | None = None
    parts: SkipJsonSchema[Any] = Field(None, exclude=True)
    """The content as `Parts` if it has images, else `None`. A value from the caller is replaced."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_content(cls, fields: Any) -> Any:
        for name in _NOT_TEXT if isinstance(fields, dict) else ():
            if fields.get(name):
                raise ValueError(f"A message's {name} is not supported, and can't be ignored")
        return fields

    @model_validator(mode="before")
    @classmethod
    def _read_parts(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        if not isinstance(content := fields.get("content"), list):
            return fields | {"parts": None}
        parts = joined(map(_read_part, content), "\n")
        texts = [part for part in parts if isinstance(part, str)]
        return fields | {
            "content": "".join(texts),
            "parts": parts if len(texts) < len(parts) else None,
        }

    @property
    def images(self) -> list[Image]:
        return [part for part in self.parts or () if isinstance(part, Image)]

    def text(self, shown: Callable[[Image], str]) -> str:
        """Return the content as text, with each image replaced by what `shown` returns for it."""
        parts = self.parts or [self.content or ""]
        return "".join(part if isinstance(part, str) else shown(part) for part in parts)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.content is None and self.role != "assistant":
            raise ValueError(f"A {self.role} message needs content")
        if self.parts and self.role not in ("user", "tool"):
            raise ValueError(ONLY_FROM_USERS)
        self.tool_calls = self.tool_calls or None  # Some templates only test for the key.
        return self


def joined(parts: Iterable[str | Image], separator: str) -> Parts:
    """Merge neighbouring texts with `separator`. As in llama-server, images get no separator."""
    whole: Parts = []
    for are_texts, run in groupby(parts, lambda part: isinstance(part, str)):
        alike = list(run)
        whole += [separator.join(map(str, alike))] if are_texts else alike
    return whole


def _read_part(part: Any) -> str | Image:
    if isinstance(part, Image):
        return part
    kind = part.get("type") if isinstance(part, dict) else type(part).__name__
    if kind in IMAGE_PARTS:
        return Image.in_part(part)
    if kind not in ("text", "refusal"):
        raise ValueError(
            f"Content of type {kind!r} is not supported: makeway reads text and images"
        )
    text = part.get(kind)
    if not isinstance(text, str):
        raise ValueError(f"A {kind} part needs a string in {kind!r}")
    return text


def as_content(parts: Iterable[str | Image]) -> list[Any]:
    """Return the parts as a message's `content` list. Images stay `Image` objects."""
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


@dataclass(frozen=True)
class Tools:
    shown: list[Function]
    """The tools in the prompt.

    Uncallable ones stay, so a narrower choice keeps the cached prefix.
    """
    callable: list[Function]
    required: bool = False
    parallel: bool = True


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    template_variables: dict[str, Any] = field(default_factory=dict)
    tools: Tools | None = None
    reasoning_effort: ReasoningEffort | None = None
    thinking_budget: int | None = None
    """After this many tokens the model's thought is closed, and the answer begins."""

    @property
    def images(self) -> list[Image]:
        return [image for message in self.messages for image in message.images]

    def continues(self, *, constrained: bool) -> bool:
        """Return whether the model should continue the last message instead of starting a new turn.

        It can't under a constraint or a required tool call, because a grammar needs a whole answer.
        """
        last = self.messages[-1]
        must_call = bool(self.tools and self.tools.required)
        is_open = last.role == "assistant" and not last.tool_calls and len(self.messages) > 1
        return is_open and not (constrained or must_call)
