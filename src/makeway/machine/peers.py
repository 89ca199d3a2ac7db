"""Find out which user of this machine holds the other end of a TCP connection."""

import ipaddress
import os
import socket
import struct
import sys
from contextlib import suppress
from functools import lru_cache

import psutil

Address = tuple[str, int]
OWN_USER = os.getuid() if sys.platform != "win32" else 0
IS_INSTANT = sys.platform == "linux"
"""Whether the system answers at once. Otherwise this user's processes have to be searched."""

# As in Linux's sock_diag(7), a request names a socket by its addresses. Only the start of the reply
# is read.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_LISTEN = 4, 20, 1, 10
_REQUEST = struct.Struct("=IHHII BBxxI 4s16s16sIq")
_REPLY = struct.Struct("=4xH10x xB2x48x12x II")
_ALL_STATES, _ANY_COOKIE = 2**32 - 1, -1


def user_of(client: Address, server: Address) -> int | None:
    """Return the id of the client's user, or `None` if that can't be known."""
    with suppress(OSError, ValueError, struct.error):
        return _from_the_kernel(client, server) if IS_INSTANT else _by_search(client, server)
    return None


def _from_the_kernel(client: Address, server: Address) -> int | None:
    source, target = _packed(client[0]), _packed(server[0])
    header = _REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0
    wanted = (
        socket.AF_INET if len(source) == 4 else socket.AF_INET6,
        socket.IPPROTO_TCP,
        _ALL_STATES,
    )
    ports = struct.pack("!HH", client[1], server[1])
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_REQUEST.pack(*header, *wanted, ports, source, target, 0, _ANY_COOKIE))
        kind, state, user, inode = _REPLY.unpack_from(kernel.recv(4096, socket.MSG_DONTWAIT))
    # A socket that its program has closed has no inode, and the kernel then reports it as root's.
    is_held = kind == _SOCK_DIAG_BY_FAMILY and state != _TCP_LISTEN and inode
    return int(user) if is_held else None


def _packed(host: str) -> bytes:
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).packed


_last_found: list[psutil.Process] = []


def _by_search(client: Address, server: Address) -> int | None:
    """Search this user's processes for the client.

    Other users' processes hide their connections.
    """
    if any(_holds(process, client, server) for process in _last_found):
        return OWN_USER
    for pid in reversed(psutil.pids()):  # The client is most likely a new process.
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.username() == _own_name() and _holds(process, client, server):
                _last_found[:] = [process]
                return OWN_USER
    return None


@lru_cache(1)
def _own_name() -> str:
    return str(psutil.Process().username())


def _holds(process: psutil.Process, client: Address, server: Address) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and any(
            (each.laddr, each.raddr) == (client, server) for each in process.net_connections("tcp")
        )
    return False
