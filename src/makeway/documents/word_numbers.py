"""Count a Word file's numbered paragraphs as Word does, to give each the number that Word shows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from docx.oxml.ns import qn

_LEVELS = 9
_LONGEST_CHAIN_OF_STYLES = 20
_LARGEST_IN_LETTERS = 3999
_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}


def setting(element: Any, *names: str, present: str = "") -> str:
    """Return the value of the descendant with this path of names, or else an empty text."""
    found = None if element is None else element.find("/".join(qn(f"w:{each}") for each in names))
    return "" if found is None else str(found.get(qn("w:val"), present))


def _by_id(parents: list[Any], name: str, key: str) -> dict[str, Any]:
    children = (
        child for each in parents if each is not None for child in each.findall(qn(f"w:{name}"))
    )
    return {child.get(qn(f"w:{key}")): child for child in children}


class Numbering:
    def __init__(self, numbering: list[Any], styles: list[Any]) -> None:
        self._definitions = _by_id(numbering, "abstractNum", "abstractNumId")
        self._lists = _by_id(numbering, "num", "numId")
        self._styles = _by_id(styles, "style", "styleId")
        self._counts = defaultdict[Any, dict[int, int]](dict)
        """Each level's last number. Lists with one definition share their counts."""
        self._begun: set[tuple[str, int]] = set()

    def label_of(self, paragraph: Any) -> str:
        """Return the number or bullet of the next paragraph, with a space, or an empty text."""
        holders = list(self._with_its_styles(paragraph))
        list_id = _first(holders, "numId")
        if (definition := self._definition_of(list_id)) is None:
            return ""
        overrides = _by_id([self._lists[list_id]], "lvlOverride", "ilvl")
        levels = _by_id([definition, *overrides.values()], "lvl", "ilvl")
        style = setting(paragraph, "pPr", "pStyle")
        of_style = (
            at
            for at, candidate in levels.items()
            if style and setting(candidate, "pStyle") == style
        )
        depth = int(
            _first(holders[:1], "ilvl") or next(of_style, "") or _first(holders, "ilvl") or 0
        )
        if (level := levels.get(str(depth))) is None:
            return ""
        if setting(level, "numFmt") == "bullet":
            return "• "
        counts = self._counts[definition]
        restart = setting(overrides.get(str(depth)), "startOverride")
        if restart and (list_id, depth) not in self._begun:
            counts[depth] = int(restart) - 1
        self._begun.add((list_id, depth))
        _advance(counts, depth, levels)
        return f"{label} " if (label := _label(level, counts, levels)) else ""

    def _with_its_styles(self, paragraph: Any) -> Iterator[Any]:
        yield paragraph
        style = self._styles.get(setting(paragraph, "pPr", "pStyle"))
        for _ in range(_LONGEST_CHAIN_OF_STYLES):
            if style is None:
                return
            yield style
            style = self._styles.get(setting(style, "basedOn"))

    def _definition_of(self, list_id: str) -> Any:
        """Return a list's definition, following its link to a list style if it has one."""
        definition = self._definitions.get(setting(self._lists.get(list_id), "abstractNumId"))
        if (style := self._styles.get(setting(definition, "numStyleLink"))) is None:
            return definition
        linked = self._lists.get(_first([style], "numId"))
        return self._definitions.get(setting(linked, "abstractNumId"))


def _first(holders: list[Any], name: str) -> str:
    return next(filter(None, (setting(each, "pPr", "numPr", name) for each in holders)), "")


def _advance(counts: dict[int, int], depth: int, levels: dict[str, Any]) -> None:
    """Count a paragraph at `depth`. Skipped levels show their first number, deeper ones restart."""
    for at in range(_LEVELS):
        level = levels.get(str(at))
        start = int(setting(level, "start") or 0)
        if at < depth:
            counts.setdefault(at, start)
        elif at == depth:
            counts[at] = counts.get(at, start - 1) + 1
        elif depth < int(setting(level, "lvlRestart") or at):
            counts.pop(at, None)


def _label(level: Any, counts: dict[int, int], levels: dict[str, Any]) -> str:
    is_all_digits = setting(level, "isLgl", present="1") in ("1", "true", "on")

    def number(match: re.Match[str]) -> str:
        at = int(match[1]) - 1
        form = "" if is_all_digits else setting(levels.get(str(at)), "numFmt")
        return _formatted(counts.get(at, 0), form)

    return re.sub("%([1-9])", number, setting(level, "lvlText"))


def _formatted(number: int, form: str) -> str:
    """Write a number in one of Word's formats. Others, such as Chinese numerals, become digits."""
    if form == "none":
        return ""
    if not (form.endswith(("Letter", "Roman")) and 0 < number <= _LARGEST_IN_LETTERS):
        return f"{number:02}" if form == "decimalZero" else str(number)
    repeats, letter = divmod(number - 1, 26)
    spelling = chr(ord("a") + letter) * (repeats + 1) if form.endswith("Letter") else _roman(number)
    return spelling.upper() if form.startswith("upper") else spelling


def _roman(number: int) -> str:
    spelling = ""
    for letters, worth in _ROMAN.items():
        count, number = divmod(number, worth)
        spelling += letters * count
    return spelling
