"""Describe the markup around a model's reasoning and answer, and switch thinking on or off.

A model's turn is a thought, then an answer or tool calls. Some models give each part a header.
"""

import re
from dataclasses import dataclass
from typing import Literal

from makeway.structure.markup import SPACE, WORD, as_regex, as_text, either, optional


@dataclass(frozen=True)
class Style:
    """The markup of one family of models.

    `opening` and `closing` enclose a thought. `opening` and `answer_start` are patterns of the
    `markup` module, and the other markers are plain text.
    """

    name: str
    opening: str = ""
    closing: str = ""
    gap: str = ""
    """The text that follows `closing` where makeway closes a thought itself."""
    answer_start: str = ""
    answer_end: str = ""
    bridge: str = ""
    """The text between two parts that have headers."""
    ending: str = ""
    """The text after the last part."""
    has_headers: bool = False
    """Whether an answer must begin with `answer_start`."""
    efforts: tuple[str, ...] = ()
    """The reasoning efforts that the model knows, where its template would take any."""
    vllm_parser: str | None = None

    @property
    def markup(self) -> str:
        """Return a text that holds every control token that the parser must see."""
        parts = self.answer_start, self.answer_end, self.bridge, self.ending
        return "".join([self.opening, self.closing, *parts])


def _with_headers(
    name: str, thought: tuple[str, str], answer: tuple[str, str], **more: str
) -> Style:
    bridge, ending, parser = more.get("bridge", ""), more.get("ending", ""), more.get("vllm_parser")
    return Style(name, *thought, "", *answer, bridge, ending, True, vllm_parser=parser)


PLAIN = Style("none")
_CONTENT_TYPE = optional(f"{SPACE}{optional('<|constrain|>')}{SPACE}{WORD}")
_COMMAND_THOUGHT = "<|START_THINKING|>", "<|END_THINKING|>"
_STYLES = {
    # Each key is a text that reveals the style in a template or its output. The first match wins.
    "<|channel|>final": Style(
        "Harmony",
        "<|channel|>analysis<|message|>",
        "<|end|>",
        answer_start=f"<|channel|>{either(f'final{_CONTENT_TYPE}', 'commentary')}<|message|>",
        answer_end="<|end|>",
        bridge="<|start|>assistant",
        has_headers=True,
        efforts=("low", "medium", "high"),
        vllm_parser="openai_gptoss",
    ),
    " to=self<|message|>": _with_headers(
        "Muse",
        (" to=self<|message|>", "<|eom|>"),
        (f"{either(' to=user', '')}<|message|>", "<|eom|>"),
        bridge="<|start|>assistant",
        vllm_parser="muse_glimmer",
    ),
    "<|begin|>assistant<|content|>": _with_headers(
        "Solar", ("<|think|>", "<|end|>"), ("<|content|>", "<|end|>"), bridge="<|begin|>assistant"
    ),
    "<|open|>response<|sep|>": _with_headers(
        "Kimi K3",
        ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
        ("<|open|>response<|sep|>", "<|close|>response<|sep|>"),
        ending="<|close|>message<|sep|>",
        vllm_parser="kimi_k3",
    ),
    "<|content_thinking|>": _with_headers(
        "Inkling",
        ("<|content_thinking|>", "<|end_message|>"),
        ("<|content_text|>", "<|end_message|>"),
        bridge="<|message_model|>",
        vllm_parser="inkling",
    ),
    "<|START_RESPONSE|>": _with_headers(
        "Command", _COMMAND_THOUGHT, ("<|START_RESPONSE|>", "<|END_RESPONSE|>")
    ),
    "<|START_TEXT|>": _with_headers(
        "Command", _COMMAND_THOUGHT, ("<|START_TEXT|>", "<|END_TEXT|>")
    ),
    ">>>all\n": _with_headers("none", ("", ""), ("all\n", ">>>")),
    "</mm:think>": Style("<mm:think>", "<mm:think>", "</mm:think>", vllm_parser="minimax_m3"),
    "[BEGIN FINAL RESPONSE]": Style(
        "Apriel",
        "Here are my reasoning steps:",
        "[BEGIN FINAL RESPONSE]",
        "\n",
        answer_end="[END FINAL RESPONSE]",
    ),
    "<response></response>": Style(
        "<think>", "<think>", "</think>", answer_start="<response>", answer_end="</response>"
    ),
    "</seed:think>": Style("<seed:think>", "<seed:think>", "</seed:think>", vllm_parser="seed_oss"),
    **{
        f"</{tag}>": Style(f"<{tag}>", f"<{tag}>", f"</{tag}>")
        for tag in (
            "think:opensource",
            "ifm|think",
            "ifm|think_fast",
            "ifm|think_faster",
        )
    },
    "<|inner_prefix|>": Style("Apertus", "<|inner_prefix|>", "<|inner_suffix|>"),
    "<channel|>": Style("Gemma 4", "<|channel>thought", "<channel|>", vllm_parser="gemma4"),
    "[/THINK]": Style("[THINK]", "[THINK]", "[/THINK]"),
    "</think>": Style("<think>", "<think>", "</think>", "\n\n"),
}


