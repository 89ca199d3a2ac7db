"""Run a language model for people and for bulk jobs at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from makeway.errors import (
    ContextLengthError,
    MakewayError,
    ModelError,
    OverloadedError,
    RequestError,
)

if TYPE_CHECKING:
    from makeway.api import AsyncEngine, AsyncStream, Engine, Metrics, Result, Stream

__version__ = "0.1.0"
__all__ = [
    "AsyncEngine",
    "AsyncStream",
    "ContextLengthError",
    "Engine",
    "MakewayError",
    "Metrics",
    "ModelError",
    "OverloadedError",
    "RequestError",
    "Result",
    "Stream",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts without numpy and llama.cpp.
    if name in __all__:
        return getattr(import_module("makeway.api"), name)
    raise AttributeError(f"module 'makeway' has no attribute {name!r}")
