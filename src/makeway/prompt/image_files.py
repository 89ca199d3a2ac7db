"""Read an image that the user names to a command or in Python. A server never calls this."""

import io
import os
from pathlib import Path
from typing import Any

from PIL import ImageOps

from makeway.errors import RequestError
from makeway.prompt.pixels import pages_of
from makeway.prompt.tones import is_deep
from makeway.protocol.image import Image, check_size


def read_image(path: Path) -> Image:
    """Read an image and check its header, so that no other kind of file is sent to a server."""
    try:
        if not path.is_file():
            is_address = str(path).startswith(("http:", "https:"))
            raise RequestError("Download it first." if is_address else "There is no such file.")
        check_size(path.stat().st_size)
        image = Image.of(path.read_bytes())
        pages_of(image)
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
        file = io.BytesIO()
        if is_deep(given):  # A PNG holds neither floats nor 32-bit integers.
            # The upright copy lacks the tags of a source file, which describe another layout.
            picture = ImageOps.exif_transpose(given)
            picture.save(file, "TIFF", compression="tiff_adobe_deflate")
        else:
            is_plain = given.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
            mode = "RGBA" if given.has_transparency_data else "RGB"
            picture = given if is_plain else given.convert(mode)
            picture.save(file, "PNG", exif=given.getexif(), compress_level=1)
        return Image.of(file.getvalue())
    kind = type(given).__name__
    raise RequestError(f"An image is a path, bytes or one of Pillow's, not a {kind}.", "images")
