"""Test how a labelling job's options become requests, and how votes become an answer."""

import json
import pickle

import openpyxl
import pytest

from makeway.errors import RequestError
from makeway.jobs.inputs.choices import read_choices
from makeway.jobs.inputs.files import read_batch_options
from makeway.jobs.inputs.table import TableInput, read_rows
from makeway.jobs.output import TableOutput
from makeway.jobs.tasks.choose import table_task_of
from makeway.jobs.wording import in_order
from makeway.prompt.chat import instructed_messages
from makeway.protocol.constraint import WHOLE_ANSWER
from makeway.protocol.events import Done, LabelScores, Text
from makeway.tables.assumptions import ReadOptions
from tests.support.jobs import results, submitted
from tests.support.scripted_backend import ScriptedBackend
from tests.support.tables import saved

DESCRIBED = {"late": "slow, or lost", "café": "a: b"}
KIND = {"enum": ["a", "b"]}
SCHEMA = {
    "$defs": {"Kind": KIND},
    "properties": {
        "kind": {"anyOf": [{"$ref": "#/$defs/Kind"}, {"type": "null"}]},
        "ok": {"type": "boolean"},
        "n": {"type": "integer"},
        "code": {"type": "string"},
        "tags": {"type": "array", "items": KIND},
    },
    "required": ["kind", "ok"],
}


@pytest.fixture
def prepare(tmp_path):
    def prepared(content="text,gold\nHi,a\nHo,b\n", **options):
        path = saved(tmp_path, "in.csv", content)
        table = read_rows(path, "Q: {text}", ReadOptions())
        options, examples = read_batch_options({"prompt": "Q: {text}", **options}, print)
        return TableInput(path, table, options, examples=examples)

    return prepared


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'label,description\nlate,"slow, or lost"\ncafé,a: b\n'),
        ("a.csv", 'late,"slow, or lost"\n\ncafé,a: b'.encode("utf-8-sig")),
        ("a.csv", "Description;Code\r\nslow, or lost;late \r\na: b;café\r\n".encode("utf-16")),
        ("a.csv", "late;slow, or lost\ncafé;a: b\n"),
        ("a.tsv", "Category\tWhat it is\nlate\tslow, or lost\ncafé\ta: b\n"),
        ("a.csv", "Our labels\n\nid;label;description\n1;late;slow, or lost\n2;café;a: b\n"),
        ("a.csv", "sentiment;details\nlate;slow, or lost\ncafé;a: b\n"),
        ("a.txt", "late: slow, or lost\r\n\r\ncafé: a: b\r\n"),
        ("a.txt", "```\nlate: slow, or lost\ncafé: a: b\n```\n"),
        ("a.csv", '```csv\nlabel,description\nlate,"slow, or lost"\ncafé,a: b\n```\n'),
        ("a.json", json.dumps(DESCRIBED)),
        ("a.json", json.dumps([{"label": k, "description": v} for k, v in DESCRIBED.items()])),
        ("a.xlsx", None),
    ],
)
def test_choices_as_people_save_them(tmp_path, name, content):
    if content is None:
        book = openpyxl.Workbook()
        list(map(book.active.append, [("Label", "Meaning"), *DESCRIBED.items()]))
        book.save(tmp_path / name)
    path = saved(tmp_path, name, content) if content else tmp_path / name
    assert read_choices(path)[0] == DESCRIBED


@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "label\na\nb\n"), ("a.txt", "a\nb"), ("a.json", '["a", "b"]')]
)
def test_choices_without_descriptions(tmp_path, name, content):
    assert read_choices(saved(tmp_path, name, content))[0] == {"a": "", "b": ""}


def test_a_label_that_looks_like_a_header(tmp_path):
    path = saved(tmp_path, "a.csv", "maths,a sum\ndefinition,what a word means\nother,the rest\n")
    assert list(read_choices(path)[0]) == ["maths", "definition", "other"]


