"""Tell the model what to extract. The words depend on the schema alone, so all rows share them.

A small model takes each mention of null as a hint to write null. So the instruction asks for null
outright only where examples show when null is right. Numbers and dates are called strings, or the
model would try to convert them itself.
"""

import json
from collections.abc import Iterator

from makeway.extraction.fields import MOMENTS, Field

_HEAD = (
    "Extract these fields from the user's text, and answer in JSON. Copy each value from the text "
    "exactly as it is written there, and copy only the value itself."
)
_BEFORE_THE_REPEATED = (
    "Extract these fields as JSON, copying exact words. Use null if not mentioned."
)
_LONGEST_REPEATED = 500
BEFORE_THE_TEXT = 'Text: "'


def instruction_for(fields: list[Field], *, has_examples: bool = False) -> str:
    head = _HEAD
    if has_examples:
        head += " If the text doesn't state a field, write null."
    return "\n".join([head, "", "Fields:", *_lines(fields, has_examples, depth=0)])


def after_the_text(fields: list[Field], *, has_examples: bool, are_shared: bool) -> str:
    """Return the question that follows the text, where it serves a small model best.

    After only a few examples, the model misses fewer values if the fields are described again. That
    costs little where all rows share their examples.
    """
    described = "\n".join(_lines(fields, has_examples, depth=0))
    if has_examples and are_shared and len(described) <= _LONGEST_REPEATED:
        return f'"\n\n{_BEFORE_THE_REPEATED}\n{described}'
    question = f'"\n\nExtract {", ".join(field.name for field in fields)}.'
    if has_examples:
        question += " Use null for any that the text does not state."
    return question


def _lines(fields: list[Field], has_examples: bool, depth: int) -> Iterator[str]:
    for field in fields:
        inner = field.parts[0] if field.kind == "list" else field
        is_plain = has_examples and field.kind not in ("label", "list", "object")
        or_null = " or null" if field.may_be_null and field.kind != "list" else ""
        kind = "" if is_plain else f" ({_kind(field)}{or_null})"
        about = field.description or inner.description or _unless_named(inner)
        line = f"{'  ' * depth}- {field.name}{kind}"
        yield f"{line}: {about}" if about else line
        yield from _lines(inner.parts, has_examples, depth + 1)


def _kind(field: Field) -> str:
    if field.kind == "list":
        return f"list of {_kind(field.parts[0])}"
    if field.kind == "label":
        labels = " or ".join(json.dumps(label, ensure_ascii=False) for label in field.labels)
        return f"a value of {labels}, with the quote that shows it"
    return "object" if field.kind == "object" else "string"


def _unless_named(field: Field) -> str:
    """Describe a field's format, unless the field's name mentions the format."""
    form = field.kind if field.kind in MOMENTS else str(field.rules.get("format", ""))
    return "" if form in field.name.casefold() else f"the {form}, in the text's own words"
