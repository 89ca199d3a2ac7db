"""Say who sent a request, and so which jobs, files and caches the request may reach."""

import asyncio
import secrets
from dataclasses import dataclass
from typing import cast

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Scope

from makeway.jobs.store.jobs import JobStore
from makeway.machine import peers
from makeway.protocol.owners import ANONYMOUS, KEY_HOLDER, SERVER_USER, local_user
from makeway.server.http.state import state_of
from makeway.server.settings import is_loopback

_FORWARDING = {"forwarded", "via", "x-real-ip"}


@dataclass(frozen=True)
class Caller:
    owner: str
    """The owner of whatever the request creates: the key if the server has one, or else a user."""
    is_servers_user: bool
    has_token: bool
    """Whether the caller could read the server's record, as the commands do."""

    @property
    def reach(self) -> tuple[str, ...]:
        """The owners whose jobs and files the caller may use."""
        return (SERVER_USER, KEY_HOLDER) if self.is_servers_user else (self.owner,)


async def identify(scope: Scope, host: str, *, has_key: bool, owner_token: str) -> Caller:
    """Work out the caller, from the owner's token or from the user who holds the client's socket.

    A request with forwarding headers never counts as a local user's. The server's user may run the
    proxy, but the proxy asks for someone else.
    """
    headers = Headers(raw=scope["headers"])
    user = None
    is_direct = not any(name in _FORWARDING or name.startswith("x-forwarded-") for name in headers)
    token = headers.get("owner-token", "").encode("latin-1")
    has_token = is_direct and bool(token) and secrets.compare_digest(token, owner_token.encode())
    client, server = scope.get("client"), scope.get("server")
    if has_token:
        user = peers.OWN_USER
    elif is_direct and client and server and is_loopback(host) and is_loopback(client[0]):
        ends = tuple(client), tuple(server)
        user = (
            peers.user_of(*ends)
            if peers.IS_INSTANT
            else await asyncio.to_thread(peers.user_of, *ends)
        )
    is_servers_user = user == peers.OWN_USER
    if is_servers_user:
        person = SERVER_USER
    elif user is None:
        person = ANONYMOUS
    else:
        person = local_user(user)
    return Caller(KEY_HOLDER if has_key else person, is_servers_user, has_token)


def caller_of(http: Request) -> Caller:
    return cast(Caller, http.scope["caller"])


def jobs_of(http: Request) -> JobStore:
    """Return the part of the job store that the caller may use. Routes must use no other."""
    return state_of(http).jobs.within(caller_of(http).reach)
