import datetime
import re
import zipfile

import openpyxl
import pytest

from makeway.errors import RequestError
from makeway.tables.assumptions import ReadOptions
from makeway.tables.number_formats import shown
from makeway.tables.read import read_table
from makeway.tables.read_xlsx import sheets_with_rows
from makeway.tables.workbook import Workbook
from tests.support.tables import output_for, prompts, read, saved

TABLE = [["id", "text"], ["1", "a"], ["2", "b"]]
ROWS = [["id", "text"], [1, "a"], [2, "b"]]


def workbook(tmp_path, formats=None, merges=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell, pattern in (formats or {}).items():
            sheet[cell].number_format = pattern
        for cells in merges:
            sheet.merge_cells(cells)
    book.save(tmp_path / "in.xlsx")
    return tmp_path / "in.xlsx"


def rewritten(path, *changes):
    """Apply regex `changes` to a workbook's XML, to imitate a file that another program wrote."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    for old, new in changes:
        assert any(re.search(old, text) for text in parts.values()), old
        parts = {name: re.sub(old, new, text) for name, text in parts.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return path


@pytest.mark.parametrize(
    ("number", "pattern", "expected"),
    [
        (0.045, "0.0%", "4.5%"),
        (0.125, "0%", "13%"),
        (1200.5, "#,##0.00", "1,200.50"),
        (1200.5, "#,##0.00\\ [$€-407]", "1,200.50 €"),
        (-5, '"$"#,##0.00', "-$5.00"),
        (-1234, "#,##0_);[Red](#,##0)", "(1,234)"),
        (0, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$-"),
        (2.5, '0.## "kg"', "2.5 kg"),
        (2, 'General" pcs"', "2 pcs"),
        (1_250_000, '0.0,,"M"', "1.3M"),
        (5551234567, "(000) 000-0000", "(555) 123-4567"),
        (1234, "00000-0000", "00000-1234"),
        (0.5, "# ?/?", "0.5"),
        (1e-7, "0.00E+00", "1e-07"),
        (7, "@", "7"),
        (1e300, "0", "1" + "0" * 300),
    ],
)
def test_number_formats(number, pattern, expected):
    assert shown(number, pattern) == expected


def test_a_sheet_reads_as_it_looks(tmp_path):
    rows = [
        ["Report"],
        [],
        ["Zip code", "Text", "When"],
        [123, 2.0, datetime.date(2024, 3, 1)],
        ["x", None, datetime.datetime(2024, 3, 1, 9, 30)],
        [0.045, 0.1 + 0.2, datetime.timedelta(hours=30)],
    ]
    path = workbook(tmp_path, {"A4": "00000", "A6": "0.0%"}, Notes=[["Read me"]], Data=rows)
    assert prompts(path, "{zip code}|{text}|{when}") == [
        "00123|2|2024-03-01",
        "x||2024-03-01 09:30:00",
        "4.5%|0.3|30:00:00",
    ]
    assert read(path, "{text}")[1] == (
        "Assumed: the sheet 'Data' (--sheet); "
        "the header in row 3, with 1 row above it skipped (--header-row)."
    )


def test_formats_stay_in_a_workbook_and_all_digits_elsewhere(tmp_path):
    formats = {"A2": "0%", "B2": "dd/mm/yyyy"}
    path = workbook(tmp_path, formats, Data=[["a", "b"], [0.045, datetime.date(2024, 3, 1)]])
    ((_, cells),) = read_table(path, set(), ReadOptions()).rows()
    for name in ("o.xlsx", "o.csv", "o.jsonl"):
        output_for(["a", "b"]).write(tmp_path / name, name[1:], [(0, cells, {})])
    sheet = openpyxl.load_workbook(tmp_path / "o.xlsx").active
    assert {cell: sheet[cell].number_format for cell in formats} == formats
    assert (sheet["A2"].value, sheet["B2"].value) == (0.045, datetime.datetime(2024, 3, 1))
    assert "0.045,2024-03-01," in (tmp_path / "o.csv").read_text()
    assert '"a": 0.045, "b": "2024-03-01"' in (tmp_path / "o.jsonl").read_text()


def test_a_merged_cell_is_in_all_its_rows_and_columns(tmp_path):
    rows = [["Title"], ["a", "b", "c"], ["x", "1", "2"], [None, "both"], ["y", "3", "4"], []]
    merges = ["A1:C1", "A3:A4", "B4:C4", "A5:A6", "B5:B6", "C5:C6"]
    assert read(workbook(tmp_path, merges=merges, Data=rows))[0] == [
        ["a", "b", "c"],
        ["x", "1", "2"],
        ["x", "both", "both"],
        ["y", "3", "4"],
    ]


@pytest.mark.parametrize("gap", [[], [[]]])
def test_a_title_as_wide_as_the_table(tmp_path, gap):
    path = workbook(tmp_path, Data=[["Reviews", "May 2026"], *gap, *ROWS])
    assert read(path)[0] == read(path, "{text}")[0] == TABLE
    assert read(path, header_row=1)[0] == [["Reviews", "May 2026"], *TABLE]


@pytest.mark.parametrize(
    ("stored", "seen"),
    [("a_x000D_b", "a\rb"), ("SKU_x005F_x000D_", "SKU_x000D_"), ("bolt_x1000_m", "bolt_x1000_m")],
)
def test_escapes_are_undone_once(tmp_path, stored, seen):
    path = rewritten(workbook(tmp_path, Data=[["text"], ["CELL"]]), ("CELL", stored))
    assert read(path)[0][1] == [seen]


@pytest.mark.parametrize(
    "changes",
    [
        [
            (
                "schemas.openxmlformats.org/spreadsheetml/2006/",
                "purl.oclc.org/ooxml/spreadsheetml/",
            ),
            (
                "schemas.openxmlformats.org/officeDocument/2006/",
                "purl.oclc.org/ooxml/officeDocument/",
            ),
        ],
        [("<fill>.*?</fill>", "<fill/>")],
        [(r'<(c|row) r="\w+"', r"<\1")],
        [('<dimension ref="[^"]*"', '<dimension ref="A1"')],
    ],
    ids=["strict", "empty fills", "no references", "wrong size"],
)
def test_files_of_other_writers(tmp_path, changes):
    assert read(rewritten(workbook(tmp_path, Data=ROWS), *changes)) == (TABLE, "")


def test_an_empty_formatted_cell_far_away_makes_no_row_longer(tmp_path):
    path = workbook(tmp_path, {"XFD2": "0%", "A900000": "0%"}, Data=ROWS)
    assert [len(row.cells) for row in Workbook(path).rows("Data")] == [2, 2, 2, 0]


def test_the_sheet_with_rows_is_chosen(tmp_path):
    path = workbook(tmp_path, Empty=[], Cover=[["Reviews"]], Data=ROWS)
    assert (read(path)[0], sheets_with_rows(path, set())) == (TABLE, (["Cover", "Data"], "Data"))


def test_sheets_that_cannot_be_read_say_why(tmp_path):
    path = workbook(tmp_path, One=[["text"], ["a"]], Two=[["text", "n"], ["=1+1", 1]])
    assert prompts(path, None, sheet="one") == ["a"]
    for sheet, cause in [
        (None, "--sheet: One, Two"),
        ("Three", "It has: One, Two"),
        ("Two", "row 2 has a formula"),
    ]:
        with pytest.raises(RequestError, match=cause):
            prompts(path, None, sheet=sheet)
    with pytest.raises(RequestError, match="damaged"):
        read(rewritten(path, ("</sheetData>", "")))
    with pytest.raises(RequestError, match="is a picture"):
        read(saved(tmp_path, "a.xlsx", b"GIF89a" + bytes(99)))
