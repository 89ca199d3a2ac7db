"""Qwen3-Coder and Qwen3.5: a tag for each parameter, with strings unquoted and the rest as JSON."""

import json
import re
from typing import Any

from makeway.core.decode.stop_strings import find_first
from makeway.protocol.constraint import Schema
from makeway.protocol.events import ToolCall
from makeway.structure.json_rules import json_value
from makeway.structure.lark import Lark, any_of, quoted
from makeway.structure.normalize import target_name
from makeway.structure.tools.base import CallParser, ToolFormat, new_call

_END = "\n</parameter>"
_TAG = re.compile(r"<function=([^>]+)>|<parameter=([^>]+)>\n|</function>")
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
"""The template writes these, so the model does too."""
_STRING, _NULL = {"type": "string"}, {"type": "null"}
_OPTIONAL_STRING = ({"anyOf": [_STRING, _NULL]}, {"anyOf": [_NULL, _STRING]})


class QwenXml(ToolFormat):
    vllm_parser = "qwen3_xml"
    signs = ("<tool_call>", "<function=", "<parameter=")
    marker = "<tool_call>"
    tokens = (marker,)

    def calls(self, lark: Lark, schemas: dict[str, Schema], parallel: bool) -> str:
        functions = [_function(lark, name, schema) for name, schema in schemas.items()]
        end, newline = lark.literal("</function>\n</tool_call>"), lark.literal("\n")
        call = lark.rule(f"{any_of(functions)} {end}")
        return f"{call} ({newline} {self.start(lark)} {call})*" if parallel else call

    def parser(self, schemas: dict[str, Schema]) -> CallParser:
        return _Parser(schemas)


def _function(lark: Lark, name: str, schema: Schema) -> str:
    needed = set.intersection(*(set(each.get("required", ())) for each in _objects(schema)))
    required: list[str] = []
    optional: list[str] = []
    for key, value in _parameters(schema).items():
        tag = quoted(f"<parameter={key}>\n")
        (required if key in needed else optional).append(f"{tag} {_value(lark, value, schema)}")
    head = quoted(f"\n<function={name}>\n")
    return f"{head} {lark.any_order(required, optional, '')}"


def _objects(schema: Schema) -> list[Schema]:
    return list(schema.get("anyOf", [schema]))


def _parameters(schema: Schema) -> dict[str, Any]:
    """This format has only a plain list of parameters, so the branches of a union are merged."""
    kinds: dict[str, list[Any]] = {}
    for each in _objects(schema):
        for key, value in each.get("properties", {}).items():
            if value and ">" not in key and _followed(value, schema) not in kinds.get(key, ()):
                kinds.setdefault(key, []).append(_followed(value, schema))
    return {key: _either(values) for key, values in kinds.items()}


def _either(values: list[Any]) -> Any:
    if all(map(_words, values)):
        return {"enum": [word for value in values for word in _words(value)]}
    return values[0] if len(values) == 1 else {"anyOf": values}


def _followed(value: Any, schema: Schema) -> Any:
    if value is not True and "$ref" in value:
        value = schema["$defs"][target_name(value["$ref"])]
    return {} if value is True else value


def _words(value: Any) -> list[str]:
    """The options of a plain enum of strings."""
    if not isinstance(value, dict) or "enum" not in value:
        return []
    plain = all(isinstance(word, str) and _END not in word for word in value["enum"])
    return value["enum"] if plain else []


def _value(lark: Lark, value: Any, schema: Schema) -> str:
    """A string with further rules is quoted, because only JSON's grammar can enforce them."""
    if value == _STRING or value in _OPTIONAL_STRING:
        return lark.text_until(_END) + " " + quoted("\n")
    end = quoted(_END + "\n")
    if words := _words(value):
        return lark.terminal(f"{any_of(list(map(quoted, words)))} {end}")
    if value == {"type": "boolean"}:
        return f'("true" | "false" | "True" | "False") {end}'
    return f"{json_value(lark, value | {'$defs': schema['$defs']})} {end}"


class _Parser:
    def __init__(self, schemas: dict[str, Schema]) -> None:
        self._parameters = {name: _parameters(schema) for name, schema in schemas.items()}
        self._buffer = self._name = self._separator = ""
        self._value: Any = None
        """The schema of the parameter that is being read."""
        self._count = 0

    def push(self, text: str) -> list[ToolCall]:
        self._buffer += text
        pieces: list[ToolCall] = []
        while arguments := self._read_tag(pieces) if self._value is None else self._read_value():
            pieces.append(ToolCall(self._count - 1, arguments))
        return pieces

    def _read_tag(self, pieces: list[ToolCall]) -> str:
        if not (tag := _TAG.search(self._buffer)):
            return ""
        self._buffer = self._buffer[tag.end() :]
        if tag[1]:
            pieces.append(new_call(self._count, tag[1]))
            self._count += 1
            self._name, self._separator = tag[1], ""
            return "{"
        if not tag[2]:
            return "}"
        self._value = self._parameters[self._name][tag[2]]
        separator, self._separator = self._separator, ", "
        quote = '"' if self._value == _STRING else ""
        return f"{separator}{_json(tag[2])}: {quote}"

    def _read_value(self) -> str:
        safe, ended = find_first(self._buffer, [_END])
        schema = self._value
        if not (ended or schema == _STRING):  # Only plain strings, the long ones, are streamed.
            return ""
        text, self._buffer = self._buffer[:safe], self._buffer[safe:]
        self._value = None if ended else schema
        if schema == _STRING:
            return _json(text)[1:] if ended else _json(text)[1:-1]
        if schema in _OPTIONAL_STRING:
            return "null" if text in ("null", "None") else _json(text)
        return _json(text) if _words(schema) else _PYTHON_WORDS.get(text, text)


def _json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
