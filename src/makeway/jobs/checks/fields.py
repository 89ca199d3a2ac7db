"""Choose from a job's schema how each of its fields is compared with a truth."""

from makeway.jobs.answer_form import AnswerForm
from makeway.jobs.checks.list_tally import ListTally
from makeway.jobs.checks.tally import LabelNames, Tally
from makeway.protocol.constraint import Schema

_TYPES = frozenset({"null", "boolean", "string", "number", "array", "object"})
_TYPES_OF_VALUES = {type(None): "null", bool: "boolean", str: "string", list: "array"}
_DEEPEST = 8
"""A schema can refer to itself, so its branches are followed only so far."""


def tally_for(form: AnswerForm, name: str, *, has_truth: bool) -> Tally:
    labels = form.label_lists.get(name) or form.labels_of(name)
    types = _types(form, form.schema_of(name)) if form.schema else frozenset()
    is_optional = name in form.fields and name not in form.root.get("required", ())
    is_list = name in form.label_lists or types - {"null"} == {"array"}
    return (ListTally if is_list else Tally)(
        LabelNames(labels),
        has_truth=has_truth,
        is_closed=bool(labels),
        may_be_null=is_optional or "null" in types,
    )


def _types(form: AnswerForm, schema: Schema, depth: int = 0) -> frozenset[str]:
    """Return the JSON types that the schema's values can have. Integers count as numbers."""
    types = _TYPES
    if depth > _DEEPEST:
        return types
    if named := schema.get("type", "array" if "items" in schema else None):
        listed = named if isinstance(named, list) else [named]
        types &= {"number" if each == "integer" else each for each in listed}
    elif "properties" in schema:
        types &= {"object"}
    if "enum" in schema or "const" in schema:
        values = schema.get("enum") or [schema.get("const")]
        types &= {
            "object" if isinstance(each, dict) else _TYPES_OF_VALUES.get(type(each), "number")
            for each in values
        }
    for part in schema.get("allOf") or ():
        types &= _types(form, form.resolved(part), depth + 1)
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        types &= {t for each in branches for t in _types(form, form.resolved(each), depth + 1)}
    return types
