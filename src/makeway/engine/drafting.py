"""Run a chat model and its draft model as one runner."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from makeway.core.plan import Outcome, Plan, Runner
from makeway.errors import ModelError
from makeway.llama.model import Model
from makeway.llama.runner import LlamaRunner
from makeway.models.fit import Fit
from makeway.models.model_file import ModelFile
from makeway.protocol.settings import DRAFT_CELLS, DRAFT_SLOTS

log = logging.getLogger("makeway.engine")


class LoadedDraftModel(NamedTuple):
    name: str
    model: Model


def load_draft_model(file: ModelFile, fit: Fit) -> LoadedDraftModel | None:
    """Load it for the CPU. A draft model that the user didn't name is left out if it fails."""
    if not (file.draft_model and fit.draft):
        return None
    name = file.draft_model.name
    try:
        model = Model(file.draft_model.path, mmap=False, kernels=fit.kernels)
        if not model.can_write:
            model.close()
            raise ModelError(f"The draft model {name} can't generate text.")
    except ModelError as error:
        if file.settings.named_draft_model:
            raise
        log.warning("%s runs without %s as its draft model: %s", file.name, name, error)
        return None
    return LoadedDraftModel(name, model)


def drafting_runner(
    create_runner: Callable[[], LlamaRunner], draft_model: Model, threads: int
) -> Runner:
    with ExitStack() as on_failure:
        chat = on_failure.enter_context(closing(create_runner()))
        draft = LlamaRunner(draft_model, cells=DRAFT_CELLS, slots=DRAFT_SLOTS, threads=threads)
        on_failure.pop_all()
    return DraftingRunner(chat, draft)


class DraftingRunner:
    """The two vocabularies may be padded to different sizes, which the scheduler never sees."""

    def __init__(self, chat: LlamaRunner, draft: LlamaRunner) -> None:
        self._chat, self._draft = chat, draft
        self.capabilities = replace(chat.capabilities, draft_model=draft.capabilities)

    def run(self, plan: Plan) -> Outcome:
        outcome = self._chat.run(plan)
        if not plan.for_draft_model:
            return outcome
        last_token = self._draft.vocabulary_size - 1
        for span in plan.for_draft_model.spans:
            span.tokens = [min(token, last_token) for token in span.tokens]
        guessed = self._draft.run(plan.for_draft_model)
        if guessed.logits is not None:
            guessed.logits = guessed.logits[:, : self._chat.vocabulary_size]
            if missing := self._chat.vocabulary_size - guessed.logits.shape[1]:
                padding = (0, 0), (0, missing)
                guessed.logits = np.pad(guessed.logits, padding, constant_values=-np.inf)
        guessed.exported = outcome.exported
        return guessed

    def set_abort(self, wanted: bool) -> None:
        self._chat.set_abort(wanted)
        self._draft.set_abort(wanted)

    def reset(self) -> None:
        self._chat.reset()
        self._draft.reset()

    def close(self) -> None:
        self._draft.close()
        self._chat.close()
