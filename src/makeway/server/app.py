"""Put the routes and the middleware together into one ASGI application."""

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from makeway import __version__
from makeway.server.anthropic import messages
from makeway.server.http.access import AccessMiddleware
from makeway.server.http.body import BATCH_PREFIX
from makeway.server.http.errors import handle_errors
from makeway.server.http.request_log import RequestLog
from makeway.server.http.state import App, ServerState
from makeway.server.native import (
    decisions,
    generate,
    infill,
    library,
    rerank,
    status,
    table_jobs,
    tokens,
)
from makeway.server.ollama import chat as ollama_chat
from makeway.server.ollama import embeddings as ollama_embeddings
from makeway.server.ollama import models as ollama_models
from makeway.server.openai import batches, chat, completions, embeddings, files, models, responses
from makeway.server.settings import Access
from makeway.server.web import page


def create_app(state: ServerState, access: Access) -> FastAPI:
    # FastAPI's documentation pages are off, because they load scripts from other sites.
    app = App(title="makeway", version=__version__, docs_url=None, redoc_url=None)
    app.server_state = state
    for router in (
        chat.router,
        completions.router,
        responses.router,
        messages.router,
        embeddings.router,
        rerank.router,
        decisions.router,
        models.router,
        files.router,
        batches.router,
    ):
        app.include_router(router, prefix="/v1")
        app.include_router(router, prefix=BATCH_PREFIX, include_in_schema=False)
    for router in (
        generate.router,
        tokens.router,
        status.router,
        infill.router,
        rerank.router,
        table_jobs.router,
        library.router,
    ):
        app.include_router(router)
    for router in (ollama_chat.router, ollama_embeddings.router, ollama_models.router):
        app.include_router(router, prefix="/api")
    page.add_to(app)
    handle_errors(app)
    app.add_middleware(AccessMiddleware, access=access, owner_token=state.owner_token)
    if access.origins:
        app.add_middleware(
            CORSMiddleware, allow_origins=access.origins, allow_methods=["*"], allow_headers=["*"]
        )
    app.add_middleware(RequestLog)
    return app
