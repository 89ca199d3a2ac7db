"""Check the options of a table job, which the command and Python share, and prepare its rows.

Everything that can be wrong with them is found here, before a model loads.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from makeway.errors import RequestError
from makeway.jobs.checking import Checker, truth_columns
from makeway.jobs.labels import MOST_LABELS, MOST_VOTES
from makeway.jobs.table import TableSpec
from makeway.jobs.table_input import TableInput, check_fields, read_rows
from makeway.jobs.teaching import examples_from, read_choices
from makeway.protocol import Json
from makeway.protocol.constraint import Schema, read_schema, schema_format, unwrapped
from makeway.protocol.conversation import ReasoningEffort
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import Table
from makeway.tables.encoding import detect_encoding, lines_of

Say = Callable[[str], None]


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    prompt: str | None = None
    prompt_file: Path | None = None
    system: str | None = None
    max_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    seed: int | None = None
    reasoning_effort: ReasoningEffort | None = None
    shape: Schema | Path | None = Field(None, alias="schema")
    choice: list[str] | None = None
    choices: dict[str, str | None] | Path | None = None
    examples: Any = None
    """A path, or a `Table`."""
    image: str | None = None
    votes: int = Field(1, ge=1, le=MOST_VOTES)
    limit: int | None = Field(None, ge=1)
    sample: int | None = Field(None, ge=1)
    fresh: bool = False
    truncate: str | None = None
    column: str | None = Field(None, min_length=1)
    confidence: bool = False
    truth: list[str] | None = None
    report: Path | None = None
    explode: str | None = None

    def template(self, say: Say) -> str | None:
        if (file := self.prompt_file) is None:
            return self.prompt
        if self.prompt is not None:
            raise RequestError("Give --prompt or --prompt-file, not both.")
        if not file.is_file():
            raise RequestError(f"The prompt file {file} does not exist.")
        encoding = detect_encoding(file)
        if not encoding.startswith("utf"):
            say(f"Assumed: the encoding {encoding} for {file}. To be sure, save it as UTF-8.")
        return "".join(lines_of(file, encoding)).removesuffix("\n")

    def prepare(
        self, name: Path | str, table: Table, template: str | None, say: Say
    ) -> tuple[TableInput, Checker]:
        fields, meanings = self._fields(say)
        names = {"system", "votes", "limit", "sample", "fresh", "truncate", "column", "confidence"}
        options = self.model_dump(include={*names, "explode", "image"})
        rows = TableInput(name, table, template, fields=fields, meanings=meanings, **options)
        if assumed := rows.assumptions.sentence(with_options=True):
            say(assumed)
        self._check(rows.spec)
        if self.examples is not None:
            rows.spec.examples = self._examples(rows.spec, say)
        checker = Checker(rows.spec, truth_columns(rows.spec, self.truth or []))
        checker.check_truths(rows)
        return rows, checker

    def _fields(self, say: Say) -> tuple[Json, dict[str, str]]:
        given = [self.shape is not None, bool(self.choice), self.choices is not None]
        if sum(given) > 1:
            both = [
                n for n, g in zip(["--schema", "--choice", "--choices"], given, strict=True) if g
            ]
            raise RequestError(f"Give {both[0]} or {both[1]}, not both.")
        choices: Any = self.choices
        if isinstance(choices, Path):
            choices, how = read_choices(choices)
            say(how)
        fields: Json = {
            "max_tokens": self.max_tokens,
            "temperature": self.temperature,
            "seed": self.seed,
            "choice": self.choice if choices is None else list(choices),
            "reasoning_effort": self.reasoning_effort,
        }
        fields = {name: value for name, value in fields.items() if value is not None}
        if isinstance(self.shape, Path):
            fields["response_format"] = schema_format(read_schema(self.shape))
        elif self.shape is not None:
            fields["response_format"] = schema_format(unwrapped(self.shape))
        check_fields(fields)
        return fields, {label: text for label, text in (choices or {}).items() if text}

    def _check(self, spec: TableSpec) -> None:
        if spec.template is None and (spec.needs_scores or spec.meanings):
            raise RequestError("A batch file's lines take no --confidence, --votes or --choices.")
        if spec.needs_scores and "properties" in spec.schema_ and not spec.schema_fields:
            raise RequestError(
                "--confidence and --votes need a schema that lists all its fields: without "
                "additionalProperties, patternProperties, or alternatives for the whole answer."
            )
        if spec.needs_scores and not spec.labels:
            raise RequestError(
                "--confidence and --votes need choices, or a schema with an enum or boolean field."
            )
        if spec.needs_scores and max(map(len, spec.labels.values())) > MOST_LABELS:
            raise RequestError(f"--confidence and --votes take up to {MOST_LABELS:,} labels.")
        if spec.needs_vision and self.examples is not None:
            raise RequestError("--examples can't show images. Describe the labels with --choices.")
        if spec.column and spec.schema_fields:
            raise RequestError("--column names a single answer. A schema's fields name their own.")
        if self.report and self.report.suffix.lower() != ".json":
            raise RequestError("The report's name must end in .json.")

    def _examples(self, spec: TableSpec, say: Say) -> list[tuple[str, str]]:
        name, table = "examples", self.examples
        if not isinstance(table, Table):
            name, table = str(table), read_rows(Path(table), spec.template, ReadOptions())
        truths = truth_columns(spec, self.truth or [])
        examples = examples_from(name, table, spec, truths)
        if assumed := table.assumptions.sentence(with_options=False):
            say(f"{name}: {assumed}")
        return examples
