"""Decode an image's file into the pixels that a person would see.

The size comes from the header alone, so a file that would unpack to gigabytes is refused at once.
Only one copy of a picture is ever held at its full size.
"""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from PIL import ExifTags, UnidentifiedImageError
from PIL import Image as Pillow

from makeway.errors import RequestError
from makeway.prompt.tones import BAND_PIXELS, rgb_converter
from makeway.protocol.image import MAX_IMAGES, Image

MAX_PIXELS = 64 * 10**6
MAX_ASPECT = 200
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF")
_SEEN_PIXELS = 4096**2
"""Hardly any projector looks at more pixels, and libmtmd copies twice what it is given."""
_FILTER_ROWS = 8
"""This many rows beyond a band cover the reach of the filter that scales the band down."""
_UPRIGHT = {
    2: Pillow.Transpose.FLIP_LEFT_RIGHT,
    3: Pillow.Transpose.ROTATE_180,
    4: Pillow.Transpose.FLIP_TOP_BOTTOM,
    5: Pillow.Transpose.TRANSPOSE,
    6: Pillow.Transpose.ROTATE_270,
    7: Pillow.Transpose.TRANSVERSE,
    8: Pillow.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)

# Our own limit is lower, and is an error.
warnings.filterwarnings("ignore", category=Pillow.DecompressionBombWarning)


@dataclass(frozen=True)
class Page:
    image: Image
    number: int
    width: int
    height: int

    def pixels(self) -> bytes:
        """Return the page in RGB, upright, and on white where it is transparent."""
        with _opened(self.image.data) as file:
            file.seek(self.number)
            orientation = _orientation(file)
            picture = _in_rgb(file, _seen_size(file))
            file.close()  # This frees the pixels at their full size.
        if orientation in _UPRIGHT:
            picture = picture.transpose(_UPRIGHT[orientation])
        return picture.tobytes()


def pages_of(image: Image) -> list[Page]:
    """Return an image's pages. A TIFF may have several, and an animation gives its first frame."""
    pages = []
    with _opened(image.data) as file:
        for number in range(MAX_IMAGES + 1 if file.format == "TIFF" else 1):
            try:
                file.seek(number)
            except EOFError:
                break
            if file.width * file.height > MAX_PIXELS:
                raise _too_large()
            if max(file.size) > MAX_ASPECT * min(file.size):
                raise RequestError(f"An image may be {MAX_ASPECT} times as long as it is wide.")
            width, height = _seen_size(file)
            if _orientation(file) in _SIDEWAYS:
                width, height = height, width
            pages.append(Page(image, number, width, height))
    return pages


def _orientation(file: Pillow.Image) -> int:
    """Read the orientation from the header. Pillow rotates a TIFF upright by itself."""
    if file.format == "TIFF":
        return 1
    # A PNG's own method would decode the whole picture, to look for more data behind it.
    orientation = Pillow.Image.getexif(file).get(ExifTags.Base.Orientation)
    return orientation if isinstance(orientation, int) else 1


def _seen_size(file: Pillow.Image) -> tuple[int, int]:
    scale = min(1, math.sqrt(_SEEN_PIXELS / (file.width * file.height)))
    return int(file.width * scale), int(file.height * scale)


def _in_rgb(file: Pillow.Image, size: tuple[int, int]) -> Pillow.Image:
    """Convert and scale the picture in bands, because each of those steps makes a copy."""
    width, height = size
    convert = rgb_converter(file)
    picture = Pillow.new("RGB", size)
    rows = max(1, BAND_PIXELS // width)
    for top in range(0, height, rows):
        bottom = min(top + rows, height)
        start, end = top * file.height / height, bottom * file.height / height
        first, last = max(0, int(start) - _FILTER_ROWS), min(file.height, int(end) + _FILTER_ROWS)
        band = convert(file.crop((0, first, file.width, last)))
        within = 0, start - first, file.width, end - first
        picture.paste(band.resize((width, bottom - top), box=within), (0, top))
    return picture


@contextmanager
def _opened(data: bytes) -> Iterator[Pillow.Image]:
    try:
        with Pillow.open(io.BytesIO(data), formats=_FORMATS) as file:
            yield file
    except UnidentifiedImageError:
        raise RequestError("An image is damaged, or is no JPEG, PNG, WebP, GIF or TIFF.") from None
    except Pillow.DecompressionBombError:
        raise _too_large() from None
    except RequestError:
        raise
    except Exception as error:  # Each format has its own errors.
        raise RequestError(f"An image is damaged: {str(error).rstrip('.')}.") from None


def _too_large() -> RequestError:
    return RequestError(f"An image may have {MAX_PIXELS // 10**6} megapixels. Make it smaller.")
