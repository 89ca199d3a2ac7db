"""Test jobs that train a classifier, with a scripted model and scripted embeddings."""

import threading
from collections import Counter
from contextlib import contextmanager

import pytest

from makeway.errors import ModelError, RequestError
from makeway.jobs.output import TableOutput
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.submit import Intake, submit, wording_remark
from makeway.jobs.tasks.choose import table_task_of
from makeway.tables.assumptions import Assumptions
from makeway.tables.cells import Table
from tests.support.clusters import ClusterEmbedder, TopicModel, topics_in
from tests.support.jobs import results, running, submitted, table_of
from tests.support.processes import eventually

TOPICS = [f"topic{n}" for n in range(12)]


def texts(count, start=0, topics=TOPICS):
    return [f"{topics[n % len(topics)]} {n}" for n in range(start, start + count)]


def solved(rows, columns=("text", "output")):
    numbered = list(enumerate(map(list, rows), 2))
    return Table(list(columns), lambda: iter(numbered), Assumptions(), delimited=True)


def examples(count, column="output", topics=TOPICS):
    rows = [(text, topics_in(text)[0]) for text in texts(count, 100_000, topics)]
    return solved(rows, ("text", column))


class Bench:
    def __init__(self, store, model, embedder):
        self.store, self.model, self.embedder = store, model, embedder

    def submit(self, rows, name="rows", **options):
        form = {} if "schema" in options else {"choice": TOPICS}
        options = {"prompt": "Sort this: {text}"} | form | options
        return submitted(
            self.store, name, rows, info=self.model.info, vectors=self.embedder, **options
        )

    def run(self, rows, name="rows", **options):
        self.job = self.submit(rows, name, **options)
        self.runner.wake()
        found = results(self.store, self.job)
        self.findings = self.store.get(self.job.id).findings
        return found


@contextmanager
def bench_of(store, accuracy=1.0, noise=0.5, has_chats=bool, **more):
    bench = Bench(store, TopicModel(accuracy, **more), noise and ClusterEmbedder(noise))
    with running(store, bench.model, bench.embedder, has_chats) as bench.runner:
        yield bench


def accuracy(rows, found):
    pairs = zip(rows, found, strict=True)
    return sum(topics_in(row)[0] == result["text"] for row, result in pairs) / len(rows)


def authors(found, name="output"):
    return Counter(result.get("by", {}).get(name) for result in found)


def test_a_weak_model_is_tried_briefly_and_left_out(store):
    with bench_of(store, accuracy=0.1, noise=1.2) as bench:
        found = bench.run(rows := texts(3000), examples=examples(120), confidence=True)
    assert accuracy(rows, found) > 0.9 and authors(found) == {"classifier": 3000}
    assert len(bench.model.requests) == 24 and "the model doesn't help" in bench.findings["method"]
    assert Answers(store, bench.job).provenances() == {("classifier", "vectors", ""): 3000}
    assert wording_remark(store, bench.job) is None
    added = TableOutput(table_task_of(bench.job)).added
    assert added == ["output", "confidence", "runner_up", "output_by", "error"]


def test_a_held_out_example_is_never_shown_its_own_answer(store):
    with bench_of(store, accuracy=0.1, noise=1.2) as bench:
        bench.run(texts(5), examples=examples(120))
    for request in bench.model.requests:
        hint, _, question = request.prompt.messages[-1].content.partition("\n\nSort this: ")
        assert hint.count("\n- topic") == 4 and f'"{question.splitlines()[0]}"' not in hint
        assert len(request.constraint.value) == len(TOPICS)


@pytest.mark.parametrize("scores_labels", [True, False])
def test_a_good_model_answers_where_the_classifier_is_weak(store, scores_labels):
    with bench_of(store, noise=3, scores_labels=scores_labels) as bench:
        found = bench.run(rows := texts(400), examples=examples(120))
        alone = bench.run(rows, examples=examples(120), method="classifier")
    assert accuracy(rows, found) > 0.97 > 0.8 > accuracy(rows, alone)
    assert authors(found)["model"] > 200 and authors(alone) == {"classifier": 400}


