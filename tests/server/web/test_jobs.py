import io
import re

import openpyxl
import pytest
from playwright.sync_api import expect

from makeway.jobs.store.jobs import JobStore
from makeway.machine.processes import free_port
from tests.server.web.support import (
    PHONE,
    accept,
    add_field,
    download,
    downloaded_rows,
    drop,
    fits_the_width,
    press,
    send,
    write_prompt,
)
from tests.support.processes import makeway, serving
from tests.support.tables import saved


def test_the_preview_follows_the_prompt_and_what_was_assumed_can_be_changed(page):
    head, size = page.locator("#file-preview th"), page.locator("#file-size")
    drop(page, "avis.csv", "id;avis\n1;Bon, merci\n2;\n3;Cher, hélas\n")
    expect(head).to_have_text(["id", "avis"])
    expect(page.locator("#file-assumed")).to_have_text("Assumed: semicolons between cells.")
    page.get_by_text("Change how the file is read").click()
    page.get_by_label("Encoding").press_sequentially("cp1251")
    page.keyboard.press("Tab")
    expect(page.locator("#file-preview td").last).to_have_text("Cher, hГ©las")
    write_prompt(page, "Good or bad? {avis}")
    add_field(page, "mood", "good, bad")

    drop(page, "more.csv", "Shop,Lyon\nid,avis\n1,Bon\n2,\n3,Cher\n")
    expect(size).to_have_text("3 rows, 2 columns")
    expect(head).to_have_text(["id", "avis"])
    page.evaluate("""() => {
        document.querySelector("[name=prompt]").value = "{Lyon}";
        document.getElementById("start").click();
    }""")
    expect(page.locator("#job-problem")).to_contain_text("The prompt changed how the file is read")
    expect(size).to_have_text("4 rows, 2 columns")
    write_prompt(page, "Good or bad? {avis}")
    press(page, "Start 3 rows")
    expect(page.locator(".job .counts")).to_have_text("3 of 3 rows · 1 skipped as empty")


@pytest.mark.slow
def test_from_a_dropped_file_to_a_download_on_a_phone(page, server):
    page.set_viewport_size(PHONE)
    cities = ["Rome", "Paris", "Rome", "Paris"]
    lines = [f"00{n},I live in {city}. <b>{n}</b>" for n, city in enumerate(cities)]
    drop(page, "<i>café.csv", "\n".join(["id,the text", *lines, f"009,{'Yes. ' * 9000}"]))
    expect(page.locator("#file-preview th")).to_have_text(["id", "the text"])
    expect(page.locator("#file-size")).to_have_text("5 rows, 2 columns")

    write_prompt(page, "Which city? {txet}")
    press(page, "Try a random sample")
    expect(page.locator("#job-problem")).to_contain_text("The columns are: id, the text")
    write_prompt(page, "Which city? ")
    press(page, "{the text}")
    add_field(page, "city", "Paris, Rome")
    # Delete the uploads, as if they had expired during an hour's break.
    for upload in (server.home / "jobs" / "uploads").iterdir():
        upload.unlink()
    press(page, "Try a random sample")
    expect(page.locator("#job-status")).to_have_text("1 of 5 rows failed.")
    expect(page.locator("#trial td:nth-child(3):not(.failed)")).to_have_text(cities)
    assert fits_the_width(page)

    press(page, "Start 5 rows")
    badge, counts = page.locator(".job .badge"), page.locator(".job .counts")
    expect(badge).to_have_text("Finished with failures")
    page.reload()
    expect(page.locator(".job h3")).to_have_text("<i>café.csv")
    expect(counts).to_have_text("5 of 5 rows · 1 failed")
    page.get_by_text("First answers and first failure").click()
    expect(page.locator(".job td.failed")).to_contain_text("maximum context length")
    assert fits_the_width(page)
    assert page.locator("main").locator("b, i").count() == 0

    press(page, "Shorten and retry")
    expect(badge).to_have_text("Finished")
    expect(page.locator(".job dd", has_text="Shorten the text")).to_be_attached()
    rows = downloaded_rows(page)
    assert [(row["id"], row["city"]) for row in rows[:4]] == [
        (f"00{n}", c) for n, c in enumerate(cities)
    ]
    assert [row["truncated"] for row in rows] == ["false"] * 4 + ["true"]
    page.get_by_label("Format").select_option("Excel")
    name, content = download(page)
    assert name.endswith("café-answers.xlsx")
    assert openpyxl.load_workbook(io.BytesIO(content)).active.max_row == 6

    press(page, "New job from this")
    expect(page.locator("#file-name")).to_have_text("The rows of <i>café.csv")
    expect(page.get_by_label("If a row is too long")).to_have_value("the text")
    page.reload()
    expect(page.locator("#file-size")).to_have_text("5 rows, 2 columns")
    expect(page.get_by_label("If a row is too long")).to_have_value("the text")
    page.get_by_text("More options").click()
    page.get_by_label("If a row is too long").select_option("")
    press(page, "Start 5 rows")
    expect(badge).to_have_text(["Finished with failures", "Finished"])

    for left in (1, 0):
        accept(page)
        press(page.locator(".job").first, "Delete")
        expect(page.locator(".job")).to_have_count(left)
    assert JobStore(server.home).listed() == []


