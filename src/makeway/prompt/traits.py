"""Find out what a chat template can show, and how its model writes, by rendering probes.

A template's source misleads: it may name a role or a tag, and still drop or refuse it.
"""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from makeway.errors import MakewayError
from makeway.prompt.template import ChatTemplate, Messages
from makeway.protocol import Json, ReasoningEffort
from makeway.protocol.answer import Answer
from makeway.structure.markup import as_regex
from makeway.structure.reasoning import Style, settle, styles_in
from makeway.structure.tools.families import FORMATS, GENERIC
from makeway.structure.tools.format import ToolFormat
from makeway.structure.tools.parser import CallParser

_SYSTEM = {"role": "system", "content": "Qsystem"}
_USER = {"role": "user", "content": "Quser"}
_ANSWER = {"role": "assistant", "content": "Qanswer"}
_NEXT = {"role": "user", "content": "Qnext"}
_SCHEMA = {
    "type": "object",
    "properties": {"qkey": {"type": "string", "description": "A key."}},
    "required": ["qkey"],
}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": "A tool.", "parameters": _SCHEMA},
    }
    for name in ("qfirst", "qsecond")
]
_MARKER = r"\s*(<[^<>\s]+>|\[e~\[|\[/?[A-Z_]+\])"
_THOUGHT_KEYS = ("reasoning_content", "thinking", "reasoning")
_OTHER_NAMES = {"none": ["none", "no_think"]}


@dataclass(frozen=True)
class CallShape:
    """The form in which a template wants a past tool call."""

    arguments_as_text: bool = False
    no_content: str | None = ""


