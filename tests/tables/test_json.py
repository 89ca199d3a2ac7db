import json

import pytest

from makeway.errors import RequestError
from tests.support.tables import read, saved

TABLE = [["n", "text"], ["1", "a"], ["2", "b"]]
RECORDS = [{"n": 1, "text": "a"}, {"n": 2, "text": "b"}]
LAYOUTS = {
    "records": RECORDS,
    "columns": {"n": {"0": 1, "1": 2}, "text": {"0": "a", "1": "b"}},
    "index": {"0": RECORDS[0], "1": RECORDS[1]},
    "split": {"columns": ["n", "text"], "index": [0, 1], "data": [[1, "a"], [2, "b"]]},
    "split without an index": {"columns": ["n", "text"], "data": [[1, "a"], [2, "b"]]},
    "table": {"schema": {"fields": [{"name": "n"}, {"name": "text"}]}, "data": RECORDS},
    "lists": {"n": [1, 2], "text": ["a", "b"]},
    "an API's page": {"next": "x", "errors": [{"code": 1}], "results": RECORDS},
    "any one list": {"reviews": RECORDS},
}


def read_json(tmp_path, value, prompt=""):
    return read(saved(tmp_path, "a.json", json.dumps(value)), prompt)


@pytest.mark.parametrize("prompt", ["", "{text}"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_table(tmp_path, layout, prompt):
    assert read_json(tmp_path, LAYOUTS[layout], prompt)[0] == TABLE


@pytest.mark.parametrize("prompt", ["", "{text}"])
def test_a_column_that_lacks_a_cell(tmp_path, prompt):
    value = {"n": {"0": 1, "1": 2}, "text": {"1": "b"}}
    assert read_json(tmp_path, value, prompt)[0] == [["n", "text"], ["1", ""], ["2", "b"]]


def test_an_index_with_names_is_kept_and_needs_the_prompt(tmp_path):
    by_column, by_row = {"text": {"x": "a", "y": "b"}}, {"x": {"text": "a"}, "y": {"text": "b"}}
    for value in (by_column, by_row):
        rows, sentence = read_json(tmp_path, value, "{text}")
        assert rows == [["index", "text"], ["x", "a"], ["y", "b"]]
        assert "each outer key is a" in sentence
        with pytest.raises(RequestError, match="may be the rows or the columns"):
            read_json(tmp_path, value)


@pytest.mark.parametrize("series", [{"0": "a", "1": "b"}, {"index": [0, 1], "data": ["a", "b"]}])
def test_a_series(tmp_path, series):
    assert read_json(tmp_path, series)[0] == [["text"], ["a"], ["b"]]


@pytest.mark.parametrize("prompt", ["", "{text}"])
def test_one_object_with_a_list_in_it_is_one_row(tmp_path, prompt):
    rows, sentence = read_json(tmp_path, {"text": "mine", "notes": [{"text": "other"}]}, prompt)
    assert ([row[0] for row in rows], "one row" in sentence) == (["text", "mine"], True)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([[1, "a"], [2, "b"]], "so that its cells have names"),
        ({"text": "mine", "data": RECORDS}, "may be one row"),
        ({"train": RECORDS, "test": RECORDS}, "under 'train' and 'test'"),
        ({"columns": ["text"], "data": [[1, 2]]}, "don't fit its 'columns'"),
    ],
)
def test_other_layouts_are_refused(tmp_path, value, cause):
    with pytest.raises(RequestError, match=cause):
        read_json(tmp_path, value, "{text}")


def test_numbers_that_json_lacks(tmp_path):
    path = saved(tmp_path, "a.jsonl", '{"a": NaN, "b": -Infinity, "c": 1e999, "d": [NaN]}\n')
    assert read(path)[0][1] == ["", "-Infinity", "1e999", "[null]"]
