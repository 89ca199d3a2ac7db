"""Define what a quote means, and settle ambiguous quotes by a table's conventions of writing."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

from babel import Locale, UnknownLocaleError

from makeway.errors import OptionError
from makeway.extraction.runs import Span

Convention = Literal["day first", "month first", "a decimal point", "a decimal comma"]
_SUBJECTS: dict[Convention, str] = {
    "day first": "Dates such as 05/11/2023 were read with the day first",
    "month first": "Dates such as 05/11/2023 were read with the month first",
    "a decimal point": "Numbers such as 1.299 or 1,299 were read with a decimal point",
    "a decimal comma": "Numbers such as 1.299 or 1,299 were read with a decimal comma",
}


@dataclass(frozen=True)
class Reading:
    """The value that a quote stands for, or the two values between which a convention decides."""

    span: Span
    """The words that the value was read from."""
    values: dict[Convention | None, Any]
    """The one value under `None`, or a value for each convention, the likelier value first."""
    shows: Convention | None = None
    """The convention that the words prove, as 25/11/2023 proves that the day is first."""
    follows_table: bool = True
    """Whether other rows tell which convention these words have."""


class Conventions:
    """The conventions of one table. All its readings are noted before the first is settled."""

    def __init__(self, locale: str | None = None) -> None:
        self._tag = locale
        self._shown = Counter[Convention | None]()
        self._assumed = Counter[tuple[Convention, str]]()
        self.language: str | None = None
        self._of_locale: set[Convention] = set()
        if locale is not None:
            self._take_from(_locale_of(locale))

    def _take_from(self, locale: Locale) -> None:
        pattern = locale.date_formats["short"].pattern
        self.language = locale.language
        has_comma = locale.number_symbols["latn"]["decimal"] == ","
        self._of_locale.add("day first" if pattern.find("d") < pattern.find("M") else "month first")
        self._of_locale.add("a decimal comma" if has_comma else "a decimal point")

    def note(self, reading: Reading) -> None:
        self._shown[reading.shows] += 1

    def settle(self, reading: Reading) -> tuple[Any, Convention | None]:
        """Return the reading's value, and the convention that had to be assumed for it."""
        first, *others = reading.values
        if first is None or not (second := others[0]):
            return reading.values[first], None
        if self._of_locale:
            chosen, why = (first if first in self._of_locale else second), f"as in {self._tag}"
        elif reading.follows_table and self._shown[first] != self._shown[second]:
            chosen = max(first, second, key=self._shown.__getitem__)
            is_mixed = self._shown[first] and self._shown[second]
            most_of = "most of " if is_mixed else ""
            why = f"as in {most_of}the table's other rows"
        else:
            chosen, why = first, "though no other row shows that"
        self._assumed[chosen, why] += 1
        return reading.values[chosen], chosen

    def assumptions(self) -> list[str]:
        return [
            f"{_SUBJECTS[convention]}, {why}: {count:,} {'value' if count == 1 else 'values'}."
            for (convention, why), count in self._assumed.items()
        ]


def _locale_of(tag: str) -> Locale:
    try:
        return Locale.parse(tag.strip().replace("-", "_"))
    except (ValueError, UnknownLocaleError):
        message = "{locale} takes a tag such as en-US, en-GB or de-DE, not {tag!r}."
        raise OptionError(message, tag=tag) from None
