"""Test the decoding of images as cameras, scanners and editors save them."""

import io
import struct
import subprocess
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image

from makeway.errors import RequestError
from makeway.prompt import pixels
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
    (page,) = seen(given)
    return page.shape == (32, 64, 3) and np.abs(page - np.array(corner(), int)).mean() < 3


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
    [
        *((2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (4, "FLIP_TOP_BOTTOM"), (5, "TRANSPOSE")),
        *((6, "ROTATE_90"), (7, "TRANSVERSE"), (8, "ROTATE_270")),
    ],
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


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *((np.float32, *ends) for ends in [(0, 1), (0, 255), (-1, 1), (0, 1e-4), (900, 910)]),
        *((np.int32, *ends) for ends in [(0, 255), (0, 65535), (-(2**31), 2**31 - 1)]),
        *((np.uint16, 0, white) for white in (255, 4095, 65535)),
    ],
)
def test_deep_samples_keep_their_shades(dtype, black, white):
    picture = Image.fromarray(np.linspace([black] * 4, [white] * 4, 6).astype(dtype))
    for given in (as_file(picture, "TIFF"), picture):
        assert seen(given)[0][:, 0, 0].tolist() == [0, 51, 102, 153, 204, 255]


@pytest.mark.parametrize("dtype", ["f4", "i4", "<u2", ">u2"])
def test_a_deep_tiff_that_pillow_has_opened_is_turned_once(dtype):
    held = corner().convert("L").transpose(Image.Transpose.ROTATE_90)
    picture = Image.fromarray(np.array(held).astype(dtype))
    file = as_file(picture, "TIFF", tiffinfo={ExifTags.Base.Orientation: 6})
    assert is_corner(file) and is_corner(Image.open(io.BytesIO(file)))


def test_unsigned_samples_of_32_bits_do_not_wrap():
    samples = np.array([[0, 2**32 // 5 * 3, 2**32 - 1]], np.uint32)
    file = as_file(Image.fromarray(samples.view(np.int32)), "TIFF")
    # Pillow writes 32-bit samples only as signed, so change the TIFF's SampleFormat tag.
    signed, unsigned = (struct.pack("<HHIH", 339, 3, 1, kind) for kind in (2, 1))
    assert seen(file.replace(signed, unsigned))[0][0, :, 0].tolist() == [0, 153, 255]


@pytest.mark.parametrize(
    ("samples", "shades"),
    [([2, 3, 7, np.nan, -3e38], [0, 51, 255, 255, 255]), ([0.2], [51]), ([np.nan], [255])],
)
def test_missing_floats_are_white_and_a_flat_picture_has_its_shade(samples, shades):
    file = as_file(Image.fromarray(np.array([samples], np.float32)), "TIFF")
    assert seen(file)[0][0, :, 0].tolist() == shades


@pytest.mark.parametrize("most", [300 * 200, 290 * 190, 150 * 100])
def test_a_picture_that_is_scaled_in_bands_has_no_seams(monkeypatch, most):
    monkeypatch.setattr(pixels, "_SEEN_PIXELS", most)
    monkeypatch.setattr(pixels, "BAND_PIXELS", 2000)
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8))
    (page,) = seen(picture)
    height, width, _ = page.shape
    assert 0.98 * most < width * height <= most
    assert np.abs(page - np.array(picture.resize((width, height)), int)).max() <= 1


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux reports the peak in /proc.")
def test_the_largest_transparent_picture_is_held_only_once(tmp_path):
    Image.new("RGBA", (8000, 8000), (0, 0, 0, 51)).save(path := tmp_path / "large.png")
    program = """if True:
        import re, sys
        from pathlib import Path
        from makeway.prompt.image_files import pages_of, read_image

        def peak():
            return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

        before, (page,) = peak(), pages_of(read_image(Path(sys.argv[1])))
        print(peak() - before, page.pixels()[0], peak() - before)
    """
    printed = subprocess.check_output([sys.executable, "-c", program, path])
    for_header, shade, for_pixels = map(int, printed.split())
    assert for_header < 30e6 and shade == 204 and for_pixels < 1.7 * 4 * 8000**2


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
