"""Check each request's host, origin, key and size, and find its owner, before any route sees it."""

import secrets
import socket
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from makeway.server.http.caller import identify
from makeway.server.http.errors import Refusal, error_response
from makeway.server.settings import Access, is_address

MAX_BODY_BYTES = 32 * 2**20
MAX_UPLOAD_BYTES = 256 * 2**20
_OPEN_PATHS = ("/health", "/")
_PAGE_FILES = "/page/"
_CONTAINERS_NAMES_FOR_THE_HOST = (
    "host.docker.internal",
    "gateway.docker.internal",
    "host.containers.internal",
)
"""Public DNS can't hand out these names, so no web page can be served under them."""
_UPLOAD_PATHS = ("/v1/files", "/internal/page/uploads")


class AccessMiddleware:
    """Refuse requests that a foreign web page may have sent, or that lack the API key.

    Any web page can call a loopback port, even under the page's host name (DNS rebinding). So both
    the origin and the host are checked. If a key is required, any host name is accepted, since such
    a page lacks the key.
    """

    def __init__(self, app: ASGIApp, access: Access, owner_token: str) -> None:
        self._app, self._owner_token = app, owner_token
        self._access = access
        self._hosts = {name.lower() for name in ("localhost", socket.gethostname(), *access.hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = MutableHeaders(scope=scope)
        limit = MAX_UPLOAD_BYTES if scope["path"].endswith(_UPLOAD_PATHS) else MAX_BODY_BYTES
        try:
            self._check_sender(headers)
            self._check_key(headers, scope["path"])
            _check_size(int(headers.get("content-length", 0)), limit)
        except Refusal as refusal:
            return await error_response(refusal, scope)(scope, receive, send)
        host = _host_name(headers.get("host", "localhost"))
        has_key = bool(self._access.api_key)
        # A stranger has no key and uses an unknown host name. `/health` tells it no details.
        scope["is_stranger"] = has_key and not (self._is_own_name(host) or self._has_key(headers))
        if not _is_open(scope["path"]):
            scope["caller"] = await identify(
                scope, host, has_key=has_key, owner_token=self._owner_token
            )
        # `curl -d` labels its body as a form. The origin was checked, so reading it as JSON is
        # safe.
        if not headers.get("content-type", "").startswith("multipart/"):
            headers["content-type"] = "application/json"
        return await self._app(scope, _limited(receive, limit), send)

    def _check_sender(self, headers: Headers) -> None:
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        name = _host_name(host)
        is_allowed = self._access.api_key or name in _CONTAINERS_NAMES_FOR_THE_HOST
        if not (is_allowed or self._is_own_name(name)):
            raise Refusal(403, f"Requests for host {name!r} are refused. See --allow-host.")
        same_origin = (None, f"http://{host}", f"https://{host}")
        if origin not in same_origin and not {origin, "*"} & set(self._access.origins):
            raise Refusal(403, f"Requests from {origin} are refused. See --allow-origin.")

    def _is_own_name(self, name: str) -> bool:
        return is_address(name) or bool(self._hosts & {name, "*"})

    def _check_key(self, headers: Headers, path: str) -> None:
        if self._access.api_key and not (_is_open(path) or self._has_key(headers)):
            message = "The API key is missing or wrong. Send 'Authorization: Bearer KEY'."
            raise Refusal(401, message, "invalid_api_key")

    def _has_key(self, headers: Headers) -> bool:
        bearer = headers.get("authorization", "").partition(" ")[2].strip()
        given = (key.encode("latin-1") for key in (bearer, headers.get("x-api-key", "")))
        return any(secrets.compare_digest(key, str(self._access.api_key).encode()) for key in given)


def _is_open(path: str) -> bool:
    return path in _OPEN_PATHS or path.startswith(_PAGE_FILES)


def _limited(receive: Receive, limit: int) -> Receive:
    """Wrap `receive`, so that it refuses a body as soon as the body is past the limit."""
    size = 0

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        _check_size(size, limit)
        return message

    return counting


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(413, f"The body is larger than the limit of {limit >> 20} MiB.")


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or header
    except ValueError:
        return header
