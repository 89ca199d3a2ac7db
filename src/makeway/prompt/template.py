"""Render a model's chat template as transformers does.

A template is code from a stranger, so it runs in Jinja's sandbox.
"""

import json
from collections.abc import Container, Mapping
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
    """The template for a model that has none. Its vocabulary says most about its family."""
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

    def render(self, messages: Messages, variables: Mapping[str, Any] | None = None) -> str:
        if not self._shows_developer:
            messages = [m | {"role": "system"} if m["role"] == "developer" else m for m in messages]
        try:
            return self._render(messages, variables or {})
        except RequestError:
            alternating = _join_user_turns(_fold_system(messages))
            if alternating == messages:
                raise
            return self._render(alternating, variables or {})

    @cached_property
    def _shows_developer(self) -> bool:
        """Some templates have the word, and still refuse or drop such a message."""
        probe = [{"role": "developer", "content": "Xyzzy"}, {"role": "user", "content": "Hi"}]
        try:
            return "developer" in self.source and "Xyzzy" in self._render(probe, {})
        except RequestError:
            return False

    def _render(self, messages: Messages, variables: Mapping[str, Any]) -> str:
        defaults = {"tools": None, "documents": None, "add_generation_prompt": True}
        try:
            return self._template.render(
                {**defaults, **self._tokens, **variables, "messages": messages}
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


def _fold_system(messages: Messages) -> Messages:
    """Move each system message to the top of the next user turn."""
    folded, pending = [], []
    for message in messages:
        if message["role"] == "system":
            pending.append(message["content"])
        elif message["role"] == "user" and pending:
            folded.append(message | {"content": "\n\n".join([*pending, message["content"]])})
            pending = []
        else:
            folded.append(message)
    if pending:
        folded.append({"role": "user", "content": "\n\n".join(pending)})
    return folded


def _join_user_turns(messages: Messages) -> Messages:
    """Agents send several in a row, or one after a tool's result. Some templates allow neither."""
    runs: list[Messages] = []
    for message in messages:
        if message["role"] == "user" and runs and runs[-1][0]["role"] in ("user", "tool"):
            runs[-1].append(message)
        else:
            runs.append([message])
    return [run[0] | {"content": "\n\n".join(each["content"] for each in run)} for run in runs]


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
    """Jinja's own filter escapes HTML and sorts keys, which the model never saw in training."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)
