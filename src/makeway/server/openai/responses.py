"""OpenAI's Responses API, translated into a chat request."""

from functools import partial
from typing import Annotated, Any, Literal, Self

from fastapi import Request as HttpRequest
from fastapi import Response
from pydantic import BaseModel, Field, field_validator, model_validator

from makeway.errors import RequestError
from makeway.protocol import Json, ReasoningEffort
from makeway.protocol.backend import ModelInfo
from makeway.protocol.constraint import unwrapped
from makeway.protocol.conversation import Function, Message, Tools
from makeway.protocol.request import Lane, Request, TokenLimit
from makeway.protocol.tool_choice import Mode, named_tool, offered_tools
from makeway.protocol.validation import Items, validated
from makeway.server.http.caller import caller_of
from makeway.server.http.history import History
from makeway.server.http.reading import json_router
from makeway.server.http.replies import Reply
from makeway.server.http.sending import respond
from makeway.server.http.state import state_of
from makeway.server.openai.chat import ChatOptions
from makeway.server.openai.common import NamedSchema, ResponseFormat
from makeway.server.openai.responses_reply import ResponseReply, ToolKind
from makeway.server.openai.tools import MAX_TOOLS, without_hosted
from makeway.server.openai.transcript import (
    Transcript,
    parts_of,
    result_parts,
    string,
    text_of,
    unsupported,
)

_STATEFUL = ("conversation", "prompt", "background")
_SEND_ALL = "Send the whole conversation as input, or give previous_response_id."

_ROLES = ("system", "developer", "user", "assistant")

router = json_router()


class FunctionTool(Function):
    type: Literal["function"]
    strict: bool | None = None
    namespace: str | None = Field(None, exclude=True)
    custom: Json | None = Field(None, exclude=True)
    """The free-form tool that this function stands for."""


def _functions(tools: Any) -> Any:
    if not isinstance(tools, list):
        return tools
    return without_hosted([_as_function(inner) for tool in tools for inner in _flattened(tool)])


class _AddedTools(BaseModel):
    tools: Items[FunctionTool] = Field(max_length=MAX_TOOLS)

    _as_functions = field_validator("tools", mode="before")(_functions)


class Choice(BaseModel):
    type: Literal["function", "custom", "allowed_tools"]
    name: str | None = None
    mode: Literal["auto", "required"] = "auto"
    tools: Items[FunctionTool] = []

    _as_functions = field_validator("tools", mode="before")(_functions)


class Format(NamedSchema):
    type: Literal["text", "json_object", "json_schema"] = "text"

    @model_validator(mode="after")
    def _has_schema(self) -> Self:
        if (
            self.type == "json_schema"
            and not unwrapped(self.given_schema() or {})
            and self.definition is None
        ):
            raise ValueError("A json_schema format needs its schema, beside its type")
        return self


class TextSettings(BaseModel):
    format: Format | None = None


class ReasoningSettings(BaseModel):
    effort: ReasoningEffort | None = None


