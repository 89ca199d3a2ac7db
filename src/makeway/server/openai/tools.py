"""OpenAI's fields for tools."""

import logging
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator

from makeway.errors import RequestError
from makeway.protocol.conversation import Function, Tools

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
    tools: list[Tool]


class ToolChoice(BaseModel):
    type: Literal["function", "allowed_tools"]
    function: Function | None = None
    allowed_tools: AllowedTools | None = None


class ToolFields(BaseModel):
    tools: list[Tool] | None = Field(None, max_length=MAX_TOOLS)
    tool_choice: Literal["auto", "none", "required"] | ToolChoice | None = None
    parallel_tool_calls: bool | None = None

    _skip_hosted = field_validator("tools", mode="before")(without_hosted)

    def offered_tools(self) -> Tools | None:
        functions = {tool.function.name: tool.function for tool in self.tools or ()}
        if len(functions) < len(self.tools or ()):
            raise RequestError("Two tools have the same name.", "tools")
        choice, parallel = self.tool_choice or "auto", self.parallel_tool_calls is not False
        if choice == "none" or (choice == "auto" and not functions):
            return None
        if isinstance(choice, str):
            names, required = list(functions), choice == "required"
        elif choice.allowed_tools:
            names = [tool.function.name for tool in choice.allowed_tools.tools]
            required = choice.allowed_tools.mode == "required"
        else:
            names, required, parallel = (
                [choice.function.name] if choice.function else [],
                True,
                False,
            )
        missing = [repr(name) for name in names if name not in functions]
        if missing or not names:
            wanted = ", ".join(missing) or "a tool"
            raise RequestError(f"tool_choice needs {wanted} to be among the tools.", "tool_choice")
        return Tools(list(functions.values()), [functions[n] for n in names], required, parallel)
