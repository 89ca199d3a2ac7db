"""Declare an option once, as the field of a dataclass, for every front to follow from."""

from dataclasses import field
from typing import Any


def option(text: str, default: Any = None, metavar: str | None = None, **limits: Any) -> Any:
    """Declare an option. `limits` are arguments of pydantic's `Field`.

    Where the `metavar` is FILE, the command takes a file that holds the option's value.
    """
    return field(default=default, metadata={"help": text, "metavar": metavar, **limits})
