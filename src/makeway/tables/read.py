"""Open a table of any supported kind, with the reader that its extension calls for."""

from dataclasses import fields
from pathlib import Path
from zipfile import is_zipfile

from makeway.errors import OptionError, RequestError
from makeway.tables.assumptions import Assumptions, ReadOptions
from makeway.tables.cells import Table
from makeway.tables.compression import compression_of, kind_of, unpacked_size
from makeway.tables.encoding import detect_encoding
from makeway.tables.extras import require_extra
from makeway.tables.read_documents import DOCUMENTS, read_documents
from makeway.tables.read_json import read_json
from makeway.tables.read_text import read_text

MAX_BYTES = 2 * 2**30
WORKBOOKS = (".xlsx", ".xlsm")
_JSON_LINES = (".jsonl", ".ndjson")
_JSON = (".json", *_JSON_LINES)
_OTHER_TABLES = (".xls", ".xlsb", ".ods", ".numbers", ".doc", ".zip", ".zst", ".tar", ".7z")


def read_table(path: Path, wanted: set[str], options: ReadOptions) -> Table:
    """Open a file or a folder of documents as a table.

    `wanted` has the plain names of the columns that the job reads, which show which row is the
    header.
    """
    kind = kind_of(path)
    assumptions = Assumptions()
    if not path.is_dir():
        _check_file(path, kind)
    for option in fields(options):
        if option.name not in options_for(path) and getattr(options, option.name) is not None:
            raise OptionError(
                f"{{{option.name}}} has no meaning for a file such as {{path}}.", path=path
            )
    if path.is_dir() or kind in DOCUMENTS:
        return read_documents(path, wanted, options.encoding, assumptions)
    if kind == ".parquet":
        require_extra(kind)
        from makeway.tables.read_parquet import read_parquet

        return read_parquet(path, assumptions)
    if kind in WORKBOOKS:
        from makeway.tables.read_xlsx import read_xlsx  # Slow to import.

        if not is_zipfile(path):
            detect_encoding(path)  # This gives a clearer error if the file is a picture.
        return read_xlsx(path, wanted, options, assumptions)
    encoding = options.encoding or detect_encoding(path)
    if not (options.encoding or encoding.startswith("utf")):
        assumptions.add(f"the encoding {encoding}", "--encoding")
    if kind in _JSON:
        return read_json(path, encoding, wanted, assumptions)
    return read_text(path, encoding, wanted, options, assumptions)


def options_for(path: Path) -> tuple[str, ...]:
    """Return the names of the `ReadOptions` that apply to this kind of file."""
    kind = kind_of(path)
    if path.is_dir() or kind in (*DOCUMENTS, *_JSON):
        return ("encoding",)
    if kind in WORKBOOKS:
        return "sheet", "header_row"
    return () if kind == ".parquet" else ("encoding", "separator", "header_row")


def _check_file(path: Path, kind: str) -> None:
    if not path.is_file():
        raise RequestError(
            f"{path} {'is not a regular file' if path.exists() else 'does not exist'}."
        )
    if compression_of(path) and kind in (*WORKBOOKS, *DOCUMENTS, ".parquet"):
        raise RequestError(f"Only text is read compressed. Unpack {path} first.")
    if kind in _OTHER_TABLES:
        raise RequestError(f"makeway can't read {kind} files. Save {path} as xlsx, CSV or JSONL.")
    size = unpacked_size(path, MAX_BYTES)
    if not size and kind not in _JSON_LINES:  # JSONL has no header, so it is empty without rows.
        raise RequestError(f"{path} is empty.")
    if size > MAX_BYTES:
        raise RequestError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB. Split it.")
