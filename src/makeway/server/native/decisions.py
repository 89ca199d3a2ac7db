"""llama-server's `/v1/systemone`, which answers typed questions with probabilities.

The questions are about a "state", which is a text or any JSON. Each question is a request whose
labels are scored. All requests begin with the same state, so the model reads the state once.

A small model leans to some answers whatever it reads. So a new choice or yes/no question is also
asked about a few fixed texts, the probes, and the bias that they show is removed, as in a job.
"""

import json
from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import HTTPException, Response
from fastapi import Request as HttpRequest
from pydantic import BaseModel, Field

from makeway.errors import RequestError
from makeway.jobs.store.memos import memo_key
from makeway.jobs.tasks.bias import bias_of, without_bias
from makeway.jobs.tasks.votes import Scores
from makeway.jobs.wording import PROBES
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.backend import ModelInfo, check_scoring
from makeway.protocol.constraint import WHOLE_ANSWER, Constraint
from makeway.protocol.conversation import Conversation, Message, as_content, joined
from makeway.protocol.events import Event
from makeway.protocol.image import IMAGE_PARTS, Image
from makeway.protocol.request import Lane, Request, Sampling
from makeway.protocol.validation import Items
from makeway.server.http.body import Body
from makeway.server.http.caller import caller_of
from makeway.server.http.reading import json_router
from makeway.server.http.replies import Reply
from makeway.server.http.sending import respond

MOST_QUESTIONS, MOST_OPTIONS = 64, 255
_SYSTEM = "Read the text, and answer the question about it."
_YES_AND_NO, _PROBES = ["Yes", "No"], PROBES[::4]
_MOST_KNOWN_BIASES = 10_000
_known_biases: dict[bytes, Scores] = {}

Content = str | dict[str, Any] | Items[Any]
Option = Annotated[str, Field(min_length=1, max_length=1000)]

router = json_router()


def _text(content: Any) -> str:
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)


def _listed(described: Iterable[tuple[str, Any]]) -> str:
    return "\n".join(
        f"- {name}: {_text(about)}" if about else f"- {name}" for name, about in described
    )


class Choice(BaseModel):
    type: Literal["choice"]
    instructions: Content
    criteria: dict[Option, Content | None] = Field(
        min_length=1, max_length=MOST_OPTIONS, fail_fast=True
    )

    def worded(self) -> tuple[str, list[str]]:
        """Return the question, and what the model would write for each answer."""
        meanings = f"\n{_listed(self.criteria.items())}" if any(self.criteria.values()) else ""
        question = f"Based on the text: {_text(self.instructions)}{meanings}"
        return f"{question}\nAnswer with one of: {', '.join(self.criteria)}.", list(self.criteria)

    def answer(self, chances: list[float]) -> Json:
        by_option, even = dict(zip(self.criteria, chances, strict=True)), 1 / len(chances)
        confidence = max(0.0, (max(chances) - even) / (1 - even)) if even < 1 else 1.0
        best = max(by_option, key=by_option.__getitem__)
        return {"choice": best, "probabilities": by_option, "confidence": confidence}


class Score(BaseModel):
    type: Literal["score"]
    instructions: Content
    criteria: Items[Content] = Field(min_length=2, max_length=10)

    def worded(self) -> tuple[str, list[str]]:
        """Return the question and its levels, by their words rather than their numbers.

        Small models choose better among words. Numbers are added only if the words don't differ.
        """
        levels = list(map(_text, self.criteria))
        if len(set(filter(None, levels))) < len(levels):
            levels = [f"{number}. {level}" for number, level in enumerate(levels, 1)]
        question = f"Based on the text: {_text(self.instructions)}"
        return f"{question}\nAnswer with one of: {', '.join(levels)}.", levels

    def answer(self, chances: list[float]) -> Json:
        """Return the expected level.

        The confidence compares the spread around the likeliest level with that of an even
        distribution.
        """
        levels, likeliest = range(len(chances)), chances.index(max(chances))
        spread = sum(chances[level] * abs(level - likeliest) for level in levels)
        even_spread = sum(abs(level - levels[-1] / 2) for level in levels) / len(levels)
        return {
            "score": sum(level * chances[level] for level in levels),
            "legend": {str(level): self.criteria[level] for level in levels},
            "probabilities": {str(level): chances[level] for level in levels},
            "confidence": max(0.0, 1 - spread / even_spread),
        }


class YesOrNo(BaseModel):
    type: Literal["noul"]
    instructions: Content
    criteria: dict[Literal["true", "false"], Content | None] | None = Field(None, fail_fast=True)

    def worded(self) -> tuple[str, list[str]]:
        about = self.criteria or {}
        described = [("Yes", about.get("true")), ("No", about.get("false"))]
        meanings = f"\n{_listed(described)}" if any(about.values()) else ""
        question = f"Based on the text: {_text(self.instructions)}{meanings}"
        return f"{question}\nAnswer Yes or No.", _YES_AND_NO

    def answer(self, chances: list[float]) -> Json:
        return {"noul": chances[0]}


