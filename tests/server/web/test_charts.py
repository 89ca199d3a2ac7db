import json

from playwright.sync_api import expect

from makeway.jobs.checks.list_tally import ListTally
from makeway.jobs.checks.summary import Report
from makeway.jobs.checks.tally import LabelNames, Tally

_SHOW = """async (report) => {
  const { charts } = await import("/page/job-charts.js");
  document.getElementById("trial").replaceChildren(...charts(report));
}"""


def test_charts_say_what_the_summary_says(page):
    kind = Tally(LabelNames(["a", "b", None]), has_truth=True, may_be_null=True)
    for _ in range(40):
        kind.add("a", "a", 0.9, author="classifier")
    kind.add("b", "", 0.9)
    tags = ListTally(LabelNames(["x", "y"]), has_truth=True)
    tags.add(["x", "y"], "x")
    fields = {"kind": kind.report(), "tags": tags.report()}
    fields["none"] = Tally(LabelNames([]), has_truth=True, is_closed=False).report()
    page.evaluate(_SHOW, json.loads(json.dumps(Report(41, fields).to_dict())))
    first, second, third = (page.locator("#trial .chart").nth(at) for at in range(3))
    for text in (
        "Always answering a gets 98%.",
        "1 value invented where the truth has none, and 0 missed.",
        "1 blank truth. A blank truth means null, since the column is mostly filled.",
        "Answered by: model 1, classifier 40.",
        "The checked rows show no confidence from which new rows are 90% right.",
    ):
        expect(first).to_contain_text(text)
    expect(second.locator(".bars li")).to_have_text(["x1 · 100%", "y1 · 100%"])
    expect(second.locator("tbody tr")).to_have_text(["x100%100%", "y0%"])
    expect(second.locator(".problem")).to_contain_text("only one true label, [x],")
    expect(third).to_contain_text("No answered row has a true label.")
