import json
from collections import Counter

import pytest

from makeway.errors import RequestError
from makeway.jobs.export import cancel
from makeway.jobs.options import BatchOptions
from makeway.jobs.review.outcome import outcome_of
from makeway.jobs.review.relabelling import relabel
from makeway.jobs.review.reviewing import Review
from makeway.jobs.rows import SKIPPED
from makeway.jobs.store.answers import Answers, Finished
from makeway.jobs.store.corrections import Corrections
from makeway.jobs.store.jobs import JobStore
from makeway.server.web.checks import checks_of
from makeway.server.web.details import details_of
from makeway.server.web.fields import fields_of
from makeway.server.web.form import Form, form_of
from makeway.server.web.jobs import PageJobs
from makeway.server.web.renames import OpenQuestions
from makeway.server.web.review import Change, WantedRows, apply_change, review_page
from tests.server.web.forms import MODEL, MOOD, answer, start
from tests.support.jobs import submitted
from tests.support.processes import makeway

STILL_HOLD = {'{"prompt": true}': "kept"}
ODD = 'is "it" $.odd'


@pytest.fixture
def jobs(home):
    home.mkdir()
    return PageJobs(JobStore(home), "visitor")


@pytest.fixture
def job(jobs):
    job = start(jobs, fields=[MOOD, {"name": ODD, "kind": "boolean"}], confidence=True)

    def result(mood, odd):
        scores = {"mood": [mood, "bad"], ODD: [odd, False]}
        return {"data": {"mood": "good", ODD: True}, "scores": scores}

    answer(
        jobs, job, result(0.9, 0.5), result(0.6, 0.9), {"error": "No."}, SKIPPED, result(0.6, 0.7)
    )
    return jobs.store.get(job.id)


def review(jobs, job):
    return Review(jobs.store, jobs.get(job.id))


def correct(jobs, job, field, position, text, **more):
    times = {(name, at): time for name, at, _, time in review(jobs, job).corrections.records()}
    seen = times.get((field, position), 0)
    change = Change(**{"field": field, "position": position, "text": text, "seen": seen} | more)
    return apply_change(review(jobs, job), change)


def values(jobs, job):
    by_field = review(jobs, job).corrections.all().items()
    return {name: {at: own[at].value for at in own} for name, own in by_field}


def relabelled(jobs, job, ctx=512):
    return relabel(review(jobs, job), ctx, lambda _: None)


def listed(jobs, job, field, listing="doubtful"):
    wanted = WantedRows(field=field, listing=listing)
    while rows := review_page(review(jobs, job), wanted)["rows"]:
        wanted.shown += [row["position"] for row in rows]
    return wanted.shown


def exported(job, path):
    assert makeway("jobs", "export", job.id, "-o", path, "--overwrite").returncode == 0
    return list(map(json.loads, path.read_text().splitlines()))


def test_the_least_confident_answers_come_first_in_any_field(jobs, job, monkeypatch):
    monkeypatch.setattr("makeway.server.web.review._PAGE_ROWS", 1)
    assert (listed(jobs, job, "mood"), listed(jobs, job, ODD)) == ([1, 4, 0], [0, 4, 1])
    correct(jobs, job, "mood", 4, "bad")
    assert (listed(jobs, job, "mood"), listed(jobs, job, "mood", "reviewed")) == ([1, 0], [4])
    # A row that already has a correction in another field comes first.
    assert listed(jobs, job, ODD) == [4, 0, 1]


def test_the_sample_is_spread_over_the_table_and_has_no_period(jobs):
    job = start(jobs, "text\n" + "".join(f"{n}\n" for n in range(5000)), fields=[MOOD])
    answer(jobs, job, {"text": "good"})
    sample = review(jobs, job).next_positions("sample", "mood", set(), 500)
    for tenth_of in (lambda at: at // 500, lambda at: at % 10):
        assert all(25 < count < 75 for count in Counter(map(tenth_of, sample)).values())


def test_corrections_are_exported_as_the_users_beside_the_models(jobs, job, tmp_path):
    for change in [(ODD, 0, "false"), (ODD, 1, "true"), ("mood", 4, "bad"), ("mood", 4, None)]:
        correct(jobs, job, *change)
    rows, ends = (
        exported(job, tmp_path / "out.jsonl"),
        ("", "_by", "_model", "_confidence", "_runner_up"),
    )
    assert [tuple(row[ODD + end] for end in ends) for row in rows] == [
        (False, "user", True, 1, None),
        (True, "user", True, 1, None),
        (None,) * 5,
        (None,) * 5,
        (True, "model", True, 0.7, False),
    ]
    assert "mood_by" not in rows[0]
    jobs.store.delete(job)
    assert jobs.store.database.query("SELECT * FROM corrections") == []


def test_the_columns_beside_a_renumbered_field_follow_its_name(jobs, tmp_path):
    fields = [MOOD, {"name": "why"}]
    job = start(jobs, "text,mood\na,mine\n", fields=fields, confidence=True)
    answer(jobs, job, {"data": {"mood": "good", "why": ""}})
    correct(jobs, job, "mood", 0, "bad")
    assert list(exported(job, tmp_path / "out.jsonl")[0]) == [
        *("text", "mood", "mood_2", "why", "mood_2_confidence", "mood_2_runner_up"),
        *("mood_2_by", "mood_2_model", "error"),
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("mood", 0, "meh"), "none of the labels"),
        (("text", 0, "a"), "no field"),
        (("text", 0, None), "no field"),
        (("mood", 9, "bad"), "no row 10"),
    ],
)
def test_a_bad_correction_stores_nothing(jobs, job, change, cause):
    with pytest.raises(RequestError, match=cause):
        correct(jobs, job, *change)
    assert Corrections(jobs.store, job).records() == []


