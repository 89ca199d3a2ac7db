"""Read an image that the user names to a command or in Python. A server never calls this."""

import io
import os
from pathlib import Path
from typing import Any

from makeway.errors import RequestError
from makeway.prompt.pixels import pages_of
from makeway.protocol.image import Image, check_size


def read_image(path: Path) -> Image:
    """Its header is checked, so that no other kind of file is ever sent to a server."""
    try:
        if not path.is_file():
            is_address = str(path).startswith(("http:", "https:"))
            raise RequestError("Download it first." if is_address else "There is no such file.")
        check_size(path.stat().st_size)
        pages_of(image := Image.of(path.read_bytes()))
    except OSError as error:
        raise RequestError(f"Can't read {path}: {error.strerror}.") from None
    except RequestError as error:
        raise RequestError(f"{path}: {error}") from None
    return image


def as_image(given: Any) -> Image:
    if isinstance(given, bytes | bytearray):
        return Image.of(bytes(given))
    if isinstance(given, str) and given.startswith("data:"):
        return Image.decoded(given)
    if isinstance(given, str | os.PathLike):
        return read_image(Path(given).expanduser())
    if hasattr(given, "getexif"):
        is_plain = given.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
        picture, file = given if is_plain else given.convert("RGB"), io.BytesIO()
        picture.save(file, "PNG", exif=given.getexif(), compress_level=1)
        return Image.of(file.getvalue())
    kind = type(given).__name__
    raise RequestError(f"An image is a path, bytes or one of Pillow's, not a {kind}.", "images")
