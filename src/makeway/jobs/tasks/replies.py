"""Keep a chat model's replies as memos, keyed by everything that the model was asked."""

import json

from makeway.jobs.store.memos import Memos, memo_key
from makeway.jobs.tasks.run import Run
from makeway.protocol.answer import Answer
from makeway.protocol.conversation import Conversation
from makeway.protocol.events import Done
from makeway.protocol.request import Request


class Replies:
    def __init__(self, run: Run) -> None:
        self.memos = Memos(run.store, run.job)
        self._models = (run.job.model, run.job.projector)

    def recalled(self, requests: list[Request]) -> list[Answer | None]:
        keys = list(map(self._key, requests))
        found = self.memos.find(keys)
        return [_answer(found[key]) if key in found else None for key in keys]

    def worth_keeping(self, requests: list[Request], answers: list[Answer]) -> dict[bytes, bytes]:
        return {
            key: json.dumps([answer.text, answer.label_scores]).encode()
            for key, answer in zip(map(self._key, requests), answers, strict=True)
            if answer.done.finish_reason == "stop"
        }

    def _key(self, request: Request) -> bytes:
        chat, constraint = request.prompt, request.constraint
        assert isinstance(chat, Conversation)
        images = [image.digest.hex() for image in chat.images]
        messages = [(message.role, message.content) for message in chat.messages]
        form = constraint and (constraint.kind, constraint.value, constraint.instruction)
        settings = request.sampling.model_dump(), chat.reasoning_effort, request.labels
        return memo_key(self._models, images, messages, form, settings)


def _answer(memo: bytes) -> Answer:
    answer = Answer()
    answer.text, answer.label_scores = json.loads(memo)
    answer.done = Done("stop")
    return answer