def test_the_method_model_uses_no_classifier(store):
    with bench_of(store) as bench:
        few = bench.run(texts(5), examples=examples(20), method="model")
        assert not bench.embedder.texts and len(bench.model.requests[-1].prompt.messages) == 41
        many = bench.run(texts(5), examples=examples(300), method="model")
    assert authors(few + many) == {None: 10} and accuracy(texts(5), many) == 1
    assert "The likeliest labels" in bench.model.requests[-1].prompt.messages[-1].content
    assert TableOutput(table_task_of(bench.job)).added == ["output", "error"]


def test_few_examples_are_weighed_with_the_model_and_are_the_users(store):
    given = solved([("topic0 1", "topic0"), ("topic1 2", "topic0"), ("topic1 2", "topic2")])
    with bench_of(store) as bench:
        rows = ["topic1 2", "", "topic1 5", "topic1 2"]
        found = bench.run(rows, choice=TOPICS[:3], examples=given)
    assert (
        found[0]
        == found[3]
        == {"text": "topic2", "scores": {"\0": [1, None]}, "by": {"output": "user"}}
    )
    assert found[1] == {"skipped": True} and found[2]["text"] == "topic1"
    assert "2 examples are too few" in bench.findings["method"]


@pytest.mark.parametrize(("noise", "said"), [(0.8, "weighed together"), (60, "see --embedder")])
def test_many_names_help_a_weak_model_unless_the_vectors_are_blind(store, noise, said):
    with bench_of(store, accuracy=0.5, noise=noise) as bench:
        found = bench.run(rows := texts(600))
    assert said in bench.findings["method"]
    assert accuracy(rows, found) > (0.9 if noise < 1 else 0.45)
    assert (len(bench.model.requests) < 300) == (noise < 1)


@pytest.mark.parametrize("rows", [texts(200, topics=TOPICS[:2]), texts(15)])
def test_blind_vectors_never_overrule_a_steady_model(store, rows):
    with bench_of(store, noise=60) as bench:
        found = bench.run([*rows, "topic1 " * 900])
    assert accuracy(rows, found[:-1]) == 1 and found[-1]["code"] == "context_length_exceeded"


def test_labels_without_examples_are_left_to_a_good_model(store):
    with bench_of(store) as bench:
        bench.embedder.knows_names = False
        found = bench.run(rows := texts(240), examples=examples(72, topics=TOPICS[:6]))
    assert accuracy(rows, found) > 0.97 and "6 of the labels" in bench.findings["method"]


def test_yes_and_no_are_no_names_to_learn_from(store):
    with bench_of(store) as bench:
        bench.run(texts(3), choice=["yes", "no", "maybe"], embedder="vectors")
    assert not bench.embedder.texts and bench.job.embedder is None


def test_long_examples_are_shortened_as_rows_are(store):
    rows = [f"{text} {'la ' * 3000}" for text in texts(24, topics=TOPICS[:2])]
    given = solved([(f"{text}!", topics_in(text)[0]) for text in rows])
    with bench_of(store, noise=60) as bench:
        found = bench.run(rows[:8], choice=TOPICS[:2], examples=given, truncate="text")
    assert accuracy(rows[:8], found) == 1 and "the model 24" in bench.findings["method"]


def test_an_optional_label_that_the_classifier_leaves_out_stays_out(store):
    fields = {"topic": {"enum": TOPICS[:2]}, "why": {"type": "string"}}
    rows = texts(240, topics=TOPICS[:3])
    solutions = [(text, topics_in(text)[0].replace("topic2", ""), "-") for text in rows[3:]]
    given = solved(solutions, ("text", "topic", "why"))
    with bench_of(store, accuracy=0) as bench:
        found = bench.run(
            rows[:3], schema={"properties": fields, "required": ["why"]}, examples=given
        )
    assert [each["data"].get("topic") for each in found] == ["topic0", "topic1", None]


