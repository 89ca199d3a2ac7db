"""OpenAI's Responses API, without stored state."""

from typing import Any, Literal, Self

from fastapi import APIRouter
from fastapi import Request as HttpRequest
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from makeway.errors import RequestError
from makeway.protocol import Json
from makeway.protocol.backend import Backend
from makeway.protocol.conversation import Function, ReasoningEffort
from makeway.protocol.request import MAX_TOP_LOGPROBS, Lane
from makeway.server.http.body import Body
from makeway.server.http.replies import Reply
from makeway.server.openai.chat import ChatBody, chat_request
from makeway.server.openai.responses_reply import ResponseReply
from makeway.server.openai.tools import MAX_TOOLS, without_hosted
from makeway.server.openai.transcript import Transcript, as_chat, string, text_of, unsupported

_STATEFUL = ("previous_response_id", "conversation", "prompt", "background")
_SEND_ALL = "makeway stores no responses. Send the whole conversation as input."

_ROLES = ("system", "developer", "user", "assistant")

router = APIRouter()


class FunctionTool(Function):
    type: Literal["function"]
    strict: bool | None = None
    namespace: str | None = Field(None, exclude=True)


class Choice(BaseModel):
    type: Literal["function", "allowed_tools"]
    name: str | None = None
    mode: Literal["auto", "required"] = "auto"
    tools: list[FunctionTool] = []

    _skip_hosted = field_validator("tools", mode="before")(without_hosted)


class Format(BaseModel):
    model_config = ConfigDict(extra="allow")

    type: Literal["text", "json_object", "json_schema"] = "text"

    @model_validator(mode="after")
    def _has_schema(self) -> Self:
        if self.type == "json_schema" and "schema" not in (self.model_extra or {}):
            raise ValueError("A json_schema format needs its schema, beside its type")
        return self


class TextSettings(BaseModel):
    format: Format | None = None


class ReasoningSettings(BaseModel):
    effort: ReasoningEffort | None = None


class ResponseBody(Body):
    """Fields that are not listed mean what they do in a chat request."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    input: str | list[Json]
    instructions: str | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    tools: list[FunctionTool] | None = Field(None, max_length=MAX_TOOLS)
    tool_choice: Literal["auto", "none", "required"] | Choice | None = None
    text: TextSettings | None = None
    reasoning: ReasoningSettings | None = None
    include: list[str] | None = None
    top_logprobs: int | None = Field(None, ge=0, le=MAX_TOP_LOGPROBS)
    metadata: dict[str, str] | None = None
    stream: bool | None = None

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

    def as_chat(self) -> ChatBody:
        form = self.text.format.model_dump() if self.text and self.text.format else None
        wants_scores = "message.output_text.logprobs" in (self.include or ())
        fields = {
            "messages": self._messages(),
            "max_completion_tokens": self.max_output_tokens,
            "tools": list(map(_chat_tool, self.tools or ())),
            "tool_choice": self._chat_choice(),
            "response_format": form and {"type": form["type"], "json_schema": form},
            "reasoning_effort": self.reasoning and self.reasoning.effort,
            "logprobs": wants_scores or bool(self.top_logprobs),
            "top_logprobs": self.top_logprobs,
        }
        return as_chat(self.model_extra, fields)

    def _chat_choice(self) -> Json | str | None:
        choice = self.tool_choice
        if not isinstance(choice, Choice):
            return choice
        if choice.type == "function":
            return {"type": "function", "function": {"name": choice.name}}
        allowed = {"mode": choice.mode, "tools": list(map(_chat_tool, choice.tools))}
        return {"type": "allowed_tools", "allowed_tools": allowed}

    def _messages(self) -> list[Json]:
        chat = Transcript()
        chat.say("system", self.instructions or "")
        if isinstance(self.input, str):
            chat.say("user", self.input)
        else:
            for index, item in enumerate(self.input):
                _add_item(chat, item, f"input.{index}")
        if not chat.messages:
            raise RequestError("input: There is no message.", "input")
        return chat.messages


def _flattened(tool: Any) -> list[Any]:
    """To the model, a function in a namespace is `namespace.name`."""
    match tool:
        case {"type": "namespace", "name": str(space), "tools": list(inner)}:
            functions = (each for each in inner if isinstance(each, dict))
            return [f | {"name": f"{space}.{f.get('name')}", "namespace": space} for f in functions]
    return [tool]


def _chat_tool(tool: FunctionTool) -> Json:
    return {"type": "function", "function": tool.model_dump()}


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
async def respond(body: ResponseBody, http: HttpRequest) -> Reply:
    return response_reply(body.backend(http), body, body.lane(http))


def response_reply(backend: Backend, body: ResponseBody, lane: Lane) -> Reply:
    chat, choice = body.as_chat(), body.tool_choice or "auto"
    form = (body.text and body.text.format) or Format()
    settings = {
        "instructions": body.instructions,
        "max_output_tokens": body.max_output_tokens,
        "metadata": body.metadata or {},
        "parallel_tool_calls": chat.parallel_tool_calls is not False,
        "temperature": chat.temperature,
        "top_p": chat.top_p,
        "text": {"format": form.model_dump()},
        "tools": [tool.model_dump() for tool in body.tools or ()],
        "tool_choice": choice if isinstance(choice, str) else choice.model_dump(exclude_unset=True),
    }
    spaces = {tool.name: tool.namespace for tool in body.tools or () if tool.namespace}
    return ResponseReply(backend, chat_request(chat, lane), settings, spaces, stream=body.stream)
