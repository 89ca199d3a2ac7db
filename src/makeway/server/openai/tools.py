"""Turn a request's tools and tool choice into the functions that the model sees and may call."""

import logging
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel

from makeway.errors import RequestError
from makeway.protocol.conversation import Function, Tools
from makeway.protocol.validation import Items

Mode = Literal["auto", "none", "required"]
MAX_TOOLS = 512
_HOSTED = (
    *("web_search", "web_fetch", "file_search", "tool_search", "code_interpreter"),
    *("code_execution", "image_generation", "mcp"),
)

log = logging.getLogger("makeway.server")


def without_hosted(tools: Any) -> Any:
    """Agents offer a provider's own tools, such as web search, beside their functions."""
    if not isinstance(tools, list):
        return tools

    kept, skipped = [], set()
    for tool in tools:
        kind = str(tool.get("type")) if isinstance(tool, dict) else "function"
        if hosted := [name for name in _HOSTED if kind.startswith(name)]:
            skipped.update(hosted)
        elif kind == "function" or "input_schema" in tool:
            kept.append(tool)
        else:
            raise ValueError(f"A tool of type {kind!r} is not supported. Offer it as a function")
    if skipped:
        log.info("Skipped hosted tools, which makeway can't run: %s", ", ".join(sorted(skipped)))
    return kept


class Tool(BaseModel):
    type: Literal["function"]
    function: Function


class AllowedTools(BaseModel):
    mode: Literal["auto", "required"]
    tools: Items[Tool]


class ToolChoice(BaseModel):
    type: Literal["function", "allowed_tools"]
    function: Function | None = None
    allowed_tools: AllowedTools | None = None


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
