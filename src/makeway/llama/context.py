"""Own a llama.cpp context, and run one step on it.

A step is one micro-batch, so it happens whole or not at all. Only a recurrent model's step may be
split, and the runner undoes that from its backups.
"""

import ctypes
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from makeway.core.plan import ImageSpan, Logits, Plan, Span, StepTimes
from makeway.errors import ModelError
from makeway.llama import library
from makeway.llama.library import AbortFlag, api
from makeway.llama.model import Model
from makeway.machine.sharing import ThreadBudget

Position = Callable[[int, int], int]
"""This takes a slot and a token's index in the slot, and returns llama.cpp's position for it."""

_ABORTED = 2
_TIMED_TOKENS = 16

_add_token = library.keeping_gil(api.llama_batch_ext_add_token)
_add_embedding = library.keeping_gil(api.llama_batch_ext_add_embd)
_set_position = library.keeping_gil(api.llama_batch_ext_set_pos)
_set_output = library.keeping_gil(api.llama_batch_ext_set_output_logits)


class Context:
    """Create and use a context on one thread: a second team of OpenMP threads slows the first."""

    def __init__(
        self, model: Model, *, cells: int, step_tokens: int, threads: int, **settings: Any
    ) -> None:
        params = api.llama_context_default_params()
        params.n_ctx = cells
        # With equal sizes a step is one micro-batch, which happens whole or not at all.
        params.n_batch = params.n_ubatch = step_tokens
        params.n_threads = params.n_threads_batch = threads
        params.kv_unified = params.swa_full = params.no_perf = True
        params.op_offload = not model.on_cpu
        if model.is_split:
            # llama.cpp tries flash attention on a step with a token for each slot. With our many
            # slots it sends that step to the GPU, and concludes that the CPU's layers lack support.
            params.flash_attn_type = api.LLAMA_FLASH_ATTN_TYPE_ENABLED
        for name, value in settings.items():
            setattr(params, name, value)
        self.handle = api.llama_init_from_model(model.handle, params)
        if not self.handle:
            advice = "Try a smaller --kv-tokens, or another --kv-type."
            raise library.failure(f"Can't set up a KV pool of {cells} tokens", advice)
        self.memory = api.llama_get_memory(self.handle)
        self.abort = AbortFlag()
        self._batch = api.llama_batch_ext_init(self.handle)
        self._position = ctypes.pointer(api.llama_pos())
        self._armed, self._is_causal = False, True
        self._adapters = model.adapters
        self._adapter: str | None = None
        self._budget, self._threads = ThreadBudget(threads), threads

    def step(self, plan: Plan, position: Position = lambda _, index: index) -> bool:
        """Compute the plan's spans. Return false if the step was aborted."""
        if plan.abortable != self._armed:
            self._armed = plan.abortable
            address = self.abort.address(self._armed)
            api.llama_set_abort_callback(self.handle, self.abort.callback, address)
        image = plan.spans[0].image
        self._switch_to(plan.adapter, is_causal=not (image and image.attends_both_ways))
        api.llama_batch_ext_clear(self._batch)
        if image:
            self._add_image(plan.spans[0], image, position(plan.spans[0].slot, image.start))
        else:
            self._add_tokens(plan.spans, position)
        with self._budget.step() as threads:
            if threads != self._threads:
                self._threads = threads
                api.llama_set_n_threads(self.handle, threads, threads)
            code = api.llama_process(self.handle, api.LLAMA_PROCESS_TYPE_DECODE, self._batch)
        if code not in (0, _ABORTED):
            raise ModelError(f"llama.cpp failed with code {code}: {library.take_error()}.")
        return bool(code != _ABORTED)

    def close(self) -> None:
        api.llama_batch_ext_free(self._batch)
        api.llama_free(self.handle)

    def _switch_to(self, adapter: str | None, *, is_causal: bool) -> None:
        if adapter != self._adapter:
            self._adapter = adapter
            chosen = [self._adapters[adapter]] if adapter else []
            handles = (api.llama_adapter_lora_p_ctypes * len(chosen))(*chosen)
            api.llama_set_adapters_lora(self.handle, handles, len(chosen), ctypes.c_float(1))
        if is_causal != self._is_causal:
            self._is_causal = is_causal
            api.llama_set_causal_attn(self.handle, is_causal)

    def _add_image(self, span: Span, image: ImageSpan, first: int) -> None:
        assert span.embeddings is not None
        places = image.source.positions(first)[span.start - image.start :]
        for row, place in zip(span.embeddings, places, strict=False):
            data = row.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
            index = _add_embedding(self._batch, span.slot, api.llama_embd(data, 1, len(row)))
            if index < 0:
                raise ModelError(f"llama.cpp refused an image's embedding with code {index}.")
            _set_position(self._batch, index, place.ctypes.data_as(ctypes.POINTER(api.llama_pos)))

    def _add_tokens(self, spans: list[Span], position_of: Position) -> None:
        batch, pointer, position = self._batch, self._position, self._position.contents
        for span in spans:
            start = position_of(span.slot, span.start)
            first_output = start + len(span.tokens) - span.outputs
            # The loop writes each position straight into the C integer that `pointer` points to.
            for position.value, token in enumerate(span.tokens, start):
                index = _add_token(batch, span.slot, token)
                if index < 0:
                    raise ModelError(f"llama.cpp refused token {token} with code {index}.")
                _set_position(batch, index, pointer)
                if position.value >= first_output:
                    _set_output(batch, index, True)


def time_steps(step: Callable[[int], float]) -> StepTimes:
    """Time a runner's steps. `step` makes a step of the given tokens, and returns its seconds."""
    step(1)  # Pages the weights in, or packs them.
    return StepTimes(step(1), step(_TIMED_TOKENS), _TIMED_TOKENS)


def rows_at(pointer: Any, count: int, width: int) -> Logits:
    """Return a view of llama.cpp's buffer, which is valid until the next step."""
    return _view(ctypes.addressof(pointer.contents), count, width)


@lru_cache(256)
def _view(address: int, count: int, width: int) -> Logits:
    """Views are cached, since the buffer seldom moves, and Python runs slowly just after a step."""
    floats = (ctypes.c_float * (count * width)).from_address(address)
    return np.frombuffer(memoryview(floats), np.float32).reshape(count, width)
