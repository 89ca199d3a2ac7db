"""Declare the options of each kind of job. No option is declared anywhere else.

The command's flags, the keywords in Python and the page's settings follow from these classes.
Options hold values and no paths, so a stored job needs no file. This module must not import
pydantic, which would slow `makeway --help`.

Each class for a table has a `question` and a `purpose`. Jobs with the same question can reuse each
other's answers. Of two runs with the same purpose on one file, the later replaces the earlier.
"""

import hashlib
import json
from dataclasses import dataclass, field
from typing import ClassVar, Literal, get_args

from makeway.declared import option
from makeway.protocol import Json, ReasoningEffort

MOST_LABELS = 1000
MOST_VOTES = 16
MOST_EXAMPLES = 100_000
MOST_SHOWN = 200
"""The most examples that the model is shown with every row."""
MOST_SHARED_QUOTING = 16
"""With more examples than this, extraction shows each row its nearest examples."""
DEFAULT_MAX_TOKENS = 1024
MOST_MATCHED_CHARACTERS = 20_000_000
"""The most characters to compare in the table of a `match` job, and likewise in its master list."""

Example = tuple[str, str]
"""A filled-in prompt, and its answer as the model would write it."""


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The options of every job over a table."""

    __pydantic_config__: ClassVar[Json] = {"extra": "forbid", "allow_inf_nan": False}

    limit: int | None = option("Try only the first rows.", ge=1, lt=2**63)
    sample: int | None = option("Try only so many random rows.", ge=1)
    fresh: bool = option("Run every row, and reuse no answer.", False)
    where: list[str] | None = option(
        "Run only rows with this value, and keep the others unanswered.",
        metavar="COLUMN=VALUE",
        fail_fast=True,
    )


@dataclass(frozen=True, kw_only=True)
class BatchOptions(TableOptions):
    """The options of a job that asks a chat model about each row."""

    kind: Literal["batch"] = "batch"
    prompt: str | None = option("What to ask, with {column} in it.")
    """Without a prompt, each row is a line of an OpenAI batch file."""
    system: str | None = option("The system message.")
    schema: Json | None = option("Answer in this JSON schema.", metavar="FILE")
    choices: dict[str, str] | None = option(
        "The allowed answers, with descriptions.", metavar="FILE", fail_fast=True
    )
    """A description of each label, which the model is shown beside the label. It may be empty."""
    examples: tuple[int, str] | None = option("Labelled rows to learn from.", metavar="FILE")
    """The count and the digest of the examples, which are stored beside the job's rows."""
    method: Literal["auto", "model", "classifier"] = option(
        "Who gives the labels. auto tries both on the examples.", "auto"
    )
    embedder: str | None = option("The embedding model under the classifier.", metavar="MODEL")
    agree: float | None = option(
        "Ask the model only until a classifier agrees so often, as with 0.95.",
        metavar="SHARE",
        ge=0.5,
        lt=1,
    )
    image: str | None = option("The column with the path of each row's image.", metavar="COLUMN")
    votes: int = option(
        "Ask with the labels in so many orders, and average.", 1, ge=1, le=MOST_VOTES
    )
    max_tokens: int | None = option("Longest answer.", ge=1)
    temperature: float | None = option("0 is greedy.", ge=0, le=2)
    seed: int | None = option("Repeat a sampled answer.")
    reasoning_effort: ReasoningEffort | None = option(
        "none, minimal, low, medium, high, xhigh or max.", metavar="EFFORT"
    )
    truncate: str | None = option("Shorten this column in rows that don't fit.", metavar="COLUMN")
    column: str | None = option(
        "The answer's column, instead of output.", metavar="NAME", min_length=1
    )
    confidence: bool = option("Add each label's probability, and the runner-up.", False)
    truth: list[str] | None = option(
        "Check the answers against this column.", metavar="[FIELD=]COLUMN", fail_fast=True
    )
    explode: str | None = option("A row for each item of this list.", metavar="FIELD")

    @property
    def token_limit(self) -> int:
        return self.max_tokens or DEFAULT_MAX_TOKENS

    @property
    def example_count(self) -> int:
        return self.examples[0] if self.examples else 0

    @property
    def needs_scores(self) -> bool:
        return self.confidence or self.votes > 1

    @property
    def is_random(self) -> bool:
        return bool(self.temperature) and self.seed is None

    @property
    def question(self) -> str:
        """A key that is equal for all options which give a filled-in prompt the same answer."""
        # At temperature 0, a seed only picks the rows of a sample.
        drawing = [float(self.temperature), self.seed] if self.temperature else None
        limits = [self.token_limit, self.reasoning_effort or "none"]
        form = [self.schema, self.choices, self.examples, self.votes, self.method, self.agree]
        return json.dumps([self.system, drawing, limits, form])

    @property
    def purpose(self) -> str:
        """A key that is equal for two runs of one command, so that the later replaces the earlier.

        Adding `--truncate` doesn't change the purpose, so the answers of rows that fitted are kept.
        """
        # Even a default value overrides the lines of a batch file.
        overrides = self.prompt or [self.temperature, self.max_tokens, self.reasoning_effort]
        return json.dumps([self.question, overrides, self.seed, self.confidence])