@pytest.mark.slow
def test_answers_that_were_cut_off_get_more_tokens(page):
    drop(page, "a.txt", "What is the capital of France?")
    write_prompt(page, "{text}")
    press(page, "Add a field")
    page.keyboard.type("capital city")
    page.get_by_text("More options").click()
    page.get_by_label("Max tokens a row").fill("4")
    press(page, "Start 1 row")
    expect(page.locator(".job .badge")).to_have_text("Failed")
    press(page, "Allow 16 tokens and retry")
    expect(page.locator(".job .badge")).to_have_text("Finished")


@pytest.mark.slow
def test_labels_are_charted_checked_corrected_and_taught(page):
    texts = [f"I live in {city}. ({n})" for n, city in enumerate(["Rome", "Paris"] * 15)]
    truths = ["Oslo", *["Paris", "Rome"] * 15]  # The first true label is deliberately wrong.
    drop(page, "a.csv", "text,gold\n" + "\n".join(map(",".join, zip(texts, truths, strict=False))))
    write_prompt(page, "Which city? {text}")
    add_field(page, "city", "Paris, Rome, Oslo")
    page.get_by_text("Describe the choices").click()
    page.get_by_label("Rome", exact=True).fill("The city of Rome")
    page.get_by_label("Column with the true labels").select_option("gold")
    press(page, "Try a random sample")
    expect(page.locator("#trial .accuracy")).to_contain_text("of 10 rows with a true label")
    press(page, "Start 30 rows")
    card = page.locator(".job").last
    expect(card.locator(".accuracy")).to_contain_text("97% right of 30 rows")
    expect(card.locator(".bars li")).to_have_text(["Paris15 · 50%", "Rome15 · 50%", "Oslo0 · 0%"])
    expect(card.locator(".matrix tbody tr")).to_have_text(["Paris15100%", "Rome14100%", "Oslo10%"])
    expect(card.locator("dd", has_text="Rome: The city of Rome")).to_be_attached()

    press(page, "Review labels")
    lines = page.locator("#review-rows tr")
    expect(page.locator(".reviewed").first).to_be_focused()
    page.route("**/corrections", lambda route: route.abort())
    page.keyboard.press("3")
    expect(page.locator("#review-unsaved")).to_contain_text("saved when it is back")
    for key in ["Enter", "3", "ArrowUp", "Backspace", *["ArrowDown"] * 14]:
        page.keyboard.press(key)
    page.unroute("**/corrections")
    expect(lines).to_have_count(30)
    expect(page.locator("#review-count")).to_have_text("You have reviewed 2 rows.")
    numbers = [int(text) for text in lines.locator("td:first-child").all_text_contents()]
    page.set_viewport_size(PHONE)
    assert fits_the_width(page)
    page.keyboard.press("Escape")
    page.reload()
    rows = downloaded_rows(page)
    ranked = [rows[number - 1] for number in numbers]
    assert ranked[2:] == sorted(rows, key=lambda row: float(row["confidence"]))[:-2]
    assert [(row["city"] == row["city_model"], row["city_by"]) for row in ranked[:3]] == [
        (False, "user"),
        (True, "user"),
        (True, "model"),
    ]

    press(page, "Review labels")
    press(page, "Relabel from my corrections")
    expect(page.locator("#review-outcome")).to_contain_text("Relabelling from 2 rows")
    press(page, "Close")
    expect(page.locator(".job .accuracy")).to_contain_text("of 28 rows")


@pytest.mark.slow
def test_the_form_and_the_cards_stay_true_through_a_restart(
    tab, context, home, tiny_model, tmp_path
):
    options = (tiny_model, "--port", free_port())
    with serving(home, *options) as server:
        tab.goto(f"{server.url}/#jobs")
        drop(tab, "many.txt", "".join(f"{n}\n" for n in range(50_000)))
        write_prompt(tab, "{text}")
        press(tab, "Start 50,000 rows")
        expect(tab.locator(".badge")).to_have_text("Running")
        drop(tab, "next.csv", "a,b\n1,2\n")
        expect(tab.locator("#file-size")).to_have_text("1 row, 2 columns")
    expect(tab.locator(".badge")).to_have_text("No word from the server")
    write_prompt(tab, "Say {b}")
    expect(tab.locator("#file-problem")).to_contain_text("doesn't answer")
    with serving(home, *options) as server:
        expect(tab.locator(".badge")).to_have_text("Running")
        expect(tab.locator("#file-problem")).to_be_empty()
        expect(tab.get_by_role("button", name="Start 1 row")).to_be_visible()
        second = context.new_page()
        second.goto(f"{server.url}/#jobs")
        expect(second.get_by_label("Prompt", exact=True)).to_have_value("Say {b}")
        press(second, "Cancel")
        accept(second)
        press(second, "Delete")
        tab.bring_to_front()
        expect(tab.locator(".job")).to_have_count(0)
        rows, choices = saved(tmp_path, "own.txt", "a\nb\n"), ("--choice", "x", "--choice", "y")
        assert makeway("batch", rows, *choices, "-o", tmp_path / "out.csv").returncode == 0
        expect(tab.locator(".job")).to_contain_text("from the command line")
        expect(tab.locator(".job .bars li")).to_have_count(2)
        accept(tab)
        press(tab, "New job from this")
        expect(tab.get_by_label("Choices", exact=True)).to_have_value("x, y")


