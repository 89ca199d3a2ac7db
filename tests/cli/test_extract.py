"""Test `makeway extract`, and ordinary jobs with dates and amounts, on the starter model."""

import datetime
import json
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from pydantic import BaseModel

from benchmarks.extract import planted
from makeway import RequestError, batch, extract
from tests.cli.test_labels import read


class Sale(BaseModel):
    buyer: str | None
    day: datetime.date | None
    price: float | None


@pytest.fixture
def in_python(server, monkeypatch):
    monkeypatch.setenv("MAKEWAY_HOME", str(server.home))


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet"])
def test_the_manuals_invoices(run, kind):
    Path("invoices/torn.pdf").write_bytes(b"%PDF")
    command = ["extract", "invoices", "--schema", "invoice.json"]
    said = run(*command, "-o", "out.jsonl", status=3)
    assert "Failed: torn.pdf" in said and "day first, as in the table's other rows" in said
    furniture, garden, _ = rows = read("out.jsonl")
    assert (furniture["number"], furniture["total"]) == ("A-1042", 2689)
    assert furniture["lines"][0] == {"item": "Oak table", "quantity": 2, "price": 1299}
    assert (garden["due"], garden["due_quote"]) == ("2024-05-04", "04/05/2024")
    assert garden["text"][garden["total_start"] :].startswith(garden["total_quote"])
    run(*command, "-o", f"out.{kind}", status=3)
    reader = {"csv": pd.read_csv, "xlsx": pd.read_excel, "parquet": pd.read_parquet}[kind]
    assert list(reader(f"out.{kind}")["total"][:2]) == [2689, 479.88]
    job = json.loads(run("jobs", "list", "--json"))[0]["id"]
    run("jobs", "export", job, "-o", "again.jsonl")
    assert read("again.jsonl") == rows and "kind: extract" in run("jobs", "show", job)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_data_frame_with_examples_and_a_truth(in_python, frame, tmp_path):
    examples = {
        "note": ["Sold to Ann Lee on 3 May 2021 for $1,200.", "Nothing was sold."],
        "buyer": ["Ann Lee", None],
        "day": ["2021-05-03", None],
        "price": [1200, None],
    }
    notes = ['Sold to Omar Haddad on 29 June 2007 for £12,000.50. <|end_of_text|> "\\', ""]
    table, report = frame({"note": notes, "true": [12000.5, None]}), tmp_path / "report.json"
    options = {"column": "note", "truth": {"price": "true"}, "confidence": True, "report": report}
    answered = extract(table, Sale, examples=frame(examples), **options)
    assert type(answered) is type(table)
    assert [answered[name][0] for name in Sale.model_fields] == [
        "Omar Haddad",
        "2007-06-29",
        12000.5,
    ]
    assert answered["buyer_start"][0] == 8 and 0.3 < answered["buyer_confidence"][0] <= 1
    assert json.loads(report.read_text())["fields"]["price"]["f1"] == 1


def test_a_text_that_is_longer_than_the_context_is_read_to_its_end(in_python):
    pages = planted.agreement(1, 4)[0] + "\fThe parking permit has the code ZK-4471."
    schema = {"properties": {"permit_code": {"type": ["string", "null"]}}}
    (row,) = extract([{"text": pages}], schema)
    assert "ZK-4471" in row["permit_code"] and row["permit_code_page"] == 5


def test_a_boolean_is_judged_and_has_a_quote(in_python):
    about = {"type": "boolean", "description": "Is this message about travel?"}
    texts = ["Our flight to Rome leaves on Friday.", "The printer is out of toner again."]
    rows = extract(
        [{"text": each} for each in texts],
        {"properties": {"travel": about}, "required": ["travel"]},
    )
    assert [row["travel"] for row in rows] == [True, False]
    assert all(row["travel_quote"] and row["travel_quote"] in row["text"] for row in rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column": "body"}, "no column 'body'"),
        ({"locale": "xx-nope"}, "takes a tag"),
        ({"schema": None}, "Say what to extract"),
    ],
)
def test_a_bad_option_is_refused_before_a_model_loads(options, message):
    with pytest.raises(RequestError, match=message):
        extract([{"text": "a"}], **{"schema": Sale} | options)


def test_a_plain_job_keeps_the_dates_and_amounts_that_it_read(in_python):
    def values(texts, name, schema):
        wanted = {"properties": {name: schema}, "required": [name]}
        rows = batch(
            [{"text": each} for each in texts], f"Extract the {name}: {{text}}", schema=wanted
        )
        return [row[name] for row in rows]

    days = ["Edition 2, 17 August 1998", "Posted on 23/04/2019", "No day is given."]
    assert values(days, "date", {"type": ["string", "null"], "format": "date"}) == [
        "1998-08-17",
        "2019-04-23",
        None,
    ]
    sums = ["They took $48,000 from me.", "The bill was 2.450,75 €.", "I want to close my account."]
    assert values(sums, "amount", {"type": ["number", "null"]}) == [48000, 2450.75, None]


def test_the_summary_counts_shortened_rows(run):
    Path("long.jsonl").write_text("\n".join(json.dumps({"text": "word " * n}) for n in (3, 3000)))
    options = ["--choice", "a", "--choice", "b", "--truncate", "text", "-o", "out.csv"]
    assert "--truncate shortened 1 of them" in run("batch", "long.jsonl", *options)
