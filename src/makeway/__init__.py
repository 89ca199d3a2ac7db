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
    from makeway.api.asynchronous import AsyncEngine, AsyncStream
    from makeway.api.blocking import Engine, Stream
    from makeway.api.comparing import compare
    from makeway.api.evaluation import evaluate
    from makeway.api.options import ToolCall
    from makeway.api.remote import connect, connect_async
    from makeway.api.reranking import Ranked
    from makeway.api.results import Result
    from makeway.api.sql import register
    from makeway.api.tables import batch, embed, extract, match, themes
    from makeway.jobs.checks.runs import Comparison
    from makeway.jobs.checks.summary import Report
    from makeway.protocol.events import Metrics

__version__ = "0.2.0"
__all__ = [
    "AsyncEngine",
    "AsyncStream",
    "Comparison",
    "ContextLengthError",
    "Engine",
    "MakewayError",
    "Metrics",
    "ModelError",
    "OverloadedError",
    "Ranked",
    "Report",
    "RequestError",
    "Result",
    "Stream",
    "ToolCall",
    "batch",
    "compare",
    "connect",
    "connect_async",
    "embed",
    "evaluate",
    "extract",
    "match",
    "register",
    "themes",
]
_MODULES = {
    **dict.fromkeys(["AsyncEngine", "AsyncStream"], "api.asynchronous"),
    **dict.fromkeys(["Engine", "Stream"], "api.blocking"),
    "Metrics": "protocol.events",
    "Ranked": "api.reranking",
    "Report": "jobs.checks.summary",
    "Result": "api.results",
    "ToolCall": "api.options",
    **dict.fromkeys(["batch", "embed", "extract", "match", "themes"], "api.tables"),
    "Comparison": "jobs.checks.runs",
    "compare": "api.comparing",
    "register": "api.sql",
    **dict.fromkeys(["connect", "connect_async"], "api.remote"),
    "evaluate": "api.evaluation",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts without numpy and llama.cpp.
    if name in _MODULES:
        return getattr(import_module(f"makeway.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'makeway' has no attribute {name!r}")
