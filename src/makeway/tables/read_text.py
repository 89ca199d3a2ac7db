"""Read CSV, TSV and plain lines.

Each separator is tried. The best one shows the wanted columns, gives rows of equal width, and skips
the fewest lines above the header. A tie between two separators is an error.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from makeway.errors import OptionError, RequestError
from makeway.tables import header as headers
from makeway.tables.assumptions import Assumptions, ReadOptions
from makeway.tables.cells import MAX_ROW_CHARACTERS, Row, Table, no_rows
from makeway.tables.compression import kind_of
from makeway.tables.encoding import lines_of

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_USUAL = {".csv": ",", ".tsv": "\t"}


def read_lines(path: Path, encoding: str, assumptions: Assumptions) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in enumerate(lines_of(path, encoding), 1):
            if line.strip():
                yield number, [line.removesuffix("\n")]

    return Table(["text"], rows, assumptions)


def read_text(
    path: Path, encoding: str, wanted: set[str], options: ReadOptions, assumptions: Assumptions
) -> Table:
    """Read a text file as a table.

    A file not named .csv or .tsv is read as plain lines, unless it clearly is a table, or the
    options or the prompt's columns say so.
    """
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    usual = _USUAL.get(kind_of(path))
    declared = re.fullmatch(r'"?sep=(.)"?\n', next(lines_of(path, encoding), ""))
    given = options.separator or (declared[1] if declared else None)
    candidates = given or dict.fromkeys([usual or "\t", *_SEPARATORS])
    readings = [
        _reading(_Dialect(path, encoding, each, bool(declared)), wanted, options.header_row)
        for each in candidates
    ]
    best, *others = sorted(readings, key=lambda each: each.score, reverse=True)
    is_asked_for_table = (
        usual or given or options.header_row is not None or wanted - {"text", "prompt"}
    )
    if not (is_asked_for_table or best.is_clearly_a_table(wanted)):
        return read_lines(path, encoding, assumptions)
    separator, width = best.dialect.separator, len(best.header[1])
    if others and others[0].score == best.score and width > 1:
        both = " or at ".join(_SEPARATORS[each.dialect.separator] for each in (best, others[0]))
        raise OptionError(
            "{path} can be split at {both}. Say which with {separator}.", path=path, both=both
        )
    if not given and separator != usual:
        how = f"{_SEPARATORS[separator]} between cells" if width > 1 else "a single column"
        assumptions.add(how, "--separator")
    headers.note_title(assumptions, "line", best.above, best.header)
    dialect = best.dialect
    if separator == "\t" and _has_bare_quotes(dialect, best.header):
        dialect = replace(dialect, quoted=False)
        assumptions.add("that quotes are part of the text")
    return Table(
        best.header[1],
        lambda: _body(dialect, best.header, assumptions),
        assumptions,
        delimited=True,
    )


@dataclass(frozen=True)
class _Dialect:
    """One way to split a file into cells."""

    path: Path
    encoding: str
    separator: str
    is_declared: bool
    """Whether the first line is Excel's declaration of the separator, such as `sep=;`."""
    spaced: bool = False
    """Whether spaces after a separator are skipped."""
    quoted: bool = True

    def records(self, *, strict: bool = True) -> Iterator[Row]:
        reader = csv.reader(
            lines_of(self.path, self.encoding, newline=""),
            delimiter=self.separator,
            skipinitialspace=self.spaced,
            strict=strict,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
        )
        line = 1
        try:
            for cells in reader:
                if not (self.is_declared and line == 1):
                    yield line, list(cells)
                line = reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise RequestError(
                    f"{self.path}, line {line}: a quote is misplaced or never closed ({error}). "
                    'Within a quoted cell, write a quote as "".'
                ) from None


