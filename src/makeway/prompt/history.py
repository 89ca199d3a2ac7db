"""Reshape a conversation, so that a template shows all of it, each part in its place."""

from itertools import count, groupby, takewhile

from makeway.prompt.template import Messages
from makeway.prompt.traits import Traits
from makeway.protocol import Json
from makeway.structure.instruction import with_system_text
from makeway.structure.syntax import to_json
from makeway.structure.tools.families import GENERIC
from makeway.structure.tools.format import ToolFormat

Shown = list[Json] | None

_EXPLANATION = """You can use these tools:
{tools}

To use one, write this, and you will get its result:
{example}
If no tool is needed, or you have its result, answer in plain words."""
_EXAMPLE = {"name": "the tool's name", "arguments": {"an argument": "its value"}}


def adapted(traits: Traits, messages: Messages, tools: Shown) -> tuple[Messages, Shown]:
    """Return the messages and the tools in a form that the template shows in full.

    The texts must be masked already, since the markup that this adds must become control tokens.
    """
    form = traits.tool_format
    if tools or any(m["role"] == "tool" or "tool_calls" in m for m in messages):
        messages = _with_calls_shown(traits, _with_ids_and_names(messages, form))
    if tools and not traits.shows_tools:
        messages, tools = _with_explanation(messages, tools, form), None
    messages = _with_system_shown(traits, messages)
    return [_with_thought(traits, message) for message in messages], tools


def in_generic_format(messages: Messages, tools: Shown) -> Messages:
    """Return the messages with tools, calls and results as text, for a template without tools."""
    plain = _with_results_as_text([_with_calls_as_text(each, GENERIC) for each in messages])
    return _with_explanation(plain, tools, GENERIC) if tools else plain


def with_alternating_roles(messages: Messages) -> Messages:
    """Join each user message to a user message or a tool result that directly precedes it.

    Agents send such histories, and some templates refuse them.
    """
    runs: list[Messages] = []
    for message in messages:
        if message["role"] == "user" and runs and runs[-1][0]["role"] in ("user", "tool"):
            runs[-1].append(message)
        else:
            runs.append([message])
    return [_joined(run) for run in runs]


def _joined(run: Messages) -> Json:
    texts = (message["content"] for message in run)
    return run[0] | {"content": "\n\n".join(texts)} if len(run) > 1 else run[0]


def _with_system_shown(traits: Traits, messages: Messages) -> Messages:
    if not traits.shows_developer:
        messages = [m | {"role": "system"} if m["role"] == "developer" else m for m in messages]
    opening = list(takewhile(_instructs, messages))
    rest = messages[len(opening) :]
    if not traits.shows_later_system:
        opening = [_joined(opening)] if opening else []
        rest = [message | {"role": "user"} if _instructs(message) else message for message in rest]
    has_results = any(message["role"] == "tool" for message in rest)
    if opening and not (
        traits.shows_system and (not has_results or traits.shows_system_with_results)
    ):
        first = rest[:1] if rest and rest[0]["role"] == "user" else []
        return [_joined(opening + first) | {"role": "user"}, *rest[len(first) :]]
    return opening + rest


def _instructs(message: Json) -> bool:
    return message["role"] in ("system", "developer")


def _with_thought(traits: Traits, message: Json) -> Json:
    if message["role"] != "assistant":
        return message
    if "reasoning_content" not in message:
        return message | {"reasoning_content": ""} if traits.needs_thoughts else message
    # gpt-oss refuses a call that has both text and a thought.
    if traits.thought_key == "thinking" and message["content"] and "tool_calls" in message:
        return message
    return message | {traits.thought_key: message["reasoning_content"]}


def _with_ids_and_names(messages: Messages, form: ToolFormat) -> Messages:
    known: dict[str, Json] = {}
    numbers, changed = count(), []
    for message in messages:
        calls = []
        for call in message.get("tool_calls", ()):
            name, given_id = call["function"]["name"], call["id"]
            calls.append(
                call | {"id": form.past_id(given_id, name, next(numbers))} if form.past_id else call
            )
            known[given_id] = {"tool_call_id": calls[-1]["id"], "name": name}
        if message["role"] == "tool":
            given_id = message.get("tool_call_id", "")
            unknown = {"tool_call_id": form.past_id(given_id, "", 0) if form.past_id else given_id}
            message = message | known.get(given_id, unknown)
        changed.append(message | {"tool_calls": calls} if calls else message)
    return changed


def _with_calls_shown(traits: Traits, messages: Messages) -> Messages:
    shape = traits.call_shape
    if not traits.shows_parallel_calls:
        messages = _one_call_at_a_time(messages)
    shown = []
    for message in messages:
        if "tool_calls" in message and shape is None:
            message = _with_calls_as_text(message, traits.tool_format)
        elif "tool_calls" in message and shape and shape.arguments_as_text:
            calls = [
                call | {"function": _as_text(call["function"])} for call in message["tool_calls"]
            ]
            # A template that wants no content would show the text in the calls' place.
            content = None if shape.no_content is None else message["content"]
            message = message | {"tool_calls": calls, "content": content}
        shown.append(message)
    return shown if traits.shows_results else _with_results_as_text(shown)


def _as_text(function: Json) -> Json:
    return function | {"arguments": to_json(function["arguments"])}


def _one_call_at_a_time(messages: Messages) -> Messages:
    """Split parallel calls into one message for each call, followed by the call's result.

    A history may come from another model, which could call several tools at once.
    """
    split: Messages = []
    waiting: dict[str, Json] = {}
    for message in messages:
        if message["role"] == "tool":
            split += filter(None, [waiting.pop(message["tool_call_id"], None), message])
            continue
        split += waiting.values()
        waiting = {}
        first, *others = message.get("tool_calls") or [None]
        split.append(message | {"tool_calls": [first]} if first else message)
        for number, call in enumerate(others):
            key = str(number) if call["id"] in waiting else call["id"]
            waiting[key] = {"role": "assistant", "content": "", "tool_calls": [call]}
    return [*split, *waiting.values()]


def _with_calls_as_text(message: Json, form: ToolFormat) -> Json:
    if "tool_calls" not in message:
        return message
    calls = form.write([call["function"] for call in message["tool_calls"]])
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    return rest | {"content": "\n".join(filter(None, [message["content"], calls]))}


def _with_results_as_text(messages: Messages) -> Messages:
    plain: Messages = []
    for are_results, group in groupby(messages, lambda message: message["role"] == "tool"):
        if are_results:
            results = (f"<tool_response>\n{m['content']}\n</tool_response>" for m in group)
            plain.append({"role": "user", "content": "\n".join(results)})
        else:
            plain += group
    return plain


def _with_explanation(messages: Messages, tools: list[Json], form: ToolFormat) -> Messages:
    listing = "\n".join(to_json(tool["function"]) for tool in tools)
    text = _EXPLANATION.format(tools=listing, example=form.write([_EXAMPLE]))
    return with_system_text(messages, text)
