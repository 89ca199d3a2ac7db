"""Extract all of a Word file's text. Only the child process may import this module.

python-docx opens the package. The text that python-docx returns leaves out text boxes, notes, form
fields, tracked insertions and automatic numbers, so this module walks the XML.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import docx
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from makeway.documents.word_numbers import Numbering, setting
from makeway.errors import RequestError

_MOST_UNPACKED = 256 * 2**20
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_NOT_SHOWN = {"del", "moveFrom", "pPr", "rPr", "sdtPr"}
_NOTES = {"footnote": "", "endnote": "end "}
"""The kinds of notes, each with the word that tells its marks from those of the other kind."""


def texts(path: Path) -> Iterator[str]:
    """Return the headers, the body, the notes and the footers, a paragraph or a row at a time."""
    with ZipFile(path) as archive:
        if sum(each.file_size for each in archive.infolist()) > _MOST_UNPACKED:
            raise RequestError(f"{path.name} unpacks to over {_MOST_UNPACKED >> 20} MiB.")
    return _Document(docx.Document(str(path))).texts()


class _Document:
    def __init__(self, document: Any) -> None:
        self._document = document
        self._numbering = Numbering(self._parts("numbering"), self._parts("styles"))
        self._marks: dict[str, dict[str, str]] = {kind: {} for kind in _NOTES}
        """For each kind of note, the marks that the text has shown, by the ids of their notes."""
        self._boxes: list[Any] = []
        """The text boxes of the current paragraph, which are read after that paragraph."""

    def texts(self) -> Iterator[str]:
        yield from self._margins("header")
        yield from self._blocks(self._document.element.body, "\n")
        for kind, marks in self._marks.items():
            notes = {
                note.get(qn("w:id")): note for part in self._parts(f"{kind}s") for note in part
            }
            for note_id in [each for each in marks if each in notes]:
                yield f"{marks[note_id]} {''.join(self._blocks(notes[note_id], ' ')).strip()}\n"
        yield from self._margins("footer")

    def _parts(self, kind: str) -> list[Any]:
        links = self._document.part.rels.values()
        matching = (
            each for each in links if each.reltype.endswith(f"/{kind}") and not each.is_external
        )
        return [parse_xml(each.target_part.blob) for each in matching]

    def _margins(self, kind: str) -> Iterator[str]:
        """Return the distinct headers or footers. Several sections often repeat the same one."""
        each_text = ("".join(self._blocks(part, "\n")) for part in self._parts(kind))
        return filter(str.strip, dict.fromkeys(each_text))

    def _blocks(self, element: Any, ending: str) -> Iterator[str]:
        for child in element:
            match name := str(child.tag).rpartition("}")[2]:
                case "p":
                    yield from self._paragraph(child, ending)
                case "tr":
                    yield "".join(self._blocks(child, " ")).removesuffix("\t") + ending
                case "tc":
                    yield "".join(self._blocks(child, " ")).strip() + "\t"
                case "txbxContent":
                    self._boxes.append(child)
                case "AlternateContent":  # The alternatives show the same content.
                    yield from self._blocks(child[:1], ending)
                case _ if name not in _NOT_SHOWN:
                    yield self._inline(name, child)
                    yield from self._blocks(child, ending)

    def _paragraph(self, paragraph: Any, ending: str) -> Iterator[str]:
        outer_boxes, self._boxes = self._boxes, []
        yield (
            self._numbering.label_of(paragraph) + "".join(self._blocks(paragraph, ending)) + ending
        )
        boxes, self._boxes = self._boxes, outer_boxes
        for box in boxes:
            yield from self._blocks(box, ending)

    def _inline(self, name: str, element: Any) -> str:
        if name == "t":
            # Raised digits get a caret, so that they don't lengthen the number before them.
            is_raised = setting(element.getparent(), "rPr", "vertAlign") == "superscript"
            text = str(element.text or "")
            return f"^{text}" if is_raised and text[:1].isdigit() else text
        if (kind := name.removesuffix("Reference")) in _NOTES:
            marks = self._marks[kind]
            return marks.setdefault(element.get(qn("w:id")), f"[{_NOTES[kind]}{len(marks) + 1}]")
        if name == "checkBox":
            state = setting(element, "checked", present="1") or setting(element, "default")
            return "[x] " if state in ("1", "true", "on") else "[ ] "
        if name == "ddList":
            with suppress(IndexError, ValueError):
                chosen = element.findall(qn("w:listEntry"))[int(setting(element, "result") or 0)]
                return str(chosen.get(qn("w:val"), ""))
        return _CHARACTERS.get(name, "")
