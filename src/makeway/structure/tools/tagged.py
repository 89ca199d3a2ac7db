"""Write the grammar for arguments that each stand between tags, and translate them into JSON."""

import json
import re
from contextlib import suppress
from typing import Any

from makeway.core.decode.stop_strings import find_first
from makeway.protocol.constraint import Schema
from makeway.structure.json_rules import json_value
from makeway.structure.lark import Lark, any_of, quoted
from makeway.structure.markup import as_lark, as_regex
from makeway.structure.normalize import target_name
from makeway.structure.syntax import PYTHON, LiteralReader, to_json
from makeway.structure.tools.format import Tags

_KEY = r'[^<>"\n]+'
_WHOLE_PATTERN = re.compile(r"\^((?:\\.|\[(?:\\.|[^\]\\])*\]|\([^()^$]*\)|[^|^$()\[\\])*)\$")
_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def tagged_arguments(lark: Lark, tags: Tags, schema: Schema) -> str:
    needed = set.intersection(
        *(set(each.get("required", ())) for each in _branches(schema, schema))
    )
    required: dict[str, str] = {}
    optional: dict[str, str] = {}
    for key, branches in _parameters(schema).items():
        value = any_of([_value(lark, branch, schema, tags.closing) for branch in branches])
        whole = lark.rule(f"{as_lark(lark, tags.opening, key)} {value} {as_lark(lark, tags.after)}")
        (required if key in needed else optional)[key] = whole
    return lark.any_order(required, optional, "")


def _parameters(schema: Schema) -> dict[str, list[Schema]]:
    """Return the schemas that each parameter's value may have.

    These formats have only a flat list of parameters, so the branches of a union are merged.
    """
    kinds: dict[str, dict[str, Schema]] = {}
    for each in _branches(schema, schema):
        for key, value in each.get("properties", {}).items():
            if value and re.fullmatch(_KEY, key):
                by_json = {to_json(branch): branch for branch in _branches(value, schema)}
                kinds.setdefault(key, {}).update(by_json)
    return {key: list(branches.values()) for key, branches in kinds.items()}


def _branches(value: Any, schema: Schema) -> list[Schema]:
    if value is not True and "$ref" in value:
        value = schema["$defs"][target_name(value["$ref"])]
    return [{}] if value is True else list(value.get("anyOf", [value]))


def _is_text(branch: Schema) -> bool:
    return not branch or branch.get("type") == "string"


def _value(lark: Lark, branch: Schema, schema: Schema, closing: str) -> str:
    """Return the expression for a value with its closing tag."""
    if _is_text(branch):
        return lark.text_until(closing, _text_rules(lark, branch))
    words = [
        each for each in branch.get("enum", ()) if isinstance(each, str) and closing not in each
    ]
    others = [each for each in branch.get("enum", ()) if each not in words]
    options = [lark.text_until(closing, [any_of(list(map(quoted, words)))])] if words else []
    if others or not words:
        rest = ({"enum": others} if others else branch) | {"$defs": schema["$defs"]}
        options.append(f"{json_value(lark, rest, PYTHON)} {lark.literal(closing)}")
    return any_of(options)


def _text_rules(lark: Lark, branch: Schema) -> list[str]:
    """Return terminals for those of a string's rules that can be checked without JSON's quotes."""
    rules = []
    if branch.keys() & {"minLength", "maxLength"}:
        rules.append(f"/(?s:.{{{branch.get('minLength', 0)},{branch.get('maxLength', '')}}})/")
    if whole := _WHOLE_PATTERN.fullmatch(branch.get("pattern", "")):
        rules.append(lark.regex(whole[1]))
    return rules


class TagReader:
    def __init__(self, tags: Tags, ending: str, schema: Schema) -> None:
        """`ending` is the text that follows the last argument."""
        self.is_done = False
        self._cdata = tags.cdata
        self._closing, self._parameters = tags.closing, _parameters(schema)
        self._tag = re.compile(f"{as_regex(tags.opening, f'({_KEY})')}|(?={re.escape(ending)})")
        self._separator = "{"
        self._branches: list[Schema] | None = None
        """The schemas of the argument that is being read, or `None` between arguments."""

    def read(self, text: str) -> tuple[str, str]:
        parts: list[str] = []
        while not self.is_done:
            part, text = self._read_tag(text) if self._branches is None else self._read_value(text)
            if not part:
                break
            parts.append(part)
        return "".join(parts), text

    def _read_tag(self, text: str) -> tuple[str, str]:
        if not (tag := self._tag.search(text)):
            return "", text
        separator, self._separator = self._separator, ", "
        if tag[1] is None:
            self.is_done = True
            return "{}" if separator == "{" else "}", text[tag.end() :]
        self._branches = self._parameters.get(tag[1], [{}])
        quote = '"' if self._is_streamed else ""
        return f"{separator}{to_json(tag[1])}: {quote}", text[tag.end() :]

    @property
    def _is_streamed(self) -> bool:
        """Say whether the value is passed on as it arrives.

        Plain strings are, since they get long.
        """
        are_strings = (each.get("type") == "string" for each in self._branches or ())
        return not self._cdata and all(are_strings)

    def _read_value(self, text: str) -> tuple[str, str]:
        safe, ended = find_first(text, [self._closing])
        if not ended:
            return (to_json(text[:safe])[1:-1], text[safe:]) if self._is_streamed else ("", text)
        value = to_json(text[:safe])[1:] if self._is_streamed else self._typed(text[:safe])
        self._branches = None
        return value, text[safe + len(self._closing) :]

    def _typed(self, text: str) -> str:
        """Return a value as JSON. It is a string, unless it spells another type that is allowed."""
        branches = self._branches or []
        if self._cdata and text.startswith("<![CDATA[") and text.endswith("]]>"):
            return to_json(text.removeprefix("<![CDATA[").removesuffix("]]>"))
        if any(text in each.get("enum", ()) for each in branches):
            return to_json(text)
        with suppress(ValueError):
            translated, rest = LiteralReader(PYTHON).read(f"[{text}]")
            (value,) = json.loads(translated + rest, parse_constant=int)
            is_quoted_text = isinstance(value, str) and any(map(_is_text, branches))
            if not is_quoted_text and any(_allows(each, value) for each in branches):
                return translated[1:-1]
        return to_json(text)


def _allows(branch: Schema, value: Any) -> bool:
    kind = _TYPES.get(type(value), "null")
    numeric = {"integer", "number"} if kind in ("integer", "number") else {kind}
    return value in branch["enum"] if "enum" in branch else branch.get("type", kind) in numeric
