"""Turn the tools that are offered, and a tool choice, into what the model sees and may call."""

from collections.abc import Iterable
from typing import Literal

from makeway.errors import RequestError
from makeway.protocol.conversation import Function, Tools

Mode = Literal["auto", "none", "required"]


def offered_tools(
    offered: Iterable[Function], mode: Mode, only: list[str] | None, *, parallel: bool
) -> Tools | None:
    """`only` names those that may be called, if not all may."""
    # Without a protocol's own fields, which the template would show to the model.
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
    """Exactly one call, of this tool."""
    return offered_tools(offered, "required", [name] if name else [], parallel=False)
