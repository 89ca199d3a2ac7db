"""Translate our requests into the bodies of vLLM's HTTP API.

As on the local engine, users' text never becomes a control token.
"""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from makeway.backends.vllm.marks import MARK
from makeway.backends.vllm.thinking_budget import BUDGET_FIELD
from makeway.errors import RequestError
from makeway.prompt.chat import instructed_messages, shown_tools, thinking_switches
from makeway.prompt.history import in_generic_format
from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo, check_request
from makeway.protocol.constraint import Constraint
from makeway.protocol.conversation import Conversation, Tools
from makeway.protocol.request import Infill, Request, Sampling, Texts
from makeway.protocol.text import well_formed
from makeway.structure.grammar import check_constraint
from makeway.structure.instruction import instruction_for
from makeway.structure.scalars import grammar_problem
from makeway.structure.schema import compiled
from makeway.structure.tool_schemas import argument_schemas

CHAT, COMPLETIONS, EMBEDDINGS = "/v1/chat/completions", "/v1/completions", "/v1/embeddings"

_PRIORITIES = {"interactive": 0, "batch": 10}
_TOKENS_IN_A_CHUNK = 16
"""An answer that nobody streams comes in chunks of this size, since each costs both servers time.
"""
_LIKE_A_CONTROL = re.compile(
    r"<[|｜][^<>\s]{1,60}>|<[^<>\s]{1,60}\|>|</?(?:s|[be]os|pad|unk|\w{1,30}_\w{1,30})>"
    r"|\[/?[A-Z_]{3,30}\]"
)
_MOST_LOOKUPS = 256
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Translator:
    def __init__(self, model: str, info: ModelInfo, tokenize: Callable[[Json], list[int]]) -> None:
        self._model, self._info, self._tokenize = model, info, tokenize
        self._is_token = lru_cache(4096)(self._ask_if_token)
        self._template_shows_tools = cache(self._ask_about_tools)

    def translate(self, request: Request) -> tuple[str, Json]:
        """Return the route and the body for a request."""
        prompt = request.prompt
        body: Json = {"priority": _PRIORITIES[request.lane], "model": self._model}
        body |= {"cache_salt": request.cache_salt} if request.cache_salt else {}
        check_request(request, self._info)
        if isinstance(prompt, Texts):
            body |= {"input": prompt.texts, "encoding_format": "base64"}
            return EMBEDDINGS, body | ({"truncate_prompt_tokens": -1} if prompt.truncate else {})
        body |= self.prompt(request) | _sampling(request.sampling, self._info.ctx)
        body |= _constraint(request.constraint)
        body["stream"] = True
        body["stream_options"] = {"include_usage": True, "continuous_usage_stats": True}
        if not request.streamed:
            body["stream_interval"] = _TOKENS_IN_A_CHUNK
        if not isinstance(prompt, Conversation):
            # Without `max_tokens`, vLLM would stop after 16 tokens.
            scores = {"echo": request.echo, "logprobs": request.logprobs}
            return COMPLETIONS, {"max_tokens": None} | body | scores
        if request.logprobs is not None:
            body |= {"logprobs": True, "top_logprobs": request.logprobs}
        if prompt.reasoning_effort not in (None, "none"):
            body["reasoning_effort"] = prompt.reasoning_effort
        if prompt.thinking_budget is not None:
            body[BUDGET_FIELD] = min(prompt.thinking_budget, self._info.ctx)
        return CHAT, body | (_tool_choice(prompt.tools) if prompt.tools else {})

    def prompt(self, request: Request) -> Json:
        """Return the fields of the body that determine the prompt's tokens."""
        prompt = request.prompt
        if isinstance(prompt, Texts) or not prompt:
            raise RequestError("The prompt is empty.", "prompt")
        if isinstance(prompt, Infill):
            raise RequestError("Filling in the middle needs the local engine, not vLLM.", "suffix")
        check_constraint(request.constraint)
        if isinstance(prompt, Conversation):
            return self._conversation(prompt, request.constraint)
        if isinstance(prompt, str) and (instruction := instruction_for(request.constraint)):
            prompt = f"{self._masked(instruction)}\n\n{prompt}"
        return {"prompt": prompt}

    def _conversation(self, chat: Conversation, constraint: Constraint | None) -> Json:
        continues = chat.continues(constrained=bool(constraint))
        if continues and not chat.messages[-1].content:  # An empty answer is a new turn.
            chat, continues = replace(chat, messages=chat.messages[:-1]), False
        messages = instructed_messages(chat, constraint)
        # vLLM can't show a tool without allowing it.
        tools = shown_tools(chat.tools.callable) if chat.tools else None
        if (tools or any("tool_calls" in m for m in messages)) and not self._template_shows_tools():
            messages = in_generic_format(messages, tools)
        for call in (call for message in messages for call in message.get("tool_calls", ())):
            arguments = call["function"]["arguments"]
            call["function"]["arguments"] = json.dumps(arguments, ensure_ascii=False)
        variables = thinking_switches(chat) | chat.template_variables
        fields = {"messages": messages, "tools": tools, "chat_template_kwargs": variables}
        going_on = {"continue_final_message": True, "add_generation_prompt": False}
        masked = {name: self._masked(value) for name, value in fields.items() if value}
        return masked | (going_on if continues else {})

    def _masked(self, value: Any) -> Any:
        """Put an invisible mark into each spelling that vLLM would read as a control token."""
        text = json.dumps(value, ensure_ascii=False)
        found = list(dict.fromkeys(_LIKE_A_CONTROL.findall(text)))
        controls = {*filter(self._is_token, found[:_MOST_LOOKUPS]), *found[_MOST_LOOKUPS:]}
        if not controls:
            return value

        def broken(match: re.Match[str]) -> str:
            spelling = match[0]
            return spelling[0] + MARK + spelling[1:] if spelling in controls else spelling

        return json.loads(_LIKE_A_CONTROL.sub(broken, text))

    def _ask_if_token(self, spelling: str) -> bool:
        return len(self._tokenize({"prompt": spelling, "add_special_tokens": False})) == 1

    def _ask_about_tools(self) -> bool:
        chat = {"messages": [{"role": "user", "content": "Hi"}]}
        tools = {"tools": [{"type": "function", "function": {"name": "wave"}}]}
        try:
            return self._tokenize(chat) != self._tokenize(chat | tools)
        except RequestError:
            return True


