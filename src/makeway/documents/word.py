"""Extract a Word file's text. Only the child process may import this module."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import docx

from makeway.errors import RequestError

_MOST_UNPACKED = 256 * 2**20


def texts(path: Path) -> Iterator[str]:
    """Give the text of each paragraph, and of each row of a table."""
    with ZipFile(path) as archive:
        if sum(each.file_size for each in archive.infolist()) > _MOST_UNPACKED:
            raise RequestError(f"{path.name} unpacks to over {_MOST_UNPACKED >> 20} MiB.")
    return _blocks(docx.Document(str(path)).element.body, "\n")


def _blocks(element: Any, ending: str) -> Iterator[str]:
    """python-docx's own text leaves out form fields and tracked insertions."""
    for child in element:
        match str(child.tag).rpartition("}")[2]:
            case "r":
                yield child.text
            case "p":
                yield "".join(_blocks(child, ending)) + ending
            case "tr":
                yield "".join(_blocks(child, " ")).removesuffix("\t") + ending
            case "tc":
                yield "".join(_blocks(child, " ")).strip() + "\t"
            case "del" | "moveFrom":
                pass
            case _:
                yield from _blocks(child, ending)
