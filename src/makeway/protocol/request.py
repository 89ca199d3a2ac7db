"""Define `Request`, which asks for one answer. Every interface builds it for a back end."""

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
"""The most characters assumed for a token. A prompt too long even by this is never tokenized."""
_FEW_TEXTS, _FEW_DOCUMENTS = 8, 64
_NO_LIMIT = 2**31 - 1


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _without_limit(value: Any) -> Any:
    """Read -1 as no limit, like llama-server. A limit past the context's end is capped later."""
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
    """The request's time limit in seconds. It can only shorten the engine's limit."""

    def over(self, defaults: "Sampling") -> "Sampling":
        """Return these settings, with the value from `defaults` for each one that is `None`."""
        chosen = {name: getattr(self, name) for name in Sampling.model_fields}
        return defaults.model_copy(update={k: v for k, v in chosen.items() if v is not None})

    def for_choice(self, index: int) -> Self:
        """Return the settings for choice `index`. With a seed, choices differ but still repeat."""
        return self if self.seed is None else self.model_copy(update={"seed": self.seed + index})


@dataclass(frozen=True)
class Texts:
    """The texts to embed, or with a `query`, the documents to score against the query."""

    texts: list[str]
    truncate: bool = False
    dimensions: int | None = None
    first_index: int = 0
    """The position of `texts[0]` in the caller's whole list, for error messages."""
    query: str | None = None


@dataclass(frozen=True)
class Infill:
    """The text before and after an editor's cursor."""

    prefix: str
    suffix: str
    files: tuple[tuple[str, str], ...] = ()
    """The name and the text of other files, which the model sees as context."""
    typed: str = ""
    """The text with which the completion must begin."""

    def __len__(self) -> int:
        others = sum(len(name) + len(text) for name, text in self.files)
        return len(self.prefix) + len(self.suffix) + len(self.typed) + others

    def __bool__(self) -> bool:
        return True


def reranking_lane(documents: int) -> Lane:
    """Return the default lane. A search, for which someone waits, rarely has many candidates."""
    return "interactive" if documents <= _FEW_DOCUMENTS else "batch"


def embedding_lane(texts: int) -> Lane:
    """Return the default lane. A few texts are probably a search, and many are a corpus."""
    return "interactive" if texts <= _FEW_TEXTS else "batch"


@dataclass(frozen=True)
class Request:
    prompt: Conversation | str | list[int] | Texts | Infill
    """A conversation goes through the chat template; text and token ids are taken as they are."""
    sampling: Sampling = field(default_factory=Sampling)
    lane: Lane = "interactive"
    logprobs: int | None = None
    """If set, each token's log probability is reported, with this many alternatives."""
    echo: bool = False
    """Whether the answer begins with the prompt."""
    constraint: Constraint | None = None
    streamed: bool = True
    """Whether the caller passes pieces on as they come, which rules out a `Restart`."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    labels: Labels | None = None
    """The labels whose probabilities are reported. The constraint must allow each of them."""
    adapter: str | None = None
    """The name of one of the model's LoRA adapters."""
    cache_salt: str = ""
    """Only requests with the same salt share cached prefixes, encoded images and drafts."""
    scores_forced: bool = True
    """Whether tokens that the constraint forces are scored.

    If not, such a token takes no step, and its log probability is reported as 0.
    """

    def salted(self, salt: str | None) -> "Request":
        """Return this request with a further salt, so that fewer requests share its caches."""
        if not salt:
            return self
        digest = hashlib.sha256(ascii([self.cache_salt, salt]).encode())
        return replace(self, cache_salt=digest.hexdigest())

    @property
    def length(self) -> int:
        """The prompt's length in characters or token ids, without the template and the tools."""
        if isinstance(self.prompt, Conversation):
            return sum(len(message.content or "") for message in self.prompt.messages)
        if isinstance(self.prompt, Texts):
            return sum(map(len, self.prompt.texts))
        return len(self.prompt)
