"""The settings that say where a server listens, who may call it, and how long it lives."""

import ipaddress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Access:
    api_key: str | None = None
    hosts: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()


@dataclass(frozen=True)
class ServerSettings:
    host: str
    port: int
    access: Access
    idle_unload: float | None
    exit_when_idle: float | None
    replicas: int | None
    ray_address: str | None
    only_if_first: bool
    """Whether to exit at once if another server runs, since no command would find this server."""
    folders: tuple[Path, ...]
    strict_names: bool
    variables: dict[str, list[str | None]]
    """For each flag's environment variable, its value at the start, and the flag's value."""


def is_loopback(host: str) -> bool:
    host = host.removeprefix("::ffff:")  # A server on :: sees an IPv4 client in this form.
    return host == "localhost" or (is_address(host) and ipaddress.ip_address(host).is_loopback)


def is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
