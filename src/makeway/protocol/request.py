"""One request for one answer. Every front builds this, and every back end takes it."""

import hashlib
import uuid
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from makeway.protocol.constraint import Constraint, Labels
from makeway.protocol.conversation import Conversation
from makeway.protocol.validation import Items

Lane = Literal["interactive", "batch"]
LANES: tuple[Lane, Lane] = ("interactive", "batch")
MAX_TOP_LOGPROBS = 20
MAX_STOP_STRINGS = 64
LONGEST_TOKEN = 256
"""Characters. Text beyond this many for each token of context is not tokenized."""
_FEW_TEXTS, _FEW_DOCUMENTS = 8, 64
_NO_LIMIT = 2**31 - 1


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _without_limit(value: Any) -> Any:
    """As llama-server reads -1. A limit past the context's end is capped."""
    return _NO_LIMIT if value == -1 else value


TokenLimit = Annotated[int, BeforeValidator(_without_limit)]
Bias = Annotated[float, Field(ge=-100, le=100)]
StopStrings = Annotated[
    Items[Annotated[str, Field(min_length=1, max_length=1024)]],
    Field(max_length=MAX_STOP_STRINGS),
    BeforeValidator(_as_list),
]


class Sampling(BaseModel):
    """How tokens are chosen, and when to stop. `None` leaves a setting to the model."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    min_p: float | None = Field(None, ge=0, le=1)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    logit_bias: Annotated[dict[int, Bias], Field(fail_fast=True)] | None = None
    seed: int | None = None
    stop: StopStrings | None = None
    max_tokens: TokenLimit | None = Field(None, ge=1)
    ignore_eos: bool | None = None
    timeout: float | None = Field(None, gt=0)
    """Seconds. It can only shorten the engine's own limit."""

    def over(self, defaults: "Sampling") -> "Sampling":
        """These settings, with `defaults` wherever they are silent."""
        chosen = {name: getattr(self, name) for name in Sampling.model_fields}
        return defaults.model_copy(update={k: v for k, v in chosen.items() if v is not None})

    def for_choice(self, index: int) -> Self:
        """Choices of one seeded request must differ from each other, and still repeat."""
        return self if self.seed is None else self.model_copy(update={"seed": self.seed + index})


@dataclass(frozen=True)
class Texts:
    """What to embed, or with a `query`, the documents to score."""

    texts: list[str]
    truncate: bool = False
    dimensions: int | None = None
    first_index: int = 0
    """For errors, where these are a part of the caller's texts."""
    query: str | None = None


@dataclass(frozen=True)
class Infill:
    """The text before and after an editor's cursor."""

    prefix: str
    suffix: str
    files: tuple[tuple[str, str], ...] = ()
    """Names and texts, for context."""
    typed: str = ""
    """The beginning of the middle."""

    def __len__(self) -> int:
        others = sum(len(name) + len(text) for name, text in self.files)
        return len(self.prefix) + len(self.suffix) + len(self.typed) + others

    def __bool__(self) -> bool:
        return True


def reranking_lane(documents: int) -> Lane:
    """Someone waits for a search's candidates to be ordered, and these are rarely more."""
    return "interactive" if documents <= _FEW_DOCUMENTS else "batch"


def embedding_lane(texts: int) -> Lane:
    """A few texts are a search, and many are a corpus."""
    return "interactive" if texts <= _FEW_TEXTS else "batch"


@dataclass(frozen=True)
class Request:
    prompt: Conversation | str | list[int] | Texts | Infill
    """A conversation goes through the chat template; text and token ids are taken as they are."""
    sampling: Sampling = field(default_factory=Sampling)
    lane: Lane = "interactive"
    logprobs: int | None = None
    """Report each token's log probability, with this many alternatives."""
    echo: bool = False
    """Begin the answer with the prompt."""
    constraint: Constraint | None = None
    streamed: bool = True
    """Whether pieces are passed on as they come, so that they can't be taken back."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    labels: Labels | None = None
    """Report how likely each of these was. The constraint must allow them."""
    adapter: str | None = None
    """The name of one of the model's LoRA adapters."""
    cache_salt: str = ""
    """Only requests with the same salt share cached prefixes, encoded images and drafts."""
    scores_forced: bool = True
    """If false, a token that the constraint forces takes no step, and its log probability is 0."""

    def salted(self, salt: str | None) -> "Request":
        """Return this request with a further salt, which narrows whom it shares caches with."""
        if not salt:
            return self
        digest = hashlib.sha256(ascii([self.cache_salt, salt]).encode())
        return replace(self, cache_salt=digest.hexdigest())

    @property
    def length(self) -> int:
        """Of the prompt, in characters or token ids, without a template's or tools' text."""
        if isinstance(self.prompt, Conversation):
            return sum(len(message.content or "") for message in self.prompt.messages)
        return (
            sum(map(len, self.prompt.texts)) if isinstance(self.prompt, Texts) else len(self.prompt)
        )
