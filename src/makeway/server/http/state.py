"""Hold the state that all routes share for as long as the server runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import cast

from fastapi import FastAPI, Request

from makeway.jobs.store.jobs import JobStore
from makeway.server.catalog import Catalog
from makeway.server.http.history import History


@dataclass(frozen=True)
class ServerState:
    catalog: Catalog
    jobs: JobStore
    """Every owner's jobs. Routes use `jobs_of`, which gives only the caller's."""
    owner_token: str
    """The secret in the server's record, a file that only the server's user can read."""
    stop_if_idle: Callable[[], bool] = lambda: False
    history: History = field(default_factory=History)


class App(FastAPI):
    server_state: ServerState


def state_of(http: Request) -> ServerState:
    return cast(App, http.app).server_state
