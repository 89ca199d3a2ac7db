"""Bind the server's socket before the model loads, so that a port in use is reported at once."""

import errno
import socket
import sys

from makeway.errors import MakewayError

_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Listener:
    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # asyncio turns off Nagle's algorithm only on a socket whose protocol is given.
        self.socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        if sys.platform != "win32":  # On Windows, this option allows taking a port that is in use.
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            self.socket.bind((host, port))
        except OSError as error:
            self.close()
            raise self._unavailable(error) from None
        host, self._port = self.socket.getsockname()[:2]
        self.url = _url(host, self._port)
        self.local_url = _url(_WILDCARDS.get(host, host), self._port)

    def listen(self) -> None:
        try:
            self.socket.listen()
        except OSError as error:
            raise self._unavailable(error) from None

    def close(self) -> None:
        self.socket.close()

    def _unavailable(self, error: OSError) -> MakewayError:
        if error.errno == errno.EADDRINUSE:
            return MakewayError(f"Port {self._port} is already in use. Choose another with --port.")
        return MakewayError(f"Can't listen on {self._host}, port {self._port}: {error.strerror}.")


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