def encoded(body: Json) -> bytes:
    try:
        return well_formed(json.dumps(body, ensure_ascii=False)).encode()
    except TypeError as error:
        raise RequestError(f"The request can't be sent to vLLM: {error}.") from None


def _sampling(sampling: Sampling, ctx: int) -> Json:
    fields = {name: getattr(sampling, name) for name in Sampling.model_fields if name != "timeout"}
    if sampling.top_p == 0:  # vLLM refuses 0, which means only the likeliest token.
        fields |= {"top_p": None, "top_k": 1}
    if sampling.seed is not None:
        fields["seed"] = (sampling.seed + 2**63) % 2**64 - 2**63
    if (sampling.max_tokens or 0) >= ctx:
        fields["max_tokens"] = None
    return {name: value for name, value in fields.items() if value is not None}


def _constraint(constraint: Constraint | None) -> Json:
    if constraint is None:
        return {}
    if constraint.kind != "json":
        return {"structured_outputs": {constraint.kind: constraint.value}}
    simple = compiled(constraint.value).simple
    # With `lenient`, vLLM's llguidance skips what it doesn't know. makeway validates the answer.
    style = _JSON_STYLE | ({"lenient": True} if grammar_problem(simple) else {})
    schema = {"name": "answer", "schema": simple | {"x-guidance": style}}
    return {"response_format": {"type": "json_schema", "json_schema": schema}}


def _tool_choice(tools: Tools) -> Json:
    names = list(argument_schemas(tools))  # This refuses a strict tool's faulty schema.
    choice: Json | str = "required" if tools.required else "auto"
    if tools.required and len(names) == 1 and not tools.parallel:
        choice = {"type": "function", "function": {"name": names[0]}}
    return {"tool_choice": choice, "parallel_tool_calls": tools.parallel}
