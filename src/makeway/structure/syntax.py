"""Describe the notations in which models write values, and translate those notations to JSON."""

import json
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Syntax:
    free_spacing: bool = False
    """Whether any spacing is allowed.

    If not, a comma or a colon has one space after it, and the grammar can force whole keys.
    """
    python: bool = False
    """Whether Python's single quotes, `True`, `False` and `None` are allowed beside JSON's forms.
    """
    keywords: bool = False
    """Whether the outermost object is written as `(key=value)`."""
    quote: str | None = None
    """The marker on both sides of a string. Strings then have no escapes, and keys no quotes."""

    @property
    def is_json(self) -> bool:
        return not (self.python or self.quote)


JSON = Syntax()
FREE_JSON = Syntax(free_spacing=True)
PYTHON = Syntax(free_spacing=True, python=True)
BARE_KEY = r"[A-Za-z0-9_$@.-]+"

_WORDS = {"True": "true", "False": "false", "None": "null"}
_MARKS = {"(": "{", ")": "}", ",": ", ", ":": ": ", "=": ": "}
_IN_SINGLE_QUOTES = re.compile(r'\\x|\\.|"', re.DOTALL)
_AS_IN_JSON = {"\\'": "'", '"': '\\"', "\\x": "\\u00"}


class JsonReader:
    """Passes an object on as it is written, and notices its end."""

    def __init__(self) -> None:
        self.is_done = self._in_string = self._escaped = False
        self._depth = 0

    def read(self, text: str) -> tuple[str, str]:
        """Return more JSON, and the rest of `text` that was not used."""
        text = text if self._depth else text.lstrip()
        for index, character in enumerate(text):
            if self._escaped:
                self._escaped = False
            elif character == '"':
                self._in_string = not self._in_string
            elif self._in_string:
                self._escaped = character == "\\"
            elif character in "{}":
                self._depth += 1 if character == "{" else -1
                if not self._depth:
                    self.is_done = True
                    return text[: index + 1], text[index + 1 :]
        return text, ""


class LiteralReader:
    """Translates token by token, so a string is passed on once it is whole."""

    def __init__(self, syntax: Syntax) -> None:
        self.is_done, self._depth = False, 0
        quote = re.escape(syntax.quote) if syntax.quote else "(?!)"
        self._token = re.compile(
            rf"""\s*(?:{quote}(?P<raw>.*?){quote}|(?P<mark>[][(){{}},:=])"""
            r"""|"(?P<double>(?:[^"\\]|\\.)*+)"|'(?P<single>(?:[^'\\]|\\.)*+)'"""
            r"""|(?P<word>[\w$@.+-]+)(?=\s*(?P<after>[])},:=])))""",
            re.DOTALL,
        )

    def read(self, text: str) -> tuple[str, str]:
        parts, position = [], 0
        while not self.is_done and (token := self._token.match(text, position)):
            parts.append(self._translated(token))
            position = token.end()
        return "".join(parts), text[position:]

    def _translated(self, token: re.Match[str]) -> str:
        if mark := token["mark"]:
            self._depth += (mark in "([{") - (mark in ")]}")
            self.is_done = not self._depth
            return _MARKS.get(mark, mark)
        if word := token["word"]:
            return to_json(word) if token["after"] in ":=" else _WORDS.get(word, word)
        if token["raw"] is not None:
            return to_json(token["raw"])
        inner = token["double"] or _IN_SINGLE_QUOTES.sub(
            lambda found: _AS_IN_JSON.get(found[0], found[0]), token["single"] or ""
        )
        return to_json(json.loads(f'"{inner}"', strict=False))


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
