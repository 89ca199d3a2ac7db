"""Test the conversion of quotes to numbers, dates and times.

In each text of these tests, brackets mark the quote.
"""

import random

import pytest

from makeway.errors import RequestError
from makeway.extraction.conversion import reading_of
from makeway.extraction.fields import Field
from makeway.extraction.readings import Conventions
from makeway.extraction.runs import Span


def reading(kind, marked, language=None, **rules):
    span = Span(marked.index("["), marked.index("]") - 1)
    text = marked.replace("[", "").replace("]", "")
    return reading_of(Field("x", kind, rules=rules), text, span, language)


def value(kind, marked, locale=None, **rules):
    conventions = Conventions(locale)
    own = reading(kind, marked, conventions.language, **rules)
    return own and conventions.settle(own)[0]


NUMBERS = {
    "[$12,000]": 12000,
    "$[12,000].": 12000,
    "[1.299,00 €]": 1299,
    "[1.299] €": 1299,
    "[$3.499] a gallon": 3.499,
    "[1 299,50] €": 1299.5,
    "[1\N{NO-BREAK SPACE}299,50] €": 1299.5,
    "CHF [1'250.50]": 1250.5,
    "[₹12,34,567]": 1234567,
    "[£1,250.50 twice]": 1250.5,
    "[0.125]": 0.125,
    "[0,125]": 0.125,
    "[.5]": 0.5,
    "[1,000,000]": 10**6,
    "[1.000.000]": 10**6,
    "a loss of -$[40.10]": -40.1,
    "[\N{MINUS SIGN}7]": -7,
    "pages 3-[4]": 4,
    "order A-[17]": 17,
    "$[2.5] million": 2_500_000,
    "[$1.5M]": 1_500_000,
    "[1,2 Mio.] €": 1_200_000,
    "[50k]": 50_000,
    "[5] m long": 5,
    "[5] kg": 5,
    "[15%]": 15,
    "[thirty (30) days]": 30,
    "[twenty-one people]": 21,
    "[two million]": 2_000_000,
    "[٤٢]": 42,
    "[3万]円": 30_000,
    "Total [$500]\nB. Terms": 500,
    "[$20] M. Smith": 20,
    "[$20 M]": 20_000_000,
    "Temp [300 K]": 300,
    "[2 hundred thousand]": 200_000,
    "[₹5 cr]": 50_000_000,
    "Net loss ([1,234.50])": -1234.5,
    "[$(500)]": -500,
    "Saldo [250,00-] EUR": -250,
    "[250,-]": 250,
    "[10.00]-12.00": 10,
    "the fee [($500)]": 500,
    "[$1.5 mil]": None,
    "[3 to 4]": None,
    "[two and a half]": None,
    "[2]½": None,
    "[a few]": None,
    "[05.11.2023]": None,
    "[1,2,3]": None,
}
DATES = {
    "Version 3, [29 June 2007]": "2007-06-29",
    "[Version 3, 29 June 2007]": "2007-06-29",
    "as of [January 5], 2019.": "2019-01-05",
    "on 14 [March 2021]": "2021-03-14",
    "[the 5th day of January, 2019]": "2019-01-05",
    "[29 June\n2007]": "2007-06-29",
    "[Sept. 5, 2019]": "2019-09-05",
    "[5-Jan-19]": "2019-01-05",
    "[2023-05-11]": "2023-05-11",
    "[Jan-15-2023]": "2023-01-15",
    "7,[12/25/2023],100": "2023-12-25",
    "[13/4/68]": "2068-04-13",
    "[13/4/69]": "1969-04-13",
    "[2023/5/11]": "2023-05-11",
    "[11/25/2023]": "2023-11-25",
    "[25/11]/23": "2023-11-25",
    "[3. März 2021]": "2021-03-03",
    "[1er mars 2021]": "2021-03-01",
    "[3 de marzo de 2021]": "2021-03-03",
    "[2021年3月5日]": "2021-03-05",
    "Version 3, [June 2007]": None,
    "[29 June]": None,
    "[3 may] 20 people": None,
    "[page 3, 2021]": None,
    "[tomorrow]": None,
    "[31/02/2021]": None,
    "[3 May 2021 to 5 May 2021]": None,
}
TIMES = {
    "at [7pm]": "19:00:00",
    "at [7:30] p.m. sharp": "19:30:00",
    "[12 am]": "00:00:00",
    "[7:30] in the evening": "19:30:00",
    "[19h30]": "19:30:00",
    "um [19 Uhr]": "19:00:00",
    "[noon]": "12:00:00",
    "[seven pm]": "19:00:00",
    "[10:00 CET]": "10:00:00+01:00",
    "[10:00]-11:00": "10:00:00",
    "[7:30]-9:30pm": "19:30:00",
    "[11:30]-1pm": "11:30:00",
    "tonight at [8:30]": "20:30:00",
    "[8:30] at night": "20:30:00",
    "[2:30] at night": "02:30:00",
    "[7:30 P. M.]": "19:30:00",
    "um [12:30] am Montag": "12:30:00",
    "[10:00-11:00]": None,
    "[half past 7 pm]": None,
    "half past [7 pm]": None,
    "at [7]": None,
    "[25:00]": None,
    "[tomorrow]": None,
}
MOMENTS = {
    "[3 May 2021 at 5pm]": "2021-05-03T17:00:00",
    "[2023-05-11T10:00:00+02:00]": "2023-05-11T10:00:00+02:00",
    "[2023-05-11T10:00:00Z]": "2023-05-11T10:00:00+00:00",
    "[25/11/2023] 08:15": "2023-11-25T08:15:00",
    "[Fri, 05 May 2023 10:00:00] +0200": "2023-05-05T10:00:00+02:00",
    "[5 May 2023 10:00:00 -0800]": "2023-05-05T10:00:00-08:00",
    "[2023-05-05T10:00-05:00]": "2023-05-05T10:00:00-05:00",
    "[5 May 2023 12.50 EUR]": None,
    "[8 pm on 3 May 2021]": "2021-05-03T20:00:00",
    "[3 May 2021]. We open at 9:00.": None,
}


