"""Test the documented steps of a labelling job, and `makeway embed`, with real models."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

from makeway import MakewayError, batch
from tests.cli.conftest import EXAMPLES
from tests.support.processes import makeway, serving
from tests.support.tables import pdf, saved

ASK = ["--prompt", "Classify this ticket: {text}", "--choices", "labels.csv"]


def read(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_sample_check_run_and_review(run):
    best = [*ASK, "--votes", 2, "--confidence", "--column", "label", "--truth", "category"]
    best += ["--examples", "solved.csv"]
    assert "accuracy" in run("batch", "tickets.csv", *best, "--sample", 10, "-o", "some.jsonl")
    said = run("batch", "tickets.csv", *best, "-o", "all.jsonl", "--report", "report.json")
    assert "too few to tell" in said and "accepted unseen" in said
    rows, report = read("all.jsonl"), json.loads(Path("report.json").read_text())
    assert all(row in rows for row in read("some.jsonl"))
    assert list(rows[0])[3:] == ["label", "confidence", "runner_up", "label_by", "error"]
    assert "too few to tell" in report["method"]
    figures = report["fields"]["label"]
    assert figures["accuracy"] == sum(row["label"] == row["category"] for row in rows) / 40 > 0.7
    assert report["rows"] == sum(figures["counts"].values()) == 40 and figures["auroc"] > 0.6

    lines = Path("tickets.csv").read_bytes().splitlines(keepends=True)
    saved(
        Path(), "next.csv.gz", gzip.compress(b"".join([*lines[:31], b"41,Where is it?,delivery\n"]))
    )
    run("batch", "next.csv.gz", *best, "-o", "next.parquet")
    assert pq.read_table("next.parquet").to_pylist()[:30] == rows[:30]
    assert "next.parquet  'Classify this ticket: {text}'" in run("jobs", "list")


def test_confidence_changes_no_answer(run):
    assert "product_question" in run("batch", "tickets.csv", *ASK, "--limit", 16, "-o", "a.jsonl")
    run("batch", "tickets.csv", *ASK, "--limit", 16, "--confidence", "-o", "b.jsonl")
    for plain, scored in zip(read("a.jsonl"), read("b.jsonl"), strict=True):
        assert scored["output"] != scored["runner_up"]
        assert plain["output"] == scored["output"]


@pytest.mark.parametrize("as_schema", [False, True])
def test_a_yes_or_no_question_is_not_inverted(run, as_schema):
    schema = {"properties": {"answer": {"type": "boolean"}}, "required": ["answer"]}
    form = ["--schema", saved(Path(), "s.json", json.dumps(schema))]
    form = form if as_schema else ["--choice", "yes", "--choice", "no", "--column", "answer"]
    prompt = "Is this message about a parcel's delivery? {text}"
    run("batch", "tickets.csv", "--prompt", prompt, *form, "-o", "o.jsonl")
    right = [
        (row["answer"] in ("yes", True)) == (row["category"] == "delivery")
        for row in read("o.jsonl")
    ]
    assert sum(right) >= 28


def test_a_classifier_alone_and_agreement_from_python(server, monkeypatch):
    monkeypatch.setenv("MAKEWAY_HOME", str(server.home))
    tickets = pd.read_csv(EXAMPLES / "tickets.csv")
    form = {"choices": EXAMPLES / "labels.csv", "embedder": "mini", "method": "classifier"}
    labelled = batch(tickets, examples=pd.read_csv(EXAMPLES / "solved.csv"), **form)
    assert set(labelled["output_by"]) == {"classifier"}
    assert (labelled["output"] == labelled["category"]).mean() > 0.75
    with pytest.raises(MakewayError, match="nowhere"):
        batch(tickets, **form | {"embedder": "./nowhere.gguf"})

    kinds = ["I love my {} lamps, they are wonderful!", "My {} lamps are broken, awful junk."]
    reviews = pd.DataFrame({"text": [kind.format(n) for kind in kinds for n in range(250)]})
    labelled = batch(reviews, "Mood: {text}", choice=["positive", "negative"], agree=0.9)
    assert labelled["output"].tolist() == ["positive"] * 250 + ["negative"] * 250
    assert 48 < (labelled["output_by"] == "model").sum() < 200


def test_offline_the_model_answers_and_the_command_says_why(real_model, tmp_path):
    options = [
        *ASK[:3],
        EXAMPLES / "labels.csv",
        "--examples",
        EXAMPLES / "solved.csv",
        "--limit",
        2,
    ]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    with serving(tmp_path / "home", real_model):
        done = makeway(
            "batch", EXAMPLES / "tickets.csv", *options, "-o", tmp_path / "o.jsonl", **offline
        )
    assert "There is no embedding model, so the model answers every row" in done.stderr
    assert [row["output_by"] for row in read(tmp_path / "o.jsonl")] == ["model"] * 2


def test_a_damaged_document_fails_alone(run, tmp_path):
    (folder := tmp_path / "mail").mkdir()
    saved(folder, "a.pdf", pdf("I forgot my password and can't sign in."))
    saved(folder, "b.pdf", b"%PDF-")
    all_shown = ["--examples", "tickets.csv", "--method", "model"]
    run("batch", "mail", *ASK, *all_shown, "-o", "o.jsonl", "--limit", 1, status=3)
    assert "maximum context length" in read("o.jsonl")[0]["error"]
    run("batch", "mail", *ASK, "--examples", "solved.csv", "-o", "o.jsonl", status=3)
    first, second = read("o.jsonl")
    assert (first["file"], first["output"]) == ("a.pdf", "account")
    assert second["error"].startswith("Can't read b.pdf")


def test_log_probabilities_of_a_batch_line_are_kept(run, tmp_path):
    body = {"messages": [{"role": "user", "content": "Hi"}], "choice": ["Hello"]}
    bodies = [body, body | {"logprobs": True, "top_logprobs": 2}]
    lines = [
        {"custom_id": "a", "url": "/v1/chat/completions", "method": "POST", "body": b}
        for b in bodies
    ]
    run("batch", saved(tmp_path, "b.jsonl", "\n".join(map(json.dumps, lines))), "-o", "o.jsonl")
    plain, scored = read("o.jsonl")
    tokens = scored["logprobs"]["content"]
    assert plain["logprobs"] is None and len(tokens[0]["top_logprobs"]) == 2
    assert "".join(each["token"] for each in tokens) == scored["output"] == "Hello"


def test_embed_and_group(run, tmp_path):
    texts = ["My parcel is late.", "Reset my password.", "", "my parcel is late!", "word " * 400]
    saved(tmp_path, "t.jsonl", "\n".join(json.dumps({"body": text}) for text in texts))
    command = ["embed", "t.jsonl", "--column", "body"]
    assert "--truncate" in run(*command, "-o", "v.parquet", status=3)
    vectors = pq.read_table("v.parquet")["embedding"].to_pylist()
    assert [vector and len(vector) for vector in vectors] == [384, 384, None, 384, None]
    assert "4 of 5 rows are already done" in run(
        *command, "--group", 0.9, "-o", "g.jsonl", status=3
    )
    rows = read("g.jsonl")
    assert [row["group"] for row in rows] == [1, 2, None, 1, None]
    cosine = sum(a * b for a, b in zip(vectors[0], vectors[3], strict=True))
    assert rows[3]["similarity"] == pytest.approx(cosine, abs=1e-4)
    run(*command, "--truncate", "-o", "v.jsonl")
    assert "no column 'txt'" in run("embed", "t.jsonl", "--column", "txt", "-o", "x.csv", status=2)
