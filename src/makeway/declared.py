"""Declare an option once, as a dataclass field, from which its flag and its keyword are derived."""

from dataclasses import field
from typing import Any


def option(text: str, default: Any = None, metavar: str | None = None, **limits: Any) -> Any:
    """Return a dataclass field with the help `text`.

    `limits` go into the field's metadata, where pydantic reads constraints such as `ge` and `le`.
    If `metavar` is FILE, the command line takes a file that holds the option's value.
    """
    return field(default=default, metadata={"help": text, "metavar": metavar, **limits})
