"""Read the one date or time that a quote has. Nothing is filled in from today's date.

Patterns find the words that may be a date, even if the quote has only some of those words, or has
other words too. dateparser then reads the words.
"""

import datetime
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from makeway.extraction.readings import Convention, Reading
from makeway.extraction.runs import Span

_LANGUAGES = ("en", "de", "fr", "es", "it", "pt", "nl", "ru", "ja", "zh", "ko")
_DAY = r"\d{1,2}(?:st|nd|rd|th|er|º|\.)?"
_YEAR = r"(?:\d{4}|'\d\d)"
_MONTH = r"[^\W\d_]{3,14}\.?"
_IN_DIGITS = re.compile(
    r"(?<![\d./])(?:\d{1,2}(?P<mark>[-/]|\. ?)\d{1,2}(?P=mark)(?:\d{4}|\d\d))(?![./]?\d)"
)
_DATES = [
    _IN_DIGITS,
    re.compile(r"(?<!\d)\d{4}(?P<mark>[-/.])\d{1,2}(?P=mark)\d{1,2}(?!\d)"),
    re.compile(r"(?<!\d)\d{4} ?[年년] ?\d{1,2} ?[月월] ?\d{1,2} ?[日일]"),
    re.compile(rf"(?<!\d)\d{{1,2}}[-/]?{_MONTH}[-/]?(?:\d{{4}}|\d\d)(?!\d)"),
    re.compile(
        rf"(?i)(?<!\d)(?<!\d[.,:]){_DAY}\s+(?:day\s+)?(?:of\s+|de\s+)?{_MONTH},?\s+(?:del?\s+)?"
        rf"{_YEAR}(?!\d)"
    ),
    re.compile(rf"\b{_MONTH}-\d{{1,2}}-\d{{4}}(?!\d)"),
    re.compile(rf"(?i)\b{_MONTH}\s+(?:the\s+)?{_DAY}(?:,\s*|\s+){_YEAR}(?!\d)"),
]
_HALF_OF_DAY = r"(?i:[ap](?:\. ?)?m\b(?! (?:[a-z]+tag|mittwoch)\b)\.?)"
"""The pattern for a.m. and p.m. It excludes German "am" before a weekday, which means "on"."""
_ZONE = (
    r"(?:Z\b|\s?(?:UTC|GMT)(?:[-+]\d\d?(?::?\d\d)?)?|\s(?:[ECMP][SD]T|CES?T|BST|JST)\b"
    r"|\s?\+[01]\d:?[034][05]\b|\s?-[01]\d[034][05]\b)"
)
_TIME = re.compile(
    r"(?<![\d.,:$£€])(?:"
    r"(?:(?<=T)\d\d:\d\d|\d{1,2}:\d\d:\d\d(?:\.\d+)?)-\d\d:\d\d(?!:)"
    rf"|\d{{1,2}}:\d\d:\d\d(?:\.\d+)?(?:\s?{_HALF_OF_DAY})?"
    rf"|\d{{1,2}}(?:[:.]\d\d)?\s?{_HALF_OF_DAY}"
    r"|\d{1,2}[:.h]\d\d(?![.,]?\d|\s?(?:[$£€%]|EUR|USD|GBP|CHF))"
    r"|\d{1,2}(?=\s?(?:Uhr|h)\b)"
    rf"|\b(?i:noon|midnight)\b){_ZONE}?"
)
_SAYS_ITS_HALF = re.compile(r"(?i)^0|[ap]\W*m|noon|midnight")
_LATE_BEFORE = re.compile(r"(?i)\b(?:tonight|evening|afternoon|abends?),? (?:at|around|um) \Z")
_LATE_AFTER = re.compile(
    r"(?i)(?: Uhr)?\s(?:(?:in the|this) (?:evening|afternoon)|tonight|abends|nachmittags|du soir"
    r"|(?P<night>at night))"
)
_RANGE_TO_PM = re.compile(r"(?i) ?(?:[-–]|to|until) ?(\d{1,2})(?:[:.]\d\d)? ?p\W{0,2}m\b")
_EARLIEST_HOUR_OF_AN_EVENING = 6
_BEFORE_OR_AFTER_AN_HOUR = re.compile(
    r"(?i)\b(?:half|past|halb|viertel|nach|vor"
    r"|(?:quarter|five|ten|twenty|minutes) (?:to|after))\s\Z"
)
_REACH = 24
"""The number of characters on each side of a quote that are searched for the rest of its date."""


def read_date(text: str, span: Span, language: str | None) -> Reading | None:
    found = [each for each in dates_in(text, _around(span), language) if each.span.overlaps(span)]
    if not found or any(each.values != found[0].values for each in found):
        return None
    return Reading(_joined(span, found[0].span), found[0].values, found[0].shows)


