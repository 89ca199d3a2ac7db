"""Provide a runner that has no model, and is as strict about memory as llama.cpp should be."""

import json
import random
import time
from dataclasses import replace
from itertools import count
from math import inf

import numpy as np

from makeway.core.plan import (
    Capabilities,
    Copy,
    Cut,
    Export,
    Forget,
    Import,
    Load,
    Outcome,
    Save,
    StepTimes,
)
from makeway.protocol.settings import DRAFT_CELLS, DRAFT_SLOTS

VOCABULARY = 256

PLAIN = Capabilities(
    cells=4096,
    slots=24,
    step_tokens=256,
    step_outputs=64,
    cut_limit=10**9,
    can_abort=True,
    token_bytes=10,
    state_bytes=0,
    undo="tokens",
)
_RECURRENT = replace(PLAIN, cut_limit=0, slots=9, state_bytes=100, undo="span")
KINDS = {
    "plain": PLAIN,
    "window": replace(PLAIN, cut_limit=40),
    "recurrent": replace(_RECURRENT, can_abort=False, undo=None),
    "recurrent with backups": _RECURRENT,
    "unshared": replace(PLAIN, cut_limit=40, can_share=False, slots=5),
    "minimal": replace(
        PLAIN, cut_limit=0, can_abort=False, can_share=False, can_save=False, undo=None
    ),
}
CACHING = [name for name, kind in KINDS.items() if kind.can_save]


def cpu_cost(tokens):
    return 0.006 + 0.0024 * tokens


def gpu_cost(tokens):
    return 0.010 + 0.00004 * tokens


def noise(context):
    """Return logits that depend on every token of the context, so that any memory fault shows."""
    logits = np.frombuffer(random.Random(hash(tuple(context))).randbytes(VOCABULARY), np.uint8)
    return logits.astype(np.float32) / 32


def habits(context):
    """Return `noise`, but make most tokens follow from the last, so that many drafts are right."""
    logits = noise(context)
    logits[1 + context[-1] * 7 % 11] += 11
    return logits


def draft_runner(model, accuracy, cost, kind="plain"):
    """Return a draft model's runner, which agrees with `model` for a share of all contexts.

    `accuracy` is that share. The draft model is as confident when it is wrong as when it is right.
    """

    def guessing(context):
        is_right = random.Random(hash((*context[-8:], len(context)))).random() < accuracy
        return model(context) if is_right else np.roll(model(context), 1)

    sizes = {"cells": DRAFT_CELLS, "slots": DRAFT_SLOTS, "times": StepTimes(cost(1), cost(16))}
    return ScriptedRunner(replace(KINDS[kind], **sizes), guessing, cost)


def _as_cells(plan, span):
    """Return the values that a span puts in its KV cells.

    As in a real model, the values depend on the image and the adapter too, so that wrongly shared
    cells change the output.
    """
    if not span.image:
        return [token + 1000 * len(plan.adapter or "") for token in span.tokens]
    assert len(plan.spans) == 1 and len(span.tokens) == len(span.embeddings)
    assert not span.image.attends_both_ways or len(span.tokens) == span.image.end - span.image.start
    return [int(value) - 10**6 * len(plan.adapter or "") for value in span.embeddings[:, 0]]


