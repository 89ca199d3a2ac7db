"""Tell whether the page is open in a browser of the server's own user, on the server's machine."""

from fastapi import Request

from makeway.machine.peers import OwnPeers
from makeway.server.settings import is_loopback

_FORWARDED = {"forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"}
_PEERS = OwnPeers()


def is_owner(http: Request) -> bool:
    """A proxy that the owner runs is the owner's program too, but it says for whom it asks."""
    client, server = http.client, http.scope.get("server")
    if not (client and server) or _FORWARDED & set(http.headers.keys()):
        return False
    is_local = is_loopback(client.host) and is_loopback(http.url.hostname or "")
    return is_local and _PEERS.has((client.host, client.port), (server[0], server[1]))
