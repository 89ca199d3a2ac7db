"""Fill a prompt's `{column}` placeholders from a row. All other braces stay as they were typed."""

import re
from difflib import get_close_matches

from makeway.errors import RequestError
from makeway.tables.cells import Cell, as_text, is_blank, plain_name, why_unreadable

_BRACED = re.compile(r"\{([^{}\n]+)\}")
_LIKE_A_NAME = re.compile(r"\s*[^\W\d][\w .-]*")
_UNIT = r' [(\[][^"]{1,30}[)\]]|\([$€£%]\)|[$€£#%?*]'
_DECORATED = re.compile(rf"[$€£#% ]{{0,4}}[^\W\d][\w .'&-]{{0,200}}({_UNIT}) {{0,4}}")
"""This matches a column's name with a unit or a symbol, such as `Price ($)`."""


def names_in(template: str) -> set[str]:
    return {plain_name(name) for name in _BRACED.findall(template)}


def find_column(name: str, columns: list[str]) -> int | None:
    """Return the index of the column with this name, preferring an exact match, or `None`."""
    exact = [index for index, column in enumerate(columns) if column == name]
    found = exact or [
        i for i, column in enumerate(columns) if plain_name(column) == plain_name(name)
    ]
    if len(found) > 1:
        numbers = " and ".join(str(index + 1) for index in found)
        raise RequestError(f"Columns {numbers} are both called {name!r}. Rename one.")
    return found[0] if found else None


def column_named(name: str, columns: list[str]) -> int:
    if (column := find_column(name, columns)) is None:
        raise _no_such_column(name, columns)
    return column


def _no_such_column(name: str, columns: list[str]) -> RequestError:
    close = get_close_matches(name, columns, n=1)
    hint = f" Did you mean {{{close[0]}}}?" if close else ""
    return RequestError(
        f"There is no column {name!r}. The columns are: {', '.join(columns)}.{hint}"
    )


def check_spelling(template: str, columns: list[str]) -> None:
    """Refuse a placeholder such as `{Price ($)}` that is no column, but seems meant as one.

    This check is stricter than `RowTemplate`, which must go on accepting the prompts of stored
    jobs.
    """
    bare = [_bare(column) for column in columns]
    for name in _BRACED.findall(re.sub(r"\{\{[^{}]*\}\}", "", template)):
        if find_column(name, columns) is None and _DECORATED.fullmatch(name):
            has_alike = any(_DECORATED.fullmatch(column) for column in columns)
            if has_alike or get_close_matches(_bare(name), bare, cutoff=0.75):
                raise _no_such_column(name, columns)


def _bare(name: str) -> str:
    return plain_name(re.sub(r"[(\[].*|[\W_]", "", name))


class RowTemplate:
    """A prompt whose placeholders are bound to a table's columns."""

    def __init__(self, template: str, columns: list[str], *, has_image: bool = False) -> None:
        self._parts: list[str | int] = []
        """The prompt in order: literal text, and the index of each placeholder's column."""
        position = 0
        for match in _BRACED.finditer(template):
            column = find_column(match[1], columns) if match[1].strip() else None
            doubled = template[max(0, match.start() - 1) : match.end() + 1] == f"{{{match[0]}}}"
            if column is not None:
                self._parts += [template[position : match.start()], column]
                position = match.end()
            elif not doubled and _is_meant_as_column(match[1], columns):
                raise _no_such_column(match[1], columns)
        self._parts.append(template[position:])
        self.used = sorted({part for part in self._parts if isinstance(part, int)})
        if not (self.used or has_image):
            choices = ", ".join(f"{{{column}}}" for column in columns if column)
            raise RequestError(f"The prompt names no column. Put one of these in it: {choices}.")

    @property
    def frame(self) -> tuple[str, str]:
        """The words before the first placeholder, and the words after the last."""
        return (str(self._parts[0]), str(self._parts[-1])) if self.used else ("", "")

    @property
    def is_one_cell(self) -> bool:
        return sum(isinstance(part, int) for part in self._parts) == 1

    def within_frame(self, filled: str) -> str:
        """Return a filled-in prompt without the template's opening and closing words."""
        before, after = self.frame
        return filled.removeprefix(before).removesuffix(after)

    def has_nothing_to_ask(self, cells: list[Cell]) -> bool:
        return bool(self.used) and all(is_blank(cells[column]) for column in self.used)

    def fault(self, cells: list[Cell]) -> str | None:
        """Return why a document that the prompt needs can't be read, or `None`."""
        return next(filter(None, (why_unreadable(cells[column]) for column in self.used)), None)

    def fill(self, cells: list[Cell]) -> str:
        return "".join(
            part if isinstance(part, str) else _for_prompt(cells[part]) for part in self._parts
        )


def _is_meant_as_column(text: str, columns: list[str]) -> bool:
    is_close = '"' not in text and get_close_matches(text, columns, cutoff=0.8)
    return bool(is_close or _LIKE_A_NAME.fullmatch(text))


def _for_prompt(cell: Cell) -> str:
    """Return a cell's text with uniform line ends, so that they can't change the answer."""
    return as_text(cell).replace("\r\n", "\n").replace("\r", "\n")
