"""Separators, headers and encodings are detected correctly, and each assumption is reported."""

import csv
import io
import random
import re

import pytest

from makeway.errors import RequestError
from tests.support.sweeps import sweep
from tests.support.tables import read, saved

NAMES = ["id", "text", "Product name", "price", "note", "when", "Größe"]
WORDS = [
    "good",
    "Très bon",
    "so,",
    "loud;",
    "a|b",
    '27"',
    '"wow"',
    "12",
    "it's",
    "x\ny",
    "für",
    "-",
]
TITLES = ["", "", "Reviews\n\n", "Reviews, March\n\n", "Report{pad}\n", "Report\nBy: me\n\n"]


@pytest.mark.parametrize("seed", sweep(range(400), quick=range(100)))
def test_a_table_in_any_common_dialect_reads_back_equal(seed, tmp_path):
    rng = random.Random(seed)

    def cell(name, number):
        if name in ("id", "price", "when"):
            return {"id": f"{number:03}", "price": f"{number},50", "when": "2024-03-01"}[name]
        return " ".join(rng.choices(WORDS, k=rng.randrange(5)))

    header = rng.sample(NAMES, rng.randint(3, 5))
    rows = [[cell(name, number) for name in header] for number in range(rng.randint(3, 80))]
    rows = [row for row in rows if any(row)]
    separator, text = rng.choice(",;\t|"), io.StringIO()
    ending, quoting = rng.choice(["\n", "\r\n"]), rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    text.write(rng.choice(TITLES).format(pad=separator * (len(header) - 1)).replace("\n", ending))
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerows([header, *rows])
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    name = rng.choice(["a.csv", "a.tsv", "a.txt"] if separator == "\t" else ["a.csv"])
    path = saved(tmp_path, name, text.getvalue().encode(encoding))
    for prompt in ("", f"Look: {{{rng.choice(header)}}}"):
        named = {"encoding": encoding} if encoding == "cp1252" else {}
        assert read(path, prompt, **named)[0] == [header, *rows], prompt
    try:
        assert read(path)[0] == [header, *rows]
    # These few words may not show a language, which detecting the encoding depends on.
    except RequestError as error:
        assert encoding == "cp1252" and "may be" in str(error)


@pytest.mark.parametrize(
    ("content", "expected", "assumed"),
    [
        ("a,b\n1,x\n", ["ab", "1x"], ""),
        (
            "n;mot\n1;Bon, merci\n2;Mal, non\n3;Si\n",
            ["nmot", "1Bon, merci", "2Mal, non", "3Si"],
            "semicolons between cells (--separator)",
        ),
        (
            "n;mot\nx;a,b\ny;c,d\n",
            ["nmot", "xa,b", "yc,d"],
            "semicolons between cells (--separator)",
        ),
        (
            "note\nOk\nNo, no\nYes, yes\n",
            ["note", "Ok", "No, no", "Yes, yes"],
            "a single column (--separator)",
        ),
        (
            "a,b,c\n1,x\n2,x,y\n3\n",
            ["abc", "1x", "2xy", "3"],
            "empty cells at the end of the short lines 2, 4",
        ),
        ('a, b, c\n1, "x, y", z\n', ["abc", "1x, yz"], ""),
        (
            "Sales\n\nname,2023,2024\nx,1,2\n",
            ["name20232024", "x12"],
            "the header in line 3, with 1 line above it skipped (--header-row)",
        ),
        ("name,q1\n\nAnn,Oslo\nBo,Rome\n", ["nameq1", "AnnOslo", "BoRome"], ""),
        (",note\nx,a\ny,b\n", ["note", "xa", "yb"], ""),
        ("id,note\nn/a,a\n1,b\n2,c\n", ["idnote", "n/aa", "1b", "2c"], ""),
        (
            'n,t\n1,"so\n2,a\n3,5"\n',
            ["nt", "1so\n2,a\n3,5"],
            "that a quote joins several lines into one row, from line 2",
        ),
        ("sep=;\na;b,c\n1;2,3\n", ["ab,c", "12,3"], ""),
    ],
)
def test_what_is_assumed_is_said(tmp_path, content, expected, assumed):
    rows, sentence = read(saved(tmp_path, "a.csv", content))
    assert ["".join(row) for row in rows] == expected
    assert sentence == (assumed and f"Assumed: {assumed}.")


def test_stray_quotes_in_a_tab_separated_file_swallow_no_row(tmp_path):
    rows, sentence = read(saved(tmp_path, "a.tsv", 'n\ttext\n1\t"so\n2\ta\n3\t5"\n'), "{text}")
    assert [text for _, text in rows] == ["text", '"so', "a", '5"']
    assert "quotes are part of the text" in sentence