@pytest.mark.parametrize(
    ("kind", "cases"),
    [("number", NUMBERS), ("date", DATES), ("time", TIMES), ("date-time", MOMENTS)],
)
def test_a_quote_has_its_one_value_or_none(kind, cases):
    assert {marked: value(kind, marked) for marked in cases} == cases


def test_the_quote_grows_to_all_that_the_value_was_read_from():
    assert reading("number", "lost -$[2.5] million").span == (5, 18)
    assert reading("date", "on [January 5], 2019.").span == (3, 18)


def test_a_value_must_fit_its_field():
    assert [value("integer", each) for each in ("[1.299]", "[1,299]", "[4.0]", "[4.5]")] == [
        1299,
        1299,
        4,
        None,
    ]
    assert value("number", "[120]", maximum=100) is None
    assert value("number", "[1,299]", maximum=100) == 1.299
    assert value("string", "[AB-1]", pattern=r"^[A-Z]+-\d$") == "AB-1"
    assert value("string", "[ask Ann]", format="email") is None


@pytest.mark.parametrize(
    ("locale", "date", "number"),
    [("en-US", "2023-05-11", 1.299), ("en_GB", "2023-11-05", 1.299), ("de-de", "2023-11-05", 1299)],
)
def test_a_locale_settles_what_a_quote_leaves_open(locale, date, number):
    assert (value("date", "[05/11/2023]", locale), value("number", "[1.299]", locale)) == (
        date,
        number,
    )
    assert value("number", "[$12,000]", locale) == 12000
    assert value("date", "[25/11/2023]", locale) == "2023-11-25"


def test_a_locale_adds_its_language():
    assert value("date", "[5 lutego 2021]", "pl") == "2021-02-05"
    assert value("number", "[einundzwanzig]", "de") == 21
    with pytest.raises(RequestError, match="--locale takes a tag"):
        Conventions("German")


def test_other_rows_settle_a_date_but_not_an_amount_of_money():
    conventions = Conventions()
    conventions.note(reading("date", "[11/25/2023]"))
    conventions.note(reading("number", "[45,50]"))
    assert conventions.settle(reading("date", "[05/11/2023]")) == ("2023-05-11", "month first")
    assert conventions.settle(reading("date", "[05/05/2023]")) == ("2023-05-05", None)
    assert conventions.settle(reading("number", "[1.299]"))[0] == 1299
    assert conventions.settle(reading("number", "[€12,000]"))[0] == 12000
    assert "month first, as in the table's other rows: 1 value." in conventions.assumptions()[0]


def test_no_quote_makes_a_reader_fail():
    draw = random.Random(0)
    parts = [
        *"0123456789.,:/- $€'T+e",
        "May ",
        "pm",
        " million",
        "2021",
        "99999999999",
        "\ud83d",
        "²",
    ]
    for _ in range(3000):
        text = "".join(draw.choices(parts, k=draw.randint(1, 14)))
        span = Span(*sorted(draw.sample(range(len(text) + 1), 2)))
        for kind in ("number", "integer", "date", "time", "date-time"):
            own = reading_of(Field("x", kind), text, span)
            assert own is None or 0 <= own.span.start < own.span.end <= len(text)
