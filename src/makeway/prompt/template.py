"""Render a model's chat template as transformers does.

A template is code from a stranger, so it runs in Jinja's sandbox.
"""

import json
from collections.abc import Container, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from importlib.resources import files
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, Undefined, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from makeway.errors import ModelError, RequestError

Messages = list[dict[str, Any]]

_FAMILY_MARKERS = {
    "<|start_header_id|>": "llama3",
    "<start_of_turn>": "gemma",
    "<|im_start|>": "chatml",
    "[INST]": "mistral",
}


def family_format(special_tokens: Container[str], name: str) -> str:
    """Return a template for a model that has none, chosen by its vocabulary or else by its name."""
    by_marker = [family for marker, family in _FAMILY_MARKERS.items() if marker in special_tokens]
    by_name = [f for f in ("gemma", "mistral") if f in name.lower().replace("mixtral", "mistral")]
    family = [*by_marker, *by_name, "chatml"][0]
    return (files(__package__) / "formats" / f"{family}.jinja").read_text(encoding="utf-8")


class ChatTemplate:
    def __init__(self, source: str, *, bos_token: str, eos_token: str) -> None:
        self.source = source
        self._tokens = {"bos_token": bos_token, "eos_token": eos_token}
        try:
            self._template = _Sandbox().from_string(source)
        except (TemplateSyntaxError, RecursionError) as error:
            line = getattr(error, "lineno", 1)
            raise ModelError(f"The chat template is not valid: line {line}: {error}") from None

    @cached_property
    def _wants_parts(self) -> bool:
        """Say whether the template drops plain string content, as some vision models' do."""

        def shows(message: dict[str, Any]) -> bool:
            with suppress(Exception):
                return "Quser" in self._template.render(self._tokens | {"messages": [message]})
            return False

        probe = {"role": "user", "content": "Quser"}
        return not shows(probe) and shows(_in_parts(probe))

    def render(self, messages: Messages, variables: Mapping[str, Any] | None = None) -> str:
        """Render the messages as they are. The `history` module adapts them beforehand."""
        tools = (variables or {}).get("tools")
        defaults = {"tools": None, "documents": None, "add_generation_prompt": True}
        # FireFunction's template has other names for the tools and the date.
        others = {}
        if "+ functions" in self.source and "+ datetime" in self.source:
            functions = _to_json([tool["function"] for tool in tools or ()], indent=2)
            others = {"functions": functions, "datetime": f"{datetime.now():%b %d %Y}"}
        if self._wants_parts:
            messages = list(map(_in_parts, messages))
        try:
            return self._template.render(
                {**defaults, **others, **self._tokens, **(variables or {}), "messages": messages[:]}
            )
        except SecurityError as error:
            raise ModelError(
                f"The model's chat template is unsafe and was stopped: {error} "
                "Give another with --chat-template."
            ) from None
        except Exception as error:  # A template can raise anything that Python can.
            raise RequestError(
                f"The model's chat template refuses this conversation: {error}", "messages"
            ) from None


def _in_parts(message: dict[str, Any]) -> dict[str, Any]:
    return message | {"content": [{"type": "text", "text": message.get("content") or ""}]}


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes no output."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        self.filters["tojson"] = _to_json
        self.globals["raise_exception"] = _raise_exception
        self.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Also allow a list's `append` and `pop`, with which Kimi's templates keep a queue.

        That is safe, because a template is given only copies.
        """
        is_queue = type(obj) is list and attr in ("append", "pop")
        return is_queue or super().is_safe_attribute(obj, attr, value)

    def unsafe_undefined(self, obj: Any, attribute: str) -> Undefined:
        # Jinja would print nothing here and carry on, which hides the attempt.
        if attribute.startswith("_"):
            raise SecurityError(f"it reads {attribute!r} of a {type(obj).__name__}.")
        return super().unsafe_undefined(obj, attribute)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Replace Jinja's filter, which escapes HTML and sorts keys, unlike the training text."""
    return json.dumps(
        value,
        ensure_ascii=ensure_ascii,
        indent=indent,
        separators=separators,
        sort_keys=sort_keys,
        default=list,
    )


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)
