"""Convert a picture of any mode into 8-bit RGB on white, one band of rows at a time.

Pillow clips samples of more than 8 bits, which would leave such a picture all black or all white.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow
from PIL.TiffImagePlugin import PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

BAND_PIXELS = 2**19
_WHITES = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**16 - 1)
"""Cameras and scanners also store 8, 10 or 12 bits in a sample of 16."""
_NO_DATA = 1e30
"""Maps and instruments mark a missing sample with a huge number, or with NaN."""
_WHITE_IS_ZERO, _UNSIGNED = 0, (1,)


def is_deep(picture: Pillow.Image) -> bool:
    """Say whether the picture's samples have more than 8 bits."""
    return picture.mode.startswith(("I", "F"))


def rgb_converter(picture: Pillow.Image) -> Callable[[Pillow.Image], Pillow.Image]:
    """Return the function that converts each band of this picture."""
    if not is_deep(picture):
        return _on_white
    tags = getattr(picture, "tag_v2", None)
    is_unsigned = tags is not None and tags.get(SAMPLEFORMAT, _UNSIGNED) == _UNSIGNED
    black, white = _black_and_white(picture, is_unsigned)
    if tags and tags.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO:
        black, white = white, black
    return partial(_in_grey, black=black, white=white, is_unsigned=is_unsigned)


def _on_white(band: Pillow.Image) -> Pillow.Image:
    if band.has_transparency_data:
        paper = Pillow.new("RGBA", band.size, "white")
        band = Pillow.alpha_composite(paper, band.convert("RGBA"))
    return band.convert("RGB")


def _in_grey(band: Pillow.Image, black: float, white: float, is_unsigned: bool) -> Pillow.Image:
    shades = np.nan_to_num((_samples(band, is_unsigned) - black) / (white - black), nan=1)
    return Pillow.fromarray(np.rint(255 * shades.clip(0, 1)).astype(np.uint8)).convert("RGB")


def _black_and_white(picture: Pillow.Image, is_unsigned: bool) -> tuple[float, float]:
    """Return the sample values that stand for black and for white.

    Samples of 32 bits have no agreed range, so the picture's extremes are used.
    """
    lowest, highest = np.inf, -np.inf
    rows = max(1, BAND_PIXELS // picture.width)
    for top in range(0, picture.height, rows):
        band = picture.crop((0, top, picture.width, min(top + rows, picture.height)))
        samples = _samples(band, is_unsigned)
        lowest = np.nanmin(samples, initial=lowest)
        highest = np.nanmax(samples, initial=highest)
    if picture.mode.startswith("I;16"):
        return 0, next(white for white in _WHITES if highest <= white)
    return (lowest, highest) if lowest < highest else (0, 1)


def _samples(band: Pillow.Image, is_unsigned: bool) -> NDArray[np.float64]:
    """Return the band's samples, with NaN for those that are missing or transparent."""
    stored = np.asarray(band)
    if is_unsigned and band.mode == "I":  # Pillow reads all 32-bit integers as signed.
        stored = stored.view(np.uint32)
    samples = stored.astype(np.float64)
    is_transparent = samples == band.info.get("transparency", np.nan)
    samples[is_transparent | (np.abs(samples) > _NO_DATA)] = np.nan
    return samples
