"""Test a job's output as another job's input, with conditions, pipes, empty tables and errors."""

import json
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

import makeway
from tests.support import processes
from tests.support.tables import saved

FLAG = {"properties": {"is_late": {"type": "boolean"}}, "required": ["is_late"]}
CHOOSE = ["--choice", "a", "--choice", "b"]
TOO_LONG = "a b " * 1000


@pytest.fixture(autouse=True)
def servers_home(run, server, monkeypatch):
    monkeypatch.setenv("MAKEWAY_HOME", str(server.home))


def table(name):
    return pd.read_csv(name, dtype=str, keep_default_na=False)


@pytest.mark.parametrize(
    ("conditions", "answered"),
    [
        (["flag=true"], [0, 2]),
        (["n=1"], [0, 1]),
        (["n=1", "flag=TRUE"], [0]),
        (["n=2", "n="], [2, 3]),
        (["a=b=x=y"], [3]),
        (["n=9"], []),
    ],
)
def test_where(run, conditions, answered):
    saved(Path(), "t.csv", "text,flag,n,a=b\np,True,1,\nq,false,1.0,\nr, TRUE,2,\ns,,,x=y\n")
    run("batch", "t.csv", *CHOOSE, *(f"--where={each}" for each in conditions), "-o", "o.csv")
    assert list(table("o.csv").query("output != ''").index) == answered and len(table("o.csv")) == 4


def test_a_sample_is_drawn_from_the_rows_that_meet_the_condition(run):
    run(
        "batch", "tickets.csv", *CHOOSE, "--where", "category=billing", "--sample", 3, "-o", "o.csv"
    )
    assert list(table("o.csv").category) == ["billing"] * 3 and table("o.csv").output.all()


@pytest.mark.parametrize(
    ("piped", "expected"),
    [
        ("id,text\n1,café\n2,Thanks\n", "id,text,output,error\n1,café,a,\n2,Thanks,a,\n"),
        ("Hi, you\nThanks\n", 'text,output,error\n"Hi, you",a,\nThanks,a,\n'),
        ('{"text": "Hi"}\n', '{"text": "Hi", "output": "a", "error": null}\n'),
        ("id,text\n", "id,text,output,error\n"),
        ("text\nHi\n", "text,output,error\nHi,a,\n"),
        ("\n", "\n"),
        ("[urgent] Help\n", "text,output,error\n[urgent] Help,a,\n"),
    ],
)
def test_pipes(piped, expected):
    done = processes.makeway("batch", "-", "--choice", "a", "-o", "-", stdin=piped)
    assert (done.returncode, done.stdout) == (0, expected), done.stderr


@pytest.mark.parametrize(
    ("command", "added"),
    [
        (
            ["batch", *CHOOSE, "--confidence", "--truth", "kind", "--report", "r.json"],
            ["output", "confidence", "runner_up"],
        ),
        (["extract", "--schema", "s.json"], ["is_late", "is_late_quote", "is_late_start", "notes"]),
        (["embed"], ["embedding"]),
        (
            ["match", "labels.csv", "--on", "text=label"],
            ["match_label", "match_description", "match_confidence"],
        ),
    ],
)
def test_an_empty_table_gives_the_new_columns(run, command, added):
    saved(Path(), "s.json", json.dumps(FLAG))
    source = saved(Path(), "e.csv", "text,kind\n")
    assert "no rows" in run(command[0], source, *command[1:], "-o", "o.parquet")
    assert pq.read_table("o.parquet").column_names == ["text", "kind", *added, "error"]


@pytest.mark.parametrize(
    ("piped", "cause"),
    [("", "piped input is empty"), ("id,body\n1,Hi\n2,Bye\n", "Say what to ask")],
)
def test_a_pipe_that_is_empty_or_lacks_the_column_replaces_nothing(run, piped, cause):
    run("batch", "tickets.csv", *CHOOSE, "--limit", 2, "-o", "o.csv")
    refused = processes.makeway("batch", "-", *CHOOSE, "-o", "o.csv", stdin=piped)
    assert (refused.returncode, cause in refused.stderr, len(table("o.csv"))) == (2, True, 2)


