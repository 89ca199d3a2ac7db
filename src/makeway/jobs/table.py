"""Describe a job over a table, and the request that each of its rows makes.

Stored jobs hold this description and digests of it, so neither may change its meaning.
"""

import hashlib
import json
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, Field

from makeway.errors import RequestError
from makeway.jobs import labels
from makeway.jobs.batches import CHAT
from makeway.protocol import Json
from makeway.protocol.constraint import WHOLE_ANSWER, Labels, Schema, schema_format
from makeway.protocol.conversation import as_content
from makeway.protocol.image import Image
from makeway.protocol.validation import Items
from makeway.tables.cells import ABSENT, Cell, is_blank, why_unreadable
from makeway.tables.template import RowTemplate, find_column, no_such_column

EMBEDDINGS = "/v1/embeddings"
FIRST_INSTRUCTION, INSTRUCTION = 1, 2
"""Versions of our words to the model about an answer's form. A job keeps the one it began with."""
_DEFAULTS: Json = {"temperature": 0, "reasoning_effort": "none", "max_tokens": 1024}


class TableSpec(BaseModel):
    columns: Items[str]
    template: str | None = None
    """Without one, each row is a line of an OpenAI batch file."""
    system: str | None = None
    fields: Json = {}
    """For every row's request."""
    instruction: int = FIRST_INSTRUCTION
    meanings: Annotated[dict[str, str], Field(fail_fast=True)] = {}
    """Of the choices."""
    examples: Items[tuple[str, str]] = []
    """Filled-in prompts, with their answers."""
    votes: int = Field(1, ge=1, le=labels.MOST_VOTES)
    confidence: bool = False
    embed: bool = False
    """Whether the filled-in prompt is embedded, and not answered."""
    image: int | None = None
    """The column that names a row's image. A stored row then has that in one more cell."""
    projector: str | None = None
    truncate: str | None = None
    truncated_for: int | None = None
    """The context length. With another, shortened rows are stale."""
    fresh: bool = False
    has_random_lines: bool = False
    has_logprobs: bool = False

    # These shape only the output.
    from_csv: bool = False
    from_documents: bool = False
    arrow_schema: str | None = None
    column: str | None = None
    explode: str | None = None
    group: float | None = None

    @cached_property
    def prompt(self) -> RowTemplate | None:
        if self.template is None:
            return None
        return RowTemplate(self.template, self.columns, has_image=self.image is not None)

    @property
    def used_columns(self) -> list[int]:
        return self.prompt.used if self.prompt else []

    @property
    def needs_vision(self) -> bool:
        """Among documents that are read as text, a scan fails alone if the model can't see."""
        reads_text = self.from_documents and self.prompt and self.prompt.used[-1:] == [1]
        return self.image is not None and not reads_text

    @cached_property
    def truncated_column(self) -> int | None:
        if self.truncate is None:
            return None
        column = find_column(self.truncate, self.columns)
        if column is None:
            raise no_such_column(self.truncate, self.columns)
        if self.prompt is None or column not in self.prompt.used:
            raise RequestError(
                f"Shortening {self.truncate!r} can't help: the prompt doesn't use it."
            )
        return column

    def key(self, model: str, source: str) -> str:
        """`--truncate` is left out: adding it keeps the rows that fitted."""
        more = self._given(
            "meanings", "examples", "votes", "embed", "confidence", "image", "projector"
        )
        return _digest([model, source, self.template, self.system, self.fields, *more]).hex()

    @cached_property
    def question(self) -> bytes:
        """With the model and a row's digest, it decides a repeatable answer."""
        more = self._given("meanings", "examples", "votes", "embed", "projector")
        fields: Json = _DEFAULTS | self.fields if self.template else self.fields
        settings = {k: float(v) if k == "temperature" else v for k, v in sorted(fields.items())}
        if settings.get("temperature") == 0:  # A seed then only picks the rows of a sample.
            settings.pop("seed", None)
        return _digest([self.system, settings, self.is_instructed and self.instruction, more])

    def _given(self, *names: str) -> list[Any]:
        return list(self.model_dump(include=set(names), exclude_defaults=True).items())

    @property
    def is_instructed(self) -> bool:
        return bool(self.template is None or self.schema_ or self.fields.get("choice"))

    @property
    def reuses_answers(self) -> bool:
        return not (self.fresh or self.has_random_lines or is_random(self.fields))

    @property
    def max_tokens(self) -> int:
        return int((_DEFAULTS | self.fields)["max_tokens"])

    @property
    def needs_scores(self) -> bool:
        return self.confidence or self.votes > 1

    def skips(self, cells: list[Cell]) -> bool:
        if self.image is not None and not self.from_documents:
            return is_blank(cells[self.image])
        return bool(self.prompt and self.prompt.has_nothing_to_ask(cells))

    def fault(self, cells: list[Cell]) -> str | None:
        shown = self._shown(cells)
        if shown and not shown.get("optional"):  # A scan's lack of text is no fault.
            return why_unreadable(shown)
        return self.prompt.fault(cells) if self.prompt else None

    def _shown(self, cells: list[Cell]) -> Cell:
        return cells[-1] if len(cells) > len(self.columns) else None

    def digest(self, cells: list[Cell]) -> bytes:
        if self.skips(cells):  # So that it takes over no answer that a stored job made up.
            return _digest(None)
        if fault := self.fault(cells):
            return _digest([fault])
        asked = self.prompt.fill(cells) if self.prompt else self.request(cells)
        return _digest([asked, shown] if (shown := self._shown(cells)) else asked)

    def request(self, cells: list[Cell], vote: int = 0) -> tuple[str, Json]:
        """The route and the body."""
        if self.prompt and self.embed:
            return EMBEDDINGS, {"input": self.prompt.fill(cells), **self.fields}
        if self.prompt:
            return CHAT, self._chat(self.prompt.fill(cells), self._shown(cells), vote)
        line = self.as_record(cells)
        body = {**_DEFAULTS, **line["body"], **self.fields}
        if "max_tokens" in self.fields:
            body.pop("max_completion_tokens", None)
        if self.system is not None and isinstance(body.get("messages"), list):
            body["messages"] = [{"role": "system", "content": self.system}, *body["messages"]]
        return line["url"], body

    def _chat(self, question: str, shown: Cell, vote: int) -> Json:
        body: Json = {**_DEFAULTS, **self.fields}
        system, ending = self.system, f"\n\n{labels.QUESTION}" * self._words_choices
        if self._words_choices:
            choices = self.labels[WHOLE_ANSWER]
            words = labels.instruction(labels.in_order(choices, vote), self.meanings)
            system = f"{system}\n\n{words}" if system else words
            body |= {"choice": list(map(self.spelt, choices)), "format_instruction": False}
            body["max_tokens"] += len(self.spelt(""))
        if vote and self.schema_:
            body["response_format"] = schema_format(labels.with_enums_in_order(self.schema_, vote))
        turns: list[tuple[str, Any]] = [] if system is None else [("system", system)]
        for asked, answer in labels.in_order(self.examples, vote):
            turns += [("user", asked + ending), ("assistant", self.spelt(answer))]
        images = (
            [Image.decoded(each, is_optional=shown["optional"]) for each in shown["images"]]
            if shown
            else []
        )
        turns.append(
            ("user", as_content([*images, question + ending]) if images else question + ending)
        )
        return body | {"messages": [{"role": role, "content": text} for role, text in turns]}

    @property
    def _words_choices(self) -> bool:
        is_ours = self.template is not None and self.instruction != FIRST_INSTRUCTION
        return is_ours and 0 < len(self.fields.get("choice", ())) <= labels.MOST_LABELS

    def spelt(self, answer: str) -> str:
        """As the model writes it."""
        return f"{labels.OPENING}{answer}{labels.CLOSING}" if self._words_choices else answer

    def unspelt(self, text: str) -> str:
        if self._words_choices:
            return text.removeprefix(labels.OPENING).removesuffix(labels.CLOSING)
        return text

    def as_record(self, cells: list[Cell]) -> Json:
        return {key: cell for key, cell in zip(self.columns, cells, strict=True) if cell != ABSENT}

    @property
    def schema_(self) -> Schema:
        form = self.fields.get("response_format")
        return form["json_schema"]["schema"] if form else {}

    @cached_property
    def schema_fields(self) -> list[str]:
        """Empty unless the schema lists every key that an answer can have."""
        schema = labels.resolved(self.schema_, self.schema_)
        mixed = {"allOf", "anyOf", "oneOf", "$ref", "patternProperties", "minProperties"}
        if mixed & schema.keys() or schema.get("additionalProperties", False) is not False:
            return []
        names = list(schema.get("properties", ()))
        return names if set(schema.get("required", ())) <= set(names) else []

    @property
    def answer_fields(self) -> list[str]:
        return self.schema_fields or [self.column or "output"]

    @cached_property
    def labels(self) -> Labels:
        if choices := self.fields.get("choice"):
            return {WHOLE_ANSWER: list(dict.fromkeys(choices))}
        return labels.labels_of(self.schema_) if self.schema_fields else {}


def is_random(body: Json) -> bool:
    return body.get("temperature", 0) != 0 and body.get("seed") is None


def _digest(value: Any) -> bytes:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=16).digest()
