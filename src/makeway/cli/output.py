"""Write for the user: messages go to stderr, so that stdout holds only results."""

import re
import sys

_TERMINAL_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Remove control characters, so that a model's or a file's text can't drive the terminal."""
    return _TERMINAL_CONTROLS.sub("", text)


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(printable("  ".join(map(str.ljust, row, widths)).rstrip()))


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)
