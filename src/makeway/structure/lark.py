"""Assemble a grammar from parts, in llguidance's dialect of Lark."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from typing import Any

from llguidance import regex_to_lark

from makeway.errors import RequestError
from makeway.protocol.constraint import Schema
from makeway.structure.many_keys import MOST_TRACKED, without_repeats

ANY_TEXT = "ANY_TEXT"
_MOST_FURTHER_CHARACTERS = 8 * 2**20
"""This bounds the time that the grammars after the first take to compile."""


class Lark:
    """A grammar that is being built.

    Methods add the rules that they need and return an expression.
    """

    def __init__(self, special_tokens: Mapping[str, int]) -> None:
        self._special = special_tokens
        self._rules = [f"{ANY_TEXT}: /(?s:.*)/"]
        self._others: list[dict[str, Any]] = []
        self._known: dict[tuple[str, str], str] = {}
        self._parts: dict[str, list[str]] = {}
        self._versions: dict[str, list[str]] = {}
        """These rules are defined in another way in each grammar that `finish_all` returns."""
        self._numbers = count()

    def literal(self, text: str) -> str:
        """Match exactly this text.

        Special tokens are named by id, since a quoted string would force the model to spell them
        out.
        """
        return " ".join(
            f"<[{self._special[part]}]>" if part in self._special else quoted(part)
            for part in self._split(text)
        )

    def text_until(self, marker: str, rules: Sequence[str] = ()) -> str:
        """Match text up to and including `marker`, which may be special tokens or spelled out.

        The text before the marker must fit all `rules`, which are terminals.
        """
        text = any_of([" & ".join(rules)]) if rules else ANY_TEXT
        spelled_out = self._add("until{}[lazy]", f"{text} {quoted(marker)}").removesuffix("[lazy]")
        if self.literal(marker) == quoted(marker):
            return spelled_out
        # The lexer never goes back, so what precedes the first special token is part of the text.
        lead = "".join(takewhile(lambda part: part not in self._special, self._split(marker)))
        before = self.terminal(f"{text} {quoted(lead)}") if lead or rules else ANY_TEXT
        return f"({spelled_out} | {before} {self.literal(marker.removeprefix(lead))})"

    def terminal(self, body: str) -> str:
        return self._add("TERMINAL{}", body)

    def rule(self, body: str) -> str:
        return self._add("rule{}", body)

    def regex(self, pattern: str) -> str:
        return self.terminal(f"/{regex_to_lark(pattern, 'dw')}/")

    def declare(self) -> str:
        """Return a name for a rule that refers to itself, or that is defined later."""
        return f"rule{next(self._numbers)}"

    def define(self, name: str, body: str) -> None:
        self._rules.append(f"{name}: {body}")

    def any_order(
        self,
        required: Mapping[str, str],
        optional: Mapping[str, str],
        separator: str,
        least: int = 0,
        most: int | None = None,
        repeatable: str | None = None,
    ) -> str:
        """Match each required part and any optional parts, once each and in any order.

        The parts are expressions, given by their keys. `least` and `most` bound the number of
        parts. Past `MOST_TRACKED` parts, the required parts come first, and further grammars keep
        the optional parts from repeating. The bounds are then loose, as they are beside a
        `repeatable` part.
        """
        if most == 0 or not (required or optional or repeatable):
            return ""
        if not (required or optional):
            more = f"{{{max(0, least - 1)},{'' if most is None else most - 1}}}"
            rest = "" if most == 1 else f"({separator} {repeatable}){more}"
            return self.rule(f"{repeatable} {rest}") + ("" if least else "?")
        musts, extras = list(required.values()), list(optional.values())
        first, needed = musts[:-MOST_TRACKED], musts[-MOST_TRACKED:]
        room = MOST_TRACKED - len(needed)
        free = [*extras[room:], *filter(None, [repeatable])]
        spare = None if most is None else most - len(required)
        wanted = 0 if free else min(least - len(first), len(needed + extras))
        start = self._permutation(needed, extras[:room], free, separator, wanted, spare)
        whole = f" {separator} ".join([*first, start])
        if extras[room:]:
            name, parts = self.declare(), {**required, **optional}
            further = without_repeats(name, parts, separator, repeatable)
            self._versions[name] = [f"{name}: {whole}", *further]
            whole = name
        return whole if required or least else f"{whole}?"

    def json_schema(self, schema: Schema) -> str:
        return self._embed({"json_schema": schema})

    def grammar(self, source: str) -> str:
        return self._embed({"lark_grammar": source})

    def finish(self, start: str, version: int = 0) -> str:
        chosen = [each[version if version < len(each) else 0] for each in self._versions.values()]
        rules = "\n".join([f"start: {start}", *chosen, *self._rules])
        return json.dumps({"grammars": [{"name": "main", "lark_grammar": rules}, *self._others]})

    def finish_all(self, start: str) -> tuple[str, ...]:
        """Return the grammars that a text must all fit. Only a large object needs a second one."""
        first, total = self.finish(start), max(map(len, self._versions.values()), default=1)
        if (total - 1) * len(first) > _MOST_FURTHER_CHARACTERS:
            raise RequestError("The constraint is too complex: it has too many keys.", "schema")
        return first, *(self.finish(start, version) for version in range(1, total))

    def _split(self, text: str) -> list[str]:
        """Split a text into special tokens and the text between them."""
        if text not in self._parts:
            present = sorted((s for s in self._special if s in text), key=len, reverse=True)
            parts = re.split(f"({'|'.join(map(re.escape, present))})", text) if present else [text]
            self._parts[text] = list(filter(None, parts))
        return self._parts[text]

    def _permutation(
        self,
        required: list[str],
        optional: list[str],
        free: list[str],
        separator: str,
        least: int,
        most_optional: int | None,
    ) -> str:
        """Match parts in any order, with a rule parameter that has a bit for each written part.

        The `free` parts have no bit, so they may repeat.
        """
        part, rest, tracked = self.declare(), self.declare(), [*required, *optional]
        room = len(optional) if most_optional is None else min(most_optional, len(optional))
        is_whole = f"is_ones([0:{len(required)}])" if required else "true"
        bits = f"[{len(required)}:{len(tracked)}]"
        # llguidance can't compare a count with 64.
        has_room = (
            f"bit_count_lt({bits}, {room})" if room < MOST_TRACKED else f"not(is_ones({bits}))"
        )
        has_room = has_room if room else "not(true)"
        has_enough = f"bit_count_ge(_, {max(0, least)})" if least < MOST_TRACKED else "is_ones(_)"
        choices = [
            f"{each} {rest}::set_bit({bit}) "
            f"%if and(bit_clear({bit}), {'true' if bit < len(required) else has_room})"
            for bit, each in enumerate(tracked)
        ]
        choices += [f"{self.rule(' | '.join(free))} {rest}::_"] if free else []
        self.define(f"{part}::_", " | ".join(choices))
        ending = f'"" %if and({is_whole}, {has_enough})'
        goes_on = "true" if free else f"or(not({is_whole}), {has_room})"
        self.define(f"{rest}::_", f"{ending} | {separator} {part}::_ %if {goes_on}")
        return self.rule(f"{part}::0x0")

    def _add(self, pattern: str, body: str) -> str:
        if (pattern, body) not in self._known:
            self._known[pattern, body] = pattern.format(next(self._numbers))
            self.define(self._known[pattern, body], body)
        return self._known[pattern, body]

    def _embed(self, grammar: dict[str, Any]) -> str:
        key = "part", json.dumps(grammar)
        if key not in self._known:
            self._known[key] = f"part{len(self._others)}"
            self._others.append({"name": self._known[key], **grammar})
        return f"@{self._known[key]}"


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def any_of(expressions: list[str]) -> str:
    return f"({' | '.join(expressions)})"