def test_an_enum_that_is_wrapped_for_its_description(prepare):
    schema = SCHEMA | {
        "properties": {"kind": {"allOf": [{"$ref": "#/$defs/Kind"}]}},
        "required": [],
    }
    assert prepare(schema=schema, confidence=True).task.form.labels == {"kind": ["a", "b"]}


def test_votes_reorder_labels_and_examples_and_nothing_else(store, run, tmp_path):
    examples = saved(tmp_path, "e.csv", "id,Text,class\n1,One,A\n2,Two,b_c\n")
    options = {"choices": {"a": "first", "b_c": None}, "examples": examples, "system": "Be fair."}
    run(backend := Voter(lambda request, *_: (request.constraint.value[0], {WHOLE_ANSWER: [1, 0]})))
    results(store, submitted(store, "a", ["Hi"], prompt="Q: {text}", votes=2, **options))
    first, second = map(contents, backend.requests[-2:])
    assert first == [
        "Be fair.\n\nChoose the one label that fits best.\n\nLabels:\n- a: first\n- b_c: b c",
        *("Q: One\n\nWhich label fits best?", 'The best label is "a".'),
        *("Q: Two\n\nWhich label fits best?", 'The best label is "b_c".'),
        "Q: Hi\n\nWhich label fits best?",
    ]
    assert second[0].endswith("- b_c: b c\n- a: first")
    assert second[1:] == [*first[3:5], *first[1:3], first[5]]
    orders = [tuple(in_order(list(range(8)), vote)) for vote in range(16)]
    assert len(set(orders)) == 16 and {sum(o.index(n) for o in orders) for n in range(8)} == {56}


def test_examples_of_a_schema_get_their_types(prepare, tmp_path):
    content = 'text,kind,ok,n,code,tags\nOne,A,TRUE,3,007,"[""a""]"\nTwo,,no,,,\n'
    task = prepare(schema=SCHEMA, examples=saved(tmp_path, "e.csv", content)).task
    assert task.form.labels == {"kind": ["a", "b", None], "ok": [True, False]}
    assert [answer for _, answer in task.examples] == [
        '{"kind": "a", "ok": true, "n": 3, "code": "007", "tags": ["a"]}',
        '{"kind": null, "ok": false}',
    ]


def test_rows_that_are_examples_or_failed_are_not_checked(prepare, tmp_path):
    examples = saved(tmp_path, "e.csv", "text,gold\nHi,a\n")
    content = "text,gold\nHi,a\nHo,b\nHu,a\n"
    rows = prepare(content, choice=["a", "b"], examples=examples, truth=["gold"])
    checker = rows.checker
    answers = [{"text": "a"}, {"text": "a"}, {"error": "Too long."}]
    list(checker.counted(zip(range(3), rows.rows(), answers, strict=True)))
    report = checker.report()
    assert (report.rows, report.counts, report.checked) == (3, {"a": 2, "b": 0}, 1)
    assert (report.accuracy, checker.examples_seen) == (0, 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"confidence": True}, "need choices"),
        ({"prompt": None, "prompt_file": 5}, "does not exist"),
        ({"votes": 17, "choice": ["a"]}, "votes"),
        ({"choice": ["a"], "schema": SCHEMA}, "--schema or --choice"),
        ({"choice": ["a"], "truth": ["glod"]}, "no column 'glod'"),
        ({"choice": ["a"], "truth": ["text"]}, "can't be the truth"),
        ({"choice": ["x"], "truth": ["gold"]}, "none of the labels, but 'a'"),
        ({"schema": SCHEMA, "truth": ["gold"]}, "--truth kind=gold"),
        ({"schema": SCHEMA, "truth": ["sort=gold"]}, "no field 'sort'"),
        ({"schema": SCHEMA, "explode": "kind"}, "Those are: tags"),
        ({"schema": SCHEMA, "column": "label"}, "name their own"),
        ({"choices": "a,x\na,y\n"}, "'a' twice"),
        ({"choices": "name,asks who it is\nage,asks how old\n"}, "a label or a header"),
        ({"schema": SCHEMA | {"additionalProperties": True}, "votes": 2}, "lists all its fields"),
        ({"choices": "a,x,y\nb,x,y\n"}, "more cells"),
        (
            {"choice": ["a"], "examples": "text,y\nHi,a\nHo,z\n"},
            "line 3: 'z' is none of the labels",
        ),
        ({"choice": ["a"], "examples": "text,x,y\nHi,a,a\n"}, "Which column"),
        ({"choice": ["a"], "examples": "words,y\nHi,a\n"}, "no column 'text'"),
        ({"schema": SCHEMA, "examples": "text,kind\nHi,a\n"}, "line 2: .*ok.* is a required"),
    ],
)
def test_faults_come_before_the_run(prepare, tmp_path, options, cause):
    files = {
        k: saved(tmp_path, "f.csv", v) for k, v in options.items() if k in ("choices", "examples")
    }
    with pytest.raises(RequestError, match=cause) as error:
        prepare(**options | files)
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)


