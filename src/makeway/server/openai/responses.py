"""OpenAI's Responses API, translated into a chat request.

No response is stored, so a request that refers to an earlier one is refused.
"""

from typing import Annotated, Any, Literal, Self

from fastapi import Request as HttpRequest
from fastapi import Response
from pydantic import BaseModel, Field, field_validator, model_validator

from makeway.errors import RequestError
from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo
from makeway.protocol.constraint import unwrapped
from makeway.protocol.conversation import Function, Message, ReasoningEffort, Tools
from makeway.protocol.request import Lane, Request, TokenLimit
from makeway.protocol.tool_choice import Mode, named_tool, offered_tools
from makeway.protocol.validation import Items
from makeway.server.http.reading import json_router
from makeway.server.http.replies import Reply
from makeway.server.http.sending import respond
from makeway.server.openai.chat import ChatOptions
from makeway.server.openai.common import NamedSchema, ResponseFormat
from makeway.server.openai.responses_reply import ResponseReply
from makeway.server.openai.tools import MAX_TOOLS, without_hosted
from makeway.server.openai.transcript import Transcript, string, text_of, unsupported

_STATEFUL = ("previous_response_id", "conversation", "prompt", "background")
_SEND_ALL = "makeway stores no responses. Send the whole conversation as input."

_ROLES = ("system", "developer", "user", "assistant")

router = json_router()


class FunctionTool(Function):
    type: Literal["function"]
    strict: bool | None = None
    namespace: str | None = Field(None, exclude=True)


class Choice(BaseModel):
    type: Literal["function", "allowed_tools"]
    name: str | None = None
    mode: Literal["auto", "required"] = "auto"
    tools: Items[FunctionTool] = []

    _skip_hosted = field_validator("tools", mode="before")(without_hosted)


class Format(NamedSchema):
    type: Literal["text", "json_object", "json_schema"] = "text"

    @model_validator(mode="after")
    def _has_schema(self) -> Self:
        if (
            self.type == "json_schema"
            and not unwrapped(self.own_schema() or {})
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
    instructions: str | None = None
    max_output_tokens: TokenLimit | None = Field(None, ge=1)
    tools: Items[FunctionTool] | None = Field(None, max_length=MAX_TOOLS)
    tool_choice: Mode | Choice | None = None
    text: TextSettings | None = None
    reasoning: ReasoningSettings | None = None
    include: Items[str] | None = None
    metadata: Annotated[dict[str, str], Field(fail_fast=True)] | None = None

    @field_validator("tools", mode="before")
    @classmethod
    def _functions(cls, tools: Any) -> Any:
        if not isinstance(tools, list):
            return tools
        return without_hosted([inner for tool in tools for inner in _flattened(tool)])

    @model_validator(mode="before")
    @classmethod
    def _refuse_state(cls, body: Any) -> Any:
        for name in _STATEFUL:
            if isinstance(body, dict) and body.get(name):
                raise ValueError(f"{name} is not supported: {_SEND_ALL}")
        return body

    def request(self, lane: Lane) -> Request:
        form = self.text.format if self.text else None
        options = self.overridden(
            max_completion_tokens=self.max_output_tokens,
            response_format=form and ResponseFormat(type=form.type, json_schema=form),
            reasoning_effort=self.reasoning and self.reasoning.effort,
            logprobs="message.output_text.logprobs" in (self.include or ())
            or bool(self.top_logprobs),
        )
        return options.chat_request(self._messages(), self._tools(), lane)

    def _tools(self) -> Tools | None:
        functions, choice = self.tools or (), self.tool_choice or "auto"
        parallel = self.parallel_tool_calls is not False
        if isinstance(choice, str):
            return offered_tools(functions, choice, None, parallel=parallel)
        if choice.type == "function":
            return named_tool(functions, choice.name)
        names = [tool.name for tool in choice.tools]
        return offered_tools(functions, choice.mode, names, parallel=parallel)

    def _messages(self) -> list[Message]:
        chat = Transcript()
        chat.say("system", self.instructions or "")
        if isinstance(self.input, str):
            chat.say("user", self.input)
        else:
            for index, item in enumerate(self.input):
                _add_item(chat, item, f"input.{index}")
        if not (messages := chat.finish()):
            raise RequestError("input: There is no message.", "input")
        return messages


def _flattened(tool: Any) -> list[Any]:
    """To the model, a function in a namespace is `namespace.name`."""
    match tool:
        case {"type": "namespace", "name": str(space), "tools": list(inner)}:
            functions = (each for each in inner if isinstance(each, dict))
            return [f | {"name": f"{space}.{f.get('name')}", "namespace": space} for f in functions]
    return [tool]


def _add_item(chat: Transcript, item: Json, at: str) -> None:
    def field(name: str) -> str:
        return string(item.get(name), f"{at}.{name}")

    match item.get("type") or ("message" if "role" in item else "item_reference"):
        case "message":
            if field("role") not in _ROLES:
                raise RequestError(f"{at}.role: It should be {' or '.join(_ROLES)}.", f"{at}.role")
            chat.say(field("role"), text_of(item.get("content"), f"{at}.content"))
        case "function_call":
            space = f"{field('namespace')}." if item.get("namespace") else ""
            chat.call(field("call_id"), space + field("name"), field("arguments"))
        case "function_call_output":
            chat.result(field("call_id"), text_of(item.get("output"), f"{at}.output"))
        case "reasoning":
            chat.think(text_of(item.get("content") or "", f"{at}.content"))
        case "item_reference":
            raise RequestError(f"{at}: An item can't be given by its id: {_SEND_ALL}", at)
        case other:
            raise unsupported(other, at)


@router.post("/responses")
async def create(body: ResponseBody, http: HttpRequest) -> Response:
    return await respond(response_reply, body, http)


def response_reply(model: ModelInfo, body: ResponseBody, lane: Lane) -> Reply:
    request, choice = body.request(lane), body.tool_choice or "auto"
    form = (body.text and body.text.format) or Format()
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
        "tools": [tool.model_dump() for tool in body.tools or ()],
        "tool_choice": choice if isinstance(choice, str) else choice.model_dump(exclude_unset=True),
    }
    spaces = {tool.name: tool.namespace for tool in body.tools or () if tool.namespace}
    return ResponseReply(model, request, settings, spaces, stream=body.stream)
