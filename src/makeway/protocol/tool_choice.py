"""Turn the tools that are offered, and a tool choice, into what the model sees and may call."""

from collections.abc import Iterable
from typing import Literal

from makeway.errors import RequestError
from makeway.protocol.conversation import Function, Tools

Mode = Literal["auto", "none", "required"]


def offered_tools(
    offered: Iterable[Function], mode: Mode, only: list[str] | None, *, parallel: bool
) -> Tools | None:
    """Return the tools to show and allow, or `None` if the model gets no tools.

    `only` names the tools that may be called. With `None`, all may be.
    """
    # Drop the fields that a protocol's subclass adds, or the template would show them to the model.
    shown = [
        Function.model_construct(**{name: getattr(each, name) for name in Function.model_fields})
        for each in offered
    ]
    functions = {function.name: function for function in shown}
    if len(functions) < len(shown):
        raise RequestError("Two tools have the same name.", "tools")
    if mode == "none" or (mode == "auto" and only is None and not functions):
        return None
    names = list(functions) if only is None else only
    missing = [repr(name) for name in names if name not in functions]
    if missing or not names:
        wanted = ", ".join(missing) or "a tool"
        raise RequestError(f"tool_choice needs {wanted} to be among the tools.", "tool_choice")
    return Tools(shown, [functions[name] for name in names], mode == "required", parallel)


def named_tool(offered: Iterable[Function], name: str | None) -> Tools | None:
    """Return tools with which the model must make exactly one call, of the tool `name`."""
    return offered_tools(offered, "required", [name] if name else [], parallel=False)