@pytest.mark.slow
def test_a_running_job_is_found_again_seen_beside_a_chat_and_cancelled(page):
    drop(page, "many.txt", "".join(f"Is {n} even?\n" for n in range(20_000)))
    write_prompt(page, "{text}")
    add_field(page, "even", "yes, no")
    press(page, "Start 20,000 rows")
    expect(page.locator(".job .badge")).to_have_text("Running")
    page.reload()
    expect(page.locator("#batch-area")).to_have_attribute("d", re.compile("^M"))
    expect(page.locator("#batch-load")).to_have_text(re.compile(r"[1-9]\d* running, \d+ waiting"))
    expect(page.locator("#pool-load")).to_have_text(re.compile(r"[\d,]+ of [\d,]+ tokens"))
    expect(page.locator("#interactive-area")).to_have_attribute("d", "")

    page.get_by_role("link", name="Chat").press("Enter")
    send(page, "Say hello.")
    expect(page.locator("#interactive-area")).to_have_attribute("d", re.compile("^M"))
    page.keyboard.press("Escape")
    expect(page.locator("#live-job")).to_have_text(re.compile("of 20,000 rows · about .* left"))

    page.get_by_role("link", name="Jobs").press("Enter")
    expect(page.locator(".job .bars")).to_contain_text(re.compile(r"[1-9]\d* · "))
    press(page, "Cancel")
    expect(page.locator(".job .badge")).to_have_text("Cancelled")
    finished = page.locator("progress").evaluate("bar => bar.value")
    assert 0 < finished == len(downloaded_rows(page))
    press(page, "Resume")
    expect(page.locator(".job .badge")).to_have_text("Running")


def test_faults_in_a_file_are_shown_and_sheets_can_be_chosen(page):
    drop(page, "bad.csv", 'id,text\n1,a\n2,"never closed\n3,x\n')
    expect(page.locator("#file-problem")).to_have_text(re.compile(r"^bad\.csv, line 3: a quote"))
    press(page, "Remove")
    expect(page.locator("#drop-zone")).to_be_focused()

    book, content = openpyxl.Workbook(), io.BytesIO()
    people = book.create_sheet("People")
    for row in (["Report"], ["name", "age"], ["Ada", 36], ["Bo", 7]):
        people.append(row)
    book.create_sheet("Pets").append(["cat"])
    book.move_sheet("Pets", -1)
    book.save(content)
    with page.expect_file_chooser() as chooser:
        page.locator("#drop-zone").click()
    chooser.value.set_files({"name": "a.xlsx", "mimeType": "", "buffer": content.getvalue()})
    expect(page.get_by_label("Sheet", exact=True)).to_have_value("People")
    page.get_by_label("Sheet", exact=True).select_option("Pets")
    expect(page.locator("#file-problem")).to_have_text("a.xlsx has no rows.")
    page.get_by_label("Sheet", exact=True).select_option("People")
    expect(page.locator("#file-preview").locator("th, td")).to_have_text(
        ["name", "age", "Ada", "36", "Bo", "7"]
    )
    write_prompt(page, "Greet {name}")
    page.reload()
    expect(page.locator("#file-size")).to_have_text("2 rows, 2 columns")
    expect(page.get_by_label("Prompt", exact=True)).to_have_value("Greet {name}")


def test_the_arithmetic_of_the_timeline_and_of_the_time_left(page):
    slices, rates = page.evaluate("""async () => {
        const history = new (await import("./page/lane-history.js")).LaneHistory();
        const totals = [[5, 9], [5, 9], [5, 10.5], [5.75, 10.75], [0, 0], [0, 1], [1.25, 1]];
        totals.forEach(([interactive, batch], time) =>
            history.add(time, new Map([["model", { interactive, batch }]]), 0));
        const pace = new (await import("./page/job-pace.js")).Pace();
        const rates = [[0, 500], [1, 516], [2, 516], [5, 532], [6, 532], [9000, 548]].map(
            ([time, finished]) => (pace.add(time, finished), pace.rowsPerSecond));
        return [history.slices.map((slice) => [slice.interactive, slice.batch]), rates];
    }""")
    # A long step's time spreads into earlier intervals, but not past the other lane's work. A
    # restart resets the totals, which must not count as negative time.
    assert slices == [[0, 0.5], [0, 1], [0.75, 0.25], [0, 0], [0, 1], [1, 0]]
    # Neither a wait between bursts of rows nor a computer's sleep makes the job look slow.
    assert rates == [None, None, None, 4, 4, None]