@dataclass(frozen=True)
class Turn:
    """The state in which the model's output continues from the prompt."""

    style: Style = PLAIN
    may_think: bool = False
    position: Literal["start", "thought", "answer"] = "start"
    is_continued: bool = False
    """Whether the prompt ends in the middle of the model's text."""


def styles_in(text: str) -> list[Style]:
    return [style for sign, style in _STYLES.items() if sign in text] or [PLAIN]


def settle(styles: list[Style], prompt: str, *, thinks: bool, calls: bool) -> tuple[str, Turn]:
    """Return the prompt and its `Turn`, after closing an open thought unless `thinks` is set.

    Not every template has a switch for thinking. `calls` says whether the model may call tools.
    """
    style = next((each for each in styles if _ends_with(prompt, each.opening)), styles[0])
    if _ends_with(prompt, style.opening):
        if thinks:
            return prompt, Turn(style, may_think=True, position="thought")
        prompt += style.closing + style.gap + style.bridge
    if style.has_headers and _ends_with(prompt, as_text(style.answer_start)):
        return prompt, Turn(style, position="answer")
    # Where one token closes every kind of part, only its opening shows that it was a thought.
    closed = (style.opening if style.bridge else "") + SPACE + style.closing + style.bridge
    may_think = thinks and bool(style.opening) and not _ends_with(prompt, closed)
    if style.has_headers and not (may_think or calls):
        bridge = "" if _ends_with(prompt, style.bridge) else style.bridge
        return prompt + bridge + as_text(style.answer_start), Turn(style, position="answer")
    return prompt, Turn(style, may_think)


def thought_closing(style: Style, *, calls: bool) -> str:
    """Return the text that ends a thought early. Its header leaves no room for another thought."""
    header = as_text(style.answer_start) if style.has_headers and not calls else ""
    return style.closing + style.gap + style.bridge + header


def continued(prompt: str, turn: Turn, thought: str, answer: str) -> tuple[str, Turn]:
    """Append the beginning of a turn that the model is to continue, and return the new `Turn`.

    The thought may also be spelled out within `answer`.
    """
    style, opening = turn.style, as_text(turn.style.opening)
    if opening and answer.lstrip().startswith(opening):
        thought, closed, answer = answer.lstrip().removeprefix(opening).partition(style.closing)
    else:
        closed = style.closing if answer else ""
        if thought and closed:
            answer = style.gap + answer
    if turn.may_think:
        if turn.position != "thought":
            prompt += opening
        prompt += thought
        if not closed:
            return prompt, Turn(style, may_think=True, position="thought", is_continued=True)
        prompt += closed + style.bridge
    header = "" if turn.position == "answer" else as_text(style.answer_start)
    return prompt + header + answer, Turn(style, position="answer", is_continued=True)


def _ends_with(prompt: str, pattern: str) -> bool:
    return bool(pattern and re.search(rf"{as_regex(pattern)}\s*\Z", prompt[-200:]))
