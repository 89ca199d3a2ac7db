"""Read the one number or amount that a quote has, with its sign and a word such as "million"."""

import math
import re
from contextlib import suppress
from decimal import Decimal

from babel.numbers import NumberFormatError, parse_decimal
from text_to_num import alpha2digit

from makeway.extraction.readings import Convention, Reading
from makeway.extraction.runs import Span, as_quoted

_SPACES = "' ’\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
DIGITS = re.compile(
    rf"\d{{1,3}}(?:[{_SPACES}]\d{{3}})+(?:[.,]\d+)?(?![.,]?\d)"
    r"|(?:\d+(?:[.,]\d+)*|(?<![\w.])\.\d+)(?:[eE][-+]\d{1,2}\b)?"
)
_CURRENCY = r"(?:[A-Z]{0,2}[$£¥€₹₩₽₺]|\b(?:USD|EUR|GBP|JPY|CHF|INR|CAD|AUD|CNY|Rs\.?))"
_MINUS = r"(?:(?<![\w%)-])[-−–]|\b[Mm]inus )"
_BEFORE = re.compile(rf"(?P<minus>{_MINUS})?(?P<currency>{_CURRENCY}\s?(?P<late>[-−])?)?\Z")
_AFTER = re.compile(rf"\s?(?:{_CURRENCY}|[Ee]uros?\b)")
_WITH_A_DECIMAL_POINT = re.compile(r"(?<!R)\$|[£¥₹₩]|USD|GBP|JPY|INR|Rs")
_POWERS = {
    **dict.fromkeys(["hundred"], 2),
    **dict.fromkeys(["k", "thousand", "tsd", "tausend", "mille"], 3),
    **dict.fromkeys(["万"], 4),
    **dict.fromkeys(["lakh", "lakhs"], 5),
    **dict.fromkeys(["m", "mm", "mn", "mio", "million", "millions", "millionen", "millones"], 6),
    **dict.fromkeys(["crore", "crores"], 7),
    **dict.fromkeys(["亿", "億"], 8),
    **dict.fromkeys(["b", "bn", "mrd", "billion", "milliard", "milliards", "milliarden"], 9),
    **dict.fromkeys(["trillion"], 12),
}
_SCALE = re.compile(rf"(?i)\s?((?:{'|'.join(_POWERS)})\b|[万亿億])")
_ALSO_UNITS = ("m", "mm", "b")
"""These count as a scale only in an amount of money."""
_FRACTION = re.compile(r"(?i)\b(half|halves|quarters?|thirds?|dozens?)\b|[¼-¾⅐-⅞]")
_SPELT_LANGUAGES = ("en", "de", "fr", "es", "it", "pt", "nl")
_LOCALES: dict[Convention, tuple[str, ...]] = {
    "a decimal point": ("en", "en_IN"),
    "a decimal comma": ("de",),
}
_LONGEST, _CONTEXT = 40, 12


def read_number(text: str, span: Span, language: str | None, *, is_whole: bool) -> Reading | None:
    if _FRACTION.search(text, span.start, span.end + 1):
        return None
    found = list(DIGITS.finditer(text, *span))
    if not found:
        language = language if language in _SPELT_LANGUAGES else "en"
        in_digits = alpha2digit(as_quoted(text[span.start : span.end]), str(language), threshold=0)
        if not DIGITS.search(in_digits):
            return None
        reading = read_number(in_digits, Span(0, len(in_digits)), None, is_whole=is_whole)
        return reading and Reading(span, {None: next(iter(reading.values.values()))})
    return _amount(text, found[0], span, is_whole=is_whole) if len(found) == 1 else None


def _amount(text: str, digits: re.Match[str], quote: Span, *, is_whole: bool) -> Reading | None:
    """A sign or a scale belongs to the number even if the quote leaves it out."""
    before = _BEFORE.search(text, max(0, digits.start() - _CONTEXT), digits.start())
    assert before
    scale = _SCALE.match(text, digits.end())
    after = _AFTER.match(text, scale.end() if scale else digits.end())
    currency = before["currency"] or (after[0] if after else "")
    if scale and scale[1].lower() in _ALSO_UNITS and not currency:
        scale = None
    is_negative = before["minus"] or before["late"]
    factor = (-1 if is_negative else 1) * 10 ** (_POWERS[scale[1].lower()] if scale else 0)
    parsed = _parsed(digits[0])
    values = {mark: factor * number for mark, number in parsed.items()}
    values = {m: v for m, v in values.items() if v == int(v) or not is_whole}
    span = Span(
        min(quote.start, before.start()) if is_negative else quote.start,
        max(quote.end, scale.end()) if scale else quote.end,
    )
    has_point = bool(_WITH_A_DECIMAL_POINT.search(currency))
    if len(values) == 2 and has_point and "," in digits[0]:
        del values["a decimal comma"]
    if len(set(values.values())) < 2:
        shows = next(iter(parsed)) if len(parsed) == 1 else None
        return Reading(span, {None: _plain(*set(values.values()))}, shows) if values else None
    is_point_a_separator = "." in digits[0] and currency and not has_point and not scale
    is_comma_a_decimal_mark = "," in digits[0] and scale and not has_point
    marks = reversed(values) if is_point_a_separator or is_comma_a_decimal_mark else values
    return Reading(span, {m: _plain(values[m]) for m in marks}, follows_table=not currency)


def _parsed(digits: str) -> dict[Convention, Decimal]:
    """Return the number under each convention by which it is rightly written."""
    parsed: dict[Convention, Decimal] = {}
    digits = "".join(str(int(each)) if each.isdecimal() else each for each in digits)
    for mark, locales in _LOCALES.items() if len(digits) <= _LONGEST else ():
        grouped = re.sub(f"[{_SPACES}]", "," if mark == "a decimal point" else ".", digits)
        for locale in locales:
            with suppress(NumberFormatError):
                parsed[mark] = parse_decimal(grouped, locale, strict=True)
    return {mark: number for mark, number in parsed.items() if math.isfinite(number)}


def _plain(number: Decimal) -> int | float:
    return int(number) if number == int(number) else float(number)
