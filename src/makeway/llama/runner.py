"""Carry out the scheduler's plans on a llama.cpp context."""

import ctypes
import time
from dataclasses import replace

import numpy as np

from makeway.core.plan import Copy, Cut, Forget, Load, Move, Outcome, Plan, Save, Span, Traits
from makeway.errors import ModelError
from makeway.llama import library
from makeway.llama.library import AbortFlag, api
from makeway.llama.model import Model

STEP_TOKENS = 512
_ABORTED = 2

_add_token = library.keeping_gil(api.llama_batch_ext_add_token)
_set_position = library.keeping_gil(api.llama_batch_ext_set_pos)
_set_output = library.keeping_gil(api.llama_batch_ext_set_output_logits)


class LlamaRunner:
    """Create and use it on one thread: a second team of OpenMP threads slows the first."""

    def __init__(self, model: Model, *, cells: int, slots: int, threads: int) -> None:
        self.traits = Traits(
            cells=cells,
            slots=slots,
            step_tokens=min(STEP_TOKENS, cells),
            step_outputs=min(max(64, slots + 1), STEP_TOKENS),
            cut_limit=0 if model.recurrent else model.window - 1 if model.window else cells,
            # An abort corrupts recurrent states, even those of sequences outside the step.
            can_abort=model.on_cpu and not model.recurrent,
            token_bytes=0,
            state_bytes=0,
        )
        self._scratch = slots
        self._context = _create_context(model, self.traits, threads)
        self._memory = api.llama_get_memory(self._context)
        self._batch = api.llama_batch_ext_init(self._context)
        self._vocabulary_size = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model.handle))
        self._abort = AbortFlag()
        self._armed = False
        self._saved: dict[int, tuple[int, ctypes.Array[ctypes.c_uint8]]] = {}
        self._warm_up()

    def run(self, plan: Plan) -> Outcome:
        for move in plan.moves:
            self._move(move)
        if not plan.spans:
            return Outcome(None)
        started = time.perf_counter()
        if plan.abortable != self._armed:
            self._armed = plan.abortable
            address = self._abort.address(self._armed)
            api.llama_set_abort_callback(self._context, self._abort.callback, address)
        outputs = self._fill_batch(plan.spans)
        code = api.llama_process(self._context, api.LLAMA_PROCESS_TYPE_DECODE, self._batch)
        if code == _ABORTED:
            return Outcome(None)
        if code:
            raise ModelError(f"llama.cpp failed with code {code}: {library.take_error()}.")
        logits = np.empty((0, self._vocabulary_size), np.float32)
        if outputs:
            address = ctypes.addressof(api.llama_get_logits(self._context).contents)
            buffer = (ctypes.c_float * (outputs * self._vocabulary_size)).from_address(address)
            logits = np.frombuffer(buffer, np.float32).reshape(outputs, -1)
        else:
            api.llama_synchronize(self._context)
        return Outcome(logits, time.perf_counter() - started)

    def set_abort(self, wanted: bool) -> None:
        self._abort.set(wanted)

    def reset(self) -> None:
        self._saved.clear()
        api.llama_memory_clear(self._memory, True)

    def close(self) -> None:
        self._saved.clear()
        api.llama_batch_ext_free(self._batch)
        api.llama_free(self._context)

    def _fill_batch(self, spans: list[Span]) -> int:
        batch, position = self._batch, api.llama_pos()
        pointer = ctypes.pointer(position)
        api.llama_batch_ext_clear(batch)
        for span in spans:
            first_output = span.start + len(span.tokens) - span.outputs
            for position.value, token in enumerate(span.tokens, span.start):
                index = _add_token(batch, span.slot, token)
                if index < 0:
                    raise ModelError(f"llama.cpp refused token {token} with code {index}.")
                _set_position(batch, index, pointer)
                if position.value >= first_output:
                    _set_output(batch, index, True)
        return sum(span.outputs for span in spans)

    def _move(self, move: Move) -> None:
        match move:
            case Copy(source, target, length):
                api.llama_memory_seq_cp(self._memory, source, target, 0, length)
            case Cut(slot, length):
                self._cut(slot, length)
            case Save(slot, start, end, key):
                # llama.cpp saves only whole sequences, so make one of just this part.
                api.llama_memory_seq_cp(self._memory, slot, self._scratch, start, end)
                self._saved[key] = start, self._read_state(self._scratch)
                self._cut(self._scratch, 0)
            case Load(key, slot):
                self._load(key, slot)
            case Forget(key):
                del self._saved[key]

    def _cut(self, slot: int, length: int) -> None:
        if not api.llama_memory_seq_rm(self._memory, slot, length or -1, -1):
            raise ModelError("This model's memory can't be rewound.")

    def _read_state(self, slot: int) -> ctypes.Array[ctypes.c_uint8]:
        size = api.llama_state_seq_get_size(self._context, slot)
        state: ctypes.Array[ctypes.c_uint8] = (ctypes.c_uint8 * size)()
        if api.llama_state_seq_get_data(self._context, state, size, slot) != size:
            raise ModelError(f"Can't park a request: {library.take_error()}.")
        return state

    def _load(self, key: int, slot: int) -> None:
        start, state = self._saved[key]
        # llama.cpp accepts a gap or an overlap here, and then gives wrong logits.
        if api.llama_memory_seq_pos_max(self._memory, slot) != start - 1:
            raise ModelError("A parked request doesn't continue the prefix in its slot.")
        # Loading wipes its target, so it goes through the scratch slot.
        if not api.llama_state_seq_set_data(self._context, state, len(state), self._scratch):
            raise ModelError(f"Can't resume a request: {library.take_error()}.")
        api.llama_memory_seq_cp(self._memory, self._scratch, slot, -1, -1)
        self._cut(self._scratch, 0)

    def _warm_up(self) -> None:
        """Two steps page the weights in, and show what a saved sequence weighs."""
        sizes = []
        for position in range(2):
            self.run(Plan(spans=[Span(0, position, [0], 1)]))
            sizes.append(api.llama_state_seq_get_size(self._context, 0))
        self._cut(0, 0)
        token_bytes = sizes[1] - sizes[0]
        self.traits = replace(
            self.traits, token_bytes=token_bytes, state_bytes=sizes[0] - token_bytes
        )


def _create_context(model: Model, traits: Traits, threads: int) -> int:
    params = api.llama_context_default_params()
    # llama.cpp caps a step at the context's size, and needs a token in it for each slot.
    params.n_ctx = max(traits.cells, 256)
    # Equal, so that a step is one micro-batch, which happens whole or not at all.
    params.n_batch = params.n_ubatch = STEP_TOKENS
    params.n_seq_max = traits.slots + 1
    params.n_outputs_max = traits.step_outputs
    params.n_threads = params.n_threads_batch = threads
    params.kv_unified = True
    params.swa_full = True
    params.no_perf = True
    params.op_offload = not model.on_cpu
    context: int | None = api.llama_init_from_model(model.handle, params)
    if not context:
        raise ModelError(
            f"Can't set up a KV pool of {traits.cells} tokens: {library.take_error()}. "
            "Try a smaller --kv-tokens."
        )
    return context