def test_a_stale_write_is_refused_but_a_repeated_write_is_not(jobs, job):
    correct(jobs, job, "mood", 0, "bad")
    for text, is_saved in (("good", False), (None, False), ("bad", True)):
        reply = correct(jobs, job, "mood", 0, text, seen=0)
        assert (reply["is_saved"], reply["answer"]["correction"]) == (is_saved, "bad")


def test_only_rows_that_were_reviewed_whole_and_outside_the_sample_teach(jobs, job):
    correct(jobs, job, "mood", 0, "bad")
    for field, text in (("mood", "good"), (ODD, "false")):
        correct(jobs, job, field, 1, text, in_sample=True)
    with pytest.raises(RequestError, match="nothing new to learn"):
        relabelled(jobs, job)
    for field, text in (("mood", "bad"), (ODD, "false")):
        correct(jobs, job, field, 4, text)
    taught = relabelled(jobs, job)
    ((asked, given),) = jobs.store.examples(taught)
    assert (asked, json.loads(given)) == ("e", {"mood": "bad", ODD: False})
    assert (taught.id, taught.status, taught.done) == (job.id, "in_progress", 1)
    assert "examples" not in form_of(taught)["carried"]


def test_a_label_that_was_taken_back_is_gone_from_everything(jobs, tmp_path):
    job = start(jobs, "text\na\nb\na\nc\n", fields=[MOOD])
    answer(jobs, job, {"text": "good"})
    for position in (0, 1):
        correct(jobs, job, "mood", position, "bad")
    answer(jobs, relabelled(jobs, job), {"text": "bad", "by": {"mood": "classifier"}})
    assert values(jobs, job) == {"mood": {0: "bad", 1: "bad", 2: "bad"}}
    (of_mood,) = outcome_of(review(jobs, job))["fields"].values()
    assert (of_mood["changed"], of_mood["authors"]) == (1, {"user": 3, "classifier": 1})
    correct(jobs, job, "mood", 0, None)
    rows = exported(job, tmp_path / "out.jsonl")
    assert [(row["mood"], row["mood_by"]) for row in rows[::2]] == [("good", "model")] * 2
    assert jobs.store.examples(relabelled(jobs, job)) == [("b", "bad")]


def test_a_text_is_listed_once_and_a_text_of_the_sample_never_teaches(jobs, monkeypatch):
    monkeypatch.setattr("makeway.server.web.review._PAGE_ROWS", 2)
    answer(jobs, job := start(jobs, "text\n" + "a\nb\nc\n" * 3, fields=[MOOD]), {"text": "good"})
    assert listed(jobs, job, "mood") == [0, 1, 2]
    correct(jobs, job, "mood", 3, "bad", in_sample=True)
    assert (listed(jobs, job, "mood"), values(jobs, job)) == (
        [1, 2],
        {"mood": dict.fromkeys([0, 3, 6], "bad")},
    )
    for position in (0, 1):
        correct(jobs, job, "mood", position, "bad")
    assert jobs.store.examples(relabelled(jobs, job)) == [("b", "bad")]
    cancel(jobs.store, jobs.get(job.id))
    assert outcome_of(review(jobs, job))["fields"]["mood"]["sample"]["checked"] == 1


def test_a_cancelled_relabelling_takes_no_row_out_of_the_download(jobs, tmp_path):
    answer(jobs, job := start(jobs, fields=[MOOD]), {"text": "good"})
    correct(jobs, job, "mood", 0, "bad")
    correct(jobs, job, "mood", 3, "bad", in_sample=True)
    cancel(jobs.store, relabelled(jobs, job))
    moods = [row["mood"] for row in exported(job, tmp_path / "out.jsonl")]
    assert moods == ["bad", "good", "good", "bad", "good"]
    assert relabelled(jobs, job).status == "in_progress"


