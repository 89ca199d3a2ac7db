"""Read a file as text. A byte that doesn't belong to its encoding is an error with its line."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

import chardet

from makeway.errors import OptionError, RequestError
from makeway.tables.cells import MAX_ROW_CHARACTERS
from makeway.tables.compression import compression_of, open_bytes

_LIKELY = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp932", "cp949", "gb18030"),
)
"""The encodings that spreadsheets write. With all to choose from, short files are often misread."""
_LEAD, _WIDE_LEAD = 1.01, 3
"""How many times likelier than a rival the best encoding must be: usually, and in doubt."""
_FEW_NON_ASCII = 2
_PLAIN = re.compile(rb"[\t-\r -~]*")
_KEPT_PLAIN = 64
"""The number of ASCII bytes that chardet gets before the first other byte."""
_SHOWN = 12
"""The number of characters that an error shows on each side of a doubtful character."""
_ADVICE = "Save the file again as UTF-8, or name the input's encoding with {encoding}."
_KINDS = {"image": "a picture", "audio": "sound", "video": "a video", "pdf": "a PDF"}

# Text never holds NUL, so one search finds both binary data and bytes that can't be decoded.
codecs.register_error("makeway.nul", lambda error: ("\0", getattr(error, "end", 0)))


def detect_encoding(path: Path) -> str:
    """Return the file's likeliest encoding.

    Refuse a file that is not text, or that two similarly likely encodings would read differently.
    """
    head, first_line = _head_of(path)
    best, *others = chardet.detect_all(
        head, ignore_threshold=True, include_encodings=_LIKELY, compat_names=False
    )
    group, _, kind = (best["mime_type"] or "").partition("/")
    if group != "text" and kind != "octet-stream":
        what = _KINDS.get(group) or _KINDS.get(kind) or "a binary file"
        raise RequestError(f"{path} is {what} ({best['mime_type']}), not a table or text.")
    encoding = best["encoding"] or "utf-8"
    if encoding.startswith("utf"):
        return encoding
    non_ascii = sum(byte > 127 for byte in head)
    as_utf8 = head.decode(errors="replace")
    if not non_ascii or 4 * as_utf8.count("\ufffd") < non_ascii:
        return "utf-8"  # A few stray bytes in UTF-8 are then reported with their line.
    for rival in others:
        # Where the non-ASCII characters are few or Western, chardet mostly scores the language
        # around them. It then takes Łukasz for £ukasz, or Très for Trčs. Mac Roman is doubtful
        # because it has a letter for any byte.
        is_doubtful = non_ascii <= _FEW_NON_ASCII or rival["encoding"] == "cp1252"
        is_close = (
            rival["confidence"] * (_WIDE_LEAD if is_doubtful else _LEAD) >= best["confidence"]
        )
        if is_close or (encoding, rival["encoding"]) == ("mac-roman", "cp932"):
            _refuse_if_they_differ(path, first_line, head, encoding, str(rival["encoding"]))
    return encoding


def _head_of(path: Path) -> tuple[bytes, int]:
    """Return the bytes that chardet can score, after any long ASCII beginning, and their line."""
    with open_bytes(path, "rb", compression_of(path)) as file:
        head = file.read(chardet.DEFAULT_MAX_BYTES + 1)  # The extra byte shows that more follow.
        line = 1
        while (plain := _PLAIN.match(head)) and (skipped := plain.end() - _KEPT_PLAIN) > 1024:
            line += head.count(b"\n", 0, skipped)
            head = head[skipped:] + file.read(skipped)
    return head, line


def _refuse_if_they_differ(path: Path, first_line: int, head: bytes, *encodings: str) -> None:
    texts = [head.decode(encoding, "replace") for encoding in encodings]
    if texts[0] != texts[1]:
        at = next((at for at, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), 0)
        start = max(at - _SHOWN, texts[0].rfind("\n", 0, at) + 1)
        shown = (text[start : at + _SHOWN].splitlines()[0] for text in texts)
        readings = " or ".join(
            f"{text!r} in {name}" for text, name in zip(shown, encodings, strict=True)
        )
        line = texts[0].count("\n", 0, at) + first_line
        message = "{path}, line {line} may be {readings}. " + _ADVICE
        raise OptionError(message, path=path, line=line, readings=readings)


@contextmanager
def open_text(path: Path, encoding: str, newline: str | None = None) -> Iterator[TextIO]:
    """Open a text file. Undecodable bytes are read as NUL, so pass what is read to `checked`."""
    with open_bytes(path, "rb", compression_of(path)) as file:
        by_first_bytes = json.detect_encoding(file.read(4))
        file.seek(0)
        try:
            name = codecs.lookup(encoding).name
            if name in ("utf-16", "utf-32") and by_first_bytes.startswith(name):
                name = by_first_bytes  # Without a byte order mark, the order must be named.
            text = io.TextIOWrapper(
                file, "utf-8-sig" if name == "utf-8" else name, "makeway.nul", newline
            )
        except (LookupError, ValueError):
            raise RequestError(f"There is no encoding {encoding!r}. Try utf-8 or cp1252.") from None
        try:
            yield text
        except UnicodeError:
            raise _not_text(path, text, 1) from None


def checked(text: str, path: Path, file: TextIO, first_line: int) -> str:
    """Return text from `open_text`, or raise if it had binary or undecodable bytes."""
    if "\0" in text:
        raise _not_text(path, file, first_line + text.count("\n", 0, text.index("\0")))
    return text


def _not_text(path: Path, file: TextIO, line: int) -> OptionError:
    message = "{path}, line {line} is not {name} text. " + _ADVICE
    return OptionError(message, path=path, line=line, name=file.encoding.removesuffix("-sig"))


def lines_of(path: Path, encoding: str, newline: str | None = None) -> Iterator[str]:
    with open_text(path, encoding, newline) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_ROW_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_ROW_CHARACTERS:
                raise RequestError(
                    f"{path}, line {number}: over {MAX_ROW_CHARACTERS:,} characters."
                )
            yield checked(line, path, file, number)
