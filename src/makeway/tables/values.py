"""Tell when two values mean the same, though they are written differently."""

import json
import math
import re
from decimal import Decimal

from makeway.tables.cells import Cell, as_value, is_blank, label_text, plain_name

NULL = "null"
"""The name that stands for a missing value among a field's answers."""

_CURRENCIES = "$£¥€₹₩ "
_AMOUNT = re.compile(r"([-+]?)([\d.,' ]+(?:[eE][-+]?\d{1,3})?)")
_PLAIN = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,' ]\d{3})+(\.\d+)?")
_DECIMAL_COMMA = re.compile(r"(\d+|[1-9]\d{0,2}([.' ]\d{3})+),\d+")
_CODE = re.compile(r"0\d+|\d+[eE]\d+")
"""Text such as 007 or 12E5 is more often a code than a number."""
_LONGEST_NUMBER = 100
_MIDNIGHT = re.compile(r"^(\d{4}-\d\d-\d\d)[ t]00:00:00$")


def is_number(cell: Cell) -> bool:
    value = as_value(cell)
    return isinstance(value, int | float) and not isinstance(value, bool)


def number_text(cell: Cell, *, is_expected: bool = False) -> str | None:
    """Return the canonical text of the number in the cell, or `None` if it holds no number.

    Where a number `is_expected`, currency symbols and leading zeros are ignored.
    """
    text = " ".join(label_text(cell).split()).replace("\N{MINUS SIGN}", "-")
    if is_expected:
        text = re.sub(f"^-[{_CURRENCIES}]+", "-", text.strip(_CURRENCIES))
    if len(text) > _LONGEST_NUMBER or not (amount := _AMOUNT.fullmatch(text)):
        return None
    sign, digits = amount.groups()
    if _GROUPED.fullmatch(digits):
        digits = re.sub("[,' ]", "", digits)
    elif _DECIMAL_COMMA.fullmatch(digits):
        digits = re.sub("[.' ]", "", digits).replace(",", ".")
    if not _PLAIN.fullmatch(digits) or (_CODE.fullmatch(digits) and not is_expected):
        return None
    number = Decimal(sign + digits)
    if not math.isfinite(number):
        return None
    # A float's last digits are noise, as in the 0.30000000000000004 of a sheet's formula.
    return str(int(number)) if number == int(number) else f"{float(number):.15g}"


def meaning(cell: Cell) -> str:
    """Return a canonical text, which is the same for cells that mean the same value."""
    if is_blank(cell):
        return NULL
    value = _parsed(as_value(cell))
    if isinstance(value, list):
        return json.dumps(sorted({meaning(each) for each in value}))
    if isinstance(value, dict):
        return json.dumps({key: meaning(each) for key, each in value.items()}, sort_keys=True)
    if (number := number_text(value)) is not None:
        return number
    # A sheet holds a date as its midnight.
    return _MIDNIGHT.sub(r"\1", plain_name(label_text(value)))


def _parsed(value: Cell) -> Cell:
    """Parse a value that is the JSON text of an object, which is how a CSV file holds one."""
    if not (isinstance(value, str) and value.lstrip().startswith("{")):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value
