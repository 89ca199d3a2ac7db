import json

import pytest

from makeway.errors import RequestError
from makeway.tables.template import RowTemplate
from tests.support.tables import prompts, saved

TEMPLATE = "{Zip Code}: {text}"
CLEAN = 'zip code,text\n00123,"Café, ""fine""\nreally"\n04567,naïve; €5\n'
EXPECTED = ['00123: Café, "fine"\nreally', "04567: naïve; €5"]
RECORDS = [{"zip code": prompt[:5], "text": prompt[7:]} for prompt in EXPECTED]


SEMICOLONS = 'zip code;text\n00123;"Café, ""fine""\nreally"\n04567;"naïve; €5"\n'
AS_SAVED = {
    "clean.csv": CLEAN,
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "utf16-bare.csv": CLEAN.encode("utf-16-be"),
    "windows.csv": CLEAN.encode("cp1252"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": SEMICOLONS,
    "declared.csv": "sep=;\n" + SEMICOLONS,
    "tabs.tsv": CLEAN.replace("code,", "code\t").replace("3,", "3\t").replace("7,", "7\t"),
    "unicode.txt": CLEAN.replace("code,", "code\t")
    .replace("3,", "3\t")
    .replace("7,", "7\t")
    .encode("utf-16"),
    "blanks.csv": "\n" + CLEAN.replace("\n04", "\n\n,\n04") + ",\n\n",
    "title.csv": "Text\nExported today, by me\n\n" + CLEAN,
    "header.txt": CLEAN,
    "headers.csv": CLEAN.replace("zip code,text", " ZIP  Code , Text"),
    "rows.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "rows.json": json.dumps(RECORDS, indent=2).encode("utf-16"),
    "wrapped.json": json.dumps({"count": 2, "data": RECORDS}),
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_files_as_people_save_them(tmp_path, name):
    assert prompts(saved(tmp_path, name, AS_SAVED[name]), TEMPLATE) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", 'a, b\r\n\r\n"c" d\r\n'),
        ("one-column.csv", 'text\na, b\n"""c"" d"\n'),
        ("bare-quotes.tsv", 'id\ttext\n1\ta, b\n2\t"c" d\n'),
        ("from-excel.txt", 'id\tprompt\n1\ta, b\n2\t"c" d\n'),
        ("strings.json", '["a, b", "\\"c\\" d"]'),
    ],
)
def test_a_column_called_text_or_prompt_needs_no_prompt(tmp_path, name, content):
    assert prompts(saved(tmp_path, name, content), None) == ["a, b", '"c" d']


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Text,Q3 2024,\nid,text,date\n1,a,today\n", ["a"]),
        (",text\n0,a\n1,text\n2,b\n", ["a", "text", "b"]),
        ("text\nViel Spaß… und schöne Grüße\n".encode("cp1252"), ["Viel Spaß… und schöne Grüße"]),
    ],
)
def test_look_alikes_do_not_mislead(tmp_path, content, expected):
    assert prompts(saved(tmp_path, "a.csv", content), "{text}") == expected


def test_a_json_array_larger_than_the_window(tmp_path):
    texts = [f"{n} " + "é" * (n % 700) for n in range(1500)]
    assert prompts(saved(tmp_path, "big.json", json.dumps(texts, indent=1)), None) == texts


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", 'id,text\n1,"a\nb"\n2,"never closed\n3,x\n', "line 4: a quote"),
        ("a.tsv", 'id\ttext\n1\t"a\nb"\n2\t"c" d\n', "line 4: a quote"),
        ("a.csv", "id,text\n1,a\n2,b, and c\n", "line 3 has 3 cells"),
        ("a.csv", "id,txet\n1,a\n", "The columns are: id, txet. Did you mean"),
        ("a.csv", "Text,TEXT\n1,a\n", "Columns 1 and 2"),
        ("a.csv", "\n \n", "no rows"),
        (
            "a.csv",
            ("text\n" + "é\n" * 200).encode() + "é\n".encode("cp1252"),
            "line 202 is not utf-8",
        ),
        ("a.csv", b"text\nsome words\nand more\0", "line 3 is not utf-8 text"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b"\n{"text": "c"}\n', "line 2: .*not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n\n{"other": "b"}\n', "line 3: it has no 'text'"),
        ("a.json", '[\n"a",\n5]', "line 3: a row must be"),
        ("a.json", '["a"', "closing bracket"),
        ("a.xlsx", "text\na\n", "not an xlsx"),
        ("a.xls", "text\na\n", "Save"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, name, content, cause):
    with pytest.raises(RequestError, match=cause):
        prompts(saved(tmp_path, name, content), "{text}")


def test_too_many_rows_are_refused(tmp_path):
    with pytest.raises(RequestError, match="over 2 rows"):
        prompts(saved(tmp_path, "a.txt", "a\nb\nc\n"), None, max_rows=2)


def test_other_braces_stay_as_typed():
    template = RowTemplate(
        r'{"a": {"b": 1}} {} \d{3} {{word}} {"q": "{text}"} {n (%)}', ["text", "n (%)"]
    )
    assert template.fill(["{n (%)}", 5]) == r'{"a": {"b": 1}} {} \d{3} {{word}} {"q": "{n (%)}"} 5'
    with pytest.raises(RequestError, match="Did you mean"):
        RowTemplate("{text} {Prce ($)}", ["text", "Price ($)"])
    with pytest.raises(RequestError, match="names no column"):
        RowTemplate("Classify.", ["text"])
