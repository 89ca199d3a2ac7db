"""Open a file through the compression that its name shows, as in `rows.csv.gz`."""

import bz2
import gzip
import lzma
import zlib
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal, cast

from makeway.errors import RequestError

_OPENERS = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
COMPRESSIONS = tuple(_OPENERS)


def compression_of(name: Path | str) -> str:
    return next((each for each in _OPENERS if str(name).lower().endswith(each)), "")


def kind_of(path: Path) -> str:
    """Return the file's extension in lower case, ignoring a compression's, such as `.gz`."""
    return (path.with_suffix("") if compression_of(path) else path).suffix.lower()


def open_bytes(path: Path, mode: Literal["rb", "wb"], compression: str) -> BinaryIO:
    return cast(BinaryIO, _OPENERS.get(compression, open)(path, mode))  # type: ignore[operator]


def unpacked_size(path: Path, limit: int) -> int:
    """Return the file's size when unpacked, but stop counting just past `limit`.

    A damaged compressed file raises here, so that no reader has to handle that.
    """
    if not (compression := compression_of(path)):
        return path.stat().st_size
    size = 0
    try:
        with open_bytes(path, "rb", compression) as file:
            for part in iter(partial(file.read, 2**22), b""):
                if (size := size + len(part)) > limit:
                    break
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise RequestError(f"Can't unpack {path}: {error}.") from None
    return size
