"""Decode an image's file into the pixels that a person would see.

Its size comes from the header alone, so a file that would unpack to gigabytes is refused at once.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from PIL import ExifTags, ImageOps, UnidentifiedImageError
from PIL import Image as Pillow

from makeway.errors import RequestError
from makeway.protocol.image import MAX_IMAGES, Image

MAX_PIXELS = 64 * 10**6
MAX_ASPECT = 200
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF")
_TURNED = (5, 6, 7, 8)

# Our own limit is lower, and is an error.
warnings.filterwarnings("ignore", category=Pillow.DecompressionBombWarning)


@dataclass(frozen=True)
class Page:
    image: Image
    number: int
    width: int
    height: int

    def pixels(self) -> bytes:
        """RGB, upright, and on white where it is transparent."""
        with _opened(self.image.data) as file:
            file.seek(self.number)
            picture = ImageOps.exif_transpose(file)
            if picture.mode.startswith("I;16"):  # Pillow would clip these to white.
                picture = picture.convert("I").point(lambda value: value / 257).convert("L")
            if picture.has_transparency_data:
                paper = Pillow.new("RGBA", picture.size, "white")
                picture = Pillow.alpha_composite(paper, picture.convert("RGBA"))
            return picture.convert("RGB").tobytes()


def pages_of(image: Image) -> list[Page]:
    """A TIFF may be a whole scanned document. Of an animation, the first frame counts."""
    pages = []
    with _opened(image.data) as file:
        for number in range(MAX_IMAGES + 1 if file.format == "TIFF" else 1):
            try:
                file.seek(number)
            except EOFError:
                break
            width, height = file.size
            if width * height > MAX_PIXELS:
                raise _too_large()
            if max(file.size) > MAX_ASPECT * min(file.size):
                raise RequestError(f"An image may be {MAX_ASPECT} times as long as it is wide.")
            if _is_turned(file):
                width, height = height, width
            pages.append(Page(image, number, width, height))
    return pages


def _is_turned(file: Pillow.Image) -> bool:
    """A TIFF's size is the upright one already."""
    return file.format != "TIFF" and file.getexif().get(ExifTags.Base.Orientation) in _TURNED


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
