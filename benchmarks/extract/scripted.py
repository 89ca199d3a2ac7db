"""Have a scripted model read one long document, so that only makeway's own work is timed."""

import tempfile
import time
from pathlib import Path

from benchmarks.extract import planted
from makeway.jobs.store.jobs import JobStore
from makeway.machine import peak_memory
from tests.support.jobs import running
from tests.support.quoting import QuotingModel, extracted, facts_of_an_agreement


def read_agreement(pages: int) -> tuple[float, int, bool]:
    """Return the seconds, the peak bytes, and whether all facts were found on their pages."""
    text, facts = planted.agreement(0, pages)
    with tempfile.TemporaryDirectory() as folder:
        store, model = JobStore(Path(folder)), QuotingModel(facts_of_an_agreement, remembers=False)
        begun = time.perf_counter()
        with running(store, model):
            (row,) = extracted(store, model, [text], schema=planted.SCHEMA)
    are_found = all((row[name], row[f"{name}_page"]) == fact for name, fact in facts.items())
    return time.perf_counter() - begun, peak_memory(), are_found
