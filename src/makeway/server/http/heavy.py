"""Move work on large bodies and replies off the event loop, which every stream needs.

Each kind of work has a single thread, since the event loop would have to wait for the GIL behind
every further thread.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, TypeVar, get_args

Result = TypeVar("Result")
_MOST_LIGHT_VALUES = 4000
"""Handling this many JSON values takes a few milliseconds."""
Kind = Literal["bodies", "replies", "markdown"]
_THREADS = {kind: ThreadPoolExecutor(1, f"makeway-{kind}") for kind in get_args(Kind)}


async def by_size(kind: Kind, values: int, work: Callable[[], Result]) -> Result:
    """Run `work` on the event loop if it handles few JSON values, or else on the kind's thread."""
    return work() if values <= _MOST_LIGHT_VALUES else await on_thread(kind, work)


async def on_thread(kind: Kind, work: Callable[[], Result]) -> Result:
    return await asyncio.get_running_loop().run_in_executor(_THREADS[kind], work)
