"""Build one step's batch: a span of tokens from each of some sequences.

A step stays within the runner's limits on tokens, logits and sequences.
"""

from dataclasses import dataclass, field

from makeway.core.cost import Work
from makeway.core.kv.pool import KVPool
from makeway.core.plan import Capabilities, Plan, Span
from makeway.core.sequence import Sequence


@dataclass(slots=True)
class Step:
    sequences: list[Sequence] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    """This has one span for each sequence."""
    tokens: int = 0
    outputs: int = 0
    for_draft_model: Plan | None = None
    """With this plan, the draft model guesses the sequences' next tokens. There are no spans."""

    def work(self, pool: KVPool) -> Work:
        slots = [span.slot for span in self.spans]
        cells = pool.footprint(slots) if len(slots) > 1 else pool.length[slots[0]]
        pairs = sum(len(span.tokens) * (span.start + len(span.tokens) / 2) for span in self.spans)
        return Work(self.tokens, self.outputs, cells, pairs)

    @property
    def encodes(self) -> bool:
        """Whether the step is spent on encoding an image."""
        return bool(self.spans) and not self.tokens

    def fill(
        self, sequences: list[Sequence], tokens: int, capabilities: Capabilities, max_seqs: int
    ) -> None:
        """Add up to `tokens` of these sequences, in their order."""
        limit = min(self.tokens + tokens, capabilities.step_tokens)
        places = (max_seqs if capabilities.can_batch else 1) - len(self.spans)
        for sequence in sequences[:places]:
            outputs = capabilities.step_outputs - self.outputs
            if self.tokens >= limit or not outputs:
                break
            start = sequence.computed
            stop = (
                sequence.next_checkpoint if capabilities.needs_snapshots else len(sequence.tokens)
            )
            if sequence.images and (image := sequence.next_image):
                stop = min(stop, image.start)
            first_output = max(start, sequence.first_output)
            end = min(start + limit - self.tokens, first_output + outputs, stop)
            span = Span(
                sequence.slot, start, sequence.tokens[start:end], max(0, end - first_output)
            )
            self.sequences.append(sequence)
            self.spans.append(span)
            self.tokens += end - start
            self.outputs += span.outputs
