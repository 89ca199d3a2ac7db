"""The markers that models put around their reasoning, and how to switch reasoning on or off."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Style:
    opening: str
    closing: str
    gap: str = ""
    """What stands between the closing and the answer."""
    straight_to_answer: str | None = None
    """Where a turn must begin with either this or the opening."""


_FINAL = "<|channel|>final<|message|>"
_STYLES = {
    # By what gives each away in a template.
    "</think>": Style("<think>", "</think>", "\n\n"),
    "[/THINK]": Style("[THINK]", "[/THINK]"),
    "<channel|>": Style("<|channel>thought", "<channel|>"),
    _FINAL: Style(
        "<|channel|>analysis<|message|>", "<|end|>", f"<|start|>assistant{_FINAL}", _FINAL
    ),
}


@dataclass(frozen=True)
class Thinking:
    style: Style
    begun: bool
    """The prompt ends within the thinking. Otherwise the model may begin it, or not."""


def style_of(template: str) -> Style | None:
    return next((style for sign, style in _STYLES.items() if sign in template), None)


def settle(style: Style | None, prompt: str, *, wanted: bool) -> tuple[str, Thinking | None]:
    """The prompt, and whether thinking may follow. Not every template has a switch for that."""
    if style is None or prompt.rstrip().endswith(style.closing):
        return prompt, None
    if style.straight_to_answer:
        prompt += style.opening if wanted else style.straight_to_answer
    begun = prompt.rstrip().endswith(style.opening)
    if wanted:
        return prompt, Thinking(style, begun)
    return (prompt + style.closing + style.gap if begun else prompt), None
