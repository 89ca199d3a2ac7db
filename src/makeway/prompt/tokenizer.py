"""Tokenize so that only the template makes control tokens.

Before rendering, a marker is put inside every control spelling in users' text. The rendered text
is cut at the spellings that are still whole, and the rest is tokenized as plain text without
the markers. Tokenizers cut at control tokens too, so clean text gets the ids it always would.
"""

import re
import secrets
from collections.abc import Iterable
from itertools import groupby
from typing import Any, Protocol

from llguidance import LLTokenizer

from makeway.errors import RequestError

_MARKER = str(10**23 + secrets.randbelow(10**23))
"""The marker is made of digits, because those survive JSON, trimming and changes of case."""
_WHITESPACE = " \t\n\r\v\f"


class Vocabulary(Protocol):
    size: int
    controls: dict[str, int]
    added: dict[str, int]
    end_tokens: frozenset[int]
    bos: int
    eos: int
    adds_bos: bool
    spaces_words: bool
    infill: dict[str, int]

    def spell(self, token: int) -> bytes: ...

    def strips(self, token: int) -> tuple[bool, bool]: ...

    def encode(self, text: str, *, at_start: bool) -> list[int]: ...

    def frame(self) -> tuple[list[int], list[int]]: ...

    def grammar_tokenizer(self, end_tokens: list[int]) -> LLTokenizer: ...


def check_ids(vocabulary: Vocabulary, tokens: Iterable[int], param: str) -> None:
    for token in tokens:
        if not 0 <= token < vocabulary.size:
            last = vocabulary.size - 1
            message = f"{param}: {token} is not one of this model's token ids, 0 to {last}."
            raise RequestError(message, param)


def decode(vocabulary: Vocabulary, tokens: Iterable[int]) -> str:
    return b"".join(map(vocabulary.spell, tokens)).decode(errors="replace")


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        by_first = [
            (re.escape(first), _any_of(spelling[1:] for spelling in spellings))
            for first, spellings in groupby(sorted(vocabulary.controls), lambda text: text[0])
        ]
        self._controls = re.compile("|".join(f"{a}(?:{b})" for a, b in by_first) or "(?!)")
        self._openings = re.compile("|".join(f"{a}(?={b})" for a, b in by_first) or "(?!)")
        # The vocabulary would match these spellings again once the marker is gone, so the text is
        # cut at their markers as well.
        stubborn = [text for text in vocabulary.controls if text in vocabulary.added]
        self._cuts = re.compile(f"(?<=<){_MARKER}(?={_any_of(text[1:] for text in stubborn)})")

    def mask(self, value: Any) -> Any:
        """Break the control spellings in every string within `value`."""
        if isinstance(value, str):
            return self._openings.sub(lambda match: match[0] + _MARKER, value)
        if isinstance(value, dict):
            return {self.mask(key): self.mask(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.mask(item) for item in value]
        return value

    def encode(self, text: str, begins: bool = True) -> list[int]:
        """Tokenize rendered text.

        If it `begins` a prompt, it gets one BOS where the model uses that.
        """
        vocabulary = self._vocabulary
        tokens: list[int] = []
        start, strips_after = 0, False
        for match in [*self._controls.finditer(text), None]:
            plain = text[start : match.start() if match else None]
            if strips_after:
                plain = plain.lstrip(_WHITESPACE)
            if not match:
                tokens += self._encode_plain(plain, at_start=begins and not start)
                break
            control = vocabulary.controls[match[0]]
            strips_before, strips_after = vocabulary.strips(control)
            plain = plain.rstrip(_WHITESPACE) if strips_before else plain
            tokens += [*self._encode_plain(plain, at_start=begins and not start), control]
            start = match.end()
        if begins and vocabulary.adds_bos and tokens[:1] != [vocabulary.bos]:
            tokens.insert(0, vocabulary.bos)
        return tokens

    def _encode_plain(self, text: str, *, at_start: bool) -> list[int]:
        tokens: list[int] = []
        for part in self._cuts.split(text) if text else ():
            plain = part.replace(_MARKER, "")
            tokens += self._vocabulary.encode(plain, at_start=at_start and not tokens)
        return tokens


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"
