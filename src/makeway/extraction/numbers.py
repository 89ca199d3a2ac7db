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
_MINUS = r"(?:(?<![\w%)-])[-−–]|\b(?:[Mm]inus|[Nn]egative) )"
_BEFORE = re.compile(rf"(?P<minus>{_MINUS})?(?P<currency>{_CURRENCY}\s?(?P<late>[-−])?)?\Z")
_AFTER = re.compile(rf"\s?(?:{_CURRENCY}|[Ee]uros?\b)")
_WITH_A_DECIMAL_POINT = re.compile(r"(?<!R)\$|[£¥₹₩]|USD|GBP|JPY|INR|Rs")
_WORDS_OF_POWERS = {
    2: "hundred",
    3: "k thousand tsd tausend mille",
    4: "万",
    5: "lakh lakhs",
    6: "m mm mn mio mln million millions millionen millón millones "
    "milione milioni milhão milhões miljoen",
    7: "cr crore crores",
    8: "亿 億",
    9: "b bn mrd mld billion milliard milliards milliarde milliarden miliardi miljard",
    12: "t tn trillion",
}
_POWERS = {word: power for power, words in _WORDS_OF_POWERS.items() for word in words.split()}
_SCALE = re.compile(rf"(?i)(\s?)((?:{'|'.join(_POWERS)})\b|[万亿億])")
_ALSO_UNITS = ("m", "mm", "b", "t", "cr")
"""Abbreviations that can also be units. They count as a scale only in an amount of money."""
_UNCLEAR_SCALE = re.compile(r"(?i)\s?(mil|bil)\b")
_IN_ACCOUNTS = re.compile(
    r"[$£¥€] ?\([\d.,]+\)|\([\d.,]+[.,]\d\d\)|[\d.,]+[.,]\d\d-(?![\w$£¥€]| ?\d)"
)
"""The ways in which accounts write a negative amount."""
_FRACTION = re.compile(r"(?i)\b(half|halves|quarters?|thirds?|dozens?)\b|[¼-¾⅐-⅞]")
_NUMBER_WORD_LANGUAGES = ("en", "de", "fr", "es", "it", "pt", "nl")
_LOCALES: dict[Convention, tuple[str, ...]] = {
    "a decimal point": ("en", "en_IN"),
    "a decimal comma": ("de",),
}
_LONGEST = 40
_CONTEXT = 12


def read_number(text: str, span: Span, language: str | None, *, is_whole: bool) -> Reading | None:
    """Return the quote's one number, in digits or in words, or `None` if it has not exactly one."""
    if _FRACTION.search(text, span.start, span.end + 1):
        return None
    found = list(DIGITS.finditer(text, *span))
    if not found:
        language = language if language in _NUMBER_WORD_LANGUAGES else "en"
        in_digits = alpha2digit(as_quoted(text[span.start : span.end]), str(language), threshold=0)
        if not DIGITS.search(in_digits):
            return None
        reading = read_number(in_digits, Span(0, len(in_digits)), None, is_whole=is_whole)
        return reading and Reading(span, {None: next(iter(reading.values.values()))})
    return _amount(text, found[0], span, is_whole=is_whole) if len(found) == 1 else None


def _amount(text: str, digits: re.Match[str], quote: Span, *, is_whole: bool) -> Reading | None:
    """Read the digits with their sign and scale, even if the quote leaves those out."""
    before = _BEFORE.search(text, max(0, digits.start() - _CONTEXT), digits.start())
    assert before
    if _UNCLEAR_SCALE.match(text, digits.end()):
        return None
    power, end = _scale(text, digits.end(), quote, has_currency=bool(before["currency"]))
    after = _AFTER.match(text, end)
    currency = before["currency"] or (after[0] if after else "")
    around = _IN_ACCOUNTS.finditer(text, max(0, digits.start() - 3), digits.end() + 3)
    in_accounts = next((each for each in around if each.end() == digits.end() + 1), None)
    sign = in_accounts or (before if before["minus"] or before["late"] else None)
    factor = (-1 if sign else 1) * 10**power
    parsed = _parsed(digits[0])
    values = {mark: factor * number for mark, number in parsed.items()}
    values = {m: v for m, v in values.items() if v == int(v) or not is_whole}
    span = Span(
        min(quote.start, sign.start()) if sign else quote.start,
        max(quote.end, end, sign.end() if sign else 0),
    )
    has_point = bool(_WITH_A_DECIMAL_POINT.search(currency))
    if len(values) == 2 and has_point and "," in digits[0]:
        del values["a decimal comma"]
    if len(set(values.values())) < 2:
        shows = next(iter(parsed)) if len(parsed) == 1 else None
        return Reading(span, {None: _plain(*set(values.values()))}, shows) if values else None
    is_point_a_separator = "." in digits[0] and currency and not has_point and not power
    is_comma_a_decimal_mark = "," in digits[0] and power and not has_point
    marks = reversed(values) if is_point_a_separator or is_comma_a_decimal_mark else values
    return Reading(span, {m: _plain(values[m]) for m in marks}, follows_table=not currency)


def _scale(text: str, end: int, quote: Span, *, has_currency: bool) -> tuple[int, int]:
    """Return the power of ten that the words after a number give, and the end of those words.

    A single letter may begin other words. So it must touch the digits, or end a quote of money.
    """
    power = 0
    while scale := _SCALE.match(text, end):
        gap, word = scale[1], scale[2].lower()
        is_money = has_currency or _AFTER.match(text, scale.end())
        is_letter = word in ("k", "m", "b", "t", "mm")
        is_set_apart = is_letter and gap and not (is_money and scale.end() == quote.end)
        if is_set_apart or (word in _ALSO_UNITS and not is_money) or _POWERS[word] <= power:
            break
        power, end = power + _POWERS[word], scale.end()
    return power, end


def _parsed(digits: str) -> dict[Convention, Decimal]:
    """Return the number under each convention in which the digits are well formed."""
    parsed: dict[Convention, Decimal] = {}
    digits = "".join(
        str(int(character)) if character.isdecimal() else character for character in digits
    )
    for mark, locales in _LOCALES.items() if len(digits) <= _LONGEST else ():
        grouped = re.sub(f"[{_SPACES}]", "," if mark == "a decimal point" else ".", digits)
        for locale in locales:
            with suppress(NumberFormatError):
                parsed[mark] = parse_decimal(grouped, locale, strict=True)
    return {mark: number for mark, number in parsed.items() if math.isfinite(number)}


def _plain(number: Decimal) -> int | float:
    return int(number) if number == int(number) else float(number)
