"""Cut sequences into the spans of one step, in the shape that costs least.

In a wide step every token scans the cells of all the step's sequences. On a CPU, a prompt's
chunk beside sixteen streams can therefore cost several times what the two cost apart.
"""

from dataclasses import dataclass, field

from makeway.core.cost import TILE, WIDE, CostModel, Work
from makeway.core.plan import Span, Traits
from makeway.core.pool import Pool
from makeway.core.sequence import Sequence

_MASKED_CELL = 0.12
"""What it costs a narrow step to skip another sequence's cell, against attending to one."""


@dataclass(slots=True)
class Step:
    sequences: list[Sequence] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    """One for each sequence."""
    tokens: int = 0
    outputs: int = 0

    def carries(self, sequence: Sequence) -> bool:
        return sequence in self.sequences

    def footprint(self, pool: Pool) -> int:
        slots = [span.slot for span in self.spans]
        return pool.footprint(slots) if len(slots) > 1 else pool.length[slots[0]]

    def work(self, pool: Pool) -> Work:
        starts, sizes = [s.start for s in self.spans], [len(s.tokens) for s in self.spans]
        footprint = self.footprint(pool) if len(set(sizes)) > 1 else 0
        return work_of(starts, sizes, self.outputs, footprint)


def work_of(starts: list[int], sizes: list[int], outputs: int, footprint: int) -> Work:
    """`footprint` is the number of cells that the step's sequences hold together."""
    tokens = sum(sizes)
    cells = sum(size * (start + size / 2) for start, size in zip(starts, sizes, strict=True))
    # llama.cpp attends to runs of equal length one by one, and to ragged ones together.
    if len(set(sizes)) == 1:
        return Work(tokens, outputs, cells, wide=sizes[0] >= WIDE)
    foreign = max(0, footprint - cells / tokens)
    if tokens < WIDE:
        return Work(tokens, outputs, cells + tokens * foreign * _MASKED_CELL, wide=False)
    return Work(tokens, outputs, cells + WIDE * foreign, wide=True)


class Shaper:
    def __init__(self, traits: Traits, max_seqs: int, cost: CostModel) -> None:
        self._traits = traits
        self._max_seqs = max_seqs
        self._cost = cost
        self.needs_snapshots = traits.cut_limit < traits.cells

    def best(
        self, sequences: list[Sequence], tokens: int, pool: Pool, *, all_streams: bool
    ) -> Step:
        """A step of at most `tokens`. Unless `all_streams`, prompts may go without the streams."""
        streams = [sequence for sequence in sequences if sequence.streaming]
        prompts = [sequence for sequence in sequences if not sequence.streaming]
        mixed = self.extended(Step(), streams + prompts, tokens)
        if mixed.tokens < WIDE or not streams:
            return mixed
        alone = self.extended(Step(), streams, tokens)
        candidates = [mixed, alone] if all_streams else [mixed]
        if prompts and not all_streams:
            apart = self.extended(Step(), prompts, tokens)
            candidates += [apart, self.extended(apart, streams, WIDE - apart.tokens)]
        elif not all_streams:
            candidates.append(self.extended(Step(), streams, WIDE - TILE))
        stream_token = self._cost.predict(alone.work(pool)) / alone.tokens
        prompt_token = self._cost.wide_token(prompts[0].computed) if prompts else 0.0

        def worth(step: Step) -> float:
            pairs = zip(step.sequences, step.spans, strict=True)
            streamed = sum(len(span.tokens) for sequence, span in pairs if sequence.streaming)
            value = streamed * stream_token + (step.tokens - streamed) * prompt_token
            # Prompts that are left out need a step of their own, and pay its fixed cost then.
            value += self._cost.fixed * (streamed < step.tokens)
            return value / self._cost.predict(step.work(pool))

        return max(candidates, key=worth)

    def extended(self, step: Step, sequences: list[Sequence], tokens: int) -> Step:
        """`step`, and up to `tokens` more of these sequences, in their order."""
        step = Step(step.sequences[:], step.spans[:], step.tokens, step.outputs)
        limit = min(step.tokens + tokens, self._traits.step_tokens)
        for sequence in sequences[: self._max_seqs - len(step.spans)]:
            outputs = self._traits.step_outputs - step.outputs
            if step.tokens >= limit or not outputs:
                break
            start = sequence.computed
            stop = sequence.next_checkpoint if self.needs_snapshots else len(sequence.tokens)
            first_output = max(start, sequence.first_output)
            end = min(start + limit - step.tokens, first_output + outputs, stop)
            span = Span(
                sequence.slot, start, sequence.tokens[start:end], max(0, end - first_output)
            )
            step.sequences.append(sequence)
            step.spans.append(span)
            step.tokens += end - start
            step.outputs += span.outputs
        return step
