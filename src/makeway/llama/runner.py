"""Run a chat model: carry out the scheduler's plans on a llama.cpp context.

The runner's `Capabilities` allow only the moves that are safe for this model's kind of memory.
"""

import ctypes
import time
from dataclasses import asdict, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from makeway.core.plan import (
    Capabilities,
    Copy,
    Cut,
    Export,
    Forget,
    Import,
    Load,
    Move,
    Outcome,
    Plan,
    Save,
    Span,
)
from makeway.errors import ModelError
from makeway.llama import library
from makeway.llama.backups import Backups
from makeway.llama.context import Context, rows_at, time_steps
from makeway.llama.image_encoder import ImageEncoder
from makeway.llama.library import api
from makeway.llama.memory import operations
from makeway.llama.model import Model
from makeway.llama.positions import Positions, Shift
from makeway.llama.projector import Projector
from makeway.protocol.settings import STEP_TOKENS, KVType, step_outputs

State: TypeAlias = "ctypes.Array[ctypes.c_uint8]"
_KV_TYPES = {"f16": api.GGML_TYPE_F16, "q8_0": api.GGML_TYPE_Q8_0, "q4_0": api.GGML_TYPE_Q4_0}


class _Saved(NamedTuple):
    start: int
    end: int
    shifts: set[Shift]
    state: State


