"""Test `makeway.batch`, `evaluate` and `connect` against a running server."""

import datetime
import json
from typing import Literal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest

import makeway
from makeway.api import tables
from tests.support.processes import eventually

TEXTS = ["I live in Rome.", None, "I live in Paris."]
COLUMNS = {"id": [7, 8, 9], "text": TEXTS, "city": ["rome", "Rome", "Paris"]}
COLUMNS["day"] = [datetime.date(2024, 3, 1)] * 3
TOOL = {"name": "count", "parameters": {"properties": {"n": {"enum": [3]}}, "required": ["n"]}}


class Place(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]
    sure: bool
    tags: list[Literal["a"]] = pydantic.Field(min_length=2, max_length=2)


def records(table):
    if isinstance(table, pd.DataFrame):
        table = pa.Table.from_pandas(table, preserve_index=False)
    return table if isinstance(table, list) else pl.DataFrame(table).to_dicts()


@pytest.mark.parametrize(
    "kind", [pd.DataFrame, pl.DataFrame, pa.table, lambda c: records(pa.table(c))]
)
def test_a_table_comes_back_as_its_own_kind(server, kind):
    table, ask = kind(COLUMNS), {"prompt": "Which city? {text}", "server": server.url}
    done = makeway.batch(table, schema=Place, confidence=True, **ask)
    assert type(done) is type(table)
    first, skipped, last = rows = records(done)
    assert [{name: row[name] for name in COLUMNS} for row in rows] == records(table)
    assert (first["city_2"], skipped["city_2"], last["city_2"]) == ("Rome", None, "Paris")
    assert (first["city_2_runner_up"], first["sure_runner_up"]) == ("Paris", not first["sure"])
    assert 0.5 < first["city_2_confidence"] <= 1 and first["tags"] == ["a", "a"]
    report = makeway.evaluate(done, truth="city")
    assert (report.rows, report.checked, report.accuracy) == (3, 2, 1)
    assert report.accept[0]["threshold"] is None and "accuracy 100%" in repr(report)
    exploded = records(makeway.batch(table, schema=Place, explode="tags", **ask))
    assert [row["id"] for row in exploded] == [7, 7, 8, 9, 9]


def test_pandas_keeps_its_index_and_types(server, capsys):
    table = pd.DataFrame(
        {
            "text": pd.array(["a", pd.NA, "c", "d"], "string"),
            5: pd.Categorical(list("xyxy")),
            "when": pd.to_datetime(["2024-01-01", None, "2024-01-03", "2024-01-04"], utc=True),
        },
        index=pd.MultiIndex.from_tuples([("k", 3), ("k", 3), ("j", 1), ("j", 0)]),
    )
    before = table.copy()
    ask = {
        "prompt": "{text}{when}",
        "choice": np.array(["yes"]),
        "column": "label",
        "server": server.url,
    }
    sample = makeway.batch(table, sample=3, **ask)
    done = makeway.batch(table, **ask)
    assert "of 4 rows are already done" in capsys.readouterr().err
    pd.testing.assert_frame_equal(table, before)
    pd.testing.assert_frame_equal(done[list(table)], before)
    assert list(done["label"].isna()) == [False, True, False, False]
    assert len(sample) == 3 and set(sample.index) <= set(table.index)


def test_an_interrupted_call_goes_on(server, monkeypatch, capsys):
    def interrupt(self, finished, *rest):
        if finished:
            raise KeyboardInterrupt

    table = [{"text": f"Count from {n}."} for n in range(120)]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tables._Bar, "show", interrupt)
        makeway.batch(table, choice=["a", "b"], server=server.url)
    assert "Run the same call to go on" in capsys.readouterr().err
    done = makeway.batch(table, choice=["a", "b"], server=server.url)
    assert {row["output"] for row in done} <= {"a", "b"} and len(done) == 120
    assert "rows are already done" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (["a"], {}, "list of dicts"),
        (pl.LazyFrame(COLUMNS), {}, "not a LazyFrame"),
        (pa.table(COLUMNS), {"prompt": "{txet}"}, "no column 'txet'"),
        (pa.table(COLUMNS), {"choise": ["a"]}, "no such setting"),
        (pa.table(COLUMNS), {"choice": "ab"}, "choice"),
    ],
)
def test_faults_come_before_any_server(table, options, cause):
    with pytest.raises(makeway.RequestError, match=cause):
        makeway.batch(table, server="127.0.0.1:1", **options)