class ResponseBody(ChatOptions):
    input: str | Items[Json]
    previous_response_id: str | None = None
    store: bool | None = None
    instructions: str | None = None
    max_output_tokens: TokenLimit | None = Field(None, ge=1)
    tools: Items[FunctionTool] | None = Field(None, max_length=MAX_TOOLS)
    tool_choice: Mode | Choice | None = None
    text: TextSettings | None = None
    reasoning: ReasoningSettings | None = None
    include: Items[str] | None = None
    metadata: Annotated[dict[str, str], Field(fail_fast=True)] | None = None

    _as_functions = field_validator("tools", mode="before")(_functions)

    @model_validator(mode="before")
    @classmethod
    def _refuse_state(cls, body: Any) -> Any:
        for name in _STATEFUL:
            if isinstance(body, dict) and body.get(name):
                raise ValueError(f"{name} is not supported: {_SEND_ALL}")
        return body

    @property
    def items(self) -> list[Json]:
        return (
            [{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input
        )

    def functions(self, items: list[Json]) -> list[FunctionTool]:
        """Return the request's tools, with those that `additional_tools` items add.

        A later tool replaces an earlier tool of the same name.
        """
        added = (item for item in items if item.get("type") == "additional_tools")
        later = {tool.name: tool for item in added for tool in validated(_AddedTools, item).tools}
        functions = [
            *(tool for tool in self.tools or () if tool.name not in later),
            *later.values(),
        ]
        if len(functions) > MAX_TOOLS:
            raise RequestError(f"tools: There may be {MAX_TOOLS} in all.", "tools")
        return functions

    def request(self, earlier: list[Json], functions: list[FunctionTool], lane: Lane) -> Request:
        form = self.text.format if self.text else None
        options = self.overridden(
            max_completion_tokens=self.max_output_tokens,
            response_format=ResponseFormat(type=form.type, json_schema=form) if form else None,
            reasoning_effort=self.reasoning.effort if self.reasoning else None,
            logprobs="message.output_text.logprobs" in (self.include or ())
            or bool(self.top_logprobs),
        )
        return options.chat_request(self._messages(earlier), self._tools(functions), lane)

    def _tools(self, functions: list[FunctionTool]) -> Tools | None:
        choice = self.tool_choice or "auto"
        parallel = self.parallel_tool_calls is not False
        if isinstance(choice, str):
            return offered_tools(functions, choice, None, parallel=parallel)
        if choice.type != "allowed_tools":
            return named_tool(functions, choice.name)
        names = [tool.name for tool in choice.tools]
        return offered_tools(functions, choice.mode, names, parallel=parallel)

    def _messages(self, earlier: list[Json]) -> list[Message]:
        chat = Transcript()
        chat.say("system", self.instructions or "")
        for item in earlier:
            _add_item(chat, item, "previous_response_id")
        for index, item in enumerate(self.items):
            _add_item(chat, item, f"input.{index}")
        return chat.finish("input")


def _flattened(tool: Any) -> list[Any]:
    """Return a namespace's functions, named `namespace.name`, or else just the given tool."""
    match tool:
        case {"type": "namespace", "name": str(space), "tools": list(inner)}:
            functions = (each for each in inner if isinstance(each, dict))
            return [f | {"name": f"{space}.{f.get('name')}", "namespace": space} for f in functions]
    return [tool]


def _as_function(tool: Any) -> Any:
    """Turn a free-form tool into a function of one text, since models know only functions."""
    if not (isinstance(tool, dict) and tool.get("type") == "custom"):
        return tool
    about = {"type": "string", "description": "The tool's whole input, as plain text."}
    if isinstance(form := tool.get("format"), dict) and form.get("definition"):
        about["description"] += (
            f" It follows this {form.get('syntax')} grammar:\n{form['definition']}"
        )
    parameters = {
        "type": "object",
        "properties": {"input": about},
        "required": ["input"],
        "additionalProperties": False,
    }
    return tool | {"type": "function", "parameters": parameters, "custom": tool}


def _add_item(chat: Transcript, item: Json, param: str) -> None:
    def field(name: str) -> str:
        return string(item.get(name), f"{param}.{name}")

    match item.get("type") or ("message" if "role" in item else "item_reference"):
        case "message":
            if field("role") not in _ROLES:
                raise RequestError(
                    f"{param}.role: It should be {' or '.join(_ROLES)}.", f"{param}.role"
                )
            chat.show(field("role"), parts_of(item.get("content"), f"{param}.content"))
        case "function_call" | "custom_tool_call" as kind:
            call_id = field("call_id")
            space = f"{field('namespace')}." if item.get("namespace") else ""
            arguments = field("arguments") if kind == "function_call" else {"input": field("input")}
            chat.call(call_id, space + field("name"), arguments)
        case "function_call_output" | "custom_tool_call_output":
            chat.result(field("call_id"), result_parts(item.get("output"), f"{param}.output"))
        case "additional_tools":
            pass
        case "reasoning":
            chat.think(text_of(item.get("content") or "", f"{param}.content"))
        case "item_reference":
            raise RequestError(f"{param}: An item can't be given by its id: {_SEND_ALL}", param)
        case other:
            raise unsupported(other, param)


@router.post("/responses")
async def create(body: ResponseBody, http: HttpRequest) -> Response:
    history, owner = state_of(http).history, caller_of(http).owner
    return await respond(partial(response_reply, history=history, owner=owner), body, http)


def response_reply(
    model: ModelInfo,
    body: ResponseBody,
    lane: Lane,
    history: History | None = None,
    owner: str = "",
) -> Reply:
    """Translate a Responses request. A line of a batch file has no `history` to read or add to."""
    previous = body.previous_response_id
    earlier = (history or History()).get(owner, previous) if previous else []
    items = earlier + body.items
    functions = body.functions(items)
    request, choice = body.request(earlier, functions, lane), body.tool_choice or "auto"
    form = body.text.format if body.text and body.text.format else Format()
    settings = {
        "instructions": body.instructions,
        "max_output_tokens": body.max_output_tokens,
        "metadata": body.metadata or {},
        "parallel_tool_calls": body.parallel_tool_calls is not False,
        "temperature": body.temperature,
        "top_p": body.top_p,
        "text": {
            "format": {"type": form.type} | form.model_dump(by_alias=True, exclude_unset=True)
        },
        "previous_response_id": previous,
        "tools": [tool.custom or tool.model_dump() for tool in body.tools or ()],
        "tool_choice": choice if isinstance(choice, str) else choice.model_dump(exclude_unset=True),
    }

    def keep(response_id: str, output: list[Json]) -> None:
        if history and body.store is not False:
            history.put(owner, response_id, items + output)

    kinds = {tool.name: ToolKind(tool.namespace, bool(tool.custom)) for tool in functions}
    return ResponseReply(model, request, settings, kinds, keep, stream=body.stream)