Question = Annotated[Choice | Score | YesOrNo, Field(discriminator="type")]


class DecisionBody(Body):
    state: Content | None
    questions: dict[str, Question] = Field(min_length=1, max_length=MOST_QUESTIONS, fail_fast=True)
    files: Items[str] | None = None
    images: Items[str] | None = None
    stream: Literal[False] | None = None


@router.post("/systemone")
async def decide(body: DecisionBody, http: HttpRequest) -> Response:
    return await respond(partial(DecisionReply, owner=caller_of(http).owner), body, http)


class DecisionReply(Reply):
    def __init__(self, model: ModelInfo, body: DecisionBody, lane: Lane, owner: str) -> None:
        state, parts = _without_images(body.state)
        urls = [*(body.files or ()), *(body.images or ())]
        parts = [*({"type": "image_url", "image_url": {"url": url}} for url in urls), *parts]
        images = list(map(_image, parts))
        if images and not model.projector:
            raise HTTPException(501, f"{model.name} can't see images, because it has no projector.")
        if state is None and not parts:
            raise RequestError("state may be null only if there are images.", "state")
        check_scoring(model)
        opening: list[str | Image] = [
            *images,
            "" if state is None else _quoted(state),
        ]
        requests = [
            _request(opening, *question.worded(), lane) for question in body.questions.values()
        ]
        self._questions = body.questions
        # The cache key includes the owner, so that timing can't reveal what others have asked.
        self._keys = {
            name: memo_key(
                owner,
                body.cache_salt,
                model.name,
                model.fingerprint,
                model.files,
                question.worded(),
            )
            for name, question in body.questions.items()
            if question.type != "score" and not parts
        }
        self._biases = {name: _known_biases.get(key) for name, key in self._keys.items()}
        for name in (name for name, bias in self._biases.items() if bias is None):
            worded = body.questions[name].worded()
            requests += [_request([_quoted(probe)], *worded, lane) for probe in _PROBES]
        super().__init__(model, requests, stream=False)

    def whole(self) -> Json:
        answers, asked = {}, self.answers[: len(self._questions)]
        on_probes = iter(self.answers[len(asked) :])
        for (name, question), answer in zip(self._questions.items(), asked, strict=True):
            scores = _scores(answer, name)
            if name in self._keys:
                if (bias := self._biases[name]) is None:
                    probed = [_scores(next(on_probes), name) for _ in _PROBES]
                    labels = {WHOLE_ANSWER: question.worded()[1]}
                    bias = _remembered(self._keys[name], bias_of(probed, labels))
                scores = without_bias(scores, bias)
            answers[name] = {"type": question.type} | question.answer(scores[WHOLE_ANSWER])
        tokens = sum(answer.done.metrics.prompt_tokens for answer in asked)
        usage = {"input_tokens": tokens, "output_tokens": 0}
        return {"model": self.model, "answers": answers, "usage": usage}

    def chunks(self, index: int, event: Event) -> Iterable[Json]:
        return ()


def _scores(answer: Answer, name: str) -> Scores:
    if not (scores := answer.label_scores.get(WHOLE_ANSWER)):
        raise RequestError(f"The context or the time ran out for the question {name!r}.")
    return {WHOLE_ANSWER: [score / sum(scores) for score in scores]}


def _remembered(key: bytes, bias: Scores) -> Scores:
    if len(_known_biases) >= _MOST_KNOWN_BIASES:
        _known_biases.clear()
    return _known_biases.setdefault(key, bias)


def _quoted(state: Any) -> str:
    return f'Text: "{_text(state)}"\n\n'


def _request(opening: list[str | Image], question: str, answers: list[str], lane: Lane) -> Request:
    content = as_content(joined([*opening, question], ""))
    messages = [Message(role="system", content=_SYSTEM), Message(role="user", content=content)]
    return Request(
        Conversation(messages, reasoning_effort="none"),
        Sampling(temperature=0),
        lane,
        constraint=Constraint("choice", answers, instruction=""),
        labels={WHOLE_ANSWER: answers},
    )


def _image(part: Json) -> Image:
    try:
        return Image.in_part(part)
    except ValueError as error:
        raise RequestError(f"{error}.", "images") from None


def _without_images(state: Any) -> tuple[Any, list[Json]]:
    """If the state is a chat, take the image parts out of its messages."""
    messages = state.get("messages") if isinstance(state, dict) else state
    if not isinstance(messages, list):
        return state, []
    kept, images = [], list[Json]()
    for message in messages:
        if isinstance(message, dict) and isinstance(parts := message.get("content"), list):
            images += filter(_is_image, parts)
            message = message | {"content": [part for part in parts if not _is_image(part)]}
        kept.append(message)
    return state | {"messages": kept} if isinstance(state, dict) else kept, images


def _is_image(part: Any) -> bool:
    return isinstance(part, dict) and str(part.get("type")) in IMAGE_PARTS
