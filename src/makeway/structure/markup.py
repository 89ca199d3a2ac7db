"""Define patterns for the markup that a model writes around its thoughts and calls.

A pattern is a string with placeholders. The grammar, the parser and the writer of past calls all
follow from the same pattern, so they can't disagree.
"""

import re
from collections.abc import Iterator

from makeway.structure.lark import Lark

NAME = "\ue000"
"""This stands for the name of a tool or of an argument."""
WORD = "\ue001"
"""This stands for an id, a number or a type."""
SPACE = "\ue002"
"""This stands for some white space, or none."""
_OPEN, _OR, _CLOSE = "\ue003", "\ue004", "\ue005"
_PLACEHOLDER = re.compile("([\ue000-\ue005])")
_WORD, _SPACE = "[A-Za-z0-9_:.-]{1,64}", r"[ \n]{1,16}"
_TOOL_NAME = r"([\w.-]+)(?=[^\w.-])"
_GROUPING = {_OPEN: "(?:", _OR: "|", _CLOSE: ")"}


def either(*patterns: str) -> str:
    """Return a pattern that matches any of `patterns`, of which the first is the usual spelling."""
    return f"{_OPEN}{_OR.join(patterns)}{_CLOSE}"


def optional(pattern: str) -> str:
    return either("", pattern)


def leading_text(pattern: str) -> str:
    """Return a pattern's text up to its first placeholder or line break."""
    return _PLACEHOLDER.split(pattern.lstrip(SPACE))[0].partition("\n")[0]


def as_text(pattern: str, name: str = "") -> str:
    """Return a pattern's usual spelling."""
    innermost = f"{_OPEN}([^{_OPEN}{_OR}{_CLOSE}]*)[^{_OPEN}{_CLOSE}]*{_CLOSE}"
    while _OPEN in pattern:
        pattern = re.sub(innermost, r"\1", pattern)
    return pattern.replace(SPACE, "").replace(WORD, "0").replace(NAME, name)


def as_regex(pattern: str, name: str = _TOOL_NAME) -> str:
    meanings = {NAME: name, WORD: _WORD, SPACE: r"\s*", **_GROUPING}
    return "".join(meanings.get(part) or re.escape(part) for part in _parts(pattern))


def as_prefix_regex(pattern: str) -> str:
    """Return a regex that fully matches any text which may still grow into the pattern."""
    meanings = {NAME: r"[\w.-]*", WORD: rf"(?:{_WORD}|\Z)", SPACE: r"\s*", **_GROUPING}
    return "".join(meanings.get(each) or rf"(?:{re.escape(each)}|\Z)" for each in pattern)


def as_lark(lark: Lark, pattern: str, name: str = "") -> str:
    meanings = {_OPEN: '(""', _OR: '| ""', _CLOSE: ")"}
    meanings |= {WORD: lark.regex(_WORD), SPACE: f"{lark.regex(_SPACE)}?"}
    parts = _parts(pattern, name)
    return " ".join(meanings.get(part) or lark.literal(part) for part in parts)


def _parts(pattern: str, name: str | None = None) -> Iterator[str]:
    """Yield a pattern's placeholders and the texts between them.

    A given `name` is joined to the text beside it, so that the lexer doesn't see it as a prefix of
    another name.
    """
    text = ""
    for part in _PLACEHOLDER.split(pattern):
        if part == NAME and name is not None:
            text += name
        elif _PLACEHOLDER.fullmatch(part):
            yield from filter(None, [text, part])
            text = ""
        else:
            text += part
    yield from filter(None, [text])
