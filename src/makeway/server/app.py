"""The routes, put together."""

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from makeway import __version__
from makeway.jobs.runner import JobRunner
from makeway.jobs.store import JobStore
from makeway.protocol.backend import Backend
from makeway.server.access import Access, Gate
from makeway.server.errors import handle_errors
from makeway.server.routes import batches, chat, completions, files, generate, status, table_jobs
from makeway.server.routes.openai import BATCH_PREFIX


def create_app(backend: Backend, jobs: JobStore, runner: JobRunner, access: Access) -> FastAPI:
    # FastAPI's documentation pages load their scripts from outside.
    app = FastAPI(title="makeway", version=__version__, docs_url=None, redoc_url=None)
    app.state.backend, app.state.jobs, app.state.runner = backend, jobs, runner
    for router in (
        chat.router,
        completions.router,
        status.models_router,
        files.router,
        batches.router,
    ):
        app.include_router(router, prefix="/v1")
        app.include_router(router, prefix=BATCH_PREFIX, include_in_schema=False)
    app.include_router(generate.router)
    app.include_router(status.health_router)
    app.include_router(table_jobs.router)
    handle_errors(app)
    app.add_middleware(Gate, access=access)
    if access.origins:
        app.add_middleware(
            CORSMiddleware, allow_origins=access.origins, allow_methods=["*"], allow_headers=["*"]
        )
    return app
