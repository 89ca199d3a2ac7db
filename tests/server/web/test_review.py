"""Test reviewing a job's answers in a browser. The tests supply the answers, so no model runs."""

import pytest
from playwright.sync_api import expect

from makeway.jobs.review.reviewing import Review
from makeway.jobs.store.answers import Answers, Finished
from makeway.jobs.store.jobs import JobStore
from makeway.protocol.owners import KEY_HOLDER
from makeway.server.web.jobs import PageJobs
from tests.server.web.forms import MOOD, answer, start
from tests.server.web.support import PHONE, downloaded_rows, fits_the_width, press

CARDS = ["card_arrival", "lost_or_stolen_card", "lost_or_stolen_phone", "pin", "pin_blocked"]
_SELECT = """(words) => {
    const text = document.querySelector("#review-rows .text div");
    const node = [...text.childNodes].find((each) => each.textContent.includes(words));
    const at = node.textContent.lastIndexOf(words);
    getSelection().setBaseAndExtent(node, at, node, at + words.length);
}"""


@pytest.fixture
def jobs(server, http):
    return PageJobs(JobStore(server.home), KEY_HOLDER)


def labelled(jobs, labels, **form):
    job = start(jobs, fields=[MOOD | {"choices": labels}], **form)
    answer(jobs, job, {"text": labels[0]})
    return job


def reviewing(open_page, button="Review labels"):
    page = open_page("jobs")
    press(page, button)
    expect(page.locator(".reviewed").first).to_be_focused()
    return page


def stored(page, jobs, job, field="mood"):
    expect(page.get_by_text("Saving…")).to_have_count(0)
    own = Review(jobs.store, jobs.get(job.id)).corrections.own().get(field, {})
    return {position: correction.value for position, correction in own.items()}


def keys(page, *names):
    for name in names:
        page.keyboard.press(name)


def test_a_stale_tab_changes_nothing_and_is_shown_the_newer_label(jobs, open_page):
    job = labelled(jobs, ["good", "bad", "so-so"])
    stale, other = reviewing(open_page), reviewing(open_page)
    keys(other, "2")
    assert stored(other, jobs, job) == {0: "bad"}
    stale.bring_to_front()
    keys(stale, "Enter")
    expect(stale.locator("#review-unsaved")).to_contain_text("another tab gave it “bad”")
    expect(stale.locator(".value").first).to_have_text("bad")
    keys(stale, "Backspace")
    assert stored(stale, jobs, job) == {0: "bad"}
    other.bring_to_front()
    keys(other, "ArrowUp", "3")
    assert stored(other, jobs, job) == {0: "so-so"}
    stale.bring_to_front()
    keys(stale, "ArrowUp", "Backspace")
    expect(stale.locator(".value").first).to_have_text("so-so")
    assert stored(stale, jobs, job) == {0: "so-so"}


def test_the_search_box_stores_only_a_clear_choice(jobs, open_page):
    job, page = labelled(jobs, CARDS), reviewing(open_page)
    keys(page, "Space", "Enter", "ArrowDown", "ArrowDown")
    page.keyboard.type("stolen\n")
    expect(page.get_by_role("listbox").get_by_role("option")).to_have_text(CARDS[1:3])
    expect(page.get_by_text("Several labels fit")).to_be_visible()
    page.keyboard.type("x\n")
    keys(page, "Escape")
    expect(page.locator(".reviewed").first).to_be_focused()
    assert stored(page, jobs, job) == {}
    for typed, more in (("stolen PHONE", []), ("pin", []), ("stolen", ["ArrowDown"])):
        keys(page, "Space")
        page.keyboard.type(typed)
        keys(page, *more, "Enter")
    assert stored(page, jobs, job) == {0: CARDS[2], 1: "pin", 2: CARDS[1]}


def test_undo_by_key_and_by_touch(jobs, open_page):
    job, page = labelled(jobs, ["0", "1", "2", "3"]), reviewing(open_page)
    keys(page, "3", "0", "2", "Backspace")
    assert stored(page, jobs, job) == {0: "3", 1: "0"}
    keys(page, "ArrowUp", "ArrowUp", "1", "Backspace")
    assert stored(page, jobs, job) == {0: "3", 1: "0"}
    page.set_viewport_size(PHONE)
    page.locator(".value").nth(3).click()
    page.get_by_role("listbox").get_by_role("option", name="2").click()
    page.get_by_role("button", name="Take back").first.click()
    assert stored(page, jobs, job) == {1: "0", 3: "2"}
    assert fits_the_width(page)
    for _ in range(2):
        page.get_by_role("button", name="Undo").click()
    assert stored(page, jobs, job) == {0: "3", 1: "0"}


