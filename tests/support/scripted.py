"""A runner without a model, which is as strict about memory as llama.cpp should be."""

import json
import random
import time
from dataclasses import replace
from itertools import count
from math import inf

import numpy as np

from makeway.core.plan import Capabilities, Copy, Cut, Export, Forget, Import, Load, Outcome, Save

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
)
KINDS = {
    "plain": PLAIN,
    "window": replace(PLAIN, cut_limit=40),
    "recurrent": replace(PLAIN, cut_limit=0, can_abort=False, slots=9, state_bytes=100),
    "unshared": replace(PLAIN, cut_limit=40, can_share=False, slots=5),
    "minimal": replace(PLAIN, cut_limit=0, can_abort=False, can_share=False, can_save=False),
}
CACHING = [name for name, kind in KINDS.items() if kind.can_save]


def cpu_cost(tokens):
    return 0.006 + 0.0024 * tokens


def gpu_cost(tokens):
    return 0.010 + 0.00004 * tokens


def noise(context):
    """Logits that depend on every token of the context, so that any fault in memory shows."""
    logits = np.frombuffer(random.Random(hash(tuple(context))).randbytes(VOCABULARY), np.uint8)
    return logits.astype(np.float32) / 32


def habits(context):
    """As `noise`, but most tokens follow from the one before, so that many guesses are right."""
    logits = noise(context)
    logits[1 + context[-1] * 7 % 11] += 11
    return logits


class ScriptedRunner:
    def __init__(self, capabilities=PLAIN, model=noise, cost=cpu_cost, sleep=0.0):
        self.capabilities, self.model, self.cost, self.sleep = capabilities, model, cost, sleep
        self.abort = False
        self.abort_after = inf  # Seconds into the next step, if that can be aborted.
        self.computed = 0  # Wrong drafts are left out.
        self._drafted = set()
        self.steps = []
        self._ids = count()
        self.reset()

    def reset(self):
        self.slots = {slot: [] for slot in range(self.capabilities.slots)}  # Of (cell, token).
        self.saved = {}

    def set_abort(self, wanted):
        self.abort = wanted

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
        return replace(self._step(plan), exported=self._exported)

    def _step(self, plan):
        if not plan.spans:
            return Outcome(None)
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
            self._append(span.slot, span.tokens)
            context = self.tokens(span.slot)
            ends = range(len(context) - span.outputs + 1, len(context) + 1)
            rows += [self.model(context[:end]) for end in ends]
        self.computed += size
        self._drafted = {span.slot for span in plan.spans if span.outputs > 1}
        self.steps.append(plan.spans)
        return Outcome(np.array(rows, np.float32), self.cost(size))

    def _append(self, slot, tokens):
        self.slots[slot] += [(next(self._ids), token) for token in tokens]

    def _may_take_part(self, slot, start, end):
        length = len(self.slots[slot])
        assert 0 <= start < end <= length
        assert (start, end) == (0, length) or length <= self.capabilities.cut_limit

    def _move(self, move):
        match move:
            case Copy(source, target, length):
                assert self.capabilities.can_share
                assert not self.slots[target]
                self._may_take_part(source, 0, length)
                self.slots[target] = self.slots[source][:length]
            case Cut(slot, length):
                if length:
                    self._may_take_part(slot, 0, length)
                    if slot in self._drafted:
                        self._drafted.remove(slot)
                        self.computed -= len(self.slots[slot]) - length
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
            case Import(key, start, state):
                self.saved[key] = json.loads(state)
                assert len(self.saved[key][0]) == start
