import pandas as pd
import pytest
from scipy.stats import binomtest

import makeway
from makeway.jobs.store.jobs import JobStore
from tests.support import processes
from tests.support.jobs import outcome, running, submitted
from tests.support.scripted_backend import ScriptedBackend


def run_of(answers, truths=None, **more):
    texts = [f"row {number}" for number in range(len(answers))]
    return pd.DataFrame({"text": texts, "truth": truths, "output": answers, **more, "error": None})


@pytest.mark.parametrize(("only_a", "only_b"), [(0, 0), (1, 6), (2, 12), (30, 9), (5, 5)])
def test_the_paired_test(only_a, only_b):
    a = run_of(["x"] * only_a + ["y"] * only_b + ["x"] * 20 + ["y"] * 5, "X ")
    b = run_of(["y"] * only_a + ["x"] * only_b + ["x"] * 20 + ["z"] * 5, "X ")
    comparison = makeway.compare(a, b.sample(frac=1, random_state=0), truth="truth")
    truth, rows = comparison.fields["output"].truth, only_a + only_b + 25
    expected = binomtest(only_a, only_a + only_b).pvalue if only_a + only_b else 1
    assert (truth.accuracy_a, truth.accuracy_b) == ((only_a + 20) / rows, (only_b + 20) / rows)
    assert truth.p_value == pytest.approx(expected)
    assert ("could be chance" in str(comparison)) == (expected >= 0.05)
    assert {"a": "y", "b": "z", "rows": 5} in comparison.to_dict()["fields"]["output"]["changes"]
    assert list(comparison.differing) == ["text", "truth", "output_a", "output_b"]
    assert len(comparison.differing) == only_a + only_b + 5


def test_examples_and_skipped_rows_are_not_checked_but_a_failure_is_wrong():
    a = run_of(["x", "x", None, None], "x", output_by=["user", "model", None, None])
    b = run_of(["y", "x", None, "x"], "x", output_by=["model", "model", None, "model"])
    truth = makeway.compare(a, b, "truth").fields["output"].truth
    assert (truth.checked, truth.accuracy_a, truth.accuracy_b) == (2, 0.5, 1)


def test_the_kind_of_file_changes_no_answer(tmp_path):
    frame = pd.DataFrame({"id": [1, 2], "late": [True, False], "late_by": "model", "error": None})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.assign(late=True)[1:].to_parquet(tmp_path / "b.parquet", index=False)
    comparison = makeway.compare(tmp_path / "a.csv", tmp_path / "b.parquet")
    assert (comparison.rows, comparison.only_in_a, comparison.settings) == (1, 1, None)
    assert comparison.differing == [{"id": "2", "late_a": "False", "late_b": True}]


def test_fields_of_unknown_jobs_are_found_by_differing():
    a = pd.DataFrame({"text": ["p", "q"], "tags": [["x", "y"], []], "size": [1, 2]})
    b = a.assign(tags=[["y", "x"], ["z"]], size=[1.0, 3.0])
    assert {n: own.changed for n, own in makeway.compare(a, b[::-1]).fields.items()} == {
        "tags": 1,
        "size": 1,
    }
    with pytest.raises(makeway.RequestError, match="as in --truth tags=text"):
        makeway.compare(a, b, "text")


def test_unrelated_tables_are_refused():
    with pytest.raises(makeway.RequestError, match="no row in common"):
        makeway.compare(run_of(["x"]), run_of(["x"]).assign(text="other"))
    with pytest.raises(makeway.RequestError, match="no column of answers"):
        makeway.compare([{"a": 1}], [{"b": 1}])


def test_jobs_are_compared_by_their_ids(home):
    store, jobs = JobStore(home), []
    for model, label in (("one", "yes"), ("two", "no")):
        jobs.append(submitted(store, model, ["p", "q"], model=model, choice=[label]))
        with running(store, ScriptedBackend(model)):
            outcome(store, jobs[-1])
    said = processes.makeway("compare", *(job.id for job in jobs), "-o", "-")
    assert (
        "2 of them differ" in said.stderr
        and "model:\n" in said.stderr
        and "choices:\n" in said.stderr
    )
    assert said.stdout.splitlines()[0] == "text,output_a,output_b"
    assert "There is no job" in processes.makeway("compare", jobs[0].id, "job_00").stderr