def test_a_job_with_more_examples_pays_only_for_what_is_new_and_repeats(store, tmp_path):
    rows, options = texts(300), {"examples": examples(130), "confidence": True}
    with bench_of(store, accuracy=0.9, noise=2) as bench:
        bench.run(rows, examples=examples(120))
        store.delete(bench.job if bench.run(rows, "copy", examples=examples(120)) else None)
        embedded, asked = len(bench.embedder.texts), len(bench.model.requests)
        found = bench.run(rows, **options)
        assert len(bench.embedder.texts) == embedded + 10
        assert len(bench.model.requests) < 2 * asked - 20
        asked = len(bench.model.requests)
        assert bench.run(["topic3 new", *rows], **options)[1:] == found
        assert len(bench.model.requests) <= asked + 1
    with bench_of(JobStore(tmp_path / "other"), accuracy=0.9, noise=2) as fresh:
        assert fresh.run(rows[::-1], **options)[::-1] == found


def test_another_owner_and_a_fresh_job_share_no_memo(store):
    with bench_of(store) as bench:
        bench.run(rows := texts(20), method="classifier")
        once = len(bench.embedder.texts)
        bench.run(rows, "again", method="classifier", fresh=True)
        intake = Intake(
            store, "command", "someone", bench.model.info, {}, lambda _: bench.embedder.info
        )
        table = table_of(rows, prompt="Sort this: {text}", choice=TOPICS, method="classifier")
        results(store, submit(intake, table, "rows"))
    assert len(bench.embedder.texts) == 3 * once
    for job in store.listed():
        store.delete(job)
    assert not store.database.query("SELECT 1 FROM memos UNION ALL SELECT 1 FROM examples")


def test_a_long_row_is_read_to_its_end_even_if_the_model_cannot(store):
    rows = ["la " * 30 + "topic5 " * 900, "x" * 50 + "topic7" * 900]
    with bench_of(store) as bench:
        found = bench.run(rows, examples=examples(30))
    assert [each["text"] for each in found] == ["topic5", "topic7"]
    assert "".join(bench.embedder.texts).count("topic5") > 850


@pytest.mark.parametrize("whole", [False, True])
def test_lists_of_labels_are_learnt(store, whole):
    pairs = [(f"{TOPICS[n % 4]} {TOPICS[n // 4 % 4]} {n}") for n in range(400)]
    schema = {"type": "array", "items": {"enum": TOPICS[:4]}}
    schema = schema if whole else {"properties": {"tags": schema}, "required": ["tags"]}
    given = solved([(text, "; ".join(topics_in(text))) for text in pairs[:200]], ("text", "tags"))
    with bench_of(store, noise=0.3) as bench:
        found = bench.run(pairs[200:], schema=schema, examples=given, confidence=True)
    lists = [each["data"] if whole else each["data"]["tags"] for each in found]
    assert lists == [sorted(set(topics_in(text))) for text in pairs[200:]]
    assert table_task_of(bench.job).added_cells(found[0])[1] > 0.8


@pytest.mark.parametrize("count", [12, 120])
def test_the_model_writes_free_fields_for_the_label_that_wins(store, count):
    fields = {"topic": {"enum": TOPICS[:4]}, "why": {"type": "string"}}
    schema = {"properties": fields, "required": ["topic"]}
    with bench_of(store, accuracy=0) as bench:
        given = examples(count, "topic", TOPICS[:4])
        found = bench.run(rows := texts(8, topics=TOPICS[:4]), schema=schema, examples=given)
    assert all(each["data"]["topic"] in each["data"]["why"] for each in found)
    right = [
        topics_in(row)[0] == each["data"]["topic"] for row, each in zip(rows, found, strict=True)
    ]
    assert sum(right) >= 7 and authors(found, "topic")["classifier"] >= 5


def test_free_answers_are_shown_their_nearest_of_many_examples(store):
    schema = {"properties": {"why": {"type": "string"}}}
    with bench_of(store) as bench:
        (result,) = bench.run(["topic4 x"], schema=schema, examples=examples(240, "why"))
    shown = [each.content for each in bench.model.requests[0].prompt.messages[1::2]]
    assert shown == ['{"why": "topic4"}'] * 8 and result == {"data": {"why": "About {}"}}


