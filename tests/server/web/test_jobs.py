import csv
import io
import re

import openpyxl
from playwright.sync_api import expect

from makeway.jobs.store import JobStore

DROP = """([name, text]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def drop(page, name, text):
    page.evaluate(DROP, [name, text])


def press(page, name):
    page.get_by_role("button", name=name).press("Enter")


def download(page):
    with page.expect_download() as saved:
        press(page, "Download")
    return saved.value


def add_field(page, name, choices):
    press(page, "Add a field")
    for text in (name, "One of", choices):
        page.keyboard.type(text)
        page.keyboard.press("Tab")


def fits_the_width(page):
    boxes = page.locator("html, #jobs-view, #transcript")
    return boxes.evaluate_all("boxes => boxes.every(box => box.scrollWidth <= box.clientWidth)")


def test_what_was_assumed_and_skipped_is_shown(page):
    drop(page, "avis.csv", "id;avis\n1;Bon, merci\n2;\n3;Cher, hélas\n")
    expect(page.locator("#file-preview th")).to_have_text(["id", "avis"])
    expect(page.locator("#file-assumed")).to_have_text("Assumed: semicolons between cells.")
    page.get_by_label("Prompt", exact=True).fill("Good or bad? {avis}")
    add_field(page, "mood", "good, bad")
    press(page, "Start 3 rows")
    expect(page.locator(".job .counts")).to_have_text("3 of 3 rows · 1 skipped as empty")


def test_from_a_dropped_file_to_a_download_on_a_phone(page, server):
    page.set_viewport_size({"width": 360, "height": 700})
    cities = ["Rome", "Paris", "Rome", "Paris"]
    lines = [f"00{n},I live in {city}. <b>{n}</b>" for n, city in enumerate(cities)]
    drop(page, "<i>café.csv", "\n".join(["id,the text", *lines, f"009,{'Yes. ' * 600}"]))
    expect(page.locator("#file-preview th")).to_have_text(["id", "the text"])
    expect(page.locator("#file-size")).to_have_text("5 rows, 2 columns")

    page.get_by_label("Prompt", exact=True).fill("Which city? {txet}")
    press(page, "Try three rows")
    expect(page.locator("#job-problem")).to_contain_text("The columns are: id, the text")
    page.get_by_label("Prompt", exact=True).fill("Which city? ")
    press(page, "{the text}")
    add_field(page, "city", "Paris, Rome")
    for upload in (server.home / "jobs" / "uploads").iterdir():  # As after an hour's break.
        upload.unlink()
    press(page, "Try three rows")
    expect(page.locator("#trial td.added")).to_have_text(cities[:3])
    assert fits_the_width(page)

    with page.expect_response(lambda r: r.request.method == "POST" and "jobs" in r.url) as started:
        press(page, "Start 5 rows")
    assert started.value.json()["done"] >= 3
    expect(page.locator(".job .badge")).to_have_text("Finished")
    page.reload()
    expect(page.locator(".job h3")).to_have_text("<i>café.csv")
    expect(page.locator(".job .counts")).to_have_text("5 of 5 rows · 1 failed")
    page.get_by_text("First answers and first failure").click()
    expect(page.locator(".job td.failed")).to_contain_text("maximum context length")
    assert fits_the_width(page)
    assert page.locator("main").locator("b, i").count() == 0

    saved = download(page)
    assert saved.suggested_filename.endswith("café-answers.csv")
    header, *rows = csv.reader(saved.path().read_text().splitlines())
    assert header == ["id", "the text", "city", "error"]
    assert rows[:4] == [[*ln.split(","), c, ""] for ln, c in zip(lines, cities, strict=True)]

    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    expect(page.locator(".job")).to_have_count(0)
    assert JobStore(server.home).listed() == []


def test_a_running_job_is_found_again_seen_beside_a_chat_and_cancelled(page):
    drop(page, "many.txt", "".join(f"Is {n} even?\n" for n in range(20_000)))
    page.get_by_label("Prompt", exact=True).fill("{text}")
    add_field(page, "even", "yes, no")
    press(page, "Start 20,000 rows")
    expect(page.locator(".job .badge")).to_have_text("Running")
    page.reload()
    expect(page.locator("#batch-area")).to_have_attribute("d", re.compile("^M"))
    expect(page.locator("#batch-load")).to_have_text(re.compile(r"[1-9]\d* running, \d+ waiting"))
    expect(page.locator("#pool-load")).to_have_text(re.compile(r"[\d,]+ of [\d,]+ tokens"))
    expect(page.locator("#interactive-area")).to_have_attribute("d", "")

    page.get_by_role("link", name="Chat").press("Enter")
    page.get_by_label("Message").fill("Say hello.")
    page.keyboard.press("Enter")
    expect(page.locator("#interactive-area")).to_have_attribute("d", re.compile("^M"))
    page.keyboard.press("Escape")
    expect(page.locator("#live-job")).to_have_text(re.compile("of 20,000 rows · about .* left"))

    page.get_by_role("link", name="Jobs").press("Enter")
    press(page, "Cancel")
    expect(page.locator(".job .badge")).to_have_text("Cancelled")
    finished = page.locator("progress").evaluate("bar => bar.value")
    assert 0 < finished == len(download(page).path().read_text().splitlines()) - 1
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
    page.get_by_label("Prompt", exact=True).fill("Greet {name}")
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
    # A long step reaches back, but not past the other lane. A restart is no negative time.
    assert slices == [[0, 0.5], [0, 1], [0.75, 0.25], [0, 0], [0, 1], [1, 0]]
    # Neither a wait between bursts nor a night's sleep counts as a slow job.
    assert rates == [None, None, None, 4, 4, None]
