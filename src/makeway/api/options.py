"""Check the keywords of the Python API, and turn them and a prompt into a request.

An unknown keyword is an error, and is never ignored.
"""

import os
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Annotated, Any, TypedDict, cast, get_args

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from makeway.backends.factory import open_backend
from makeway.errors import ModelError, RequestError
from makeway.models.starter import model_or_starter
from makeway.protocol import ReasoningEffort
from makeway.protocol.answer import Answer
from makeway.protocol.backend import Backend, ModelInfo
from makeway.protocol.constraint import Constraint, ConstraintFields, Schema
from makeway.protocol.conversation import Conversation, Function, Message, Tools
from makeway.protocol.image import Image
from makeway.protocol.request import MAX_TOP_LOGPROBS, Lane, Request, Sampling
from makeway.protocol.settings import EngineSettings
from makeway.protocol.tool_choice import Mode, named_tool, offered_tools
from makeway.protocol.validation import describe, validated

RETRY_SECONDS = 0.05

ModelArgument = str | os.PathLike[str] | None
Prompt = str | Sequence[Mapping[str, Any]]
BatchItem = Prompt | Mapping[str, Any]
"""A prompt, or a mapping with a `prompt` and options that apply to this prompt alone."""


class Options(TypedDict, total=False):
    raw: bool
    system: str | None
    priority: Lane
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    min_p: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    repetition_penalty: float | None
    logit_bias: Mapping[int, float] | None
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool | None
    timeout: float | None
    logprobs: int | None
    schema: Schema | type[BaseModel] | None
    regex: str | None
    choice: Sequence[str] | None
    grammar: str | None
    format_instruction: bool
    reasoning_effort: ReasoningEffort | None
    chat_template_kwargs: Mapping[str, Any] | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str
    images: Sequence[Any] | None
    lora: str | None


class _Messages(BaseModel):
    messages: list[Message]


def _function_of(tool: Any) -> Any:
    """Return a tool's function, whether the tool is bare, or in OpenAI's or Anthropic's shape."""
    if isinstance(tool, Mapping) and "input_schema" in tool:
        return {**tool, "parameters": tool["input_schema"]}
    return tool.get("function", tool) if isinstance(tool, Mapping) else tool


def _name_of(choice: Any) -> Any:
    return _function_of(choice).get("name") if isinstance(choice, Mapping) else choice


@dataclass(frozen=True)
class ToolCall:
    """A call of a tool that the model asks for, with the function's name and parsed arguments.

    To continue the conversation, add `{"role": "assistant", "tool_calls": result.tool_calls}`, and
    then a message with the role "tool" whose `tool_call_id` is this call's `id`.
    """

    id: str
    name: str
    arguments: dict[str, Any]


def _with_plain_calls(message: Any) -> Any:
    """Turn a message's `ToolCall` objects into dicts, so that a result's calls can be sent back."""
    if not (isinstance(message, Mapping) and isinstance(message.get("tool_calls"), list)):
        return message
    calls = [
        {"id": call.id, "function": asdict(call)} if isinstance(call, ToolCall) else call
        for call in message["tool_calls"]
    ]
    return {**message, "tool_calls": calls}