@pytest.fixture(scope="module")
def engine(real_model):
    with makeway.Engine(real_model, ctx=2048, kv_tokens=2048) as engine:
        yield engine


@pytest.fixture
def remote(server):
    with makeway.connect(server=server.url) as remote:
        yield remote


@pytest.mark.parametrize(
    "options",
    [
        {"system": "Be brief.", "stop": "is"},
        {"raw": True, "logprobs": 2},
        {"logprobs": 2},
        {"schema": Place, "max_tokens": 60},
        {"choice": ["Paris", "Rome"]},
        {"regex": "[A-Z][a-z]{2}"},
        {"regex": "[0-9]{3}", "raw": True},
        {"temperature": 1.5, "seed": 7, "max_tokens": 40},
        {"tools": [TOOL], "tool_choice": "count", "max_tokens": 60},
    ],
)
def test_a_connection_answers_as_an_engine_does(engine, remote, options):
    def facts(result):
        calls = [(call.name, call.arguments) for call in result.tool_calls]
        counts = result.metrics.tokens, result.metrics.prompt_tokens
        return (
            result.text,
            result.data,
            result.finish_reason,
            result.stop_reason,
            result.logprobs,
            calls,
            counts,
        )

    prompt, options = "The capital of France?", {"temperature": 0, "max_tokens": 6} | options
    expected, stream = facts(engine.generate(prompt, **options)), remote.stream(prompt, **options)
    assert facts(remote.generate(prompt, **options)) == expected
    assert "".join(stream) == expected[0] and facts(stream.result) == expected
    assert remote.tokenize(prompt, **options) == engine.tokenize(prompt, **options)
    assert len(remote.tokenize(prompt, **options)) == stream.result.metrics.prompt_tokens


def test_a_call_goes_back_into_the_conversation(remote):
    turns = [{"role": "user", "content": "Count."}]
    tools = [{"type": "function", "function": TOOL}]
    (call,) = calls = remote.generate(turns, tools=tools, tool_choice="count").tool_calls
    assert (call.name, call.arguments) == ("count", {"n": 3})
    turns.append({"role": "assistant", "tool_calls": calls})
    turns.append({"role": "tool", "tool_call_id": call.id, "content": "1 2 3"})
    text = remote._backend.detokenize(remote.tokenize(turns, tools=tools))
    assert json.dumps(call.arguments) in text and "1 2 3" in text


def test_batches_embeddings_errors_and_cancelling(server, remote, http):
    results = remote.generate_batch(["a", "word " * 3000, *"bcd" * 30], max_tokens=1)
    assert [n for n, result in enumerate(results) if result.error] == [1]
    assert isinstance(results[1].error, makeway.ContextLengthError)
    vectors = remote.embed(["A cat.", "Rates rose."] * 200)
    assert vectors.shape == (400, 384) and (vectors[::2] == vectors[0]).all()
    assert (len(remote.tokenize("Hello")), remote.tokenize("")) == (1, [])
    with remote.stream("Hi", ignore_eos=True, max_tokens=1900) as stream:
        next(stream)
    eventually(lambda: not http.get("/health").json()["running"]["interactive"], 10)
    with pytest.raises(makeway.RequestError, match="no model 'other'"):
        makeway.connect("other", server=server.url)
    stream = remote.stream("Hi", ignore_eos=True, max_tokens=1900)
    remote.close()
    with pytest.raises(makeway.ModelError, match="closed"):
        list(stream)