@dataclass(frozen=True)
class _Reading:
    """The first rows of a file as one dialect splits them, around the header that was found."""

    dialect: _Dialect
    above: list[Row]
    header: Row
    below: list[Row]
    matches: int

    @property
    def is_prose(self) -> bool:
        return headers.is_prose(self.header[1])

    @property
    def is_even(self) -> bool:
        return all(len(cells) == len(self.header[1]) for _, cells in self.below)

    @property
    def score(self) -> tuple[int, ...]:
        """How plausible this reading is. Higher is better, and earlier items count for more."""
        width = len(self.header[1])
        fits = all(headers.extent(cells) <= width for _, cells in self.below)
        # A header that splits where no row does is one name with a comma in it, or a title.
        is_split = width > 1 and (not self.below or any(len(row) > 1 for _, row in self.below))
        by_tabs = is_split and self.dialect.separator == "\t"
        skipped = len(self.above)
        return (
            self.matches,
            is_split,
            self.is_even,
            fits,
            -skipped,
            by_tabs,
            not self.is_prose,
            width,
        )

    def is_clearly_a_table(self, wanted: set[str]) -> bool:
        if len(self.header[1]) < 2 or not self.below or self.is_prose:
            return False
        return bool(self.matches) if wanted else self.is_even and headers.are_names(self.header[1])


def _reading(dialect: _Dialect, wanted: set[str], header_row: int | None) -> _Reading:
    above: list[Row] = []
    if header_row is None:
        top = headers.sample(dialect.records(strict=False))
        if not top:
            raise no_rows(dialect.path)
        index = headers.find_header(top, wanted)
        above, header, below = top[:index], top[index], top[index + 1 :]
    else:
        where = f"{dialect.path}, line"
        header, below = headers.given_header(dialect.records(strict=False), header_row, where)
    if not dialect.spaced and _has_spaces_before_quotes(dialect, [header, *below]):
        return _reading(replace(dialect, spaced=True), wanted, header_row)
    return _Reading(dialect, above, header, below, headers.matches(header[1], wanted))


def _has_spaces_before_quotes(dialect: _Dialect, rows: list[Row]) -> bool:
    """Detect rows like `1, "Cheap, but loud"`, where standard CSV would take the quotes as text."""
    if not any(re.match(' +"', cell) for _, cells in rows for cell in cells):
        return False
    opening = re.compile(f'{re.escape(dialect.separator)} +"')
    lines = islice(lines_of(dialect.path, dialect.encoding), rows[-1][0])
    return any(map(opening.search, lines))


def _has_bare_quotes(dialect: _Dialect, header: Row) -> bool:
    """Return whether the quotes in a tab-separated file are plain text.

    Spreadsheets quote cells in such files, but most other programs leave quotes as they are.
    """
    with suppress(RequestError):
        if not any(_holds_rows(cells, "\t") for _, cells in dialect.records()):
            return False
    # Quotes are text only if every line is then a whole row. Otherwise one quote is misplaced.
    lines = replace(dialect, quoted=False).records()
    return all(len(cells) in (0, len(header[1])) for number, cells in lines if number > header[0])


def _holds_rows(cells: list[str], separator: str) -> bool:
    """Return whether each line of a record would be a whole row, as when two stray quotes meet."""
    text = separator.join(cells)
    if len(cells) < 2 or not ("\n" in text or "\r" in text):
        return False
    return all(line.count(separator) == len(cells) - 1 for line in re.split("[\r\n]+", text))


def _body(dialect: _Dialect, header: Row, assumptions: Assumptions) -> Iterator[Row]:
    start, width = header[0], len(header[1])
    for number, cells in dialect.records():
        if number <= start or not any(map(str.strip, cells)):
            continue
        if headers.filled(cells[width:]):
            raise OptionError(
                "{place} has {count} cells, but the header has {width}. Name every column, and put "
                "quotes around text that holds the separator. "
                "See also {separator} and {header_row}.",
                place=f"{dialect.path}, line {number}",
                count=len(cells),
                width=width,
            )
        if len(cells) < width:
            assumptions.add_line("empty cells at the end of the short", number)
        if _holds_rows(cells, dialect.separator):
            assumptions.add_line("that a quote joins several lines into one row, from", number)
        yield number, cells[:width] + [""] * (width - len(cells))
