"""Write long agreements, each with a few facts planted on known pages.

The sentences are model-written. The filler has other dates, amounts and names, as real text does.
"""

import random
from datetime import datetime
from typing import Any, NamedTuple

SCHEMA = {
    "type": "object",
    "properties": {
        "deposit": {"type": ["number", "null"], "description": "The security deposit"},
        "termination_date": {
            "type": ["string", "null"],
            "format": "date",
            "description": "The date on which the agreement terminates",
        },
        "arbitrator": {"type": ["string", "null"], "description": "The arbitrator's name"},
        "policy_number": {"type": ["string", "null"], "description": "The insurance policy number"},
    },
    "required": ["deposit", "termination_date", "arbitrator", "policy_number"],
}
_PAGE_CHARACTERS = 1800
_MONTHS = ("January", "March", "April", "June", "August", "October", "November")
_FIRST = ("Ingrid", "Tomas", "Amara", "Felix", "Noor", "Mateo", "Hana", "Oskar")
_LAST = ("Vance", "Okoro", "Lindqvist", "Marchetti", "Duval", "Sato", "Brennan", "Kowal")
_WHO = ("The tenant", "The landlord", "Each party", "The agent", "Any contractor", "The caretaker")
_DOES = ("inspect", "maintain", "keep a record of", "report damage to", "give access to", "clean")
_WHAT = ("the loading bay", "the roof", "all fire doors", "the meters", "the lifts", "the yard")
_WHEN = (
    *("at reasonable times", "without undue delay", "as the house rules describe"),
    *("when the other party asks in writing", "before any work begins", "at its own expense"),
)
_ASIDES = (
    "A replacement key costs {amount}.",
    "The boiler was last serviced on {date}.",
    "Repairs are reported to {name}.",
    "The floor plan has the reference {code}.",
)
_SHARE_OF_ASIDES = 0.03
_PLANTS = {
    "deposit": ("amount", "The tenant pays a security deposit of {} before moving in."),
    "termination_date": ("date", "This agreement terminates on {}, unless it is renewed."),
    "arbitrator": ("name", "The parties appoint {} as the arbitrator of any dispute."),
    "policy_number": ("code", "The building is insured under policy number {} for fire and flood."),
}


class Fact(NamedTuple):
    value: Any
    page: int


def agreement(seed: int, pages: int) -> tuple[str, dict[str, Fact]]:
    """Return the text, with a form feed between its pages, and the facts by their fields."""
    draw, facts = random.Random(seed), {}
    sentences = [_page(draw) for _ in range(pages)]
    for name, (kind, sentence) in _PLANTS.items():
        (words, value), page = _values(draw)[kind], draw.randrange(pages)
        sentences[page].insert(draw.randint(0, len(sentences[page])), sentence.format(words))
        facts[name] = Fact(value, page + 1)
    return "\n\f".join(map(" ".join, sentences)), facts


def _page(draw: random.Random) -> list[str]:
    sentences: list[str] = []
    while sum(map(len, sentences)) < _PAGE_CHARACTERS:
        if draw.random() < _SHARE_OF_ASIDES:
            wordings = {kind: words for kind, (words, _) in _values(draw).items()}
            sentences.append(draw.choice(_ASIDES).format(**wordings))
        else:
            parts = map(draw.choice, (_WHO, _DOES, _WHAT, _WHEN))
            sentences.append("{} shall {} {} {}.".format(*parts))
    return sentences


def _values(draw: random.Random) -> dict[str, tuple[str, Any]]:
    """Return a random value of each kind, as a pair of its wording and the expected output."""
    amount, day, year = 50 * draw.randint(1, 900), draw.randint(1, 28), draw.randint(2019, 2035)
    month = draw.choice(_MONTHS)
    name, code = f"{draw.choice(_FIRST)} {draw.choice(_LAST)}", f"KX-{draw.randint(10**4, 10**6)}"
    words = f"{day} {month} {year}"
    date = datetime.strptime(words, "%d %B %Y").date().isoformat()
    spellings = {"amount": (f"${amount:,}", amount), "date": (words, date)}
    return spellings | {"name": (name, name), "code": (code, code)}