def test_undo_leaves_a_row_in_the_sample(jobs, open_page):
    _, page = labelled(jobs, ["good", "bad"]), reviewing(open_page)
    for listing, pressed in (("Random sample", ["Enter"]), ("Reviewed", ["Backspace"] * 2)):
        with page.expect_response("**/review"):
            page.get_by_label("Rows to list").select_option(listing)
        page.locator(".reviewed").first.focus()
        keys(page, *pressed)
        expect(page.locator(".state").first).to_have_text("Confirmed · in the sample")


def test_a_review_that_is_opened_during_a_run_gets_the_later_rows(jobs, open_page):
    answers = Answers(jobs.store, start(jobs, fields=[MOOD]))
    finished = [Finished(row, False, {"text": "good"}) for row in answers.rows()]
    answers.record(finished[3:])
    page = reviewing(open_page)
    expect(page.locator("#review-end")).to_have_text("More rows come as the job runs.")
    answers.record(finished[:3])
    expect(page.locator("#review-rows .text")).to_have_text(list("deabc"))


def test_each_field_of_a_row_is_reviewed_by_itself(jobs, open_page):
    job = start(jobs, fields=[MOOD, {"name": "count", "kind": "integer"}])
    answer(jobs, job, {"data": {"mood": "good", "count": 1}})
    page = reviewing(open_page)
    keys(page, "2")
    expect(page.locator("#review-count")).to_contain_text("all their fields are reviewed: 1")
    keys(page, "Space")
    page.keyboard.type("many\n")
    expect(page.locator("#review-unsaved")).to_contain_text("doesn't fit the schema")
    keys(page, "ArrowUp", "Space")
    page.keyboard.type("7\n")
    expect(page.locator("#review-count")).to_have_text("You have reviewed 1 row.")
    expect(page.locator("#review-unsaved")).to_be_empty()
    assert stored(page, jobs, job, "count") == {0: 7}


def test_choosing_an_extracted_value_shows_its_quote_and_a_selection_corrects_it(jobs, open_page):
    text = "🙂 Ada paid $5." + " Later." * 400 + " Bo paid $1,200 and $1,200."
    fields = [{"name": "who"}, {"name": "total", "kind": "number"}]
    job = start(jobs, f'text\n"{text}"\n', task="extract", column="text", fields=fields)
    answer(jobs, job, {"findings": {"who": [[2, 5, 0.9, None]], "total": [[11, 13, 0.4, None]]}})
    page = reviewing(open_page, "Review values")
    expect(page.locator("mark")).to_have_text("Ada")
    keys(page, "ArrowDown", "Space")
    expect(page.locator("mark")).to_have_text("$5")
    page.evaluate(_SELECT, "$1,200")
    expect(page.get_by_label("Value", exact=True)).to_have_value("$1,200")
    # Move the focus to where a selection with the mouse would leave it.
    page.locator("#review").focus()
    keys(page, "Enter")
    expect(page.locator("mark")).to_have_text("$1,200")
    expect(page.locator("mark")).to_be_in_viewport()
    page.locator(".value").first.click()
    press(page, "Not stated")
    assert stored(page, jobs, job, "who") == {0: None}
    press(page, "Close")
    (row,) = downloaded_rows(page)
    assert [row[f"total{part}"] for part in ("", "_quote", "_start", "_by", "_model")] == [
        *("1200", "$1,200", str(text.rindex("$")), "user", "5")
    ]
    assert (row["who"], row["who_quote"], row["who_model"]) == ("", "", "Ada")


def test_renaming_asks_where_the_corrections_go(jobs, open_page):
    labelled(jobs, ["good", "bad"])
    page = reviewing(open_page)
    keys(page, "2", "Enter")
    press(page, "Close")
    press(page, "New job from this")
    page.get_by_label("Field name").fill("tone")
    page.get_by_label("Choices", exact=True).fill("good, angry")
    for question, reply in (("field “mood” (2)", "tone"), ("label “bad” (1)", "angry")):
        press(page, "Start 5 rows")
        page.get_by_label(question).select_option(f"is now {reply}")
        assert len(jobs.listed()) == 1
    press(page, "Start 5 rows")
    expect(page.locator(".job")).to_have_count(2)
    assert stored(page, jobs, jobs.listed()[0], "tone") == {0: "angry", 1: "good"}


def test_many_labels_get_a_list_of_the_commonest_confusions(jobs, open_page):
    labels = [f"label {n}" for n in range(30)]
    content = "text,gold\n" + "".join(f"{n},{labels[min(n, 29)]}\n" for n in range(33))
    job = start(jobs, content, fields=[MOOD | {"choices": labels, "truth": "gold"}])
    answer(jobs, job, {"text": labels[0]})
    page = open_page("jobs")
    expect(page.locator(".confusions tbody tr").first).to_have_text("label 29label 04")
    expect(page.locator(".matrix")).to_have_count(0)
