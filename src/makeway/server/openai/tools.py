"""OpenAI's shapes of tools and of a tool choice."""

import logging
from typing import Any, Literal

from pydantic import BaseModel

from makeway.protocol.conversation import Function
from makeway.protocol.validation import Items

MAX_TOOLS = 512
_HOSTED = (
    *("web_search", "web_fetch", "file_search", "tool_search", "code_interpreter"),
    *("code_execution", "image_generation", "mcp"),
)

log = logging.getLogger("makeway.server")


def without_hosted(tools: Any) -> Any:
    """Drop the tools that a provider would run itself, such as web search.

    Coding agents offer these beside their functions. Any other unknown type of tool is refused.
    """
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
