"""Test a job's check against true answers. `evaluate` must agree with it on the job's output."""

import pytest

import makeway
from makeway.errors import RequestError
from makeway.jobs.inputs.files import read_batch_options
from makeway.jobs.inputs.table import TableInput, read_rows
from makeway.jobs.output import TableOutput
from makeway.jobs.rows import SKIPPED
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import as_text
from tests.support.tables import saved

AMOUNT = {"type": ["number", "null"]}
TAGS = {"type": "array", "items": {"enum": ["price", "fit, size", "speed"]}}


def schema_of(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


@pytest.fixture
def check(tmp_path):
    def checked(content, results, **options):
        """Return the job's report, and the output rows as they would be read from a CSV file."""
        path = saved(tmp_path, "in.csv", content)
        options, _ = read_batch_options({"prompt": "{note}", **options}, print)
        table = TableInput(path, read_rows(path, "{note}", ReadOptions()), options)
        answered = [
            (
                at,
                row,
                each if "by" in each or each.keys() & {"skipped", "error"} else {"data": each},
            )
            for at, (row, each) in enumerate(zip(table.rows(), results, strict=True))
        ]
        list(table.checker.counted(answered))
        output = TableOutput(table.task)
        return table.checker.report(), [
            dict(zip(output.columns, map(as_text, row + added), strict=True))
            for _, row, added in output.rows(answered)
        ]

    return checked


def test_numbers_nulls_and_skipped_rows(check):
    content = 'id,note,want\n1,a b,19.90\n2,c d,"1,250.50"\n3,e f,7\n4,g h,\n5,,8\n6,i j,9\n'
    results = [{"amount": each} for each in (19.9, 1250.5, None, 3)] + [SKIPPED, {"error": "No."}]
    report, rows = check(content, results, schema=schema_of(amount=AMOUNT), truth=["amount=want"])
    for each in (
        report,
        makeway.evaluate(rows, "want"),
        makeway.evaluate(rows, "want", prompt="{note}"),
    ):
        assert (each.checked, each.accuracy, each.invented, each.missed) == (4, 0.5, 1, 1)
        assert each.answered_by == {"model": 4}
        assert "1 taken as null. A blank truth means null, since the column is mostly" in str(each)


@pytest.mark.parametrize(
    ("field", "is_required", "checked"),
    [
        ({"type": "number"}, True, 2),
        ({"enum": [1, 2]}, True, 2),
        ({"type": "number"}, False, 3),
        ({"enum": [1, 2]}, False, 3),
        ({"enum": [1, 2, None]}, True, 3),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, True, 3),
    ],
)
def test_a_blank_is_null_only_where_the_field_may_be(check, field, is_required, checked):
    schema = schema_of(n=field) | {"required": ["n"] * is_required}
    report, _ = check("note,want\na,1\nb,2\nc,\n", [{"n": 1}] * 3, schema=schema, truth=["want"])
    assert (report.checked, report.blanks["unchecked"]) == (checked, 3 - checked)
    assert not report.unknown


def test_in_a_sparse_column_a_blank_is_null_only_beside_another_truth(check):
    content = "note,a,b\nt,1,x\nu,,y\nv,,\nw,,\n"
    options = {"schema": schema_of(n=AMOUNT, s={"type": "string"})}
    results = [{"n": n, "s": "X"} for n in (1, 2, 3, None)]
    report, rows = check(content, results, truth=["n=a", "s=b"], **options)
    for each in report, makeway.evaluate(rows, {"n": "a", "s": "b"}):
        field = each.fields["n"]
        assert (field.checked, field.invented, field.blanks["unchecked"]) == (2, 1, 2)
        assert "another truth" in field.blanks["assumed"] and each.fields["s"].accuracy == 0.5
    alone, _ = check(content, results, truth=["n=a"], **options)
    assert alone.checked == 1 and "not mostly filled" in str(alone)


def test_lists_are_sets_with_figures_for_each_label(check):
    content = 'note,want\na,"speed, Fit, size"\nb,"[""price""]"\nc,price|speed\nd,[]\ne,\n'
    answers = [["fit, size", "speed", "speed"], ["price"], ["price"], ["speed"], []]
    results = [{"tags": each} for each in answers]
    report, rows = check(content, results, schema=schema_of(tags=TAGS), truth=["want"])
    for each in report, makeway.evaluate(rows, "want"):
        assert (each.checked, each.accuracy, each.invented, each.baseline) == (4, 0.5, 1, 0.25)
        assert each.counts == {"price": 2, "speed": 2, "fit, size": 1}
        assert each.labels["speed"] == {"precision": 0.5, "recall": 0.5, "support": 2}
        assert each.labels["fit, size"]["recall"] == 1 and each.is_list


def test_lists_without_fixed_labels(check):
    schema = schema_of(items={"type": "array", "items": {"type": ["string", "number"]}})
    results = [{"items": ["Doe, Jane", "Bo"]}, {"items": [1.5, 2]}]
    content = 'note,want\na,"bo; Doe, Jane"\nb,2.0|1.50\n'
    assert check(content, results, schema=schema, truth=["want"])[0].accuracy == 1


def test_the_users_rows_are_counted_and_not_checked(check):
    results = [
        {"text": "a", "by": {"output": author}} for author in ("user", "classifier", "model")
    ]
    report, rows = check("note,want\nx,a\ny,a\nz,b\n", results, choice=["a", "b"], truth=["want"])
    for row, result in zip(rows, results, strict=True):
        row |= {"output_by": result["by"]["output"], "output_model": "b"}
    for each in report, makeway.evaluate(rows, "want"):
        assert (each.checked, each.accuracy) == (2, 0.5)
        assert "Answered by: model 1, classifier 1, user 1." in str(each)


def test_a_truth_only_in_skipped_rows_is_none(check):
    with pytest.raises(RequestError, match="is empty in these rows"):
        check("note,want\n,a\nx,\n", [], choice=["a", "b"], truth=["want"])


@pytest.mark.parametrize(
    ("answer", "truth", "is_right"),
    [
        ("19.9", "19.90", True),
        (12000, "$12,000", True),
        (-1250.5, "-1.250,50", True),
        (0.3, 0.1 + 0.2, True),
        (7, "007", True),
        ("7", "007", False),
        ("$5", "€5", False),
        (2**60 + 1, str(2**60), False),
        ("2007-06-29", "2007-06-29 00:00:00", True),
        ({"a": 1, "b": [1, 2]}, '{"b": [2, 1], "a": 1.0}', True),
        (["price", "quality"], ["quality", "price"], True),
        ("['price', 'quality']", "Quality; price", True),
        ([{"a": 1}, {"a": 2}], '[{"a": 2.0}, {"a": 1}]', True),
        (["price"], "price, quality", False),
    ],
)
def test_equal_values(answer, truth, is_right):
    rows = [{"output": answer, "gold": truth}]
    assert makeway.evaluate(rows, "gold", column="output").accuracy == is_right


def test_evaluate_takes_no_cut_off_text_and_no_column_of_people_as_authors():
    rows = [
        {"gold": "a", "output": "a", "output_by": "Ann", "error": None},
        {"gold": "b", "output": "The best", "output_by": "Bo", "error": "Cut off."},
    ]
    assert makeway.evaluate(rows, "gold").answered_by == {"model": 1}


def test_evaluate_can_be_told_that_null_is_an_answer():
    rows = [{"n": 1, "want": 1}, {"n": 2, "want": 2}, {"n": 3, "want": None}]
    assert "may_be_null=True" in str(makeway.evaluate(rows, "want"))
    assert makeway.evaluate(rows, "want", may_be_null=True).invented == 1
