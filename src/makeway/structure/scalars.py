"""Find schemas for strings and numbers that llguidance can compile.

A keyword that llguidance can't compile is left out, so the result may allow more than it should.
The validator checks those keywords.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import jsonschema_rs
from llguidance import LLMatcher

from makeway.protocol.constraint import Schema

FORMATS = {
    **{name: name for name in ("date-time", "date", "time", "duration", "ipv4", "ipv6", "uuid")},
    **dict.fromkeys(["email", "idn-email"], "email"),
    **dict.fromkeys(["hostname", "idn-hostname"], "hostname"),
    **dict.fromkeys(["uri", "iri", "uri-reference", "iri-reference"], "uri"),
}
"""These formats are enforced. Each maps to the format of llguidance to which it is narrowed."""
STRING_KEYWORDS = ("minLength", "maxLength", "format", "pattern")
NUMBER_KEYWORDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf")

_YEAR = r"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DAY = rf"({_YEAR}-((0[13-9]|1[0-2])-\d\d|02-([01]\d|2[0-8]))|(\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
_EXISTING = {"date": f"^{_DAY}", "date-time": f"^{_DAY}.{{7}}[0-5]", "time": "^.{6}[0-5]"}
"""These patterns rule out dates and times that don't exist.

llguidance's formats allow 29 February in every year, and a leap second in every minute.
"""
_EXACT_NUMBERS = 2**53
_REGEX_PART = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?<?[=!]|.", re.DOTALL)
_TIGHTER = {"min": max, "max": min}


def validator_for(schema: Schema) -> Any:
    """Return a validator. The schema must be normalized, so that no reference is fetched."""
    return jsonschema_rs.Draft202012Validator(schema, validate_formats=True)


def is_regex(pattern: str) -> bool:
    return _pattern_validator(pattern) is not None


def matches(pattern: str, text: str) -> bool:
    return bool(_pattern_validator(pattern).is_valid(text))


def scalar(kind: str, parts: list[Schema], loosened: set[str]) -> Schema | None:
    """Return a schema of this type that fits all `parts`, or `None` if no value fits them all.

    Keywords that can't be kept as they are go into `loosened`.
    """
    keywords = STRING_KEYWORDS if kind == "string" else NUMBER_KEYWORDS
    leaf: Schema = {"type": kind}
    for keyword, value in _rules(parts, keywords):
        # llguidance holds bounds as floats, and writes out all their digits.
        is_huge = keyword in NUMBER_KEYWORDS and abs(value) >= _EXACT_NUMBERS
        tries = [value, _without_lookarounds(value)] if keyword == "pattern" else [value]
        for tried in () if is_huge else tries:
            stricter = _with_rule(leaf, keyword, tried)
            problem = _problem(json.dumps(stricter))
            if "Unsatisfiable" in problem:
                return None
            if not problem:
                leaf = stricter
                break
            loosened.add(keyword)
        else:
            loosened.add(keyword)
    return leaf


def grammar_problem(schema: Schema) -> str:
    """Return why llguidance can't compile a schema, or an empty text. This bypasses the cache."""
    return _problem.__wrapped__(json.dumps(schema))


def _rules(parts: list[Schema], keywords: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for keyword in keywords:
        for value in dict.fromkeys(part[keyword] for part in parts if keyword in part):
            yield keyword, FORMATS[value] if keyword == "format" else value
            if keyword == "format" and value in _EXISTING:
                yield "pattern", _EXISTING[value]


def _with_rule(leaf: Schema, keyword: str, value: Any) -> Schema:
    if keyword not in leaf:
        return leaf | {keyword: value}
    if tighter := _TIGHTER.get(keyword.lower().removeprefix("exclusive")[:3]):
        return leaf | {keyword: tighter(leaf[keyword], value)}
    return leaf | {"allOf": [*leaf.get("allOf", ()), {keyword: value}]}


def _without_lookarounds(pattern: str) -> str:
    kept, depth = [], 0
    for part in _REGEX_PART.findall(pattern):
        if part.startswith("(?") or (depth and part == "("):
            depth += 1
        elif not depth:
            kept.append(part)
        elif part == ")":
            depth -= 1
    return "".join(kept)


@lru_cache(4096)
def _problem(schema: str) -> str:
    return " ".join(
        LLMatcher.validate_grammar(f'{{"grammars":[{{"json_schema":{schema}}}]}}').split()
    )


@lru_cache(4096)
def _pattern_validator(pattern: str) -> Any:
    try:
        return validator_for({"pattern": pattern})
    except ValueError:
        return None
