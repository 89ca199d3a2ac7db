"""Read a folder of documents, or one document, as a table with a row for each.

A document that can't be read becomes a row that fails, so it doesn't hold up the others.
"""

import json
import os
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from makeway.documents.process import ReaderEndedError
from makeway.documents.read import text_of
from makeway.errors import RequestError
from makeway.tables.assumptions import Assumptions
from makeway.tables.cells import MAX_ROW_CHARACTERS, Cell, Row, Table, ended_its_reader, unreadable
from makeway.tables.encoding import detect_encoding, lines_of
from makeway.tables.extras import require_extra

_TRANSCRIPTS = (".vtt", ".srt")
DOCUMENTS = (".pdf", ".docx", ".html", ".htm", ".xhtml", ".eml", *_TRANSCRIPTS)
PICTURES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".tif", ".tiff")
_TEXTS = (".txt", ".text", ".md", ".markdown", ".rst")
_MOST_CHARACTERS = MAX_ROW_CHARACTERS // 2


def read_documents(
    path: Path, wanted: set[str], encoding: str | None, assumptions: Assumptions
) -> Table:
    folder = path if path.is_dir() else path.parent
    files = _files_in(path, wanted, assumptions) if path.is_dir() else [path]
    for kind in {file.suffix.lower() for file in files}:
        require_extra(kind)
    can_be_shown = any(file.suffix.lower() in (".pdf", *PICTURES) for file in files)
    has_pictures = can_be_shown and ("text" in wanted or _is_for_looking(files, wanted))
    # Rows are read several times, and extracting text is slow, so the first pass saves each row.
    spool = tempfile.TemporaryFile()  # noqa: SIM115

    def rows() -> Iterator[Row]:
        position = 0
        for number, file in enumerate(files, 1):
            spool.seek(position)
            if not (line := spool.readline()):
                cells = [file.relative_to(folder).as_posix(), _text(file, encoding, assumptions)]
                line = json.dumps(cells).encode() + b"\n"
                spool.write(line)
            position += len(line)
            yield number, json.loads(line)

    weakref.finalize(rows, spool.close)
    return Table(
        ["file", "text"],
        rows,
        assumptions,
        unit="file",
        has_documents=True,
        has_pictures=has_pictures,
    )


def _files_in(folder: Path, wanted: set[str], assumptions: Assumptions) -> list[Path]:
    """Return the files of a folder and its subfolders that become rows, sorted.

    These are either the texts and documents, or the PDFs and pictures. Hidden files, and those that
    Word makes while a document is open, don't count. Links to folders are followed after all real
    folders, and no folder is read twice.
    """

    def refuse(error: OSError) -> None:
        raise RequestError(f"Can't read {error.filename}: {error.strerror}.")

    found: list[Path] = []
    seen: set[Path] = set()
    roots = [folder]  # The loop appends the links that it finds, and so walks them last.
    for parent, folders, names in chain.from_iterable(os.walk(r, onerror=refuse) for r in roots):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for link in filter(Path.is_symlink, (Path(parent, name) for name in folders)):
            if folder.resolve().is_relative_to(link.resolve()):
                assumptions.add(f"that the link {link} to a folder around it is not to be followed")
            else:
                roots.append(link)
        found += (Path(parent, name) for name in names if not name.startswith((".", "~$")))
    kinds = [_TEXTS + DOCUMENTS, (".pdf", *PICTURES)]
    if _is_for_looking(found, wanted):
        kinds.reverse()
    each_kind = ([f for f in found if f.suffix.lower() in kind and f.is_file()] for kind in kinds)
    if not (files := next(filter(None, each_kind), None)):
        endings = ", ".join(_TEXTS + DOCUMENTS + PICTURES)
        raise RequestError(f"{folder} has no files that end in {endings}.")
    others = Counter(
        file.suffix.lower() or "without an extension" for file in set(found) - set(files)
    )
    if others:
        counts = ", ".join(f"{count:,} {kind}" for kind, count in sorted(others.items()))
        assumptions.add(f"that other files are no rows: {counts}")
    return sorted(files)


def _is_for_looking(files: list[Path], wanted: set[str]) -> bool:
    """Return whether the prompt's columns suggest showing the files as images, not as text."""
    has_pictures = any(file.suffix.lower() in PICTURES for file in files)
    return "text" not in wanted and (has_pictures or "file" not in wanted)


def _text(file: Path, encoding: str | None, assumptions: Assumptions) -> Cell:
    """Return the cell with a file's text, or with the reason why it can't be read."""
    kind = file.suffix.lower()
    if kind in PICTURES:
        return unreadable(f"{file.name} is a picture, and has no text.")
    try:
        if kind in _TRANSCRIPTS:
            from makeway.tables.transcripts import spoken_text  # It needs an extra.

            text = spoken_text(_plain_text(file, encoding, assumptions), kind)
        elif kind in DOCUMENTS:
            text = text_of(file, most_characters=_MOST_CHARACTERS).strip(" \t\r\n")
        else:
            whole = _plain_text(file, encoding, assumptions)
            text = whole.strip()
            # Keep the form feeds of blank first pages, so that other pages keep their numbers.
            text = "\f" * whole.count("\f", 0, whole.find(text)) + text
    except ReaderEndedError as error:
        return ended_its_reader(str(error))
    except RequestError as error:
        return unreadable(str(error))
    except (OSError, ValueError, LookupError) as error:
        return unreadable(f"Can't read {file.name}: {str(error).rstrip('.')}.")
    if not text.strip() and kind == ".pdf":
        return unreadable(f"{file.name} has no text. It may be a scan.")
    return text


def _plain_text(file: Path, given: str | None, assumptions: Assumptions) -> str:
    encoding = given or detect_encoding(file)
    if not (given or encoding.startswith("utf")):
        assumptions.add(f"the encoding {encoding} for some files", "--encoding")
    lines, size = [], 0
    for line in lines_of(file, encoding):
        if (size := size + len(line)) > _MOST_CHARACTERS:
            raise RequestError(f"{file.name} has over {_MOST_CHARACTERS:,} characters.")
        lines.append(line)
    return "".join(lines)
