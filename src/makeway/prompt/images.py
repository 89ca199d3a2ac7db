"""Put a conversation's images into its tokens, each as one or more spans of placeholders.

In the template an image is a marker that no user can guess. Nothing is encoded here.
"""

import hashlib
import re
import secrets
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple, Protocol

from makeway.core.plan import ImageSpan
from makeway.errors import RequestError
from makeway.prompt.pixels import Page, pages_of
from makeway.protocol.image import MAX_IMAGES, NO_IMAGE, Image

_MARKER = f"x{10**23 + secrets.randbelow(10**23)}n"
_MARKED = re.compile(rf"{_MARKER}(\d+)x", re.IGNORECASE)


class Tile(Protocol):
    @property
    def length(self) -> int: ...

    @property
    def attends_both_ways(self) -> bool: ...


Layout = Callable[[int, int, Callable[[], bytes], int, int], list[Any]]
"""A function that returns the model's framing tokens for an image, and the image's `Tile`s.

It takes a width, a height, a function that returns the pixels, and the numbers of images and of
tokens that come before the image.
"""


class Tokens(NamedTuple):
    ids: list[int]
    images: tuple[ImageSpan, ...] = ()


class ImageMarkers:
    """Gives out markers for the images of one request, and later replaces them with tokens."""

    def __init__(self, layout: Layout | None) -> None:
        self._layout = layout
        self._pages: dict[Image, list[Page]] = {}
        self._numbers: dict[Image, int] = {}

    def __bool__(self) -> bool:
        return bool(self._numbers)

    def mark(self, image: Image) -> str:
        if not self._layout:
            return NO_IMAGE
        if image not in self._pages:
            try:
                self._pages[image] = pages_of(image)
            except RequestError as error:
                if not image.is_optional:
                    raise
                return f"[{error}]"
        return f"{_MARKER}{self._numbers.setdefault(image, len(self._numbers))}x"

    def tokens(self, text: str, encode: Callable[[str, bool], list[int]]) -> Tokens:
        """Tokenize a text with markers. `encode` is told whether its text begins the prompt."""
        assert self._layout
        first, *rest = _MARKED.split(text)
        images = [list(self._numbers)[int(number)] for number in rest[::2]]
        if set(images) != set(self._numbers) or not rest[-1]:
            raise RequestError("The model's chat template leaves out an image, or ends with one.")
        if sum(len(self._pages[image]) for image in images) > MAX_IMAGES:
            raise RequestError(f"A request may have {MAX_IMAGES} images or pages.", "messages")
        ids = list(encode(first, True))
        spans = []
        numbers = count()
        for image, following in zip(images, rest[1::2], strict=True):
            for page in self._pages[image]:
                pieces = self._layout(page.width, page.height, page.pixels, next(numbers), len(ids))
                for index, piece in enumerate(pieces):
                    if isinstance(piece, list):
                        ids += piece
                    else:
                        spans.append(_span(len(ids), piece, page, index))
                        # Repeat the last token, so that no penalty hits a new token.
                        placeholder = ids[-1] if ids else 0
                        ids += [placeholder] * piece.length
            ids += encode(following, False)
        return Tokens(ids, tuple(spans))


def _span(start: int, tile: Tile, page: Page, index: int) -> ImageSpan:
    # A tile that is aligned begins with padding, so its embeddings differ with its length.
    which = f"{page.number} {index} {tile.length}"
    digest = hashlib.sha256(page.image.digest + which.encode()).digest()
    return ImageSpan(start, start + tile.length, digest, tile.attends_both_ways, tile)