def test_answers_that_were_on_their_way_before_relabelling_are_dropped(jobs):
    answers = Answers(jobs.store, job := start(jobs, fields=[MOOD]))
    first, *late = (Finished(row, False, {"text": "good"}) for row in answers.rows())
    answers.record([first])
    correct(jobs, job, "mood", 0, "bad")
    relabelled(jobs, job)
    answers.record(late)
    assert jobs.get(job.id).done == 1


def test_lessons_that_every_prompt_has_leave_the_row_room(jobs):
    answer(jobs, job := start(jobs), {"text": "Hm."})
    for position in range(5):
        correct(jobs, job, "output", position, "word " * 60)
    assert [asked for asked, _ in jobs.store.examples(relabelled(jobs, job))] == ["d", "e"]


def test_a_new_job_asks_about_names_that_its_corrections_lack(jobs, job):
    for change in [("mood", 0, "good"), ("mood", 4, "bad"), (ODD, 4, "false")]:
        correct(jobs, job, *change)
    form = form_of(job) | {"job": job.id, "name": job.name}
    form["fields"] = [MOOD | {"choices": ["Bad", "so-so"]}]
    with pytest.raises(OpenQuestions) as asked:
        jobs.start(Form(**form), MODEL)
    label, field = asked.value.questions
    assert (label["label"], label["count"], field["field"]) == ("good", 1, ODD)
    other = jobs.start(Form(**form, renames={label["key"]: "so-so", field["key"]: None}), MODEL)
    assert values(jobs, other) == {"mood": {0: "so-so", 4: "Bad"}}
    with pytest.raises(OpenQuestions) as asked:
        jobs.start(
            Form(**form_of(job) | {"prompt": "French? {text}"}, job=job.id, name="in"), MODEL
        )
    assert [(each["key"], each["count"]) for each in asked.value.questions] == [(*STILL_HOLD, 3)]


def test_of_two_corrections_the_newer_one_counts_also_if_it_takes_back(jobs):
    def remake(job, prompt):
        form = Form(
            **form_of(job) | {"prompt": prompt}, job=job.id, name=job.name, renames=STILL_HOLD
        )
        answer(jobs, made := jobs.start(form, MODEL), {"text": "good"})
        return made

    first = remake(start(jobs, fields=[MOOD]), "{text}")
    for position in (0, 2):
        correct(jobs, first, "mood", position, "bad")
    second = remake(first, "Well? {text}")
    changes = [(second, 0, "good"), (second, 1, "good"), (first, 1, "bad"), (second, 2, None)]
    for job, position, label in changes:
        correct(jobs, job, "mood", position, label)
    assert remake(first, "Well? {text}").id == second.id
    assert remake(second, "{text}").id == first.id
    assert values(jobs, first) == values(jobs, second) == {"mood": {0: "good", 1: "bad"}}


def test_a_command_that_runs_on_changed_rows_loses_no_correction(jobs):
    def run(texts, **more):
        job = submitted(jobs.store, "own.csv", list(texts), choice=["good", "bad"], **more)
        answer(jobs, job, {"text": "good"})
        return job

    correct(jobs, run("abc"), "output", 2, "bad")
    moved = run("cxab", column="mood")
    assert (values(jobs, moved), len(jobs.listed())) == ({"mood": {0: "bad"}}, 1)
    correct(jobs, run("ab"), "output", 0, "bad")
    assert values(jobs, run("abc")) == {"output": {0: "bad", 2: "bad"}}
    twins = run("yzyz")
    for position, label in [(0, "bad"), (1, "bad"), (3, "good"), (2, "bad"), (2, None)]:
        correct(jobs, twins, "output", position, label)
    assert values(jobs, run("xyzyz")) == {"output": {1: "bad", 2: "bad", 4: "good"}}
    for labels, expected in (
        (["good", "bad", "unsure"], {"output": {0: "bad"}}),
        (["bad", "worse"], {}),
    ):
        assert values(jobs, submitted(jobs.store, "own.csv", ["y"], choice=labels)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("3 May 2021", ("2021-05-03", 17)), ("2020-01-02", ("2020-01-02", None)), (" ", (None, None))],
)
def test_a_typed_value_is_converted_and_has_a_quote_if_the_text_has_it(jobs, text, expected):
    form = {"task": "extract", "column": "text", "fields": [{"name": "day", "kind": "date"}]}
    job = start(jobs, "text\nNot today but on 3 May 2021\n", **form)
    answer(jobs, job, {"findings": {"day": [[4, 9, 0.5, None]]}})
    with pytest.raises(RequestError, match="is not one date"):
        correct(jobs, job, "day", 0, "soon")
    correct(jobs, job, "day", 0, text)
    value, place, _ = review(jobs, job).corrections.own()["day"][0]
    assert (value, (place or {}).get("start")) == expected