def test_records_with_uneven_keys_share_their_errors(run):
    saved(Path(), "t.jsonl", '{"text": "Hi"}\n{"text": "Bye", "extra": 1}\n')
    run("batch", "t.jsonl", *CHOOSE, "-o", "one.jsonl")
    run("batch", "one.jsonl", *CHOOSE, "--column", "next", "-o", "two.csv")
    assert "error_2" not in table("two.csv")


def test_empty_data_frames():
    assert makeway.batch([], "Say {thing}") == makeway.themes([]) == []
    empty = pd.DataFrame({"text": pd.Series([], dtype=str)})
    assert list(makeway.themes(empty)) == ["label", "description", "rows", "examples"]
    flagged = makeway.batch(empty, schema=FLAG)
    assert list(flagged[flagged.is_late]) == ["text", "is_late", "error"]
    assert makeway.batch(pl.from_pandas(empty), schema=FLAG).schema["is_late"] == pl.Boolean


@pytest.mark.parametrize("texts", [["My parcel is late.", ""], ["", ""]])
def test_a_boolean_with_a_skipped_row_can_filter(texts):
    flagged = makeway.batch(pd.DataFrame({"text": texts}), schema=FLAG)
    assert flagged.is_late.dtype == "boolean" and 1 not in flagged[flagged.is_late].index


@pytest.mark.parametrize("kind", ["csv", "jsonl", "xlsx", "parquet"])
def test_a_second_step_adds_to_makeways_own_errors(run, kind):
    rows = {"text": ["Hi", TOO_LONG, "Hi", TOO_LONG], "more": ["Hi", "Hi", TOO_LONG, TOO_LONG]}
    pd.DataFrame(rows).to_csv("t.csv", index=False)
    run("batch", "t.csv", *CHOOSE, "-o", f"one.{kind}", status=3)
    run(
        "batch",
        f"one.{kind}",
        *CHOOSE,
        "--prompt",
        "{more}",
        "--column",
        "next",
        "-o",
        "two.csv",
        status=3,
    )
    assert list(two := table("two.csv")) == ["text", "more", "output", "error", "next"]
    assert [error.count("maximum context") for error in two.error] == [0, 1, 1, 2]
    assert two.error[2].startswith("For next: ")
    run("batch", "two.csv", *CHOOSE, "--limit", 1, "--column", "third", "-o", "three.csv")
    assert "error_2" not in table("three.csv")


def test_a_users_own_errors_are_left_alone():
    first = makeway.batch(pd.DataFrame({"text": ["Hi", TOO_LONG, "Bye"]}), choice=["a"])
    second = makeway.batch(first[1:], choice=["a"], column="next")
    assert list(second) == ["text", "output", "error", "next"] and "For next" in second.error[1]
    edited = first.assign(error=["typo", None, None])
    foreign = pd.DataFrame({"text": [TOO_LONG], "error": [None]})
    for own in (edited, foreign):
        answered = makeway.batch(own, choice=["a"], column="next")
        assert answered.error.equals(own.error) and answered.error_2.any()


def test_a_pandas_index_gets_a_plain_name_and_stays_an_index(run):
    pd.DataFrame({"text": ["Hi", "Bye", "So"]}, index=[9, 4, 7]).to_parquet("t.parquet")
    for name in ("o.csv", "o.parquet"):
        run("batch", "t.parquet", *CHOOSE, "-o", name)
    assert (
        list(table("o.csv"))
        == pq.read_table("o.parquet").column_names
        == ["text", "index", "output", "error"]
    )
    assert list(pd.read_parquet("o.parquet").index) == [9, 4, 7]


@pytest.mark.parametrize(
    ("lines", "status", "said"),
    [
        ("Bug: crash\nQuestion\n", 2, "'Bug: crash' may be one label"),
        ("Bug: crash\nBug: slow\n", 2, "'Bug: crash' may be one label"),
        ("bug: it breaks\nidea: a wish\n", 0, "split at its first colon"),
        ("Bug: crash\tit ends\nQuestion\n", 0, "The first is 'Bug: crash'"),
    ],
)
def test_a_colon_in_a_plain_list(run, lines, status, said):
    choices = ["--choices", saved(Path(), "l.txt", lines), "--limit", 1]
    assert said in run("batch", "tickets.csv", *choices, "-o", "o.csv", status=status)
