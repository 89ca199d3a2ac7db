"""Go through a job's results twice in constant memory, though they can be fetched only once."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from makeway.jobs.rows import Answered
from makeway.protocol import Json


def after_a_first_pass(
    answered: Iterable[Answered], note: Callable[[Any, Json], None]
) -> Iterator[Answered]:
    """Call `note` with every row and its result, and only then yield the rows."""
    with tempfile.TemporaryFile() as spool:
        for position, row, result in answered:
            note(row, result)
            spool.write(json.dumps([position, row, result]).encode() + b"\n")
        spool.seek(0)
        for position, row, result in map(json.loads, spool):
            yield position, row, result
