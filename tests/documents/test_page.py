"""The web page, like the command line, reads documents in a child process."""

from concurrent.futures import ThreadPoolExecutor

from makeway.jobs.store.jobs import JobStore
from makeway.protocol.owners import SERVER_USER
from makeway.server.web.jobs import PageJobs
from makeway.server.web.sources import Source
from tests.support.tables import pdf, saved


def test_many_previews_of_pdf_files_at_once(tmp_path):
    jobs, sources = PageJobs(JobStore(tmp_path), SERVER_USER), []
    for number in range(4):
        with saved(tmp_path, "a.pdf", pdf(f"Invoice {number}")).open("rb") as file:
            sources.append(Source(upload=jobs.uploads.add(file, "a.pdf"), name="a.pdf"))
    with ThreadPoolExecutor(8) as threads:
        texts = [preview.rows[0][1] for preview in threads.map(jobs.preview, sources * 10)]
    assert texts == [f"Invoice {number}" for number in range(4)] * 10
