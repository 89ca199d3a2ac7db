"""The Python API: `Engine` and `AsyncEngine`. Only what `makeway` itself exports is public."""

from makeway.api.asynchronous import AsyncEngine, AsyncStream
from makeway.api.blocking import Engine, Stream
from makeway.api.results import Result
from makeway.protocol.events import Metrics

__all__ = ["AsyncEngine", "AsyncStream", "Engine", "Metrics", "Result", "Stream"]
