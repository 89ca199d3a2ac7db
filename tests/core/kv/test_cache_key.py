"""Requests with equal tokens share no KV cell from where their images or adapters differ."""

import pytest

from makeway.core.cache_key import CacheKey
from makeway.core.plan import ImageSpan
from tests.support.scripted import ScriptedRunner
from tests.support.simulation import Simulation

PROMPT = list(range(1, 101))
CAT, DOG = b"cat", b"dog"


def showing(*images, adapter=None):
    return {"images": [ImageSpan(at, at + 10, digest) for at, digest in images], "adapter": adapter}


@pytest.mark.parametrize(
    ("first", "second", "cached"),
    [
        (showing((30, CAT)), showing((30, CAT)), 99),
        (showing((30, CAT)), showing((30, DOG)), 30),
        (showing((30, CAT)), showing(), 30),
        (showing((30, CAT), (60, CAT)), showing((30, CAT), (50, CAT)), 50),
        (showing(), showing(adapter="a"), 0),
        (showing(adapter="a"), showing(adapter="b"), 0),
        (showing(adapter="a"), showing(adapter="a"), 99),
    ],
)
@pytest.mark.parametrize("together", [False, True])
def test_a_prefix_is_shared_up_to_the_first_difference(first, second, cached, together):
    simulation = Simulation(ScriptedRunner())
    simulation.add(PROMPT, 3, **first)
    if not together:
        simulation.run()
    sequence = simulation.add(PROMPT, 3, **second)
    simulation.run()
    assert sequence.cached_tokens == cached
    unshared = [image for image in second["images"] if image.start >= cached]
    assert simulation.runner.encodings == len(first["images"]) + len(unshared)


def test_a_prefix_leaves_out_what_comes_after_it_and_cuts_no_image():
    key = CacheKey(PROMPT, frozenset([(30, 40, CAT)]))
    assert key.prefix(30) == CacheKey(PROMPT[:30])
    assert [key.common(key, limit) for limit in (30, 31, 39, 40)] == [30, 30, 30, 40]
