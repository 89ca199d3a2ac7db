"""Read a file as text. A byte that doesn't belong to its encoding is an error with its line."""

import codecs
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TextIO

import chardet

from makeway.errors import RequestError
from makeway.tables.cells import MAX_ROW_CHARACTERS
from makeway.tables.compression import compression_of, open_bytes

_LIKELY = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp932", "cp949", "gb18030"),
)
"""What spreadsheets write. With every encoding to choose from, short files are often misread."""
_WESTERN_PRIOR = 3
"""A few accents fit several encodings about equally, and cp1252 is the usual one."""
_SAMPLE_LINES = 100
_LINE_BYTES = 512
_TELLING = re.compile(rb"[^\t-\r -~]")
_KINDS = {"image": "a picture", "audio": "sound", "video": "a video", "pdf": "a PDF"}

# Text never holds NUL, so one search finds both binary data and bytes that can't be decoded.
codecs.register_error("makeway.nul", lambda error: ("\0", getattr(error, "end", 0)))


def detect_encoding(path: Path) -> str:
    """Judged by the lines that are not plain ASCII, which the others would drown."""
    with open_bytes(path, "rb", compression_of(path)) as file:
        sample = b"".join(islice(_telling_lines(file), _SAMPLE_LINES))
        sample += file.read(-len(sample) % 4)  # Whole units of UTF-16 and UTF-32.
    found = max(
        chardet.detect_all(
            sample, ignore_threshold=True, include_encodings=_LIKELY, compat_names=False
        ),
        key=lambda each: (
            each["confidence"] * (_WESTERN_PRIOR if each["encoding"] == "cp1252" else 1)
        ),
    )
    group, _, kind = (found["mime_type"] or "").partition("/")
    if group != "text" and kind != "octet-stream":
        what = _KINDS.get(group) or _KINDS.get(kind) or "a binary file"
        raise RequestError(f"{path} is {what} ({found['mime_type']}), not a table or text.")
    is_plain = sample.isascii() and not (found["encoding"] or "").startswith("utf")
    return "utf-8" if is_plain else found["encoding"] or "utf-8"


def _telling_lines(file: BinaryIO) -> Iterator[bytes]:
    """With the first, which shows a picture for what it is. Long lines come in parts."""
    is_wanted = True
    for part in iter(partial(file.readline, _LINE_BYTES), b""):
        is_telling = bool(_TELLING.search(part))
        if is_wanted or is_telling:
            yield part
        is_wanted = is_telling and not part.endswith(b"\n")  # A character may have been cut.


def open_text(path: Path, encoding: str, newline: str | None = None) -> TextIO:
    """Pass what is read to `checked`."""
    try:
        name = codecs.lookup(encoding).name
        return io.TextIOWrapper(
            open_bytes(path, "rb", compression_of(path)),
            "utf-8-sig" if name == "utf-8" else name,
            "makeway.nul",
            newline,
        )
    except LookupError:
        raise RequestError(f"There is no encoding {encoding!r}. Try utf-8 or cp1252.") from None


def checked(text: str, path: Path, file: TextIO, first_line: int) -> str:
    if "\0" in text:
        line = first_line + text.count("\n", 0, text.index("\0"))
        raise RequestError(
            f"{path}, line {line} is not {file.encoding.removesuffix('-sig')} text. "
            "Save the file again as UTF-8, or name its encoding with --encoding."
        )
    return text


def lines_of(path: Path, encoding: str, newline: str | None = None) -> Iterator[str]:
    with open_text(path, encoding, newline) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_ROW_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_ROW_CHARACTERS:
                raise RequestError(
                    f"{path}, line {number}: over {MAX_ROW_CHARACTERS:,} characters."
                )
            yield checked(line, path, file, number)
