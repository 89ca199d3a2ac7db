"""Define a stored job, and the rules for which other jobs it replaces and takes answers from."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, NamedTuple

from makeway.jobs.options import ApiBatchOptions, Options, stored_options
from makeway.jobs.rows import Layout
from makeway.jobs.wording import Wording
from makeway.protocol import Json

Origin = Literal["command", "page", "trial", "api"]
"""Where a job was made. Python counts as the command, and a trial is a sample on the page."""
Status = Literal[
    "uploading",
    "in_progress",
    "paused",
    "finalizing",
    "completed",
    "cancelling",
    "cancelled",
    "failed",
    "deleting",
]
_JSON_COLUMNS = ("options", "layout", "wording", "notes", "findings", "times")


class Provenance(NamedTuple):
    """Who gave an answer, and how it was asked."""

    author: str
    model: str
    wording: str
    """The digest of the wording. It is empty where the words were not stored."""


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    """The name of the input. For the command, that is the file's full path."""
    origin: Origin
    owner: str
    options: Options
    layout: Layout = field(default_factory=Layout)
    wording: Wording = field(default_factory=Wording)
    notes: Json = field(default_factory=dict)
    """Data that the job's interface keeps for itself, such as the state of the page's form."""
    model: str
    """The exact fingerprint of the model that must answer every row."""
    model_name: str
    embedder: str | None = None
    """The exact fingerprint of the embedding model, if the job wants and has such a model."""
    embedder_name: str | None = None
    projector: str | None = None
    """The fingerprint of the projector that must see the rows' images."""
    truncated_for: int | None = None
    """The length of the context that rows are shortened to fit."""
    input: str | None = None
    """A digest of all the rows."""
    target: str | None = None
    """The path of the output file."""

    # The store sets these.
    number: int = 0
    id: str = ""
    status: Status = "uploading"
    times: dict[str, int] = field(default_factory=dict)
    """When the job last came into each status."""
    findings: Json = field(default_factory=dict)
    """What the job's task has measured and chosen, for the user to read."""
    run: int = 0
    """The count of starts, so that a runner knows when to look at the rows afresh."""
    total: int = 0
    done: int = 0
    failed: int = 0
    skipped: int = 0
    """The rows that are done but had nothing to ask, and so have no answer."""

    @staticmethod
    def from_columns(columns: Json) -> "Job":
        parts = {name: json.loads(columns[name]) for name in _JSON_COLUMNS}
        parts["options"] = stored_options(parts["options"])
        parts["layout"] = Layout(**parts["layout"])
        parts["wording"] = Wording.from_stored(parts["wording"])
        return Job(**columns | parts)

    def columns(self) -> dict[str, Any]:
        values = asdict(self)
        return values | {name: json.dumps(values[name]) for name in _JSON_COLUMNS}

    @property
    def provenance(self) -> Provenance:
        """The provenance of the answers that the job's open rows will get."""
        return Provenance("model", self.model, self.wording.digest)

    def provenance_of(self, author: str) -> Provenance:
        if author == "model":
            return self.provenance
        model = self.embedder if author == "classifier" else None
        return Provenance(author, model or "", "")

    @property
    def lesson_count(self) -> int:
        """The number of examples, at the end of the job's examples, that came from corrections."""
        return int(self.notes.get("lessons", 0))

    @property
    def _models(self) -> tuple[str | None, ...]:
        return self.model, self.projector, self.embedder

    @property
    def lineage(self) -> str:
        """A digest of the models and the question, which any job that replaces this job shares."""
        purpose = getattr(self.options, "purpose", self.id), self.options.prompt
        return hashlib.sha256(json.dumps([self._models, purpose]).encode()).hexdigest()[:32]

    def continues_as(self, new: "Job") -> bool:
        """Whether `new` has the same rows and asks the same, so that this job can stand for it."""
        ends_afresh = self.options.fresh and self.status == "completed"
        return not ends_afresh and self._definition() == new._definition()

    def replaces(self, earlier: "Job") -> bool:
        """Whether both are runs of one command on one file. The page's jobs replace no others."""
        ours, theirs = self.options, earlier.options
        if isinstance(ours, ApiBatchOptions) or isinstance(theirs, ApiBatchOptions):
            return False
        return (
            self.origin == earlier.origin == "command"
            and (self.owner, self.name) == (earlier.owner, earlier.name)
            and self._models == earlier._models
            and self.layout.image_column == earlier.layout.image_column
            and ours.purpose == theirs.purpose
        )

    def has_same_prompt_and_file(self, other: "Job") -> bool:
        ours, theirs = (
            (job.origin, job.owner, job.name, job.options.kind, job.options.prompt)
            for job in (self, other)
        )
        return ours == theirs

    def inherits_corrections_of(self, other: "Job") -> bool:
        """Whether the other job's corrections hold for this job, which may have more labels."""
        ours, theirs = (
            [getattr(job.options, name, None) for name in ("system", "schema", "choices")]
            for job in (self, other)
        )
        labels, their_labels = set(ours.pop() or ()), set(theirs.pop() or ())
        keeps_labels = labels >= their_labels and bool(labels) == bool(their_labels)
        return self.has_same_prompt_and_file(other) and ours == theirs and keeps_labels

    def can_reuse(self, other: "Job") -> bool:
        """Whether a row that is equal in both jobs gets the same answer, given the same wording.

        A classifier's answer can depend on other rows, so jobs with an embedder share only memos. A
        job with lessons also shares only memos, since the rows that taught it keep earlier answers.
        """
        ours, theirs = self.options, other.options
        if isinstance(ours, ApiBatchOptions) or isinstance(theirs, ApiBatchOptions):
            return False
        return (
            not (ours.fresh or ours.is_random or self.layout.has_random_lines)
            and self._models == other._models
            and (self.id == other.id or not (self.embedder or other.lesson_count))
            and ours.question == theirs.question
        )

    def shortens_as(self, other: "Job") -> bool:
        """Whether both jobs shorten long rows in the same way."""
        ours, theirs = (getattr(job.options, "truncate", None) for job in (self, other))
        return (ours, self.truncated_for) == (theirs, other.truncated_for)

    def _definition(self) -> str:
        """Return a text that is equal for identical jobs.

        It omits the truths, which only check the answers. It also omits the limit and the sample,
        because the input's digest reflects them.
        """
        names = [option.name for option in fields(self.options)]
        asked = [getattr(self.options, n) for n in names if n not in ("truth", "limit", "sample")]
        model = [*self._models, self.truncated_for]
        source = [self.name, self.origin, self.owner, self.input, asdict(self.layout)]
        return json.dumps([asked, model, source])
