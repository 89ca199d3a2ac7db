"""Run a local language model for chats and for bulk jobs at once.

    Engine, AsyncEngine      Load a model in this process, and generate, embed or rerank with it.
    connect, connect_async   Make the same calls on a server, which is started if need be.
    batch, extract, embed,   Run a job over every row of a table. An interrupted job continues
    match, themes            when the same call is made again.
    evaluate, compare        Check a job's answers against true values, or against another run.
    register                 Ask a model from DuckDB's SQL.

Only the names in `__all__` are public. Every error that makeway raises is a `MakewayError`.
"""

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
"""The module that defines each name which is imported on first use."""


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts without numpy and llama.cpp.
    if name in _MODULES:
        return getattr(import_module(f"makeway.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'makeway' has no attribute {name!r}")
