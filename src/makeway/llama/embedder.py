"""Run an embedding model or a reranker, which gives one vector for each span of a plan."""

import time
from dataclasses import replace

import numpy as np

from makeway.core.plan import Capabilities, Outcome, Plan, Span
from makeway.llama.context import Context, rows_at, time_steps
from makeway.llama.library import api
from makeway.llama.model import Model

_TEXTS_IN_A_STEP = 64


class LlamaEmbedder:
    def __init__(self, model: Model, *, cells: int, threads: int, ranks: bool = False) -> None:
        self.capabilities = Capabilities(
            cells=cells,
            slots=_TEXTS_IN_A_STEP,
            step_tokens=cells,
            step_outputs=_TEXTS_IN_A_STEP,
            cut_limit=0,
            can_abort=model.on_cpu,
            token_bytes=0,
            state_bytes=0,
        )
        self._context = Context(
            model,
            cells=cells,
            step_tokens=cells,
            threads=threads,
            n_seq_max=_TEXTS_IN_A_STEP,
            embeddings=True,
            pooling_type=api.LLAMA_POOLING_TYPE_RANK
            if ranks
            else api.LLAMA_POOLING_TYPE_UNSPECIFIED,
        )
        self._width = 1 if ranks else api.llama_model_n_embd_out(model.handle)
        times = time_steps(lambda size: self.run(Plan(spans=[Span(0, 0, [0] * size, 1)])).seconds)
        self.capabilities = replace(self.capabilities, times=times)

    def run(self, plan: Plan) -> Outcome:
        if not plan.spans:
            return Outcome(None)
        started = time.perf_counter()
        self.reset()
        # Pooling reads every token's output.
        spans = [replace(span, outputs=len(span.tokens)) for span in plan.spans]
        if not self._context.step(replace(plan, spans=spans)):
            return Outcome(None, time.perf_counter() - started)
        pointers = (api.llama_get_embeddings_seq(self._context.handle, s.slot) for s in spans)
        rows = np.concatenate([rows_at(pointer, 1, self._width) for pointer in pointers])
        return Outcome(rows, time.perf_counter() - started)

    def set_abort(self, wanted: bool) -> None:
        self._context.abort.set(wanted)

    def reset(self) -> None:
        if self._context.memory:  # A decoder that was trained to embed has a KV cache.
            api.llama_memory_clear(self._context.memory, False)

    def close(self) -> None:
        self._context.close()
