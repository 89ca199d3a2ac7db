"""Run a chat model and its draft model as one runner."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from makeway.core.plan import Outcome, Plan, Runner
from makeway.errors import ModelError
from makeway.llama.model import Model
from makeway.llama.runner import LlamaRunner
from makeway.models.fit import Fit
from makeway.models.model_file import ModelFile
from makeway.protocol.settings import DRAFT_CELLS, DRAFT_SLOTS

log = logging.getLogger("makeway.engine")


def with_drafts(create_runner: Callable[[], LlamaRunner], file: ModelFile, fit: Fit) -> Runner:
    """Create the chat model's runner, and add the draft model if the fit has room for it.

    A draft model that the user didn't name is left out if it can't be loaded.
    """
    chat = create_runner()
    if not (file.draft_model and fit.draft):
        return chat
    try:
        return DraftingRunner(chat, file.draft_model.path, fit)
    except ModelError as error:
        name = file.draft_model.name
        if file.settings.named_draft_model:
            chat.close()
            raise ModelError(f"The draft model {name} can't be used: {error}") from None
        log.warning("%s runs without %s as its draft model: %s", file.name, name, error)
        return chat


class DraftingRunner:
    """Runs both models, and hides that their vocabularies may be padded to different sizes."""

    def __init__(self, chat: LlamaRunner, draft_path: Path, fit: Fit) -> None:
        """The draft model is loaded for the CPU, wherever the chat model runs."""
        with ExitStack() as stack:
            model = stack.enter_context(closing(Model(draft_path, mmap=False, kernels=fit.kernels)))
            if not model.can_write:
                raise ModelError("The model can't generate text.")
            draft = LlamaRunner(model, cells=DRAFT_CELLS, slots=DRAFT_SLOTS, threads=fit.threads)
            stack.callback(draft.close)
            self._close_draft_model = stack.pop_all().close
        self._chat, self._draft = chat, draft
        self.capabilities = replace(chat.capabilities, draft_model=draft.capabilities)

    def run(self, plan: Plan) -> Outcome:
        if not plan.for_draft_model:
            return self._chat.run(plan)
        last_token = self._draft.vocabulary_size - 1
        for span in plan.for_draft_model.spans:
            span.tokens = [min(token, last_token) for token in span.tokens]
        guessed = self._draft.run(plan.for_draft_model)
        if guessed.logits is not None:
            guessed.logits = guessed.logits[:, : self._chat.vocabulary_size]
            if missing := self._chat.vocabulary_size - guessed.logits.shape[1]:
                padding = (0, 0), (0, missing)
                guessed.logits = np.pad(guessed.logits, padding, constant_values=-np.inf)
        return guessed

    def set_abort(self, wanted: bool) -> None:
        self._chat.set_abort(wanted)
        self._draft.set_abort(wanted)

    def reset(self) -> None:
        self._chat.reset()
        self._draft.reset()

    def close(self) -> None:
        self._close_draft_model()
        self._chat.close()
