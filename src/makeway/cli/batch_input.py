"""Read the input file of `batch`, and cut it into the bodies that go to the server."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from makeway.jobs.table_input import TableInput
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import plain_name

MAX_ROWS = 2_000_000


class BatchInput(TableInput):
    def __init__(
        self, path: Path, template: str | None, options: ReadOptions, limit: int | None, **spec: Any
    ) -> None:
        super().__init__(path, template, options, limit, max_rows=MAX_ROWS, **spec)
        sheet = options.sheet
        self.source = str(path.resolve()) + (f" [{plain_name(sheet)}]" if sheet else "")

    def chunks(self) -> Iterator[bytes]:
        """The rows, as bodies for the server."""
        return (
            json.dumps({"rows": list(map(json.dumps, rows))}).encode() for rows in self.groups()
        )


def input_path(source: str) -> Path:
    """Only a workbook's `source` names a sheet, and a sheet's name holds no bracket."""
    return Path(re.sub(r" \[[^][]*\]$", "", source))
