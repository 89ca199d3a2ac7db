"""Work out how a text file is encoded."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from makeway.errors import RequestError
from makeway.tables.cells import MAX_ROW_CHARACTERS

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_CHUNK = 2**20
_UNDECODED = re.compile("[\udc80-\udcff]")
_DECODED = re.compile("[^\x00-\x7f\udc80-\udcff]")
_OTHER_SCRIPT = re.compile("[\udc80-\udcff]{6}")


def marked_encoding(start: bytes) -> str | None:
    """The one that a byte order mark names."""
    return next((name for bom, name in _BOMS.items() if start.startswith(bom)), None)


def detect_encoding(path: Path) -> str:
    """Reads the whole file, because one odd byte at its end decides."""
    with path.open("rb") as file:
        start = file.read(4096)
    encoding = marked_encoding(start)
    if encoding is None and start.count(0) > len(start) // 4:
        encoding = "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    encoding = encoding or _utf8_or_windows(path)
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    with path.open("rb") as file:
        while True:
            chunk = file.read(_CHUNK)
            try:
                text = decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError as error:
                line += error.object[: error.start].count(b"\n")
                raise _unreadable(path, line, f"is not valid {error.encoding}") from None
            if "\0" in text:
                line += text.count("\n", 0, text.index("\0"))
                raise _unreadable(path, line, "holds binary data")
            if not chunk:
                return encoding
            line += text.count("\n")


def lines_of(file: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise RequestError(f"{path}, line {number}: over {MAX_ROW_CHARACTERS:,} characters.")
        yield line


def _utf8_or_windows(path: Path) -> str:
    first_bad, bad_bytes, characters, line = 0, 0, 0, 1
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        while text := file.read(_CHUNK):
            if not text.isascii():
                if run := _OTHER_SCRIPT.search(text):
                    line += text.count("\n", 0, run.start())
                    raise _unreadable(path, line, "is neither UTF-8 nor Western European text")
                if not first_bad and (bad := _UNDECODED.search(text)):
                    first_bad = line + text.count("\n", 0, bad.start())
                bad_bytes += len(_UNDECODED.findall(text))
                characters += len(_DECODED.findall(text))
            line += text.count("\n")
    # Now and then, Windows-1252 is valid UTF-8 by accident, as in "Spaß…".
    if first_bad and bad_bytes < 10 * characters:
        raise _unreadable(path, first_bad, "is not UTF-8, though other parts of the file are")
    return "cp1252" if first_bad else "utf-8"


def _unreadable(path: Path, line: int, problem: str) -> RequestError:
    return RequestError(f"{path}, line {line} {problem}. Save the file again as UTF-8 text.")
