from contextlib import ExitStack

import pytest

from makeway.jobs.store.jobs import JobStore
from tests.support.jobs import running


@pytest.fixture
def store(tmp_path):
    return JobStore(tmp_path)


@pytest.fixture
def run(store):
    with ExitStack() as stack:
        yield lambda backend: stack.enter_context(running(store, backend))
