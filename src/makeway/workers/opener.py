"""Tell a worker how to load its model, from a process that never imports llama.cpp itself."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from makeway.models.model_file import ModelFile

if TYPE_CHECKING:
    from makeway.engine.local import LocalBackend

Opener = Callable[[Callable[[], None]], "LocalBackend"]
"""A function that loads a model in the worker, to which it is sent pickled.

Its argument is the function that sends a step's events to the server.
"""


def open_local(
    file: ModelFile, free_memory: int, flush: Callable[[], None], taken_on_gpu: int = 0
) -> "LocalBackend":
    from makeway.engine.local import LocalBackend

    return LocalBackend(file, free_memory, flush, taken_on_gpu)
