"""Draw pictures for tests and benchmarks."""

import base64
import io
import random

from PIL import Image, ImageDraw, ImageFont


def as_file(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def as_url(data):
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def part(data):
    return {"type": "image_url", "image_url": {"url": as_url(data)}}


def noise(seed, size=(48, 32)):
    """Return a PNG file of a few random patches of colour, so that a model can tell seeds apart."""
    patches = Image.frombytes("RGB", (3, 2), random.Random(seed).randbytes(18))
    return as_file(patches.resize(size, Image.Resampling.BICUBIC))


def sign(text, size=(512, 512)):
    picture = Image.new("RGB", size, "white")
    font, middle = ImageFont.load_default(size[0] // 6), (size[0] / 2, size[1] / 2)
    ImageDraw.Draw(picture).text(middle, text, "black", font, anchor="mm")
    return picture
