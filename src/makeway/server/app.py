"""The routes, put together."""

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from makeway import __version__
from makeway.server.access import Access, Gate
from makeway.server.catalog import Catalog
from makeway.server.errors import handle_errors
from makeway.server.request_log import RequestLog
from makeway.server.routes import (
    batches,
    chat,
    completions,
    embeddings,
    files,
    generate,
    messages,
    owner,
    page,
    responses,
    status,
    table_jobs,
    tokens,
)
from makeway.server.routes.body import BATCH_PREFIX


def create_app(catalog: Catalog, access: Access, its_owner: owner.Owner) -> FastAPI:
    # FastAPI's documentation pages load their scripts from outside.
    app = FastAPI(title="makeway", version=__version__, docs_url=None, redoc_url=None)
    app.state.catalog, app.state.jobs, app.state.owner = catalog, catalog.jobs, its_owner
    for router in (
        chat.router,
        completions.router,
        responses.router,
        messages.router,
        embeddings.router,
        status.models_router,
        files.router,
        batches.router,
    ):
        app.include_router(router, prefix="/v1")
        app.include_router(router, prefix=BATCH_PREFIX, include_in_schema=False)
    for router in (generate.router, tokens.router, status.router, table_jobs.router, owner.router):
        app.include_router(router)
    page.add_to(app)
    handle_errors(app)
    app.add_middleware(Gate, access=access)
    if access.origins:
        app.add_middleware(
            CORSMiddleware, allow_origins=access.origins, allow_methods=["*"], allow_headers=["*"]
        )
    app.add_middleware(RequestLog)
    return app
