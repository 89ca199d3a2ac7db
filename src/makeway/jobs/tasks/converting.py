"""Convert the numbers and dates in a `batch` job's answer to the forms that the schema wants."""

import json
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

from makeway.extraction.fields import lenient_field_of
from makeway.extraction.instruction import instruction_for
from makeway.extraction.readings import Conventions, Reading
from makeway.extraction.runs import Span
from makeway.extraction.written import (
    Doubt,
    Freedom,
    Path,
    WrittenValues,
    has_numbers_unlike_json,
    loosened,
)
from makeway.jobs.rows import Answered
from makeway.jobs.tasks.base import Attempt
from makeway.jobs.tasks.two_passes import after_a_first_pass
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.constraint import Constraint, Schema
from makeway.protocol.conversation import Conversation
from makeway.protocol.request import Request
from makeway.structure.schema import compiled

_MOST_SPELLINGS = 200


class Converter:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._root = lenient_field_of(schema)

    @property
    def has_work(self) -> bool:
        return self._root.has_converted

    def first_freedom(self, asked: str, *, has_images: bool) -> Freedom:
        return "dates and numbers" if has_images or has_numbers_unlike_json(asked) else "dates"

    def constraint(self, strict: Constraint, freedom: Freedom) -> Constraint:
        return replace(strict, value=loosened(strict.value, freedom))

    def converted(self, result: Json, asked: str, request: Request) -> Json | Attempt | None:
        """Return the converted result, or a further attempt if a number is in doubt.

        Return `None` if the answer can't be made to fit the schema.
        """
        written = WrittenValues(asked)
        result = result | {"data": written.converted(self._root, result["data"], [])}
        result |= {"unread": written.unread} if written.unread else {}
        for path, reading in written.readings:
            _put(result, path, reading)
        is_valid = not compiled(self._schema).fault(json.dumps(result["data"]))
        if written.doubts and is_valid:
            return self._asking_again(result, written.doubts, request)
        return result if is_valid else None

    def _asking_again(self, result: Json, doubts: list[Doubt], request: Request) -> Attempt:
        """Have the model choose between its value and the text's numbers, as the text has them."""
        by_name = {_name_of(doubt.path): doubt for doubt in doubts}
        properties, fields = {}, []
        for name, doubt in by_name.items():
            written = None if doubt.written is None else str(doubt.written)
            properties[name] = {"enum": [*list(doubt.meant)[:_MOST_SPELLINGS], written]}
            fields.append(replace(doubt.field, name=name))
        schema = {"properties": properties, "required": list(properties)}
        chat, answer = request.prompt, Answer()
        assert isinstance(chat, Conversation)
        *earlier, row = chat.messages
        without_examples = [*(message for message in earlier if message.role == "system"), row]
        again = Request(
            replace(chat, messages=without_examples),
            request.sampling,
            "batch",
            constraint=Constraint("json", schema, instruction_for(fields)),
            streamed=False,
        )

        def mended() -> Json:
            changed = deepcopy(result)
            for name, spelling in (answer.data(again.constraint) or {}).items():
                if reading := by_name[name].meant.get(spelling):
                    _put(changed, by_name[name].path, reading)
            return result if compiled(self._schema).fault(json.dumps(changed["data"])) else changed

        return Attempt([again], [answer], mended)

    def settled(self, answered: Iterable[Answered], assumed: list[str]) -> Iterator[Answered]:
        """Read ambiguous dates and numbers as the other rows suggest. Say how in `assumed`."""
        conventions, unread = Conventions(), 0

        def note(_: Any, result: Json) -> None:
            for _, reading in _readings_of(result):
                conventions.note(reading)

        for position, row, result in after_a_first_pass(answered, note):
            for path, reading in _readings_of(result):
                _set(result, path, conventions.settle(reading)[0])
            unread += result.get("unread", 0)
            yield position, row, result
        assumed[:] = conventions.assumptions()
        if unread:
            assumed.append(
                f"Dates or times that lack a part, such as the year, are null: {unread:,}."
            )


def _name_of(path: Path) -> str:
    steps = (f"item {step + 1}" if isinstance(step, int) else step for step in path)
    return " ".join(steps) or "number"


def _put(result: Json, path: Path, reading: Reading) -> None:
    """Set a value. A reading that shows a convention, or depends on one, is stored beside it."""
    _set(result, path, next(iter(reading.values.values())))
    if reading.shows or len(reading.values) > 1:
        stored = [path, list(reading.values.items()), reading.shows, reading.follows_table]
        result.setdefault("readings", []).append(stored)


def _set(result: Json, path: Path, value: Any) -> None:
    *parents, last = "data", *path
    holder: Any = result
    for step in parents:
        holder = holder[step]
    holder[last] = value


def _readings_of(result: Json) -> Iterator[tuple[Path, Reading]]:
    for path, values, shows, follows_table in result.get("readings", ()):
        yield path, Reading(Span(0, 0), dict(values), shows, follows_table)