def test_a_list_becomes_rows_and_an_empty_one_keeps_its_row(prepare):
    output = TableOutput(prepare(schema=SCHEMA, explode="tags").task)
    answers = [{"data": {"tags": ["a", "b"]}}, {"data": {"tags": []}}, {"error": "No."}]
    rows = output.rows((n, [], answer) for n, answer in enumerate(answers))
    assert [(n, *cells[-2:]) for n, _, cells in rows] == [
        *((0, "a", None), (0, "b", None), (1, None, None), (2, None, "No."))
    ]


def contents(request):
    return [each["content"] for each in instructed_messages(request.prompt, request.constraint)]


class Voter(ScriptedBackend):
    def __init__(self, vote):
        super().__init__()
        self.vote = vote

    def generate(self, request, sink):
        self.requests.append(request)
        text, scores = self.vote(request, *contents(request)[-2:])
        for event in (Text(text), LabelScores(scores), Done("stop")):
            sink(event)


@pytest.mark.parametrize(("votes", "expected"), [(1, ("b", 0.7322, "a")), (2, ("a", 0.545, "b"))])
def test_votes_are_averaged_without_the_bias(store, run, votes, expected):
    def vote(request, system, text):
        a = 0.99 if text[:2] not in ("x\n", "y\n") else 0.6 if system.endswith("- b") else 0.95
        return request.constraint.value[0], {WHOLE_ANSWER: [a, 1 - a]}

    run(backend := Voter(vote))
    job = submitted(store, "a", ["x", "y"], choice=["a", "b"], votes=votes, confidence=True)
    cells = table_task_of(job).added_cells(results(store, job)[0])
    # Corrected for a bias of 0.99, the votes' probabilities 0.6 and 0.95 become 0.268 and 0.822.
    assert cells == [expected[0], pytest.approx(expected[1], abs=1e-3), expected[2]]
    assert len(backend.requests) == votes * (2 + len(job.wording.probes))


def test_the_vote_that_agrees_best_gives_the_other_fields(store, run):
    def vote(request, system, text):
        first = request.constraint.value["$defs"]["Kind"]["enum"][0]
        kinds, oks = ([0.6, 0.4, 0], [0.9, 0.1]) if first == "a" else ([0, 1, 0], [0.5, 0.5])
        return json.dumps({"code": first, "kind": first, "ok": True}), {"kind": kinds, "ok": oks}

    run(Voter(vote))
    schema = SCHEMA | {"properties": {"code": {}} | SCHEMA["properties"]}
    job = submitted(store, "a", ["x"], schema=schema, votes=2)
    scores = {"kind": [0.7, "a"], "ok": [0.7, False]}
    assert results(store, job) == [
        {"data": {"code": "b", "kind": "b", "ok": True}, "scores": scores}
    ]
