"""Hold an image of a conversation as the bytes of its file, identified by their digest.

Images come only inline: nothing here fetches an address or opens a path.
"""

import base64
import hashlib
from dataclasses import dataclass, field
from typing import Any

from makeway.errors import RequestError

MAX_IMAGE_BYTES = 20 * 10**6
MAX_IMAGES = 100
NO_IMAGE = "[An image, which this model can't see.]"
IMAGE_PARTS = ("image_url", "input_image", "image")


@dataclass(frozen=True)
class Image:
    data: bytes = field(repr=False, compare=False)
    is_optional: bool = False
    """Whether a model without vision gets `NO_IMAGE` in this image's place, instead of refusing.

    This is for images in a tool's result, which the user can't remove.
    """
    digest: bytes = b""

    @staticmethod
    def of(data: bytes, *, is_optional: bool = False) -> "Image":
        check_size(len(data))
        return Image(data, is_optional, hashlib.sha256(data).digest())

    @staticmethod
    def decoded(text: Any, *, is_optional: bool = False) -> "Image":
        """Return the image in `text`, which is bare base64 or a data URL."""
        if not isinstance(text, str) or (":" in text[:16] and not text.startswith("data:")):
            raise RequestError(
                "An image must be sent inline, in base64 or as a data: URL. "
                "The server fetches no address and opens no file."
            )
        encoded = text.partition(",")[2] if text.startswith("data:") else text
        check_size((len(encoded) - encoded.count("\n")) * 3 // 4 - 2)
        try:
            data = base64.b64decode("".join(encoded.split()), validate=True)
        except ValueError:
            raise RequestError("An image's data is not valid base64.") from None
        return Image.of(data, is_optional=is_optional)

    @staticmethod
    def in_part(part: dict[str, Any], *, is_optional: bool = False) -> "Image":
        """Return the image in a message's content part, in OpenAI's shapes or in Anthropic's."""
        given = part.get("image_url") or part.get("source")
        text = (given.get("url") or given.get("data")) if isinstance(given, dict) else given
        return Image.decoded(text, is_optional=is_optional)

    def as_part(self) -> dict[str, Any]:
        url = f"data:application/octet-stream;base64,{base64.b64encode(self.data).decode()}"
        return {"type": "image_url", "image_url": {"url": url}}


def check_size(size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise RequestError(f"An image may have {MAX_IMAGE_BYTES // 10**6} MB. Make it smaller.")
