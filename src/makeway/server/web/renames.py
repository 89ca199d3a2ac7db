"""Carry corrections and examples over to a form whose fields or labels have other names.

Only the user knows whether a label was renamed or replaced. So each name that the form lacks
becomes a question, and no job starts while a question is open.
"""

import json
from collections import Counter

from makeway.jobs.answer_form import AnswerForm
from makeway.protocol import Json
from makeway.tables.cells import Cell, label_text, plain_name

_MOST_ASKED_AT_ONCE = 50


class OpenQuestions(Exception):
    def __init__(self, questions: list[Json]) -> None:
        super().__init__("The form lacks names that its corrections or examples have.")
        self.questions = questions


class Renames:
    def __init__(self, form: AnswerForm, earlier: AnswerForm | None, replies: Json) -> None:
        """`replies` maps a question's key to the new name, or to `None` to drop the old values."""
        self._form, self._earlier, self._replies = form, earlier, replies
        self._labels = {name: form.labels_by_text(name) for name in form.names}
        self._open: dict[str, Json] = {}
        self._counts = Counter[str]()

    def field_for(self, name: str) -> str | None:
        """Return the form's field for an earlier field, or `None` if it has none yet."""
        if name in self._form.names and self._can_hold(name, name):
            return name
        fitting = [each for each in self._form.names if self._can_hold(each, name)]
        return self._reply({"field": name}, fitting)

    def moved(self, name: str, value: Cell) -> tuple[str, Cell] | None:
        """Return the new form's field and value for an earlier field and value, or `None`."""
        if (field := self.field_for(name)) is None:
            return None
        if not (labels := self._labels[field]):
            return field, value
        if (text := label_text(value)) in labels:
            return field, labels[text]
        alike = [each for each in labels if plain_name(each) == plain_name(text)]
        old = self._earlier.labels_by_text(name) if self._earlier else {}
        new_first = sorted(labels, key=old.__contains__)
        label = (
            alike[0] if len(alike) == 1 else self._reply({"field": name, "label": text}, new_first)
        )
        return None if label is None else (field, labels[label])

    def still_hold(self) -> bool:
        """Ask whether a correction that was made for another prompt answers the new prompt too."""
        return self._reply({"prompt": True}, ["kept"]) is not None

    def check(self) -> None:
        """Raise the questions that the calls so far have left open."""
        questions = [
            question | {"key": key, "count": self._counts[key]}
            for key, question in self._open.items()
        ]
        if questions:
            raise OpenQuestions(questions[:_MOST_ASKED_AT_ONCE])

    def _can_hold(self, field: str, name: str) -> bool:
        """Return whether the form's `field` can take the values of the earlier field `name`.

        A field with labels always can. Any other field must have the same type.
        """
        if self._labels[field] or not self._earlier or name not in self._earlier.names:
            return True
        return _type_of(self._form, field) == _type_of(self._earlier, name)

    def _reply(self, subject: Json, choices: list[str]) -> str | None:
        """Return the user's reply about `subject`. Without one, note the question as open."""
        key = json.dumps(subject)
        if key in self._replies and self._replies[key] in (None, *choices):
            reply: str | None = self._replies[key]
            return reply
        self._open[key] = subject | {"choices": choices}
        self._counts[key] += 1
        return None


def _type_of(form: AnswerForm, name: str) -> Json:
    schema = form.schema_of(name) or {"type": "string"}
    return {key: value for key, value in schema.items() if key not in ("description", "title")}