@dataclass(frozen=True, kw_only=True)
class ExtractOptions(TableOptions):
    """The options of a job that quotes a schema's values from a column of text."""

    kind: Literal["extract"] = "extract"
    schema: Json | None = option("The values to extract, as a JSON schema.", metavar="FILE")
    column: str = option("The column with the text.", "text", "NAME")
    examples: tuple[int, str] | None = option("Texts with their true values.", metavar="FILE")
    """The count and the digest of the examples, which are stored beside the job's rows."""
    locale: str | None = option(
        "How dates and numbers are written, as with en-US or de-DE.", metavar="TAG"
    )
    confidence: bool = option("Add each value's probability.", False)
    truth: list[str] | None = option(
        "Check the values against this column.", metavar="[FIELD=]COLUMN", fail_fast=True
    )

    is_random: ClassVar[bool] = False

    @property
    def prompt(self) -> str:
        return f"{{{self.column}}}"

    @property
    def example_count(self) -> int:
        return self.examples[0] if self.examples else 0

    @property
    def question(self) -> str:
        """The key for reusing answers. It omits the locale, which only converts stored quotes."""
        return json.dumps([self.kind, self.schema, self.examples])

    @property
    def purpose(self) -> str:
        return json.dumps([self.question, self.column])


@dataclass(frozen=True, kw_only=True)
class EmbedOptions(TableOptions):
    """The options of a job that embeds a column."""

    kind: Literal["embed"] = "embed"
    column: str = option("The column to embed.", "text", "NAME")
    group: float | None = option(
        "Group near-duplicates instead, as with 0.9.", metavar="SIMILARITY", ge=0, le=1
    )
    truncate: bool = option("Embed the beginning of texts that are too long.", False)

    is_random: ClassVar[bool] = False

    @property
    def prompt(self) -> str:
        return f"{{{self.column}}}"

    @property
    def question(self) -> str:
        return json.dumps([self.kind, self.truncate])

    @property
    def purpose(self) -> str:
        return json.dumps([self.question, self.column])


@dataclass(frozen=True, kw_only=True)
class MatchOptions(TableOptions):
    """The options of a job that joins each row to its likeliest row of a master list."""

    kind: Literal["match"] = "match"
    on: list[str] | None = option(
        "Compare this column, with the master's of the same or the given name. Repeat it.",
        metavar="COLUMN[=COLUMN]",
        fail_fast=True,
    )
    min_confidence: float = option("Leave less likely matches out.", 0.5, ge=0, le=1)
    master: tuple[int, str] | None = None
    """The count and the digest of the master's rows, which are stored as the job's examples."""
    master_columns: list[str] | None = field(default=None, metadata={"fail_fast": True})

    is_random: ClassVar[bool] = False

    @property
    def prompt(self) -> str:
        return " ".join(f"{{{name}}}" for name in text_columns(self))

    @property
    def question(self) -> str:
        return json.dumps([self.kind, self.on])

    @property
    def purpose(self) -> str:
        """The key for replacing a run, which omits the master's rows.

        So a run with a changed master replaces the earlier run, and keeps only that run's vectors.
        """
        return json.dumps([self.question, self.master_columns])


@dataclass(frozen=True, kw_only=True)
class ThemesOptions(TableOptions):
    """The options of a job that finds and names the themes of a column of text."""

    kind: Literal["themes"] = "themes"
    column: str = option("The column with the text.", "text", "NAME")
    count: int | None = option(
        "How many themes to find. Default: from 2 to 30, as the rows suggest.", ge=1, le=MOST_LABELS
    )
    embedder: str | None = option("The embedding model that groups the rows.", metavar="MODEL")

    is_random: ClassVar[bool] = False

    @property
    def prompt(self) -> str:
        return f"{{{self.column}}}"

    @property
    def question(self) -> str:
        return json.dumps([self.kind, self.count])

    @property
    def purpose(self) -> str:
        return json.dumps([self.question, self.column])


@dataclass(frozen=True, kw_only=True)
class ApiBatchOptions:
    """The options of a batch of OpenAI's Batch API."""

    kind: Literal["api_batch"] = "api_batch"
    input_file_id: str
    endpoint: str
    completion_window: str
    metadata: dict[str, str] | None = None
    output_lifetime: int | None = None
    """The seconds for which the batch's output files are kept."""

    prompt: ClassVar[None] = None
    fresh: ClassVar[bool] = False


ChatOptions = BatchOptions | ExtractOptions
TableJobOptions = ChatOptions | EmbedOptions | MatchOptions | ThemesOptions
Options = TableJobOptions | ApiBatchOptions


def text_columns(
    options: ExtractOptions | EmbedOptions | MatchOptions | ThemesOptions,
) -> list[str]:
    """Return the input columns that a job reads when the job has no prompt from the user."""
    if isinstance(options, MatchOptions):
        return [pair.partition("=")[0] for pair in options.on or ()]
    return [options.column]


def model_kind_for(options: TableJobOptions) -> Literal["chat", "embedding"]:
    return "embedding" if options.kind in ("embed", "match") else "chat"


def summary_of(examples: list[Example]) -> tuple[int, str] | None:
    """Return the value of the option `examples` that stands for these examples."""
    digest = hashlib.blake2b(json.dumps(examples).encode(), digest_size=16).hexdigest()
    return (len(examples), digest) if examples else None


def stored_options(values: Json) -> Options:
    """Rebuild options that were stored. They are not checked again, so every job opens."""
    kinds = {options_class.kind: options_class for options_class in get_args(Options)}
    options: Options = kinds[values["kind"]](**values)
    return options
