"""Images as cameras, scanners and editors save them."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from makeway.errors import RequestError
from makeway.prompt.image_files import as_image
from makeway.prompt.pixels import pages_of
from makeway.protocol import image as inline
from tests.support.images import as_file, noise


def seen(given):
    pages = pages_of(as_image(given))
    return [np.frombuffer(p.pixels(), np.uint8).reshape(p.height, p.width, 3) for p in pages]


def corner():
    picture = Image.new("RGB", (64, 32), "white")
    picture.paste("black", (0, 0, 16, 16))
    return picture


def is_corner(given):
    (pixels,) = seen(given)
    return pixels.shape == (32, 64, 3) and np.abs(pixels - np.array(corner(), int)).mean() < 3


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *(("JPEG", mode) for mode in ("RGB", "L", "CMYK")),
        *(("PNG", mode) for mode in ("RGB", "1", "P", "LA")),
        *(("WEBP", "RGB"), ("GIF", "P"), ("TIFF", "RGB"), ("TIFF", "1")),
    ],
)
def test_each_format_and_mode(kind, mode):
    assert is_corner(as_file(corner().convert(mode), kind)) and is_corner(corner().convert(mode))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(
    ("orientation", "held"),
    [(3, "ROTATE_180"), (5, "TRANSPOSE"), (6, "ROTATE_90"), (8, "ROTATE_270")],
)
def test_a_phones_rotation(kind, orientation, held):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    assert is_corner(as_file(corner().transpose(Image.Transpose[held]), kind, exif=exif))


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "GIF", "TIFF"])
def test_black_on_nothing_is_black_on_white(kind):
    picture = Image.new("RGBA", (64, 32))
    picture.paste("black", (0, 0, 16, 16))
    assert is_corner(as_file(picture, kind))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_not_clipped(kind):
    grey = Image.fromarray(np.full((4, 4), 0x8080, np.uint16))
    assert (seen(as_file(grey, kind))[0] == 0x80).all()


def test_a_tiff_has_pages_and_an_animation_its_first_frame():
    more = {"save_all": True, "append_images": [Image.new("RGB", (64, 32), "red")]}
    assert [tuple(p[0, 0]) for p in seen(as_file(corner(), "TIFF", **more))] == [
        (0, 0, 0),
        (255, 0, 0),
    ]
    assert is_corner(as_file(corner(), "GIF", **more))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (lambda: b"", "no JPEG"),
        (lambda: as_file(corner(), "BMP"), "no JPEG"),
        (lambda: noise(1)[:-99], "damaged"),
        (lambda: as_file(Image.new("1", (9000, 9000))), "64 megapixels"),
        (lambda: as_file(Image.new("1", (20_000, 20_000))), "64 megapixels"),
        (lambda: as_file(Image.new("1", (900, 1))), "times as long"),
        (lambda: bytes(inline.MAX_IMAGE_BYTES + 1), "20 MB"),
        (lambda: "data:image/png;base64,no*", "base64"),
        (lambda: "missing.png", "no such file"),
        (lambda: __file__, "no JPEG"),
        (lambda: 5, "not a int"),
    ],
)
def test_what_is_refused(given, cause):
    with pytest.raises(RequestError, match=cause):
        seen(given())
