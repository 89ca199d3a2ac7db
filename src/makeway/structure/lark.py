"""Assemble a grammar from parts, in llguidance's dialect of Lark."""

import json
import re
from collections.abc import Mapping
from typing import Any

from llguidance import regex_to_lark

from makeway.protocol.constraint import Schema

ANY_TEXT = "ANY_TEXT"


class Lark:
    """Each method returns an expression, and adds the rules that it needs."""

    def __init__(self, special_tokens: Mapping[str, int]) -> None:
        self._special = special_tokens
        self._rules = [f"{ANY_TEXT}: /(?s:.*)/"]
        self._others: list[dict[str, Any]] = []

    def literal(self, text: str) -> str:
        """A quoted string would force a special token's spelling, so those are named by id."""
        present = sorted((s for s in self._special if s in text), key=len, reverse=True)
        parts = re.split(f"({'|'.join(map(re.escape, present))})", text) if present else [text]
        return " ".join(
            f"<[{self._special[part]}]>" if part in present else quoted(part)
            for part in parts
            if part
        )

    def text_until(self, marker: str) -> str:
        """Free text up to and including `marker`, whether that comes as a token or spelt out."""
        spelt = self._add("until{}[lazy]", f"{ANY_TEXT} {quoted(marker)}").removesuffix("[lazy]")
        if self.literal(marker) == quoted(marker):
            return spelt
        return f"({spelt} | {ANY_TEXT} {self.literal(marker)})"

    def terminal(self, body: str) -> str:
        return self._add("TERMINAL{}", body)

    def rule(self, body: str) -> str:
        return self._add("rule{}", body)

    def regex(self, pattern: str) -> str:
        return self.terminal(f"/{regex_to_lark(pattern, 'dw')}/")

    def json(self, schema: Schema) -> str:
        return self._embed({"json_schema": schema})

    def grammar(self, source: str) -> str:
        return self._embed({"lark_grammar": source})

    def finish(self, start: str) -> str:
        main = {"name": "main", "lark_grammar": "\n".join([f"start: {start}", *self._rules])}
        return json.dumps({"grammars": [main, *self._others]})

    def _add(self, pattern: str, body: str) -> str:
        name = pattern.format(len(self._rules))
        self._rules.append(f"{name}: {body}")
        return name

    def _embed(self, grammar: dict[str, Any]) -> str:
        name = f"part{len(self._others)}"
        self._others.append({"name": name, **grammar})
        return f"@{name}"


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def any_of(expressions: list[str]) -> str:
    return f"({' | '.join(expressions)})"
