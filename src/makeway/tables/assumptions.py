"""What the user said about a file, and what a reader had to assume instead.

Nothing is assumed silently: each assumption is shown with the option that overrides it.
"""

from dataclasses import dataclass, field

_MOST_LINES = 5


@dataclass(frozen=True)
class ReadOptions:
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header_row: int | None = None
    """Counted from 1. With 0 there is none."""


@dataclass
class Assumptions:
    """Those about single rows are complete once all rows were read."""

    _made: dict[str, str] = field(default_factory=dict)
    _lines: dict[str, dict[int, None]] = field(default_factory=dict)

    def add(self, what: str, option: str = "") -> None:
        self._made[what] = option

    def add_line(self, what: str, line: int) -> None:
        lines = self._lines.setdefault(what, {})
        if len(lines) <= _MOST_LINES:
            lines[line] = None

    def sentence(self, *, with_options: bool) -> str | None:
        parts = [
            f"{what} ({option})" if option and with_options else what
            for what, option in self._made.items()
        ]
        for what, lines in self._lines.items():
            listed = ", ".join(map(str, list(lines)[:_MOST_LINES]))
            more = " and more" * (len(lines) > _MOST_LINES)
            parts.append(f"{what} line{'s' * (len(lines) > 1)} {listed}{more}")
        return f"Assumed: {'; '.join(parts)}." if parts else None
