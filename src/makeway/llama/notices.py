"""Pick the warnings that a user must see out of llama.cpp's log, and say each of them once.

llama.cpp also warns of much that is ordinary, such as a token whose type it has mended, or a pool
that is larger than one context. Those lines are logged only at debug level.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

_GET_ANOTHER = "Get a newer GGUF file of this model."
NOTICES = {
    "missing pre-tokenizer type": (
        f"names no pre-tokenizer, so it splits text wrongly and will answer badly. {_GET_ANOTHER}"
    ),
    "bad special token": f"names a special token that is not in its vocabulary. {_GET_ANOTHER}",
    "Mask token is missing": f"lacks its mask token. {_GET_ANOTHER}",
    "newline token not found": f"has no token for a line break. {_GET_ANOTHER}",
    "running DENSE attention": "runs without its sparse attention, and may answer worse for it.",
    "llama 4 vision is known to have degraded quality": "is known to see badly on llama.cpp.",
    "MoE random routing enabled": "picks its experts at random, so its answers mean nothing.",
}
"""Each key is a phrase of one of llama.cpp's warnings, and its value says what that means."""

_log = logging.getLogger("makeway.llama")
_subject = ContextVar("subject", default="The model")


@contextmanager
def loading(path: Path) -> Iterator[None]:
    """Name this file in the warnings that the current thread causes meanwhile."""
    token = _subject.set(str(path))
    try:
        yield
    finally:
        _subject.reset(token)


def pass_on(warning: str) -> None:
    for phrase, meaning in NOTICES.items():
        if phrase in warning:
            _say_once(f"Warning: {_subject.get()} {meaning}")


@cache
def _say_once(message: str) -> None:
    _log.warning("%s", message)