def test_typed_numbers_and_lists_are_neither_misplaced_nor_misread(jobs):
    fields = [{"name": "n", "kind": "number"}, {"name": "tags", "kind": "list"}]
    form = {"task": "extract", "column": "text", "fields": fields, "locale": "de-DE"}
    job = start(jobs, "text\nNr 2025 hat 2 Tische zu 1.250\n", **form)
    answer(jobs, job, {"findings": {"n": [[3, 7, 0.5, None]], "tags": []}})
    for text, expected in {"2": (2, 12), "1.250": (1250, 24), "12.505": (12.505, None)}.items():
        correct(jobs, job, "n", 0, text)
        value, place, _ = review(jobs, job).corrections.own()["n"][0]
        assert (value, (place or {}).get("start")) == expected
    for text, cause in {'[1, {"a": 2}]': "types", "a, b": "in JSON"}.items():
        with pytest.raises(RequestError, match=cause):
            correct(jobs, job, "tags", 0, text)
    correct(jobs, job, "tags", 0, '["Tische"]')
    with pytest.raises(RequestError, match="can't be examples: 1"):
        relabelled(jobs, job)


def test_each_long_column_is_offered_for_shortening_once(jobs):
    job, offers = start(jobs, "a,b,id\nlong enough,also long,\n", prompt="{a} {b} {id}"), []
    for _ in range(3):
        answer(jobs, job, {"error": "Long.", "code": "context_length_exceeded"})
        offers.append(details_of(jobs.store, job := jobs.get(job.id))["failures"]["shorten"])
        job = jobs.store.start(jobs.amend(job, 512, offers[-1], None))
    assert offers == ["a", "b", None]


def test_the_column_to_shorten_is_that_of_a_row_which_was_too_long(jobs):
    job = start(jobs, "a,b\nlonger,x\ny,longer\n", prompt="{a} {b}")
    answer(jobs, job, {"error": "Other."}, {"error": "Long.", "code": "context_length_exceeded"})
    assert details_of(jobs.store, jobs.store.get(job.id))["failures"]["shorten"] == "b"


def test_a_column_of_ids_is_refused_as_the_truth(jobs):
    job = start(jobs, "text,id\n" + "".join(f"a,{n}\n" for n in range(300)), fields=[MOOD])
    answer(jobs, job, {"text": "good"})
    with pytest.raises(RequestError, match="'id' has over 200 values"):
        checks_of(jobs.store, jobs.store.get(job.id), {"mood": "id"})


def test_each_kind_of_failure_has_its_remedy_which_keeps_the_answers(jobs):
    job = start(jobs, max_tokens=8)
    codes = ["max_tokens_reached", "context_length_exceeded", "context_length_exceeded", None]
    answer(jobs, job, *({"error": "Any words.", "code": code} for code in codes), {"text": "kept"})
    failures = details_of(jobs.store, job := jobs.store.get(job.id))["failures"]
    assert [failures[name] for name in ("cut_off", "too_long", "other", "shorten")] == [
        1,
        2,
        1,
        "text",
    ]
    job = jobs.store.start(jobs.amend(job, 512, "text", failures["more_tokens"]))
    assert (job.done, job.failed, form_of(job)["truncate"], form_of(job)["max_tokens"]) == (
        1,
        0,
        "text",
        32,
    )


@pytest.mark.parametrize(
    ("properties", "kinds"),
    [
        (
            {"a": {"type": "string", "enum": ["x", "y"]}, "b": {"type": "integer"}},
            ["choice", "integer"],
        ),
        ({"a": {"type": "array", "items": {"type": "string"}, "description": "Tags"}}, ["list"]),
        ({"a": {"type": "integer", "maximum": 5}}, None),
        ({"a": {"enum": [1, 2]}}, None),
        ({"a": {"enum": ["x, y", "z"]}}, None),
        ({"a": {"enum": ["x"]}}, None),
        ({"a": {"type": ["string", "null"]}}, None),
        ({"a": True}, None),
    ],
)
def test_a_schema_fills_the_form_only_if_nothing_of_it_is_lost(properties, kinds):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    assert ([each["kind"] for each in fields_of(BatchOptions(schema=schema), {})] or None) == kinds
