"""Test `match`, `themes`, `compare` and the SQL functions with real models."""

import datetime
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import duckdb
import httpx2
import pandas as pd
import polars as pl
import pytest

import makeway
from benchmarks.match.generated import products
from tests.support import processes
from tests.support.tables import saved

MANUAL = Path(__file__).parents[2] / "docs" / "analysis.md"
MATCH = ["match", "orders.csv", "catalogue.csv", "--on", "item=name"]
SKUS = ["A-1", "B-1", "C-1", "D-1", "", "A-1", "E-1", "", "F-1", "D-2"]


@pytest.fixture(autouse=True)
def servers_home(run, server, monkeypatch):
    monkeypatch.setenv("MAKEWAY_HOME", str(server.home))


def table(name):
    return pd.read_csv(name, dtype=str, keep_default_na=False)


@pytest.mark.slow
def test_the_manuals_examples():
    blocks = re.findall(r"```(sh|python)\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    said, names = "", {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        else:
            shell = ["bash", "-eo", "pipefail", "-c", code]
            done = subprocess.run(shell, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            said += done.stdout + done.stderr
    assert (
        list(table("matched.csv").match_sku) == SKUS == list(names["matched"].match_sku.fillna(""))
    )
    assert "Rows with a match: 8. Rows without: 1." in said

    themes, themed = table("themes.csv"), table("themed.csv")
    assert list(themes) == ["label", "description", "rows", "examples"]
    assert len(set(themes.label)) == 5 and themes.description.all()
    assert themed.output.value_counts().to_dict() == dict(
        zip(themes.label, map(int, themes.rows), strict=True)
    )
    assert list(names["themes"].label) == list(themes.label)
    assert names["themed"].output.notna().equals(names["tickets"].category == "billing")

    a, b = table("a.csv"), table("b.csv")
    assert list(table("changed.csv").id) == list(a.id[a.output != b.output]) != []
    assert (
        f"A {(a.output == a.category).mean():.1%}, B {(b.output == b.category).mean():.1%}" in said
    )
    assert "prompt:\n  A: {text}\n  B: Ticket: {text}" in said

    chained = table("chained.csv")
    assert list(chained) == ["id", "text", "category", "team", "error", "summary"]
    assert (chained.summary != "").equals(chained.team == "billing") and chained.summary.any()
    assert sum(count for _, count in names["teams"]) == 40


def test_the_settings_of_an_output_outlast_a_rerun_of_its_job(run):
    ask = ["batch", "tickets.csv", "--choice", "x", "--choice", "y", "--limit"]
    run(*ask, 3, "-o", "a.csv")
    run(*ask, 3, "--system", "Be brief.", "--column", "team", "-o", "b.csv")
    run(*ask, 2, "-o", "c.csv")
    assert "system:\n  A: not set\n  B: Be brief." in run("compare", "a.csv", "b.csv")


def test_a_masters_named_index_is_a_column_and_the_confidence_keeps_its_name():
    master = pd.DataFrame({"sku": ["s1"], "name": ["Cola 1.5L"], "confidence": [3]}).set_index(
        "sku"
    )
    (row,) = makeway.match([{"name": "cola 1,5 l"}], master, "name")
    assert (row["match_sku"], row["match_confidence_2"]) == ("s1", 3) and row[
        "match_confidence"
    ] > 0.9
    unmatched = makeway.match(pl.DataFrame({"name": ["Tomato ketchup"]}), master, "name")
    assert (unmatched["match_sku"][0], unmatched.schema["match_confidence"]) == (None, pl.Float64)


def test_a_match_follows_the_master_and_the_confidence(run):
    run(*MATCH, "-o", "o.csv")
    assert list(table("o.csv"))[2:] == [
        f"match_{n}" for n in ("sku", "name", "price", "confidence")
    ] + ["error"]
    lines = Path("catalogue.csv").read_text(encoding="utf-8")
    more = "K-1,tomato KETCHUP 500 ml,2.00\nK-2,Tomato ketchup 500 ml,=1+1\n"
    saved(Path(), "catalogue.csv", lines + more)
    assert "1 rows of the master repeat" in run(*MATCH, "--min-confidence", 1, "-o", "o.csv")
    exact = table("o.csv").iloc[4]
    assert (exact.match_sku, exact.match_confidence, table("o.csv").match_sku[6]) == (
        "K-1",
        "1.0",
        "",
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Say which columns to compare with --on"),
        (["--on", "item"], "catalogue.csv: There is no column 'item'"),
        (["--on", "name"], "There is no column 'name'. The columns are: order"),
        (["--on", "item=name", "-o", "catalogue.csv"], "is the master"),
        (["--on", "item=name", "--where", "order"], "--where takes COLUMN=VALUE"),
    ],
)
def test_mistakes_in_a_match_are_named(run, arguments, cause):
    assert cause in run(*MATCH[:3], "-o", "o.csv", *arguments, status=2)


def test_a_masters_types_come_back_in_a_data_frame():
    day = datetime.date(2024, 2, 29)
    master = pl.DataFrame(
        {"name": ["Acme Tools", "Zenith"], "id": [2**60, 7], "since": [day, None]}
    )
    joined = makeway.match(pl.DataFrame({"name": ["ACME tools ltd", None]}), master, "name")
    assert joined.select("match_id", "match_since").rows() == [(2**60, day), (None, None)]


@pytest.mark.slow
def test_a_match_that_is_killed_gives_what_an_undisturbed_one_gives(server):
    for name, rows in zip(("rows", "master"), products(1500), strict=True):
        pd.DataFrame(rows).to_csv(f"{name}.csv", index=False)
    command = ["match", "rows.csv", "master.csv", "--on", "name", "-m", "mini"]
    assert processes.makeway(*command, "-o", "whole.csv", "--fresh").returncode == 0
    Path("rows.csv").rename("again.csv")
    command[1] = "again.csv"
    with processes.spawn(*command, "-o", "killed.csv", "--fresh") as first:

        def is_embedding():
            return httpx2.get(f"{server.url}/health", trust_env=False).json()["running"]["batch"]

        processes.eventually(lambda: is_embedding() or first.poll() is not None)
        for worker in processes.workers(server.pid):
            worker.kill()
        first.kill()
    assert processes.makeway(*command, "-o", "killed.csv", "--fresh").returncode == 0
    assert table("killed.csv").equals(table("whole.csv"))


def test_themes_have_distinct_names_and_are_exported_as_themes(run, server):
    texts = [f"Where is my parcel number {number}?" for number in range(30)]
    saved(Path(), "same.txt", "\n".join(texts * 2))
    run("themes", "same.txt", "--count", 9, "-o", "t.jsonl")
    themes = list(map(json.loads, Path("t.jsonl").read_text().splitlines()))
    assert len({theme["label"].casefold() for theme in themes}) == 9
    assert sum(theme["rows"] for theme in themes) == 60
    job = json.loads(run("jobs", "list", "--json"))[0]["id"]
    run("jobs", "export", job, "-o", "again.jsonl")
    assert Path("again.jsonl").read_text() == Path("t.jsonl").read_text()
    assert "only 2 distinct" in run("themes", "same.txt", "--count", 9, "--limit", 2, "-o", "u.csv")


def test_the_page_shows_these_jobs(run, server):
    run(*MATCH, "-o", "o.csv")
    run("themes", "tickets.csv", "--count", 2, "-o", "t.csv")
    for job, opening in zip(
        json.loads(run("jobs", "list", "--json")), ["label", "order"], strict=False
    ):
        url = f"{server.url}/internal/page/jobs/{job['id']}"
        assert len(httpx2.get(f"{url}/details", trust_env=False).json()["sample"]["rows"]) == 3
        assert opening in httpx2.get(f"{url}/download?kind=csv", trust_env=False).text[:9]


def test_sql_functions(server):
    connection, schema = (
        duckdb.connect(),
        {"properties": {"big": {"type": "boolean"}}, "required": ["big"]},
    )
    makeway.register(connection)
    makeway.register(connection)
    with pytest.raises(makeway.RequestError, match="another connection"):
        makeway.register(connection.cursor())
    query = """SELECT llm(t), llm_choose(t, c), llm_json(t, $schema)->'big', llm_embed(t)
        FROM (VALUES
            ('What is the capital of France?', ['Paris', 'Rome']),
            (NULL, ['a', 'b']),
            ('What is the capital of Italy?', NULL),
            ('What is the capital of Peru?', ['Lima', 'Oslo'])
        ) AS v(t, c)"""

    def requests_so_far():
        metrics = httpx2.get(f"{server.url}/metrics", trust_env=False).text
        return re.findall(r"^makeway_requests_total.*batch.*$", metrics, re.MULTILINE)

    france, null, italy, peru = rows = connection.execute(
        query, {"schema": json.dumps(schema)}
    ).fetchall()
    assert "Paris" in france[0] and france[2] in ("true", "false") and len(france[3]) == 384
    assert (france[1], italy[1], peru[1], null) == ("Paris", None, "Lima", (None,) * 4)
    before = requests_so_far()
    assert connection.execute(query, {"schema": json.dumps(schema)}).fetchall() == rows
    assert connection.sql("SELECT llm('What is the capital of Peru?')").fetchall() == [peru[:1]]
    assert requests_so_far() == before != []
    with pytest.raises(duckdb.Error, match="maximum context length"):
        connection.sql("SELECT llm(repeat('a b ', 3000))").fetchall()
    with pytest.raises(duckdb.Error, match="not valid JSON"):
        connection.sql("SELECT llm_json('Hi', 'no')").fetchall()


def test_a_masters_untidy_header_gives_tidy_columns(run):
    Path("master.csv").write_text("sku, name,\nD-1,Dyneo Headlamp HL-300,\nF-1,Steel Bottle,\n")
    Path("rows.csv").write_text("item\ndyneo headlamp HL-300\n")
    run("match", "rows.csv", "master.csv", "--on", "item=name", "-o", "o.csv")
    assert Path("o.csv").read_text("utf-8-sig").splitlines() == [
        "item,match_sku,match_name,match_confidence,error",
        "dyneo headlamp HL-300,D-1,Dyneo Headlamp HL-300,1.0,",
    ]