@pytest.mark.parametrize("prompt", ["", "{text}"])
@pytest.mark.parametrize("content", ["Text, mail and calls work\nSo, so\n", "text\nmore\n"])
def test_plain_lines_have_no_header(tmp_path, content, prompt):
    lines = [[line] for line in content.splitlines()]
    assert read(saved(tmp_path, "a.txt", content), prompt) == ([["text"], *lines], "")


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (
            "n,note\n1,Ok\n2,No, no\n3,Yes, yes\n4,So, so\n",
            {},
            "line 3 has 3 cells, but the header has 2",
        ),
        ("a;b,c\n1;2,3\n", {}, "at commas or at semicolons. Say which with --separator"),
        ("a,b\n\n1,2\n", {"header_row": 2}, "line 2 can't be the header"),
        ("a,b\n1,2\n", {"encoding": "klingon"}, "no encoding 'klingon'"),
        ("a,b\n1,2\n", {"sheet": "One"}, "--sheet has no meaning"),
        ("a\nb\né\n".encode("cp1252"), {"encoding": "utf-8"}, "line 3 is not utf-8 text"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(99), {}, r"is a picture \(image/png\)"),
        (b"\xff\xd8\xff\xe0\0\x10JFIF\0" + bytes(99), {}, "is a picture"),
        (b"", {}, "is empty"),
    ],
)
def test_what_is_wrong_or_ambiguous_gets_a_message(tmp_path, content, options, cause):
    with pytest.raises(RequestError, match=cause):
        read(saved(tmp_path, "a.csv", content), **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"separator": ";"}, [["a", "b,c"], ["d", "e,f"], ["g", "h,é"]]),
        ({"separator": ",", "header_row": 2}, [["d;e", "f"], ["g;h", "é"]]),
        ({"separator": ":", "header_row": 0}, [["column_1"], ["a;b,c"], ["d;e,f"], ["g;h,é"]]),
    ],
)
def test_options_override_and_nothing_is_assumed(tmp_path, options, expected):
    path = saved(tmp_path, "a.csv", "a;b,c\nd;e,f\ng;h,é\n".encode("cp850"))
    assert read(path, encoding="cp850", **options) == (expected, "")


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "It’s “fine” – £5"),
        ("cp1252", "Não é bom, e a entrega não chegou"),
        ("cp1252", "Très déçu, le colis est arrivé cassé"),
        ("cp1252", "Die Größe passt nicht, schöne Grüße"),
        ("cp1250", "Zażółć gęślą jaźń"),
        ("cp1251", "Отличный товар"),
        ("cp932", "とても良い商品です"),
        ("gb18030", "质量很好非常满意"),
        ("mac-roman", "Größe für den Café"),
    ],
)
@pytest.mark.parametrize(("plain_rows", "rows"), [(0, 1), (0, 20_000), (20_000, 100)])
def test_an_encoding_other_than_utf_is_read_and_named(tmp_path, encoding, text, plain_rows, rows):
    content = "id;text\n" + "1;It works well\n" * plain_rows + f"2;{text}\n" * rows
    table, sentence = read(saved(tmp_path, "a.csv", content.encode(encoding)), separator=";")
    assert table[-1][1] == text and re.match(r"Assumed: the encoding \S+ \(--encoding\)", sentence)


@pytest.mark.parametrize("plain_rows", [0, 200])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1252", "£5"), ("cp1250", "Ł"), ("cp1250", "Ł."), ("cp1252", "déjà vu")],
)
def test_a_lone_sign_is_ambiguous_and_both_readings_are_shown(tmp_path, encoding, text, plain_rows):
    content = "id,text\n" + "1,It works well\n" * plain_rows + f"2,{text}\n"
    path = saved(tmp_path, "a.csv", content.encode(encoding))
    with pytest.raises(RequestError, match=f"line {plain_rows + 2} may be .* --encoding") as error:
        read(path)
    readings = re.findall(r"'(2,[^']*)' in ([\w-]+)", str(error.value))
    assert len(dict(readings)) == 2
    assert all(shown == f"2,{text}".encode(encoding).decode(name) for shown, name in readings)
    assert read(path, encoding=encoding)[0][-1][1] == text


@pytest.mark.parametrize("plain_rows", [5, 200, 20_000])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Отличный товар"),
        ("cp932", "とても良い商品です"),
        ("cp1252", "La città è bella però più"),
        ("cp1252", "José Núñez Málaga"),
    ],
)
def test_one_foreign_row_among_many_is_never_misread(tmp_path, plain_rows, encoding, text):
    content = "id,text\n" + "1,It works well\n" * plain_rows + f"2,{text}\n"
    try:
        assert read(saved(tmp_path, "a.csv", content.encode(encoding)))[0][-1][1] == text
    except RequestError as error:
        assert re.search(f"line {plain_rows + 2} may be .* --encoding", str(error))


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_named_encoding_needs_no_byte_order_mark_but_must_fit(tmp_path, name):
    content = "text\né\n" if name == "a.csv" else '{"text": "é"}'
    for saved_as in ("utf-16-le", "utf-16-be", "utf-32-be"):
        path = saved(tmp_path, name, content.encode(saved_as))
        assert read(path, encoding=saved_as[:6])[0] == [["text"], ["é"]]
    for wrong in ("utf-16", "utf-32", "idna", "undefined", "hex", "a\0"):
        with pytest.raises(RequestError, match="encoding"):
            read(saved(tmp_path, name, content), encoding=wrong)


def test_utf8_is_kept_wherever_a_character_lies_and_beside_control_codes(tmp_path):
    for text in ("a" * 511 + "é", "\x1b[1m\x01é\x1b[0m"):
        assert read(saved(tmp_path, "a.csv", f"text\n{text}\n")) == ([["text"], [text]], "")