class Traits:
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._efforts: dict[str, str | None] = {}

    @cached_property
    def no_tools(self) -> list[Json] | None:
        """Return the value of `tools` that means no tools to this template.

        Some templates test for `None`, and others loop over whatever they get.
        """
        try:
            self._template.render([_USER])
        except MakewayError:
            return []
        return None

    @cached_property
    def styles(self) -> list[Style]:
        """Return the model's styles of reasoning markup, with the usual style first."""
        thought = dict.fromkeys(_THOUGHT_KEYS, "Qthought")
        rendered = self._render([_USER, _ANSWER | thought], add_generation_prompt=False)
        return styles_in(self._template.source + rendered)

    @property
    def begins_in_thought(self) -> bool:
        turn = settle(self.styles, self._render([_USER]), thinks=True, calls=False)[1]
        return turn.position == "thought"

    @cached_property
    def tool_format(self) -> ToolFormat:
        if self._own_calls:
            return self._own_calls[0]
        if "Qvalue1" in self._calls(None):
            return GENERIC
        bare, offer = self._render([_USER]), self._render([_USER], tools=_TOOLS)
        signed = (form for form in FORMATS if form.sign and form.sign in offer)
        return next((form for form in signed if str(form.sign) not in bare), GENERIC)

    @property
    def call_shape(self) -> CallShape | None:
        """Return the form in which the template wants past calls, or `None` if it shows none."""
        return self._own_calls[1] if self._own_calls else None

    @cached_property
    def shows_tools(self) -> bool:
        return self.tool_format is not GENERIC and "qsecond" in self._render([_USER], tools=_TOOLS)

    @cached_property
    def shows_results(self) -> bool:
        return self.tool_format is not GENERIC and "Qresult" in self._calls(self.call_shape)

    @cached_property
    def shows_parallel_calls(self) -> bool:
        return not self.call_shape or "Qvalue2" in self._calls(self.call_shape, count=2)

    @cached_property
    def shows_developer(self) -> bool:
        text = self._render([_SYSTEM | {"role": "developer"}, _USER])
        return "developer" in self._template.source and "Qsystem" in text

    @cached_property
    def shows_system(self) -> bool:
        return "Qsystem" in self._render([_SYSTEM, _USER])

    @cached_property
    def shows_system_with_results(self) -> bool:
        return not self.shows_results or "Qsystem" in self._calls(
            self.call_shape, opening=[_SYSTEM]
        )

    @cached_property
    def shows_later_system(self) -> bool:
        """Say whether a later system message is shown in its place, and the first is kept."""
        text = self._render([_SYSTEM, _USER, _ANSWER, _SYSTEM | {"content": "Qlater"}, _NEXT])
        return bool(re.search("Qsystem.*Qanswer.*Qlater.*Qnext", text, re.DOTALL))

    @cached_property
    def needs_thoughts(self) -> bool:
        """Say whether the template refuses an answer unless it has a thought, even if empty."""
        messages = [_USER, _ANSWER, _NEXT]
        return not self._render(messages, thought=False) and bool(self._render(messages))

    @cached_property
    def thought_key(self) -> str:
        for key in _THOUGHT_KEYS:
            last = self._render([_USER, _ANSWER | {key: "Qthought"}], add_generation_prompt=False)
            if "Qthought" in last + self._calls(self.call_shape, more={key: "Qthought"}):
                return key
        return _THOUGHT_KEYS[0]

    @cached_property
    def end_of_turn(self) -> str:
        """Return the marker after an answer, which not every GGUF file lists as an end token."""
        text, style = self._render([_USER, _ANSWER], add_generation_prompt=False), self.styles[0]
        closing = "".join(f"(?:{re.escape(part)})?+" for part in (style.answer_end, style.ending))
        return _marker_after(f"Qanswer{closing}", text)

    @cached_property
    def end_of_calls(self) -> str:
        form, ending = self.tool_format, re.escape(self.styles[0].ending)
        closing = as_regex(form.tail + form.end)
        return _marker_after(
            f"Qvalue1.{{0,40}}?{closing}(?:{ending})?+", self._calls(self.call_shape)
        )

    @cached_property
    def end_of_question(self) -> str:
        return _marker_after("Quser", self._render([_USER]))

    def effort(self, wanted: ReasoningEffort) -> str | None:
        """Return the nearest effort that the template accepts, or `None` to set no effort."""
        if wanted not in self._efforts:
            efforts, known = get_args(ReasoningEffort), self.styles[0].efforts
            # The 0.1 breaks a tie in favour of the higher effort.
            nearest = sorted(
                efforts, key=lambda effort: abs(efforts.index(effort) - efforts.index(wanted) - 0.1)
            )
            kept = [effort for effort in nearest if effort != "none" or wanted == "none"]
            names = [name for effort in kept for name in _OTHER_NAMES.get(effort, [effort])]
            tried = (name for name in names if not known or name in known)
            accepted = (name for name in tried if self._render([_USER], reasoning_effort=name))
            self._efforts[wanted] = next(accepted, None)
        return self._efforts[wanted]

    @cached_property
    def _own_calls(self) -> tuple[ToolFormat, CallShape] | None:
        for shape in (CallShape(), CallShape(True), CallShape(True, None)):
            text = self._calls(shape).partition("Quser")[2]
            if form := next((form for form in FORMATS if _reads_back(form, text)), None):
                return form, shape
        return None

    def _calls(
        self,
        shape: CallShape | None,
        count: int = 1,
        opening: Messages | None = None,
        more: Json | None = None,
    ) -> str:
        """Render a probe with `count` tool calls and their results."""
        calls, results = [], []
        for number, name in enumerate(["qfirst", "qsecond"][:count], 1):
            arguments: Any = {"qkey": f"Qvalue{number}"}
            arguments = json.dumps(arguments) if shape and shape.arguments_as_text else arguments
            function, call_id = {"name": name, "arguments": arguments}, f"qqqqqqqq{number}"
            calls.append({"id": call_id, "type": "function", "function": function})
            results.append(
                {"role": "tool", "tool_call_id": call_id, "name": name, "content": "Qresult"}
            )
        turn = {
            "role": "assistant",
            "content": shape.no_content if shape else "",
            "tool_calls": calls,
        }
        return self._render([*(opening or ()), _USER, turn | (more or {}), *results], tools=_TOOLS)

    def _render(self, messages: Messages, *, thought: bool = True, **variables: Any) -> str:
        """Render a probe, or return an empty text if the template refuses it.

        With `thought`, a refused probe is tried again with an empty thought in each answer.
        """
        extras: list[Json] = [{}, {"reasoning_content": ""}] if thought else [{}]
        for extra in extras:
            try:
                probe = [extra | m if m["role"] == "assistant" else m for m in messages]
                return self._template.render(probe, {"tools": self.no_tools} | variables)
            except MakewayError:
                continue
        return ""


def _marker_after(regex: str, text: str) -> str:
    found = re.search(regex + _MARKER, text, re.DOTALL)
    return found.groups()[-1] if found else ""


def _reads_back(form: ToolFormat, text: str) -> bool:
    """Say whether the format's parser finds the probe's call in the rendered text."""
    parser, answer = CallParser(form, {"qfirst": _SCHEMA}), Answer()
    call = re.search(
        f"{as_regex(parser.opening, 'qfirst')}.*?Qvalue1.*?{as_regex(form.tail + form.end)}",
        text,
        re.DOTALL,
    )
    for piece in parser.push(text[call.start() :]) if call else ():
        answer.add(piece)
    arguments = ["".join(each.arguments.split()) for each in answer.calls[:1]]
    return arguments == ['{"qkey":"Qvalue1"}']