def dates_in(text: str, within: Span, language: str | None = None) -> Iterator[Reading]:
    for pattern in _DATES:
        for match in pattern.finditer(text, *within):
            words = " ".join(match[0].split())
            span = Span(*match.span())
            if text[span.end : span.end + 1].isdigit():  # The search ended within a number.
                continue
            if pattern is _IN_DIGITS:
                yield from _in_either_order(words, span)
            elif moment := _parsed(words, "YMD" if words[:4].isdigit() else "DMY", language):
                yield Reading(span, {None: moment.date().isoformat()})


def _in_either_order(words: str, span: Span) -> Iterator[Reading]:
    """Read a date in digits with the day first and with the month first.

    dateparser takes the other order if the given order fails, so its results are checked.
    """
    first, second, _ = map(int, re.findall(r"\d+", words))
    orders: dict[Convention, tuple[str, int, int]] = {
        "day first": ("DMY", first, second),
        "month first": ("MDY", second, first),
    }
    values: dict[Convention | None, str] = {}
    for convention, (order, day, month) in orders.items():
        moment = _parsed(words.replace(" ", ""), order, None)
        if moment and (moment.day, moment.month) == (day, month):
            values[convention] = moment.date().isoformat()
    if len(set(values.values())) == 2:
        yield Reading(span, values)
    elif values:
        shows = next(iter(values)) if len(values) == 1 else None
        yield Reading(span, {None: next(iter(values.values()))}, shows)


def read_time(text: str, span: Span, language: str | None) -> Reading | None:
    found = [each for each in times_in(text, _around(span)) if each.span.overlaps(span)]
    quote = text[span.start : span.end]
    if len(found) == 1:
        return Reading(_joined(span, found[0].span), found[0].values)
    moment = None if re.search(r"\d", quote) else _parsed(quote, None, language)
    return Reading(span, {None: moment.timetz().isoformat()}) if moment else None


def times_in(text: str, within: Span) -> Iterator[Reading]:
    for match in _TIME.finditer(text, *within):
        words = f"{match[0]}:00" if match[0].isdigit() else match[0].replace(". ", ".")
        if _BEFORE_OR_AFTER_AN_HOUR.search(text, max(0, match.start() - _REACH), match.start()):
            continue
        if moment := _parsed(words, None, None):
            is_open = 0 < moment.hour < 12 and not _SAYS_ITS_HALF.search(words)
            late = _words_for_pm(text, match, moment.hour) if is_open else None
            time = (moment + datetime.timedelta(hours=12 if late else 0)).timetz()
            span = _joined(Span(*match.span()), Span(*(late or match).span()))
            yield Reading(span, {None: time.isoformat()})


def _words_for_pm(text: str, time: re.Match[str], hour: int) -> re.Match[str] | None:
    """Return the words beside a time that put the time after noon."""
    if after := _LATE_AFTER.match(text, time.end()):
        return None if after["night"] and hour < _EARLIEST_HOUR_OF_AN_EVENING else after
    if (until := _RANGE_TO_PM.match(text, time.end())) and hour <= int(until[1]) % 12:
        return until
    return _LATE_BEFORE.search(text, max(0, time.start() - _REACH), time.start())


def read_date_and_time(text: str, span: Span, language: str | None) -> Reading | None:
    """Read a date with its time, which must be in the quote or follow the date closely."""
    if not (date := read_date(text, span, language)):
        return None
    times = times_in(text, Span(date.span.start, date.span.end + 2 * _REACH))
    for time in times:
        gap = text[date.span.end : time.span.start]
        if re.fullmatch(r"[\s,T-]*(?:(?:at|um|à|@)\s+)?", gap):
            values = {way: f"{day}T{time.values[None]}" for way, day in date.values.items()}
            return Reading(_joined(date.span, time.span), values, date.shows)
    return None


def _around(span: Span) -> Span:
    return Span(max(0, span.start - _REACH), span.end + _REACH)


def _joined(first: Span, second: Span) -> Span:
    return Span(min(first.start, second.start), max(first.end, second.end))


@lru_cache(4096)
def _parsed(words: str, order: str | None, language: str | None) -> datetime.datetime | None:
    """Parse a full date if an `order` such as DMY is given, and otherwise a time."""
    try:
        data = _parser(order, language).get_date_data(words)
    except (ValueError, OverflowError):
        return None
    return data.date_obj if order or data.period == "time" else None


@lru_cache
def _parser(order: str | None, language: str | None) -> Any:
    from dateparser.data.languages_info import language_order  # Slow to import.
    from dateparser.date import DateDataParser

    first = [language] if language and language in language_order else []
    languages = list(dict.fromkeys([*first, *_LANGUAGES]))
    for_kind = (
        {"DATE_ORDER": order, "STRICT_PARSING": True} if order else {"RETURN_TIME_AS_PERIOD": True}
    )
    # A fixed present keeps two-digit years the same from one run to the next.
    settings = {
        "PARSERS": ["absolute-time"],
        "RELATIVE_BASE": datetime.datetime(2000, 1, 1),
        **for_kind,
    }
    return DateDataParser(
        languages, try_previous_locales=False, use_given_order=True, settings=settings
    )