class LlamaRunner:
    def __init__(
        self,
        model: Model,
        *,
        cells: int,
        slots: int,
        threads: int,
        kv_type: KVType = "f16",
        small_window: bool = False,
        backups: int = 0,
        projector: Projector | None = None,
    ) -> None:
        """A recurrent model can abort steps of up to `backups` sequences."""
        allowed = operations(model, cells, small_window=small_window, has_backups=bool(backups))
        spares = max(1, backups) if allowed.undo == "span" else 0  # Drafts need one backup.
        spare_ids = range(slots + 1, slots + 1 + spares)
        self.capabilities = Capabilities(
            cells=cells,
            slots=slots,
            step_tokens=min(STEP_TOKENS, cells),
            step_outputs=step_outputs(slots + len(spare_ids)),
            **asdict(allowed),
            token_bytes=0,
            state_bytes=0,
        )
        self._scratch = slots
        """This extra slot holds a part of a sequence while the part is saved or loaded."""
        self._context = Context(
            model,
            # llama.cpp caps a step at the context's size, and needs a token in it for each slot.
            cells=max(cells, 256),
            step_tokens=STEP_TOKENS,
            threads=threads,
            n_seq_max=spare_ids.stop,
            swa_full=not small_window,
            type_k=_KV_TYPES[kv_type],
            type_v=_KV_TYPES[kv_type],
            n_outputs_max=self.capabilities.step_outputs,
        )
        self._handle, self._memory = self._context.handle, self._context.memory
        self.vocabulary_size = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model.handle))
        self._saved: dict[int, _Saved] = {}
        self._backups = Backups(self._memory, spare_ids)
        self._positions = Positions(slots + 1)
        self._encoder = ImageEncoder(projector) if projector else None
        self._exported: memoryview | None = None
        self._warm_up()

    def run(self, plan: Plan) -> Outcome:
        begun, self._exported = time.perf_counter(), None
        for move in plan.moves:
            self._move(move)
        started = time.perf_counter()
        if plan.encode_for is not None:
            assert self._encoder and plan.spans[0].image
            encoded = self._encoder.step(plan.spans[0].image, plan)
            return Outcome(None, time.perf_counter() - started, self._exported, encoded)
        if not (plan.spans and self._step(plan)):
            return Outcome(None, time.perf_counter() - begun, self._exported)
        for span in plan.spans:
            self._positions.extend(span)
        if outputs := sum(span.outputs for span in plan.spans):
            logits = rows_at(api.llama_get_logits(self._handle), outputs, self.vocabulary_size)
        else:
            logits = np.empty((0, self.vocabulary_size), np.float32)
            api.llama_synchronize(self._handle)
        return Outcome(logits, time.perf_counter() - started, self._exported)

    def set_abort(self, wanted: bool) -> None:
        self._context.abort.set(wanted)
        if self._encoder:
            self._encoder.set_abort(wanted)

    def reset(self) -> None:
        self._saved.clear()
        self._backups.drop_all()
        self._positions = Positions(self._scratch + 1)
        api.llama_memory_clear(self._memory, True)

    def close(self) -> None:
        self._saved.clear()
        if self._encoder:
            self._encoder.close()
        self._context.close()

    def _step(self, plan: Plan) -> bool:
        """Return false if the step was aborted, which then leaves no trace."""
        if self.capabilities.undo != "span":
            return self._context.step(plan, self._positions.of)
        self._backups.take([span for span in plan.spans if plan.abortable or span.drafts])
        is_complete = self._context.step(plan, self._positions.of)
        if not is_complete:
            for span in plan.spans:
                self._backups.restore(span.slot, span.start)
        return is_complete

    def _move(self, move: Move) -> None:
        match move:
            case Copy(source, target, length):
                positions = self._positions
                api.llama_memory_seq_cp(
                    self._memory, source, target, -1, positions.bound(source, length)
                )
                positions.put(target, length, positions.shifts(source, length))
            case Cut(slot, length):
                self._cut(slot, length)
            case Save(slot, start, end, key):
                shifts = self._positions.shifts(slot, end)
                self._saved[key] = _Saved(start, end, shifts, self._save(slot, start, end))
            case Load(key, slot):
                self._load(slot, self._saved[key])
            case Forget(key):
                del self._saved[key]
            case Import(key, start, end, data):
                state = (ctypes.c_uint8 * len(data)).from_buffer(data)
                self._saved[key] = _Saved(start, end, set(), state)
            case Export(key):
                self._exported = memoryview(self._saved[key].state)

    def _cut(self, slot: int, length: int) -> None:
        positions = self._positions
        is_undone = self._backups.restore(slot, length)
        first = positions.of(slot, length) or -1
        if not (is_undone or api.llama_memory_seq_rm(self._memory, slot, first, -1)):
            raise ModelError("This model's memory can't be rewound.")
        positions.put(slot, length, positions.shifts(slot, length))

    def _save(self, slot: int, start: int, end: int) -> State:
        first, last = self._positions.of(slot, start), self._positions.bound(slot, end)
        if (first, last) == (0, -1):
            return self._state_of(slot)
        # llama.cpp saves only whole sequences, so make one of just this part.
        api.llama_memory_seq_cp(self._memory, slot, self._scratch, first, last)
        state = self._state_of(self._scratch)
        self._cut(self._scratch, 0)
        return state

    def _state_of(self, slot: int) -> State:
        size = api.llama_state_seq_get_size(self._handle, slot)
        state: State = (ctypes.c_uint8 * size)()
        if api.llama_state_seq_get_data(self._handle, state, size, slot) != size:
            raise ModelError(f"Can't park a request: {library.take_error()}.")
        return state

    def _load(self, slot: int, saved: _Saved) -> None:
        start, end, shifts, state = saved
        # llama.cpp accepts a gap or an overlap here, and then gives wrong logits.
        if self._positions.length[slot] != start:
            raise ModelError("A parked request doesn't continue the prefix in its slot.")
        # Loading wipes its target, so a later part goes through the scratch slot.
        target = self._scratch if start else slot
        if not api.llama_state_seq_set_data(self._handle, state, len(state), target):
            raise ModelError(f"Can't resume a request: {library.take_error()}.")
        if start:
            api.llama_memory_seq_cp(self._memory, self._scratch, slot, -1, -1)
            self._cut(self._scratch, 0)
        self._positions.put(slot, end, shifts)

    def _warm_up(self) -> None:
        """Make the first steps, to measure their times and the bytes of a saved sequence."""
        sizes = {}

        def step(tokens: int) -> float:
            seconds = self.run(Plan(spans=[Span(0, 0, [0] * tokens, 1)])).seconds
            sizes[tokens] = api.llama_state_seq_get_size(self._handle, 0)
            self._cut(0, 0)
            return seconds

        times = time_steps(step)
        # With a small window, this is too much for long sequences. That errs on the safe side.
        token_bytes = (sizes[times.many_tokens] - sizes[1]) // (times.many_tokens - 1)
        self.capabilities = replace(
            self.capabilities,
            token_bytes=token_bytes,
            state_bytes=sizes[1] - token_bytes,
            times=times,
        )
