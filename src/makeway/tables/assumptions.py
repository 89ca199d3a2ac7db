"""Hold what the user said about a file, and what a reader had to assume instead.

Nothing is assumed silently: each assumption is shown with the option that overrides it.
"""

from dataclasses import dataclass, field

from makeway.declared import option
from makeway.errors import OptionError

_MOST_LINES = 5


@dataclass(frozen=True)
class ReadOptions:
    sheet: str | None = option("Which sheet of a workbook.")
    encoding: str | None = option("The input's encoding, such as cp1252.", max_length=40)
    separator: str | None = option("Between the input's cells: one character, or tab.")
    header_row: int | None = option(
        "The input's line or row with the names. 0: column_1 and so on.", ge=0, lt=2**31
    )

    def __post_init__(self) -> None:
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        elif self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            message = "{separator} is one character other than a quote, or tab, not {given!r}."
            raise OptionError(message, given=self.separator)


@dataclass
class Assumptions:
    """What a reader assumed. Assumptions about single rows are complete only after all are read."""

    _made: dict[str, str] = field(default_factory=dict)
    _lines: dict[str, dict[int, None]] = field(default_factory=dict)

    def add(self, what: str, flag: str = "") -> None:
        """Note an assumption, with the flag that overrides it."""
        self._made[what] = flag

    def add_line(self, what: str, line: int) -> None:
        """Note that an assumption applies to this line. Only the first few lines are kept."""
        lines = self._lines.setdefault(what, {})
        if len(lines) <= _MOST_LINES:
            lines[line] = None

    def sentence(self, *, with_options: bool) -> str | None:
        parts = [
            f"{what} ({flag})" if flag and with_options else what
            for what, flag in self._made.items()
        ]
        for what, lines in self._lines.items():
            listed = ", ".join(map(str, list(lines)[:_MOST_LINES]))
            more = " and more" if len(lines) > _MOST_LINES else ""
            noun = "lines" if len(lines) > 1 else "line"
            parts.append(f"{what} {noun} {listed}{more}")
        return f"Assumed: {'; '.join(parts)}." if parts else None
