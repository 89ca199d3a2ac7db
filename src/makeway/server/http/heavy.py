"""Do work on large bodies and replies away from the event loop, which every stream needs.

Each kind has one thread, since every further one would take its turn with the GIL first.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, TypeVar, get_args

Result = TypeVar("Result")
_MOST_LIGHT_VALUES = 4000
"""A few milliseconds of work."""
Kind = Literal["bodies", "replies", "markdown"]
_THREADS = {kind: ThreadPoolExecutor(1, f"makeway-{kind}") for kind in get_args(Kind)}


async def by_size(kind: Kind, values: int, work: Callable[[], Result]) -> Result:
    return work() if values <= _MOST_LIGHT_VALUES else await on_thread(kind, work)


async def on_thread(kind: Kind, work: Callable[[], Result]) -> Result:
    return await asyncio.get_running_loop().run_in_executor(_THREADS[kind], work)
