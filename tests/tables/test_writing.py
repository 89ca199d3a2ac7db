import csv
import datetime
import json

import openpyxl
import pytest

from makeway.errors import MakewayError
from makeway.tables.cells import ABSENT, from_moment
from makeway.tables.output import OutputFile
from tests.support.tables import output_for

SCHEMA = {"properties": {"Text": {}, "error": {}, "tags": {}}}


def written(path, rows, columns=("text",), **options):
    finished = [(position, *row) for position, row in enumerate(rows)]
    output_for(columns, **options).write(path, path.suffix, finished)
    if path.suffix == ".xlsx":
        return [
            [(c.value, c.data_type) for c in row] for row in openpyxl.load_workbook(path).active
        ]
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(map(json.loads, file) if path.suffix == ".jsonl" else csv.reader(file))


def test_a_clash_of_names_loses_no_column(tmp_path):
    rows = [
        (["a", "b"], {"data": {"Text": 1, "error": True, "tags": ["é"]}}),
        (["c", "d"], {"error": "No."}),
    ]
    assert written(tmp_path / "o.csv", rows, ["text", "error"], schema=SCHEMA) == [
        ["text", "error", "Text_2", "error_2", "tags", "error_3"],
        ["a", "b", "1", "true", '["é"]', ""],
        ["c", "d", "", "", "", "No."],
    ]
    assert written(tmp_path / "o.jsonl", [(["a", "b"], {"text": "c"})], ["x", "x"]) == [
        {"x": "a", "x_2": "b", "output": "c", "error": None}
    ]


@pytest.mark.parametrize(
    "text", ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", " =1", "+A1", "-B2/C2", "@A1"]
)
def test_model_text_is_never_a_formula(tmp_path, text):
    rows = [([text], {"text": text})]
    assert written(tmp_path / "o.csv", rows, delimited=True)[1] == [text, f"'{text}", ""]
    assert written(tmp_path / "o.csv", rows)[1][0] == f"'{text}", "it was inert where it came from"
    assert written(tmp_path / "o.xlsx", rows)[1][:2] == [(text, "s")] * 2
    assert written(tmp_path / "o.jsonl", rows)[0]["output"] == text


def test_cells_keep_their_kind(tmp_path):
    rows = [(["007", -5, from_moment(datetime.date(2024, 3, 1)), ABSENT], {"text": "-1.5"})]
    assert written(tmp_path / "o.csv", rows, "abcd")[1] == [
        "007",
        "-5",
        "2024-03-01",
        "",
        "-1.5",
        "",
    ]
    assert written(tmp_path / "o.jsonl", rows, "abcd") == [
        {"a": "007", "b": -5, "c": "2024-03-01", "output": "-1.5", "error": None}
    ]
    cells = written(tmp_path / "o.xlsx", rows, "abcd")[1]
    assert cells[:3] == [("007", "s"), (-5, "n"), (datetime.datetime(2024, 3, 1), "d")]


def test_text_that_a_sheet_cannot_hold(tmp_path):
    assert written(tmp_path / "o.xlsx", [(["a\x1b"], {})])[1][0][0] == "a_x001B_"


@pytest.mark.parametrize("text", ["=a" * 20_000, "🙂" * 20_000, "ab " * 50_000], ids=len)
def test_a_text_too_long_for_its_cell_goes_on_in_a_second_sheet(tmp_path, text):
    rows = written(tmp_path / "o.xlsx", [(["a" * 32_767], {}), ([text], {"text": "yes"})])
    first, note = rows[2][0][0].split("… ")
    assert (len(rows[1][0][0]), rows[2][1][0]) == (32_767, "yes")
    assert note == "[goes on in the sheet Long cells]"
    _, *parts = openpyxl.load_workbook(tmp_path / "o.xlsx")["Long cells"]
    assert {(row.value, column.value, part.data_type) for row, column, _, part in parts} == {
        (3, "text", "s")
    }
    texts = [first, *(part.value for *_, part in parts)]
    assert "".join(texts) == text
    assert max(len(each.encode("utf-16-le")) // 2 for each in texts) <= 32_767


def test_jsonl_is_json_whatever_a_stored_job_holds(tmp_path):
    rows = [([float("nan"), [float("inf")], "NaN \ud83d"], {})]
    (record,) = written(tmp_path / "o.jsonl", rows, "abc")
    assert [record[key] for key in "abc"] == [None, ["Infinity"], "NaN \ud83d"]


def test_more_columns_than_a_sheet_has(tmp_path):
    rows, columns = [([1] * 16_383, {})], [""] * 16_383
    assert len(written(tmp_path / "o.jsonl", rows, columns)[0]) == 16_385
    with pytest.raises(MakewayError, match="16,384 columns, not 16,385"):
        written(tmp_path / "o.xlsx", rows, columns)


def write(path, text, **options):
    output = OutputFile(path, **{"overwrite": False, **options})
    with output.reserved(), output.writing() as draft:
        draft.write_text(text)


def test_only_our_own_unedited_file_is_replaced(tmp_path):
    path = tmp_path / "o.csv"
    path.write_text("mine")
    with pytest.raises(MakewayError, match="didn't write it"):
        write(path, "first")
    write(path, "first", overwrite=True)
    write(path, "second")
    (tmp_path / "link.csv").symlink_to(path)
    with pytest.raises(MakewayError, match="is the input"):
        write(path, "third", source=tmp_path / "link.csv")
    path.write_text("edited")
    with pytest.raises(MakewayError, match="was edited"):
        write(path, "third")
    assert path.read_text() == "edited"


def test_a_file_that_appears_during_the_job_is_not_replaced(tmp_path):
    output = OutputFile(tmp_path / "o.csv", overwrite=False)
    with (
        pytest.raises(MakewayError, match="didn't write it"),
        output.reserved(),
        output.writing() as draft,
    ):
        draft.write_text("ours")
        output.path.write_text("theirs")
    assert [path.read_text() for path in tmp_path.glob("*.*")] == ["theirs"]


def test_a_file_that_is_open_in_excel_stays(tmp_path):
    write(tmp_path / "o.xlsx", "first")
    (tmp_path / "~$o.xlsx").touch()
    with pytest.raises(MakewayError, match=r"has it open.*answers are kept"):
        write(tmp_path / "o.xlsx", "second")
    assert (tmp_path / "o.xlsx").read_text() == "first"