class ScriptedRunner:
    def __init__(self, capabilities=PLAIN, model=noise, cost=cpu_cost, sleep=0.0, draft_model=None):
        """`draft_model` is another `ScriptedRunner`, which carries out the draft model's plans."""
        self.draft_model = draft_model
        capabilities = replace(capabilities, draft_model=draft_model and draft_model.capabilities)
        self.capabilities, self.model, self.cost, self.sleep = capabilities, model, cost, sleep
        self.abort = False
        self.abort_after = inf  # An abortable step is aborted after this many seconds.
        self.computed = 0  # This counts the computed tokens, apart from wrong drafts.
        self.steps = []
        self.encode_seconds, self.encodings = 0.5, 0
        self._ids = count()
        self.reset()

    def reset(self):
        if self.draft_model:
            self.draft_model.reset()
        # Each slot holds a list of (KV cell id, token) pairs.
        self.slots = {slot: [] for slot in range(self.capabilities.slots)}
        self.saved = {}
        self._drafted = {}  # This holds the latest step's spans that have drafts, by slot.
        # This pair is the digest of the image being encoded, and the seconds spent on it so far.
        self.encoding = None, 0.0

    def set_abort(self, wanted):
        self.abort = wanted
        if self.draft_model:
            self.draft_model.set_abort(wanted)

    def close(self):
        self.reset()

    @property
    def used(self):
        return len({cell for cells in self.slots.values() for cell, _ in cells})

    def tokens(self, slot):
        return [token for _, token in self.slots[slot]]

    def run(self, plan):
        self._exported = None
        for move in plan.moves:
            self._move(move)
        if plan.for_draft_model:
            assert not (plan.spans or plan.moves)
            self.draft_model.abort_after = self.abort_after
            return self.draft_model.run(plan.for_draft_model)
        return replace(self._step(plan), exported=self._exported)

    def _step(self, plan):
        if not plan.spans:
            return Outcome(None)
        if plan.encode_for is not None:
            return self._encode(plan)
        size = sum(len(span.tokens) for span in plan.spans)
        assert size <= self.capabilities.step_tokens
        assert sum(span.outputs for span in plan.spans) <= self.capabilities.step_outputs
        assert len({span.slot for span in plan.spans}) == len(plan.spans)
        assert self.capabilities.can_abort or not plan.abortable
        assert self.used + size <= self.capabilities.cells
        if self.sleep:
            time.sleep(self.sleep)
        end = 0 if self.abort else min(self.abort_after, plan.time_limit or inf)
        if plan.abortable and end < self.cost(size):
            return Outcome(None, end)
        rows = []
        for span in plan.spans:
            assert span.tokens
            assert span.start == len(self.slots[span.slot])
            self._append(span.slot, _as_cells(plan, span))
            context = self.tokens(span.slot)
            ends = range(len(context) - span.outputs + 1, len(context) + 1)
            rows += [self.model(context[:end]) for end in ends]
        self.computed += size
        self._drafted = {span.slot: span for span in plan.spans if span.drafts}
        self.steps.append(plan.spans)
        return Outcome(np.array(rows, np.float32), self.cost(size))

    def _encode(self, plan):
        ((span, image),) = [(span, span.image) for span in plan.spans]
        assert not span.tokens
        spent = self.encoding[1] if self.encoding[0] == image.digest else 0
        limit = 0 if self.abort else self.abort_after
        seconds = min(plan.encode_for, limit if plan.abortable else inf)
        if spent + seconds < self.encode_seconds:
            self.encoding = image.digest, spent + seconds
            return Outcome(None, seconds)
        self.encoding, self.encodings = (None, 0.0), self.encodings + 1
        cells = [-1000 * image.digest[0] - at for at in range(image.end - image.start)]
        # A test makes an encoding fail by giving an error as the image's source.
        result = image.source or np.array(cells)[:, None]
        return Outcome(None, self.encode_seconds - spent, encoded=result)

    def _append(self, slot, tokens):
        self.slots[slot] += [(next(self._ids), token) for token in tokens]

    def _may_take_part(self, slot, start, end):
        length = len(self.slots[slot])
        assert 0 <= start < end <= length
        # No cut may fall within an image. An image's cells are negative, and only its first cell is
        # a multiple of 1000.
        for cut in {start, end} - {length}:
            assert (token := self.slots[slot][cut][1]) >= 0 or not token % 1000
        assert (start, end) == (0, length) or length <= self.capabilities.cut_limit

    def _may_undo(self, span, length):
        if self.capabilities.undo == "span":
            return length == span.start
        return self.capabilities.undo == "tokens" and length > span.start

    def _move(self, move):
        match move:
            case Copy(source, target, length):
                assert self.capabilities.can_share
                assert not self.slots[target]
                self._may_take_part(source, 0, length)
                self.slots[target] = self.slots[source][:length]
            case Cut(slot, length):
                span = self._drafted.pop(slot, None)
                if span and self._may_undo(span, length):
                    self.computed -= len(self.slots[slot]) - length
                elif length:
                    self._may_take_part(slot, 0, length)
                self.slots[slot] = self.slots[slot][:length]
            case Save(slot, start, end, key):
                assert self.capabilities.can_save
                self._may_take_part(slot, start, end)
                self.saved[key] = self.tokens(slot)[:start], self.tokens(slot)[start:end]
            case Load(key, slot):
                prefix, part = self.saved[key]
                assert self.tokens(slot) == prefix
                self._append(slot, part)
                assert self.used <= self.capabilities.cells
            case Forget(key):
                del self.saved[key]
            case Export(key):
                self._exported = memoryview(json.dumps(self.saved[key]).encode())
            case Import(key, start, _, state):
                self.saved[key] = json.loads(state)
                assert len(self.saved[key][0]) == start
