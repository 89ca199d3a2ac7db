"""Write the grammar of an answer in which every value is a run of the text, or null.

llguidance builds a suffix automaton of the text's atoms, in time linear in the text. Where only one
continuation is left, as within a word, the engine writes the tokens without asking the model.
"""

import json

from makeway.extraction.fields import Field
from makeway.extraction.runs import Runs
from makeway.structure.lark import quoted

LONGEST_QUOTE = 600
"""The most characters of a string's quote."""
LONGEST_SUPPORT = 200
"""The most characters of the quote that supports a label."""
_LONGEST_OF_A_NUMBER_OR_DATE = 80
_FEWEST_ITEMS_ALLOWED = 4


def answer_grammar(fields: list[Field], runs: Runs) -> str:
    rules = _Rules(most_items=max(_FEWEST_ITEMS_ALLOWED, len(runs.atoms) - runs.atoms.count(" ")))
    start = rules.members(fields)
    escaped = [json.dumps(atom, ensure_ascii=False)[1:-1] for atom in runs.atoms]
    quotes = (
        rf'QUOTE{longest}: "\"" (RUN & /[^ ]((?s:.){{0,{longest - 2}}}[^ ])?/) "\""'
        for longest in sorted(rules.lengths)
    )
    run = f"RUN: %regex {json.dumps({'substring_chunks': escaped})}"
    return "\n".join([f"start: {start}", *rules.items, *quotes, run])


class _Rules:
    def __init__(self, most_items: int) -> None:
        """`most_items` limits a list's values. Beyond that, a model must be repeating itself."""
        self._most_items = most_items
        self.lengths: set[int] = set()
        self.items: list[str] = []

    def members(self, fields: list[Field]) -> str:
        keys = (
            f"{',' if index else '{'}{serialized(field.name)}: "
            for index, field in enumerate(fields)
        )
        pairs = (
            f"{quoted(key)} {self._value(field)}" for key, field in zip(keys, fields, strict=True)
        )
        return f'{" ".join(pairs)} "}}"'

    def _value(self, field: Field) -> str:
        if field.kind == "list":
            return self._list(field)
        if field.kind == "label" and not field.labels:
            return '"null"'
        return f'({self._stated(field)} | "null")' if field.may_be_null else self._stated(field)

    def _stated(self, field: Field) -> str:
        if field.kind == "object":
            return self.members(field.parts)
        if field.kind == "label":
            labels = " | ".join(quoted(serialized(label)) for label in field.labels)
            before, between = quoted('{"value": '), quoted(',"quote": ')
            return f'{before} ({labels}) {between} {self._quote(LONGEST_SUPPORT)} "}}"'
        return self._quote(_LONGEST_OF_A_NUMBER_OR_DATE if field.is_converted else LONGEST_QUOTE)

    def _quote(self, longest: int) -> str:
        self.lengths.add(longest)
        return f"QUOTE{longest}"

    def _list(self, field: Field) -> str:
        (item,) = field.parts
        body = self._value(item)
        name = f"item{len(self.items)}"
        self.items.append(f"{name}: {body}")
        most = len(item.labels) or max(2, self._most_items // max(1, len(item.parts)))
        most = max(1, min(most, field.rules.get("maxItems", most)))
        further = f'("," {name}){{0,{most - 1}}}' if most > 1 else ""
        return f'"[" ({name} {further})? "]"'


def serialized(answer: object) -> str:
    """Return JSON exactly as the grammar writes it. A space after a comma would cost a token."""
    return json.dumps(answer, ensure_ascii=False, separators=(",", ": "))
