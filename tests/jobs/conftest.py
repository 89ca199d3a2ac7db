from contextlib import ExitStack, closing
from functools import partial

import pytest

from makeway.jobs.runner import JobRunner
from makeway.jobs.store import JobStore
from makeway.server.rows.work import work_for


@pytest.fixture
def store(tmp_path):
    return JobStore(tmp_path)


@pytest.fixture
def run(store):
    with ExitStack() as stack:

        def start(backend):
            runner = JobRunner(store, backend, partial(work_for, backend))
            return stack.enter_context(closing(runner))

        yield start
