"""Test how answers become columns of each kind of table and are evaluated, without a model."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import makeway
from makeway.api.frames import Frame


@pytest.mark.parametrize("kind", [pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ([[], ["a"], None], None),
        ([[1], [2.5], [None]], None),
        ([[{"a": 1}], [{"b": "x"}], []], [[{"a": 1, "b": None}], [{"a": None, "b": "x"}], []]),
        ([[1], ["a"], None], ["[1]", '["a"]', None]),
        ([1, 2**70, None], ["1", str(2**70), None]),
        ([True, 2, {}], ["true", "2", "{}"]),
        ([None, None, None], None),
    ],
)
def test_a_column_gets_the_type_that_fits_every_answer(kind, answers, expected):
    table = Frame(kind({"id": [1, 2, 3]}), "table").extended([0, 1, 2], {"answer": answers}, {})
    assert pl.DataFrame(table)["answer"].to_list() == (expected or answers)


def test_whole_numbers_with_gaps_stay_whole_in_pandas():
    frame = Frame(pd.DataFrame({"id": [1, 2]}, index=[5, 5]), "table")
    numbers = frame.extended([0, 1], {"n": [2**60 + 1, None]}, {})["n"]
    assert numbers.iloc[0] == 2**60 + 1 and numbers.isna().iloc[1]


def test_null_is_an_answer_and_a_failure_is_none():
    table = {"gold": list("aab"), "kind": ["a", None, None], "error": [None, None, "Too long."]}
    report = makeway.evaluate(pa.table(table), truth="gold")
    assert (report.checked, report.accuracy) == (2, 0.5)


def test_the_answers_are_in_the_column_that_shares_values_with_the_truth():
    table = [{0: "a", "output": "A summary.", "label": "a"}]
    assert list(makeway.evaluate(table, truth=0).fields) == ["label"]


@pytest.mark.parametrize(
    ("table", "truth", "cause"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "a", "two columns of one name"),
        ([{"a": 1}], pd.Series([1]), "not a Series"),
        ([{"a": "x", "output": "y"}], "a", "with column="),
    ],
)
def test_faults_are_named(table, truth, cause):
    with pytest.raises(makeway.RequestError, match=cause):
        makeway.evaluate(table, truth=truth)
