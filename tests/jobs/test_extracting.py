"""Test extraction jobs with a scripted model that must obey the grammar."""

import json
import random
import re

import pytest

from benchmarks.extract import planted
from makeway.errors import RequestError
from makeway.jobs.store.jobs import JobStore
from tests.support.clusters import ClusterEmbedder
from tests.support.jobs import running
from tests.support.processes import eventually
from tests.support.quoting import (
    QuotingModel,
    extracted,
    extraction,
    facts_of_an_agreement,
    first,
    output_of,
    started,
    table_of,
)
from tests.support.sweeps import sweep

TEXT, NUMBER = {"type": ["string", "null"]}, {"type": ["number", "null"]}
DATE = TEXT | {"format": "date"}
FILLER = "Nothing of note happens in this sentence. " * 150


def schema(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


ORDER = schema(who=TEXT, total=NUMBER, day=DATE)
LINES = schema(lines={"type": "array", "items": schema(item=TEXT, count=NUMBER, price=NUMBER)})


def order(text):
    patterns = {"who": r"by (\w+ \w+)", "total": r"paid (\S+)", "day": r"on (.*?);"}
    return {name: first(pattern, text) for name, pattern in patterns.items()}


def lines(text):
    found = re.findall(r"(?m)^(\d+) x (\w+) at (\d+\.\d\d)$", text)
    return {"lines": [{"item": item, "count": n, "price": price} for n, item, price in found]}


def run(store, model, rows, **given):
    with running(store, model) as runner:
        job = started(store, model, table := extraction(rows, **given))
        runner.wake()
        return output_of(store, job, table), table


def test_each_value_has_its_quote_and_its_offset_in_the_cell(store):
    text = "😀 Note\r\n\r\nSigned by Ann\r\n  Lee on 29 June 2007; paid $12,000 cash"
    rows, _ = run(
        store, QuotingModel(order), [text, "We paid little on Monday;", " "], schema=ORDER
    )
    assert rows[0] == {
        "who": "Ann\r\n  Lee",
        "who_quote": "Ann\r\n  Lee",
        "who_start": text.index("Ann"),
        "total": 12000,
        "total_quote": "$12,000",
        "total_start": text.index("$"),
        "day": "2007-06-29",
        "day_quote": "29 June 2007",
        "day_start": text.index("29"),
        "notes": None,
        "error": None,
    }
    assert (rows[1]["total"], rows[1]["total_quote"], rows[1]["day_quote"]) == (
        None,
        "little",
        "Monday",
    )
    assert "total: the quote is not one number. day: the quote is not one date" in rows[1]["notes"]
    assert set(rows[2].values()) == {None}


def test_a_later_row_or_a_locale_settles_the_order_without_asking_again(store):
    model, texts = QuotingModel(order), ["on 05/11/2023;", "on 11/25/2023;"]
    rows, table = run(store, model, texts, schema=ORDER)
    assert (rows[0]["day"], rows[0]["notes"]) == ("2023-05-11", "day: read with month first.")
    assert "as in the table's other rows" in table.task.assumed[0]
    rows, table = run(store, model, texts, schema=ORDER, locale="en-GB")
    assert [row["day"] for row in rows] == ["2023-11-05", "2023-11-25"]
    assert "as in en-GB" in table.task.assumed[0] and len(model.requests) == 2


def test_a_doubtful_copy_of_another_fields_words_is_dropped(store):
    model = QuotingModel(
        lambda _: {"who": "Ann Lee", "total": "Lee", "day": None}, doubtful=["Lee"]
    )
    (row,), _ = run(store, model, ["by Ann Lee"], schema=ORDER, confidence=True)
    assert (row["who"], row["who_confidence"], row["total_quote"]) == ("Ann Lee", 1, None)


def test_a_repeated_quote_is_placed_at_its_caption(store):
    text = "Chair 20.00. " + "More words. " * 5 + "Total: 20.00"
    model = QuotingModel(lambda _: {"total": "20.00"})
    (row,), _ = run(store, model, [text], schema=schema(total=NUMBER))
    assert row["total_start"] == text.rindex("20.00")
    (row,), _ = run(store, model, ["Discount -20.00. Total 20.00"], schema=schema(total=NUMBER))
    assert row["total"] == 20


def test_labels_are_judged_apart_and_get_a_quote(store):
    def read(text):
        paid = {"value": "Paid" in text, "quote": first(r"(Paid|Open)", text)}
        return {"paid": paid, "unit": {"value": "EUR", "quote": "€"}}

    def judge(asked):
        return "EUR" if "Which label" in asked else "Yes" if "Paid" in asked else "No"

    wanted = schema(paid={"type": "boolean"}, unit={"enum": ["USD", "EUR"]})
    rows, _ = run(store, QuotingModel(read, judge), ["5 € Paid", "Open: 7 €"], schema=wanted)
    assert [(row["paid"], row["paid_quote"], row["unit"], row["unit_start"]) for row in rows] == [
        (True, "Paid", "EUR", 2),
        (False, "Open", "EUR", 8),
    ]


def test_one_piece_that_says_yes_outweighs_those_that_say_no(store):
    def read(text):
        return {"renews": {"value": "renews" in text, "quote": first("(renews)", text) or "note"}}

    model = QuotingModel(read, lambda asked: "Yes" if "It renews" in asked else "No")
    wanted = schema(renews={"type": "boolean"})
    (row,), _ = run(store, model, [f"{FILLER}It renews. {FILLER}"], schema=wanted)
    assert (row["renews"], row["renews_quote"]) == (True, "renews")


@pytest.mark.parametrize("seed", sweep(range(5), quick=[0]))
@pytest.mark.parametrize("ctx", [8192, 2048])
def test_all_planted_facts_are_found_on_their_pages(store, seed, ctx):
    text, facts = planted.agreement(seed, 100)
    model = QuotingModel(facts_of_an_agreement, ctx=ctx)
    (row,), _ = run(store, model, [text], schema=planted.SCHEMA)
    assert {name: (row[name], row[f"{name}_page"]) for name in facts} == facts
    assert all(text[row[f"{name}_start"] :].startswith(row[f"{name}_quote"]) for name in facts)
    assert row["notes"] is None


def test_pieces_that_disagree_are_named_and_pieces_that_agree_are_not(store):
    pages = ["We paid $5 on 3 May 2021; so.", FILLER, "We paid $7 on 2021-05-03; so.", FILLER]
    model = QuotingModel(
        lambda text: order(text.replace("paid $5 on 3 May 2021; so.\nWe", "")), doubtful=["$7"]
    )
    (row,), _ = run(store, model, ["\f".join(pages)], schema=ORDER)
    assert "$5" in model.requests[-1].prompt.messages[-1].content
    assert (row["total"], row["total_page"], row["day"]) == (7, 3, "2021-05-03")
    assert row["notes"] == 'total: other pieces disagree, and give "$5" on page 1.'


def test_a_required_value_is_not_forced_out_of_a_piece(store):
    (row,), _ = run(
        store,
        QuotingModel(lambda _: {"who": None}),
        [FILLER],
        schema=schema(who={"type": "string"}),
    )
    assert row["who"] is None and "no piece states one" in row["notes"]


@pytest.mark.parametrize("most_items", [1000, 30])
def test_the_lines_of_a_long_list_come_once_each_and_in_order(store, most_items):
    draw = random.Random(0)
    wanted = [
        {
            "item": draw.choice(["nut", "bolt", "pin"]),
            "count": draw.randint(1, 2),
            "price": n // 2 + 0.5,
        }
        for n in range(600)
    ]
    text = "\n".join("{count} x {item} at {price:.2f}".format(**each) for each in wanted)
    model = QuotingModel(lambda own: lines(own) if own.count("\n") < most_items else None)
    (row,), _ = run(store, model, [text], schema=LINES)
    assert row["lines"] == wanted
    for number, starts in enumerate(row["lines_start"]):
        assert {text.count("\n", 0, start) for start in starts.values()} == {number}


def test_an_item_that_the_model_repeats_counts_as_often_as_the_text_has_it(store):
    text = "2 x nut at 1.00\n2 x nut at 1.00\n2 x pin at 3.00"
    model = QuotingModel(lambda own: {"lines": lines(own)["lines"] + lines(own)["lines"][-1:] * 2})
    (row,), _ = run(store, model, [text], schema=LINES)
    assert [each["item"] for each in row["lines"]] == ["nut", "nut", "pin"]


def test_an_answer_that_never_fits_fails_its_row(store):
    (row,), _ = run(store, QuotingModel(lambda _: None), [FILLER], schema=LINES)
    assert "cut off" in row["error"] and row["lines"] is None


def test_a_kill_within_a_document_loses_only_the_pieces_in_flight(tmp_path):
    text, facts = planted.agreement(0, 40)
    whole, model = QuotingModel(facts_of_an_agreement), QuotingModel(facts_of_an_agreement)
    run(JobStore(tmp_path / "whole"), whole, [text], schema=planted.SCHEMA)
    store, model.answers_left = JobStore(tmp_path / "killed"), 20
    with running(store, model):
        started(store, model, extraction([text], schema=planted.SCHEMA))
        eventually(lambda: len(model.held) == 4)
    resumed = QuotingModel(facts_of_an_agreement)
    with running(store, resumed):
        (row,) = extracted(store, resumed, [text], schema=planted.SCHEMA)
    assert len(resumed.requests) == len(whole.requests) - 20
    assert all(row[name] == fact.value for name, fact in facts.items())


def test_long_documents_make_room_for_another_jobs_short_rows(store):
    model = QuotingModel(order)
    model.answers_left = 0
    with running(store, model) as runner:
        started(store, model, extraction([f"{n} {FILLER * 2}" for n in range(40)], schema=ORDER))
        eventually(lambda: len(model.held) == 32 * 4)
        started(store, model, extraction([f"paid {n}" for n in range(10)], schema=ORDER), "short")
        runner.wake()
        eventually(lambda: model.requests[-1].prompt.messages[-1].content == "paid 9")
        assert len(model.held) == 4 + 10


def shown(request):
    return [
        json.loads(each.content) for each in request.prompt.messages if each.role == "assistant"
    ]


def test_examples_are_shown_in_the_words_of_their_texts(store):
    rows = [
        ["Sold by ANN LEE for $1,200.50 on 3 May 2021.", "Ann Lee", "1200.5", "2021-05-03"],
        [f"{FILLER}Four, on 05/11/2023. {FILLER}", "", "4", "2023-11-05"],
        ["Nothing.", "", "", ""],
        ["By Bo.", "Bob", "", ""],
    ]
    model, said = QuotingModel(order), []
    run(
        store,
        model,
        ["a"],
        schema=ORDER,
        examples=table_of(rows, ["text", *ORDER["properties"]]),
        say=said.append,
    )
    assert shown(model.requests[0])[:3] == [
        {"who": "ANN LEE", "total": "1,200.50", "day": "3 May 2021"},
        {"who": None, "total": "Four", "day": "05/11/2023"},
        {"who": None, "total": None, "day": None},
    ]
    assert model.requests[0].length < 3000
    assert said == [
        "1 of the examples are left out. The first is examples, line 5: "
        "its text doesn't have the who 'Bob'."
    ]


def test_a_corrected_output_serves_as_examples(store):
    items = [{"item": "nut", "count": 2, "price": 1}]
    rows = [
        ["2 x nut at 1.00, not 1", json.dumps(items), json.dumps([{"price": "1.00", "count": "1"}])]
    ]
    model = QuotingModel(lines)
    run(
        store, model, ["a"], schema=LINES, examples=table_of(rows, ["text", "lines", "lines_quote"])
    )
    assert shown(model.requests[0])[0] == {
        "lines": [{"item": "nut", "count": "2", "price": "1.00"}]
    }


def test_examples_that_lack_a_column_are_refused():
    with pytest.raises(RequestError, match="has none for 'total', 'day'"):
        extraction(["a"], schema=ORDER, examples=table_of([["by Al", "Al"]], ["text", "who"]))


@pytest.mark.parametrize("has_embedder", [True, False])
def test_a_row_gets_its_nearest_examples_after_those_that_all_share(store, has_embedder):
    examples = table_of(
        [[f"topic{n % 10} {n}", f"topic{n % 10}"] for n in range(300)], ["text", "who"]
    )
    model, embedder = QuotingModel(lambda _: {"who": None}), has_embedder and ClusterEmbedder(0.1)
    table = extraction(["topic3 a", "topic7 b"], schema=schema(who=TEXT), examples=examples)
    with running(store, model, embedder):
        output_of(store, job := started(store, model, table, embedder=embedder), table)
    ours, theirs = map(shown, model.requests)
    assert ours[:8] == theirs[:8]
    if has_embedder:
        assert (ours[8:], theirs[8:]) == ([{"who": "topic3"}] * 8, [{"who": "topic7"}] * 8)
    else:
        assert "shown 16 of the 300 examples" in store.get(job.id).findings["method"]


def test_the_truth_gives_precision_recall_and_invented_values(store):
    rows = [
        ["paid $5", "5.00"],
        ["paid four", "four"],
        ["paid 6", "7"],
        ["paid 8", ""],
        ["none", "9"],
        ["no", "1"],
    ]
    _, table = run(
        store,
        QuotingModel(order),
        table_of(rows, ["text", "true"]),
        schema=ORDER,
        truth=["total=true"],
    )
    report = table.checker.report()
    assert (report.precision, report.recall, report.invented, report.missed) == (2 / 4, 2 / 5, 1, 2)
    assert "Precision 50%, recall 40%, F1 0.44." in str(report)
