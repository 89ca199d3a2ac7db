"""Tell which rows meet a job's `--where` conditions."""

from collections import defaultdict

from makeway.errors import OptionError
from makeway.tables.cells import Cell, is_blank
from makeway.tables.template import column_named, find_column
from makeway.tables.values import meaning


class Where:
    """A filter that admits a row if each column with conditions meets one of them.

    Values are compared without regard to case and spaces.
    """

    def __init__(self, conditions: list[str], columns: list[str]) -> None:
        self._allowed = defaultdict[int, set[object]](set)
        for condition in conditions:
            name, value = _split(condition, columns)
            if name.endswith(("!", "<", ">")) and find_column(name, columns) is None:
                raise OptionError(
                    "{where} compares only with =, unlike {given!r}.", given=condition
                )
            self._allowed[column_named(name, columns)].add(_key(value))

    @property
    def columns(self) -> list[int]:
        return list(self._allowed)

    def admits(self, cells: list[Cell]) -> bool:
        return all(_key(cells[column]) in allowed for column, allowed in self._allowed.items())


def _split(condition: str, columns: list[str]) -> tuple[str, str]:
    """Split `COLUMN=VALUE`. Both the column's name and the value may contain an equals sign."""
    parts = condition.split("=")
    splits = [("=".join(parts[:cut]), "=".join(parts[cut:])) for cut in range(1, len(parts))]
    if not splits:
        raise OptionError("{where} takes COLUMN=VALUE, not {given!r}.", given=condition)
    return next(
        (split for split in splits if find_column(split[0], columns) is not None), splits[0]
    )


def _key(cell: Cell) -> object:
    return None if is_blank(cell) else meaning(cell)
