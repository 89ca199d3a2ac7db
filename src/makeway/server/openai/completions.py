"""OpenAI's text completions, translated into a request for each prompt and choice."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from fastapi import Request as HttpRequest
from fastapi import Response
from pydantic import Field, StrictInt, field_validator

from makeway.errors import RequestError
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.backend import ModelInfo
from makeway.protocol.events import Done, Event, Logprob, Text
from makeway.protocol.request import MAX_TOP_LOGPROBS, Infill, Lane, Request, TokenLimit
from makeway.protocol.validation import Items
from makeway.server.http.reading import json_router
from makeway.server.http.replies import Reply
from makeway.server.http.sending import respond
from makeway.server.openai.common import MAX_CHOICES, OpenAIBody, OpenAIReply, choices_of

MAX_ANSWERS = 2048

router = json_router()


class CompletionBody(OpenAIBody):
    prompt: Items[str | Items[StrictInt]] = Field(min_length=1)
    max_tokens: TokenLimit | None = Field(None, ge=0)
    logprobs: int | None = Field(None, ge=0, le=MAX_TOP_LOGPROBS)
    echo: bool | None = None
    suffix: str | None = None
    best_of: int | None = Field(None, ge=0, le=MAX_CHOICES)

    @field_validator("prompt", mode="before")
    @classmethod
    def _as_list(cls, prompt: Any) -> Any:
        is_ids = isinstance(prompt, list) and prompt and isinstance(prompt[0], int)
        return [prompt] if isinstance(prompt, str) or is_ids else prompt

    def prompts(self) -> Sequence[str | list[int] | Infill]:
        if not self.suffix:
            return self.prompt
        if self.echo or not all(isinstance(prompt, str) for prompt in self.prompt):
            raise RequestError("suffix needs a prompt of text, and no echo.", "suffix")
        return [Infill(str(prompt), self.suffix) for prompt in self.prompt]

    @property
    def kept(self) -> int:
        """The number of answers that are returned for each prompt."""
        return self.n or 1

    @property
    def tried(self) -> int:
        """The number of answers that are generated for each prompt."""
        return max(self.best_of or 0, self.kept)


@router.post("/completions")
async def complete(body: CompletionBody, http: HttpRequest) -> Response:
    return await respond(completion_reply, body, http)


def completion_reply(model: ModelInfo, body: CompletionBody, lane: Lane) -> Reply:
    ranked = body.tried > body.kept
    if ranked and body.stream:
        raise RequestError("best_of can't be streamed: the best is known at the end.", "best_of")
    if len(body.prompt) * body.tried > MAX_ANSWERS:
        raise RequestError(f"One request may ask for at most {MAX_ANSWERS} answers.", "prompt")
    sampling, form = body.sampling(body.max_tokens), body.wanted_form()
    logprobs = (body.logprobs or 0) if ranked else body.logprobs
    requests = [
        choice
        for prompt in body.prompts()
        for choice in choices_of(
            Request(prompt, sampling, lane, logprobs, bool(body.echo), form), body.tried
        )
    ]
    return CompletionReply(model, requests, body)


class CompletionReply(OpenAIReply):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, model: ModelInfo, requests: list[Request], body: CompletionBody) -> None:
        super().__init__(model, requests, body, per_prompt=body.tried)
        self._body = body
        self._offsets = [0] * len(requests)

    def whole(self) -> Json:
        return self.envelope(
            self._choice(index, Text(answer.text, tuple(answer.logprobs)), answer.done)
            for index, answer in enumerate(self._best_answers())
        )

    def chunks(self, index: int, event: Event) -> Iterable[Json]:
        if isinstance(event, Done):
            yield self.chunk(self._choice(index, Text(""), event))
        elif isinstance(event, Text):
            yield self.chunk(self._choice(index, event, None))

    def _best_answers(self) -> Iterable[Answer]:
        tried, kept = self._body.tried, self._body.kept
        for start in range(0, len(self.answers), tried):
            answers = self.answers[start : start + tried]
            yield from answers if tried == kept else sorted(answers, key=self._surprise)[:kept]

    def _choice(self, index: int, text: Text, done: Done | None) -> Json:
        wanted = self._body.logprobs is not None
        return {
            "index": index,
            "text": text.text,
            "logprobs": self._logprobs(index, text.logprobs) if wanted else None,
            "finish_reason": done.finish_reason if done else None,
            "stop_reason": done.stop_reason if done else None,
        }

    def _logprobs(self, index: int, logprobs: Sequence[Logprob]) -> Json:
        offsets = []
        for entry in logprobs:
            offsets.append(self._offsets[index])
            # Offsets count characters, so UTF-8's continuation bytes are left out.
            self._offsets[index] += sum(byte & 0xC0 != 0x80 for byte in entry.utf8)
        return {
            "tokens": [entry.token for entry in logprobs],
            "token_logprobs": [entry.logprob for entry in logprobs],
            "top_logprobs": (
                None if entry.logprob is None else {t.token: t.logprob for t in (*entry.top, entry)}
                for entry in logprobs
            ),
            "text_offset": offsets,
        }

    def _surprise(self, answer: Answer) -> float:
        """Return the negative mean log probability of the generated tokens, for `best_of`."""
        generated = answer.logprobs[answer.done.metrics.prompt_tokens if self._body.echo else 0 :]
        return -fmean([entry.logprob or 0.0 for entry in generated] or [float("-inf")])