def test_without_an_embedder_the_model_answers_and_the_job_says_so(store):
    with bench_of(store, noise=None) as bench:
        found = bench.run(rows := texts(30), examples=examples(500), agree=0.9)
        with pytest.raises(RequestError, match="needs an embedding model"):
            bench.submit(rows, method="classifier")
    assert accuracy(rows, found) == 1
    assert "no embedding model" in (said := bench.findings["method"]) and "32 of the 500" in said


def test_agreement_is_certified_and_a_killed_job_ends_the_same(store, tmp_path):
    rows = [*texts(2500, topics=TOPICS[:11]), "topic11 rare", "", *texts(50)[:11] * 3]
    with bench_of(JobStore(tmp_path / "whole"), noise=1) as whole:
        expected = whole.run(rows, agree=0.95)
    figures, by = whole.findings["agreement"], authors(expected)
    assert figures["certified"] == 0.95 and figures["rows"] == len(rows) - 1
    assert figures["asked"] <= by[None] < 600 and "topic11" in figures["rare_labels"]
    assert accuracy(rows[:2500], expected[:2500]) >= 0.95
    asked = 0
    for share in (0.2, 0.6):
        with bench_of(store, noise=1) as bench:
            job = bench.submit(rows, agree=0.95)
            eventually(lambda: store.get(job.id).done > share * figures["asked"])  # noqa: B023
        asked += len(bench.model.requests)
    with bench_of(store, noise=1) as bench:
        assert bench.run(rows, agree=0.95) == expected and bench.findings == whole.findings
    assert asked + len(bench.model.requests) <= len(whole.model.requests) + 2 * 32


@pytest.mark.parametrize(("count", "model"), [(40, 1), (500, 0.3)])
def test_the_model_answers_all_if_nothing_can_be_certified(store, count, model):
    with bench_of(store, accuracy=model) as bench:
        found = bench.run(texts(count), agree=0.95)
    assert authors(found) == {None: count} and bench.findings["agreement"]["certified"] is None


def test_stages_wait_for_chats_show_themselves_and_end_with_a_pause(store):
    is_waiting = threading.Event()
    with bench_of(store, has_chats=lambda: is_waiting.set() or True) as bench:
        job = bench.submit(texts(5000), examples=examples(600), method="classifier")
        assert is_waiting.wait(30)
        assert bench.runner.preparation_of(job).stage == "training the classifier"
        store.change(job, "paused", only_from=["in_progress"])
        eventually(lambda: all(each.name != "makeway-stages" for each in threading.enumerate()))
    assert store.get(job.id).done == 0


def test_a_stage_that_fails_names_the_cause_and_loses_no_row(store, monkeypatch):
    def refuse(*_):
        raise ModelError("The embedder is gone.")

    with bench_of(store) as bench:
        with monkeypatch.context() as patch:
            patch.setattr(bench.embedder, "generate", refuse)
            job = bench.submit(rows := texts(20), method="classifier")
            problem = eventually(lambda: getattr(bench.runner.preparation_of(job), "problem", None))
        assert problem == "The embedder is gone." and store.get(job.id).failed == 0
        assert accuracy(rows, bench.run(rows, method="classifier")) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"agree": 0.9}, "need rows of text, and choices"),
        ({"agree": 1.0, "choice": TOPICS}, "agree"),
        ({"agree": 0.9, "method": "model", "choice": TOPICS}, "a method of its own"),
        ({"method": "classifier", "choice": ["yes", "no"]}, "needs --examples"),
        ({"method": "classifier", "schema": {"properties": {"a": {}}}}, "only enums"),
        ({"method": "best", "choice": TOPICS}, "method"),
        ({"choice": TOPICS, "examples": examples(100_001)}, "to 100,000 examples"),
    ],
)
def test_faults_come_before_the_run(options, cause):
    with pytest.raises(RequestError, match=cause):
        table_of(["x"], **options)
