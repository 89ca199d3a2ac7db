"""The web page's job form keeps its file, shows errors, and can stop a trial run."""

import io

import openpyxl
import pytest
from playwright.sync_api import expect

from makeway.jobs.store.jobs import JobStore
from makeway.protocol.owners import KEY_HOLDER
from makeway.server.web.jobs import PageJobs
from tests.server.web.forms import answer, start
from tests.server.web.support import PHONE, accept, add_field, drop, press, write_prompt
from tests.support.images import noise
from tests.support.processes import eventually
from tests.support.tables import pdf


@pytest.mark.slow
def test_a_trial_is_followed_after_a_reload_and_can_be_stopped(open_page, server):
    page, store = open_page("jobs"), JobStore(server.home)
    drop(page, "a.txt", "".join(f"Write a long story about {n} cats.\n" for n in range(200)))
    write_prompt(page, "{text}")
    page.get_by_text("More options").click()
    # In Firefox, Playwright's `fill` appends to a number, where it should replace the number.
    page.get_by_label("Rows to try").press("ControlOrMeta+a")
    page.keyboard.type("200")
    press(page, "Try a random sample")
    expect(page.locator("#job-status")).to_contain_text("of 200")
    page.reload()
    expect(page.locator("#job-status")).to_contain_text("of 200")
    press(page, "Stop")
    eventually(lambda: not store.active())
    expect(page.locator("#try")).to_be_focused()


def test_a_drop_is_seen_on_a_scrolled_page_and_a_picture_stays_on_jobs(open_page, server):
    jobs = PageJobs(JobStore(server.home), KEY_HOLDER)
    for number in range(4):
        answer(jobs, start(jobs, prompt=f"{number} {{text}}"), {"text": "a"})
    page = open_page("jobs")
    page.set_viewport_size(PHONE)
    page.locator(".job").nth(3).scroll_into_view_if_needed()
    drop(page, "cat.png", noise(1), "image/png")
    expect(page.locator("#file-problem")).to_contain_text("cat.png")
    expect(page.locator("#file-problem")).to_be_in_viewport()
    drop(page, "Rechnung März.pdf", pdf("Invoice 1"))
    expect(page.locator("#file-preview td")).to_have_text(["Rechnung März.pdf", "Invoice 1"])


def test_the_sheet_follows_the_prompt_and_has_its_own_header_row(open_page):
    book, content, page = openpyxl.Workbook(), io.BytesIO(), open_page("jobs")
    for name, rows in {"Pets": ["pet", "cat", "dog"], "People": ["name", "Ada", "Bo"]}.items():
        sheet = book.create_sheet(name)
        for cell in rows:
            sheet.append([cell])
    book.save(content)
    drop(page, "a.xlsx", content.getvalue())
    write_prompt(page, "Greet {name}")
    expect(page.get_by_label("Sheet", exact=True)).to_have_value("People")
    page.get_by_text("Change how the file is read").click()
    page.get_by_label("Header row").press_sequentially("2")
    page.keyboard.press("Tab")
    expect(page.locator("#file-preview th")).to_have_text("Ada")
    page.get_by_label("Sheet", exact=True).select_option("Pets")
    expect(page.locator("#file-preview th")).to_have_text("pet")
    expect(page.get_by_label("Header row")).to_have_value("")


@pytest.mark.slow
def test_an_error_ends_with_its_cause_and_a_trial_with_the_encoding(open_page):
    page = open_page("jobs")
    drop(page, "a.csv", "text\na\nb\nc\né\n")
    write_prompt(page, "{text}")
    add_field(page, "", "")
    press(page, "Try a random sample")
    expect(page.locator("#job-problem")).to_have_text("Field 1 needs a name.")
    page.get_by_label("Field name").fill("mood")
    expect(page.locator("#job-problem")).to_be_empty()
    page.get_by_label("Choices", exact=True).fill("good, bad")
    press(page, "Try a random sample")
    expect(page.locator("#job-status")).to_have_text("The full run keeps these answers.")
    page.get_by_text("Change how the file is read").click()
    page.get_by_label("Encoding").press_sequentially("cp1251")
    page.keyboard.press("Tab")
    expect(page.locator("#job-status")).to_contain_text("from before your last change")


@pytest.mark.slow
def test_neither_a_second_tab_nor_deleting_the_source_takes_the_forms_rows(open_page, server):
    page = open_page("jobs")
    drop(page, "kept.csv", "text\na\nb\n")
    write_prompt(page, "{text}")
    add_field(page, "mood", "good, bad")
    expect(page.locator("#file-size")).to_have_text("2 rows, 1 column")
    second = open_page("jobs")
    second.locator("#remove-file").click()
    second.close()
    page.reload()
    press(page, "Start 2 rows")
    press(page, "New job from this")
    accept(page)
    press(page, "Delete")
    expect(page.locator(".job")).to_have_count(0)
    page.reload()
    press(page, "Try a random sample")
    expect(page.locator("#job-status")).to_have_text("The full run keeps these answers.")
    press(page, "Start 2 rows")
    expect(page.locator(".badge")).to_have_text("Finished")
    stored = JobStore(server.home).listed()
    assert [job.origin for job in stored if job.name == "kept.csv"] == ["page"]


def test_a_slow_double_click_on_cancel_only_cancels(open_page, server):
    job = start(jobs := PageJobs(JobStore(server.home), KEY_HOLDER))
    page = open_page("jobs")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".badge")).to_have_text("Cancelled")
    page.mouse.down()
    page.mouse.up()
    page.wait_for_timeout(300)
    assert (jobs.get(job.id).status, jobs.get(job.id).run) == ("cancelled", 1)
