"""The request fields and the reply's envelope that OpenAI's chat and completion routes share."""

import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from makeway.errors import RequestError
from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo
from makeway.protocol.constraint import ANY_OBJECT, Constraint, ConstraintFields, Schema
from makeway.protocol.request import Request, Sampling, TokenLimit
from makeway.server.http.body import Body
from makeway.server.http.replies import Reply
from makeway.server.openai.foreign_fields import check_foreign_fields

MAX_CHOICES = 128


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class NamedSchema(BaseModel):
    model_config = ConfigDict(extra="allow")

    name: str | None = None
    strict: bool | None = None
    description: str | None = None
    definition: Schema | None = Field(None, alias="schema")

    def given_schema(self) -> Schema | None:
        """Return `schema`, or else the extra fields, since people also put the keywords there."""
        return (self.model_extra or None) if self.definition is None else self.definition


class ResponseFormat(NamedSchema):
    """The answer's format. The schema may be in `json_schema` (OpenAI) or `schema` (llama.cpp)."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    def wanted_schema(self) -> Schema | None:
        places = [place for place in (self.json_schema, self) if place]
        schemas = (place.given_schema() for place in places)
        schema = next((given for given in schemas if given is not None), None)
        if self.type == "text":
            if schema:
                message = "response_format has a schema, so its type should be json_schema."
                raise RequestError(message, "response_format")
            return None
        if self.type == "json_schema" and schema is None and not self.json_schema:
            raise RequestError("response_format needs its json_schema.", "response_format")
        about = {"description": places[0].description} if places[0].description else {}
        return about | (ANY_OBJECT if schema is None else schema)


class OpenAIBody(Body, Sampling, ConstraintFields):
    """Unknown fields are accepted, except for those that are known to change the answer."""

    model_config = ConfigDict(extra="allow")

    n: int | None = Field(None, ge=1, le=MAX_CHOICES)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    response_format: ResponseFormat | None = None
    repeat_penalty: float | None = Field(None, ge=0.01, le=100)
    """llama.cpp's and Ollama's name for `repetition_penalty`."""
    n_predict: TokenLimit | None = Field(None, ge=1)
    """llama.cpp's name for `max_tokens`. As in llama.cpp, this field wins if both are given."""

    @field_validator("stop", mode="before")
    @classmethod
    def _no_stop(cls, stop: Any) -> Any:
        return None if stop == "" else stop

    @model_validator(mode="after")
    def _refuse_unsupported(self) -> Self:
        check_foreign_fields(self.model_extra or {})
        return self

    def wanted_form(self) -> Constraint | None:
        return self.constraint(
            self.response_format.wanted_schema() if self.response_format else None
        )

    def sampling(self, max_tokens: int | None) -> Sampling:
        sampling = self.over(Sampling(repetition_penalty=self.repeat_penalty))
        return sampling.model_copy(update={"max_tokens": self.n_predict or max_tokens})


def choices_of(request: Request, count: int) -> list[Request]:
    """Return a request for each of `count` choices. The prefix cache computes their prompt once."""
    return [
        replace(request, id=f"{request.id}-{index}", sampling=request.sampling.for_choice(index))
        for index in range(count)
    ]


class OpenAIReply(Reply):
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(
        self, model: ModelInfo, requests: list[Request], body: OpenAIBody, per_prompt: int
    ) -> None:
        super().__init__(model, requests, stream=body.stream)
        self._per_prompt = per_prompt
        self._with_usage = bool(body.stream_options and body.stream_options.include_usage)
        self._created = int(time.time())

    @property
    def _head(self) -> Json:
        return {"id": f"{self.id_prefix}-{self.id}", "created": self._created, "model": self.model}

    def envelope(self, choices: Iterable[Json]) -> Json:
        return {**self._head, "object": self.whole_object, "choices": choices, **self._totals()}

    def chunk(self, *choices: Json) -> Json:
        return {**self._head, "object": self.chunk_object, "choices": choices}

    def last_chunks(self) -> Iterable[Json]:
        return [self.chunk() | self._totals()] if self._with_usage else []

    def _totals(self) -> Json:
        metrics = [answer.done.metrics for answer in self.answers]
        prompts = [
            metrics[start:][: self._per_prompt]
            for start in range(0, len(metrics), self._per_prompt)
        ]
        prompt_tokens = sum(choices[0].prompt_tokens for choices in prompts)
        cached_tokens = sum(min(choice.cached_tokens for choice in choices) for choices in prompts)
        completion_tokens = sum(choice.tokens for choice in metrics)
        usage = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": cached_tokens},
            "completion_tokens_details": {
                "reasoning_tokens": sum(answer.done.reasoning_tokens for answer in self.answers)
            },
        }
        return {"usage": usage, "metrics": asdict(metrics[0])}
