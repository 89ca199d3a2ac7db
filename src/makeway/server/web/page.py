"""Serve the web page's static files.

These files need no API key, so nothing else may be served under their paths.
"""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, FastAPI, Request, Response

from makeway.server.http.errors import Refusal
from makeway.server.web import chat_routes, job_routes, review_routes

# `mimetypes` is not used, because Windows may call a script plain text, which browsers won't run.
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' blob:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # Together, these make the browser refuse to parse any string as HTML.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "; ".join(_POLICY),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_GREETING = "makeway is running. For Ollama's clients: Ollama is running"
"""Ollama's clients look for "Ollama is running", to see that a server is there."""
_FILES = {
    file.name: file
    for file in (files(__package__) / "static").iterdir()
    if PurePath(file.name).suffix in _MEDIA_TYPES
}

router = APIRouter(include_in_schema=False)


def add_to(app: FastAPI) -> None:
    for routes in (router, chat_routes.router, job_routes.router, review_routes.router):
        app.include_router(routes)


@router.api_route("/", methods=["GET", "HEAD"])
def index(http: Request) -> Response:
    wants_html = "text/html" in http.headers.get("accept", "")
    reply = page_file("index.html") if wants_html else Response(_GREETING, media_type="text/plain")
    reply.headers["Vary"] = "Accept"
    return reply


@router.get("/page/{name}")
def page_file(name: str) -> Response:
    if name not in _FILES:
        raise Refusal(404, f"The page has no file {name!r}.")
    media_type = _MEDIA_TYPES[PurePath(name).suffix]
    return Response(_FILES[name].read_bytes(), headers=_HEADERS, media_type=media_type)
