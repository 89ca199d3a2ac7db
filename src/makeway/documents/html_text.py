"""Extract the text that a web page shows. Only the child process may import this module.

The page is read as a stream of tags. Libraries that build a tree drop what follows many unclosed
tags or the page's end.
"""

import re
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path

import chardet
from w3lib.encoding import html_to_unicode

_UNSEEN = {"script", "style", "template", "title"}
_INLINE = {
    *("a", "abbr", "b", "bdi", "bdo", "big", "cite", "code", "data", "del", "dfn", "em", "font"),
    *("i", "img", "ins", "kbd", "mark", "nobr", "q", "s", "samp", "small", "span", "strike"),
    *("strong", "sub", "sup", "time", "tt", "u", "var", "wbr"),
}
_SET_APART = {"td": "\t", "th": "\t", **dict.fromkeys(["input", "label", "select", "option"], " ")}
"""The separator that each of these tags inserts. Any other tag that is not inline begins a line."""
_WITHOUT_A_SHOWN_VALUE = ("hidden", "password", "submit", "reset", "button", "image", "file")


def texts(path: Path) -> Iterator[str]:
    yield text_of_markup(decoded(path.read_bytes()))


def decoded(content: bytes, charset: str | None = None) -> str:
    """Decode as a browser does: by `charset`, by the page's declared charset, or by a guess."""
    header = f"text/html; charset={charset}" if charset else None
    return html_to_unicode(
        header, content, auto_detect_fun=lambda data: chardet.detect(data)["encoding"]
    )[1]


def text_of_markup(markup: str) -> str:
    parser = _Parser()
    parser.feed(markup)
    parser.close()
    lines = (
        "\t".join(" ".join(cell.split()) for cell in line.split("\t"))
        for line in "".join(parser.parts).split("\n")
    )
    return "\n".join(line.strip("\t") for line in lines if line.strip())


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts = [""]
        self._unseen_until: tuple[str, ...] = ()
        """Within an element that is not shown, the end tags that end that element."""
        self._is_preformatted = self._is_raised = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag == "option":
            self.handle_endtag("option")  # An option's end tag may be left out.
        if tag not in _INLINE:
            self.parts.append(_SET_APART.get(tag, "\n"))
        if tag in _UNSEEN or (tag == "option" and "selected" not in attributes):
            self._unseen_until = self._unseen_until or (
                (tag, "select") if tag == "option" else (tag,)
            )
        self._is_preformatted |= tag in ("pre", "textarea")
        self._is_raised = tag == "sup"
        if tag == "input" and (kind := attributes.get("type")) not in _WITHOUT_A_SHOWN_VALUE:
            tick = "[x]" if "checked" in attributes else "[ ]"
            shown = tick if kind in ("checkbox", "radio") else attributes.get("value") or ""
            self.handle_data(f"{shown} ")

    def handle_endtag(self, tag: str) -> None:
        if tag in self._unseen_until:
            self._unseen_until = ()
        self._is_preformatted &= tag not in ("pre", "textarea")
        if tag and tag not in _INLINE:
            self.parts.append(" " if tag in _SET_APART else "\n")

    def handle_data(self, data: str) -> None:
        if not self._unseen_until:
            # Raised digits get a caret, so that they don't lengthen the number before them.
            caret = "^" if self._is_raised and data[:1].isdigit() else ""
            self.parts.append(
                caret + (data if self._is_preformatted else re.sub(r"\s+", " ", data))
            )
        self._is_raised = False
