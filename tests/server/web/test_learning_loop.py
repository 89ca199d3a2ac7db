"""Test the web page from a dropped table to relabelled rows, with real models."""

import csv
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.server.web.conftest import KEY
from tests.server.web.support import downloaded_rows, drop, press, write_prompt
from tests.support.processes import makeway, serving

EXAMPLES = Path(__file__).parents[3] / "examples"
TICKETS = EXAMPLES / "tickets.csv"
TRUTH = [row["category"] for row in csv.DictReader(TICKETS.read_text().splitlines())]


@pytest.fixture(scope="module")
def server(real_model, embedding_model, tmp_path_factory):
    home = tmp_path_factory.mktemp("loop")
    models = f"smol={real_model}", f"mini={embedding_model}"
    with serving(home, *models, "--ctx", 2048, "--api-key", KEY) as process:
        process.home = home
        yield process


@pytest.fixture
def form(open_page):
    page = open_page("jobs")
    drop(page, "tickets.csv", TICKETS.read_bytes())
    write_prompt(page, "Classify this ticket: {text}")
    press(page, "Add a field")
    page.get_by_label("Kind").select_option("One of")
    return page


def choose(page, button, path):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button).click()
    chooser.value.set_files(path)


def give_true_labels(page, count):
    numbers = page.locator("#review-rows td:first-child")
    expect(numbers.nth(count - 1)).to_be_attached()
    page.locator(".reviewed").first.focus()
    positions = [int(number) - 1 for number in numbers.all_text_contents()[:count]]
    for position in positions:
        page.keyboard.press("Space")
        page.keyboard.type(f"{TRUTH[position]}\n")
    expect(page.get_by_text("Saving…")).to_have_count(0)
    return positions


def test_corrections_relabel_the_same_job(form, http):
    page = form
    choose(page, "Labels from a file", EXAMPLES / "labels.csv")
    expect(page.get_by_label("Choices", exact=True)).to_have_value(re.compile("^billing, delivery"))
    press(page, "Start 40 rows")
    expect(page.locator(".badge")).to_have_text("Finished")
    before = [row["label"] for row in downloaded_rows(page)]
    (job,) = http.get("/internal/page/jobs").json()["jobs"]

    press(page, "Review labels")
    taught = give_true_labels(page, 20)
    page.get_by_label("Rows to list").select_option("Random sample")
    expect(page.locator(".reviewed")).to_have_count(20)
    sampled = give_true_labels(page, 10)
    press(page, "Relabel from my corrections")
    outcome = page.locator("#review-outcome")
    expect(outcome).to_contain_text("Relabelling from 20 rows")
    said = outcome.text_content()
    press(page, "Close")
    expect(page.locator(".job .outcome")).to_contain_text(said)

    rows = downloaded_rows(page)
    rest = [at for at in range(40) if at not in taught + sampled]
    changed = sum(rows[at]["label"] != before[at] for at in rest)
    right = sum(rows[at]["label_model"] == TRUTH[at] for at in sampled)
    assert f"changed {changed} answer" in said and "Given by you 30" in said
    assert f"About {10 * right}% right" in said
    assert [rows[at]["label_model"] for at in taught] == [before[at] for at in taught]
    assert "classifier" in {rows[at]["label_by"] for at in rest}
    untaught = rest + sampled
    right_before = sum(before[at] == TRUTH[at] for at in untaught)
    assert sum(rows[at]["label_model"] == TRUTH[at] for at in untaught) > right_before
    assert [own["id"] for own in http.get("/internal/page/jobs").json()["jobs"]] == [job["id"]]


@pytest.mark.slow
def test_labels_from_themes_can_be_renamed_and_get_more_examples(form):
    page, choices = form, form.get_by_label("Choices", exact=True)
    page.get_by_label("Number of themes").fill("3")
    press(page, "Find themes")
    expect(page.get_by_text("Found 3 themes.")).to_be_visible()
    first, *others = re.split(
        r"\n" if "\n" in choices.input_value() else ", ", choices.input_value()
    )
    choices.fill("\n".join(["mine, renamed", *others]))
    press(page, "Add an example")
    page.keyboard.type("Where is my parcel?\n")
    expect(page.locator("#example-list li").last).to_have_text("Where is my parcel?mine, renamed✕")
    press(page, "Start 40 rows")
    page.get_by_label(f"The label “{first}”").select_option("is now mine, renamed")
    press(page, "Start 40 rows")
    expect(page.locator(".badge")).to_have_text("Finished")
    assert {row["label"] for row in downloaded_rows(page)} == {"mine, renamed", *others}


@pytest.mark.slow
def test_examples_come_from_a_file(form):
    choose(form, "Labels from a file", EXAMPLES / "labels.csv")
    expect(form.get_by_label("Choices", exact=True)).to_have_value(re.compile("^billing"))
    form.reload()  # Under Playwright, Firefox opens the file chooser of an input only once.
    choose(form, "Add examples from a file", EXAMPLES / "solved.csv")
    expect(form.locator("#example-list li")).to_have_text("solved.csvfile✕")
    press(form, "Start 40 rows")
    expect(form.locator(".badge")).to_have_text("Finished")
    assert sum(row["label"] == row["category"] for row in downloaded_rows(form)) >= 30


@pytest.mark.slow
def test_values_are_extracted_corrected_and_learnt_from(open_page):
    page = open_page("jobs")
    drop(page, "a.csv", "id,note\n1,Ada lives in Rome.\n2,Bo lives in Oslo.\n3,Cy lives in Bern.\n")
    page.get_by_label("Task").select_option("extract")
    expect(page.get_by_label("Column with the text")).to_have_value("note")
    press(page, "Add a field")
    page.keyboard.type("city")
    press(page, "Start 3 rows")
    expect(page.locator(".badge")).to_have_text("Finished")
    press(page, "Review values")
    expect(page.locator(".reviewed").first).to_be_focused()
    for text in page.locator("#review-rows .text").all_text_contents()[:2]:
        page.keyboard.press("Space")
        page.keyboard.type(f"{text[-5:-1]}\n")
    press(page, "Relabel from my corrections")
    expect(page.locator("#review-outcome")).to_contain_text("Given by you 2, the model 1.")
    press(page, "Close")
    assert [row["city_quote"] for row in downloaded_rows(page)] == ["Rome", "Oslo", "Bern"]


@pytest.mark.slow
def test_a_job_of_the_command_is_reviewed_in_place(open_page, server, tmp_path):
    def labelled():
        options = ["--choices", EXAMPLES / "labels.csv", "--examples", EXAMPLES / "solved.csv"]
        options += ["--embedder", "mini", "--column", "category", "--confidence", "--overwrite"]
        output, home = tmp_path / "out.csv", str(server.home)
        done = makeway("batch", TICKETS, *options, "-o", output, MAKEWAY_HOME=home)
        assert done.returncode == 0, done.stderr
        return list(csv.DictReader(output.read_text("utf-8-sig").splitlines()))

    labelled()
    page = open_page("jobs")
    press(page, "Review labels")
    taught = give_true_labels(page, 3)
    for relabels in (False, True):
        if relabels:
            press(page, "Relabel from my corrections")
            expect(page.locator("#review-outcome")).to_contain_text("Relabelling from 3 rows")
        rows = labelled()
        assert [at for at in range(40) if rows[at]["category_2_by"] == "user"] == sorted(taught)
        own = {(rows[at]["confidence"], rows[at]["runner_up"]) for at in taught}
        assert own == {("1.0", "")}