class CallOptions(Sampling, ConstraintFields):
    """The validated options of one call, which turn each prompt into a request."""

    raw: bool = False
    system: str | None = None
    priority: Lane
    logprobs: int | None = Field(None, ge=0, le=MAX_TOP_LOGPROBS)
    shape: Any = Field(None, alias="schema")
    reasoning_effort: ReasoningEffort | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    tools: list[Annotated[Function, BeforeValidator(_function_of)]] | None = None
    tool_choice: Annotated[str, BeforeValidator(_name_of)] = "auto"
    images: list[Any] | None = None
    lora: str | None = None

    @staticmethod
    def of(options: Options, lane: Lane) -> "CallOptions":
        """Validate a call's keywords. `lane` is the default priority."""
        call = validated(CallOptions, {"priority": lane, **options})
        if call.raw and call.system is not None:
            raise RequestError("A raw prompt has no system message. Leave one out.", "system")
        if call.raw and call.offered:
            raise RequestError("A raw prompt can't show tools. Leave one out.", "tools")
        if call.raw and call.images:
            raise RequestError("A raw prompt can't show images. Leave one out.", "images")
        _ = call.offered, call.pictures  # Reading these properties validates the tools and images.
        return call

    @cached_property
    def pictures(self) -> list[Image]:
        if not self.images:
            return []
        from makeway.prompt.image_files import as_image  # Pillow is slow to import.

        return list(map(as_image, self.images))

    @cached_property
    def form(self) -> Constraint | None:
        if isinstance(self.shape, type) and issubclass(self.shape, BaseModel):
            return self.constraint(self.shape.model_json_schema())
        if not isinstance(self.shape, dict | None):
            kind = type(self.shape).__name__
            raise RequestError(f"A schema is a dict or a pydantic model, not {kind}.", "schema")
        return self.constraint(self.shape)

    @cached_property
    def offered(self) -> Tools | None:
        functions, choice = self.tools or [], self.tool_choice
        if choice in get_args(Mode):
            return offered_tools(functions, cast(Mode, choice), None, parallel=True)
        return named_tool(functions, choice)

    def data(self, answer: Answer) -> Any:
        """Return the answer's parsed JSON, or an instance of the caller's pydantic model."""
        if not (isinstance(self.shape, type) and answer.has_data(self.form)):
            return answer.data(self.form)
        try:
            return self.shape.model_validate_json(answer.text)  # type: ignore[attr-defined]
        except ValidationError as error:  # A JSON schema can't express pydantic's validators.
            reason = describe(error.errors())
            raise ModelError(f"The answer is no valid {self.shape.__name__}: {reason}") from None

    @cached_property
    def sampling(self) -> Sampling:
        return self.over(Sampling())

    def request(self, prompt: Prompt, *, streamed: bool = True) -> Request:
        return Request(
            self._prompt(prompt),
            self.sampling,
            self.priority,
            self.logprobs,
            constraint=self.form,
            streamed=streamed,
            adapter=self.lora,
        )

    def _prompt(self, prompt: object) -> str | Conversation:
        if not isinstance(prompt, str if self.raw else str | list | tuple):
            kinds = "a string when raw" if self.raw else "a string or a list of messages"
            raise RequestError(f"A prompt is {kinds}, not {type(prompt).__name__}.", "prompt")
        if not prompt:
            raise RequestError("The prompt is empty.", "prompt")
        if self.raw:
            return str(prompt)
        system = [] if self.system is None else [{"role": "system", "content": self.system}]
        turns = (
            prompt if isinstance(prompt, list | tuple) else [{"role": "user", "content": prompt}]
        )
        messages = validated(
            _Messages, {"messages": [*system, *map(_with_plain_calls, turns)]}
        ).messages
        if self.pictures:
            _add_to_question(messages, self.pictures)
        return Conversation(
            messages, self.chat_template_kwargs or {}, self.offered, self.reasoning_effort
        )


def _add_to_question(messages: list[Message], images: list[Image]) -> None:
    """Put the images into the last user message.

    They go before its text, so that other questions about the same images reuse their KV cells.
    """
    question = next((message for message in reversed(messages) if message.role == "user"), None)
    if question is None:
        raise RequestError("images go with a user's message, and there is none.", "images")
    question.parts = [*images, *(question.parts or [question.content or ""])]


def to_tokenize(prompt: Prompt, options: Options) -> Request:
    """Return the request for `tokenize`. A string is raw text, unless any option is given."""
    plain: Options = {"raw": isinstance(prompt, str) and not options}
    call = CallOptions.of(plain | options, "interactive")
    return Request("") if call.raw and prompt == "" else call.request(prompt)


def say(message: str) -> None:
    print(message, file=sys.stderr)


def check_many(prompts: Iterable[BatchItem]) -> Iterable[BatchItem]:
    if isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable):
        kind = type(prompts).__name__
        raise RequestError(f"generate_batch takes many prompts, not one {kind}.", "prompts")
    refuse_table(prompts, "prompts")
    return prompts


def refuse_table(given: object, param: str) -> None:
    """Refuse a whole table, because iterating over one gives its columns and not its rows."""
    if isinstance(given, Mapping) or hasattr(type(given), "columns"):
        kind = type(given).__name__
        raise RequestError(f'A {kind} is a whole table. Give one column, as in df["text"].', param)


def batch_window(model: ModelInfo) -> int:
    """Return how many requests to keep in flight: enough to fill the engine but not its queue."""
    return 4 * model.max_seqs


def engine_settings(given: Mapping[str, Any]) -> EngineSettings:
    """Check an engine's keywords. A draft model may be given as a path, like any model."""
    if isinstance(draft := given.get("draft"), os.PathLike):
        given = {**given, "draft": os.path.abspath(draft)}
    return validated(EngineSettings, given)


def open_model(
    engine: object, model: ModelArgument, settings: EngineSettings
) -> tuple[Backend, Callable[[], object]]:
    """Return the back end, and the function that closes it. Dropping `engine` closes it too."""
    name = model_or_starter(model, attached=bool(settings.backend_url))
    stack = ExitStack()
    backend = stack.enter_context(open_backend(name.label, name, settings))
    return backend, weakref.finalize(engine, stack.close)
