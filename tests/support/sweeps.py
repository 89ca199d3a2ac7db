"""Split a long list of cases between `make test` and `make test-slow`."""

import pytest


def sweep(cases, quick):
    """Return the cases as pytest parameters, and mark each case that isn't in `quick` as slow."""
    assert set(quick) <= set(cases)
    return [pytest.param(case, marks=() if case in quick else pytest.mark.slow) for case in cases]
