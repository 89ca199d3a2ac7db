"""Test Excel workbooks that have durations, hidden rows and columns, or stray cells."""

import datetime
import json

import openpyxl
import pytest

from makeway.jobs.inputs.table import TableInput, read_rows
from makeway.jobs.options import BatchOptions
from makeway.jobs.output import TableOutput
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.submit import Intake, submit
from makeway.protocol.owners import SERVER_USER
from makeway.server.web.jobs import PageJobs
from makeway.server.web.sources import Preview, Source, opened
from makeway.tables.assumptions import ReadOptions
from tests.server.web.forms import MODEL
from tests.support.tables import prompts, read, written


def saved_sheet(tmp_path, rows, cells=None, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place, value in (cells or {}).items():
        book.active[place] = value
    change(book.active)
    book.save(tmp_path / "in.xlsx")
    return tmp_path / "in.xlsx"


@pytest.mark.parametrize(
    ("days", "pattern", "text"),
    [(2.25, "[h]:mm", "54:00:00"), (-0.125, "[h]:mm:ss", "-3:00:00"), (0, "[mm]:ss", "0:00:00")],
)
def test_a_duration_stays_a_number_with_its_format(tmp_path, days, pattern, text):
    def change(sheet):
        sheet["A2"].number_format = pattern

    path = saved_sheet(tmp_path, [["spent"], [days]], change=change)
    cell = openpyxl.load_workbook(written(path, "{spent}", tmp_path / "o.xlsx", {})).active["A2"]
    assert (cell.value, cell.number_format) == (datetime.timedelta(days), pattern)
    line = written(path, "{spent}", tmp_path / "o.jsonl", {}).read_text()
    assert prompts(path, "{spent}") == [json.loads(line)["spent"]] == [text]


@pytest.fixture
def filtered(tmp_path):
    """Return a workbook that hides the rows of odd numbers, and the columns `cost` and `tax`."""

    def hide(sheet):
        for number in range(1, 10, 2):
            sheet.row_dimensions[number + 4].hidden = True
        sheet.row_dimensions[99].hidden = True
        sheet.column_dimensions.group("B", "C", hidden=True)
        sheet.column_dimensions["H"].hidden = True

    rows = [["Report"], [], ["n", "cost", "tax", "text"], *([n, 1, 2, "a"] for n in range(10))]
    return saved_sheet(tmp_path, rows, change=hide)


@pytest.mark.parametrize("options", [{}, {"limit": 4}, {"sample": 6}])
def test_hidden_rows_and_columns_stay_hidden(tmp_path, filtered, options):
    schema = {"properties": {"tags": {"type": "array"}}}
    asked = BatchOptions(prompt="{text}", schema=schema, explode="tags", **options)
    table = TableInput(filtered, read_rows(filtered, "{text}", ReadOptions()), asked)
    answered = [(at, list(row), {"data": {"tags": [1, 2]}}) for at, row in enumerate(table.rows())]
    TableOutput(table.task).write(tmp_path / "o.xlsx", ".xlsx", answered)
    sheet = openpyxl.load_workbook(tmp_path / "o.xlsx").active
    hidden = [sheet.row_dimensions[cell.row].hidden for cell in sheet["A"][1:]]
    assert len(hidden) == 2 * table.count and any(hidden)
    assert hidden == [cell.value % 2 == 1 for cell in sheet["A"][1:]]
    assert [name for name, each in sheet.column_dimensions.items() if each.hidden] == ["B", "C"]
    assumed = table.assumptions.sentence(with_options=False)
    assert "that 5 hidden rows and 2 hidden columns are part of the table" in assumed


@pytest.mark.parametrize("number", [1, 2, 70])
@pytest.mark.parametrize("prompt", ["", "{text}"])
def test_a_stray_cell_adds_one_column(tmp_path, number, prompt):
    rows = [["id", "text"], *([str(n), "a"] for n in range(80))]
    table, assumed = read(saved_sheet(tmp_path, rows, {f"WWW{number}": "note"}), prompt)
    assert table == [[*row, "note" * (at == number)] for at, row in enumerate(rows, 1)]
    assert assumed == "Assumed: that the empty columns C to WWV are no part of the table."


def test_a_short_gap_stays_and_a_long_one_moves_nothing_else(tmp_path):
    def change(sheet):
        sheet.merge_cells("BA2:BA3")
        sheet.column_dimensions["BB"].hidden = True

    cells = {"BA1": "far", "BA2": "both", "BB1": "cost"}
    path = saved_sheet(tmp_path, [["a", None, "b"], ["1"], ["2"]], cells, change)
    assert read(path, "{a}")[0] == [
        ["a", "", "b", "far", "cost"],
        ["1", "", "", "both", ""],
        ["2", "", "", "both", ""],
    ]
    assert read_rows(path, "{a}", ReadOptions()).hidden_columns == [4]
    assert read(path, header_row=0)[0][0][2:] == ["column_3", "column_53", "column_54"]


def test_a_job_from_another_jobs_rows_hides_the_same(tmp_path, filtered):
    store, options = JobStore(tmp_path), BatchOptions(prompt="{text}")
    table = TableInput(filtered, read_rows(filtered, "{text}", ReadOptions()), options)
    job = store.get(submit(Intake(store, "command", SERVER_USER, MODEL), table, "in.xlsx").id)
    uploads = PageJobs(store, SERVER_USER).uploads
    with opened(store, uploads, Source(name="in.xlsx"), job, Preview()) as (path, rows):
        layout = TableInput(path, rows, options).task.layout
    assert layout == table.task.layout and layout.hidden_rows and layout.hidden_columns
