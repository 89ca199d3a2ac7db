"""A chat's messages, in OpenAI's shape."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import BaseModel, field_validator, model_validator


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | None = None
    name: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _join_parts(cls, content: Any) -> Any:
        return "\n".join(map(_text_of, content)) if isinstance(content, list) else content

    @model_validator(mode="after")
    def _needs_content(self) -> Self:
        if self.content is None and self.role != "assistant":
            raise ValueError(f"A {self.role} message needs content")
        return self


def _text_of(part: Any) -> str:
    kind = part.get("type") if isinstance(part, dict) else type(part).__name__
    if kind not in ("text", "refusal"):
        raise ValueError(f"Content of type {kind!r} is not supported: makeway reads only text")
    text = part.get(kind)
    if not isinstance(text, str):
        raise ValueError(f"A {kind} part needs a string in {kind!r}")
    return text


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    template_variables: dict[str, Any] = field(default_factory=dict)
