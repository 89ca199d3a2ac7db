"""Decide what each step carries, and take in what it gave."""

from itertools import count

from makeway.core.admission import Admission
from makeway.core.pacer import Pacer
from makeway.core.plan import Outcome, Plan, Span, Traits
from makeway.core.sequence import Sequence
from makeway.errors import MakewayError, ModelError
from makeway.protocol.backend import Stats
from makeway.protocol.request import LANES, Lane


class Scheduler:
    """Call `plan`, run the plan, then `commit` or `recover`. Add and remove only in between."""

    def __init__(self, traits: Traits, max_seqs: int, batch_share: float, host_budget: int) -> None:
        self._traits = traits
        self._max_seqs = max_seqs
        self._admission = Admission(traits, max_seqs, host_budget)
        self._pacer = Pacer(traits, batch_share)
        self._arrivals = count()
        self._shortest_first = False
        self._spans: list[Span] = []
        self.step: list[Sequence] = []
        """The sequences in the latest plan, one for each span."""

    @property
    def idle(self) -> bool:
        return not (self._admission.memory.moves or any(map(self._admission.has_work, LANES)))

    def queued(self, lane: Lane) -> int:
        return len(self._admission.waiting[lane])

    def add(self, sequence: Sequence) -> None:
        sequence.arrival = next(self._arrivals)
        if sequence.lane == "interactive":
            for other in self._admission.running["batch"]:
                other.pause()
        self._admission.waiting[sequence.lane].append(sequence)

    def remove(self, sequence: Sequence) -> None:
        self._admission.remove(sequence)

    def plan(self) -> Plan:
        self.step, self._spans = [], []
        self._admission.make_room()
        resumed = self._admission.admit("interactive")
        chats = self._admission.running["interactive"]
        if not chats:
            self._add_batch_work(self._pacer.batch_step(self._depth("batch")))
        else:
            # Batch work gets nothing while a chat that could run waits for its first token.
            may_share = (
                self._admission.has_work("batch")
                and not resumed
                and all(chat.writer.count for chat in chats)
            )
            if may_share and self._pacer.turn_is_due:
                self._add_batch_work(self._pacer.turn(self._depth("batch")))
            if not self.step:
                self._add_chats(chats, resumed)
                if may_share:
                    self._add_batch_work(self._pacer.riders(self._spans, self._depth("batch")))
        self._isolate_suspect()
        abortable = self._traits.can_abort and bool(self.step) and self.step[-1].lane == "batch"
        return Plan(self._admission.memory.take_moves(), self._spans, abortable)

    def commit(self, outcome: Outcome) -> list[Sequence]:
        """Returns the sequences whose writers have news. Those that ended are removed."""
        if outcome.logits is None:
            return []
        self._pacer.cost.learn(self._spans, outcome.seconds)
        self._pacer.account(
            outcome.seconds,
            chats=self.step[0].lane == "interactive",
            batch=self.step[-1].lane == "batch",
            contended=all(map(self._admission.has_work, LANES)),
        )
        advanced, row = [], 0
        for sequence, span in zip(self.step, self._spans, strict=True):
            sequence.computed += len(span.tokens)
            sequence.started, sequence.paused = True, False
            self._admission.memory.pool.extend(span.slot, len(span.tokens))
            if span.outputs:
                sequence.tokens += sequence.writer.advance(outcome.logits[row : row + span.outputs])
                sequence.suspect = False
                row += span.outputs
                advanced.append(sequence)
        for sequence in advanced:
            if sequence.writer.finished:
                self._admission.remove(sequence)
        self._take_snapshots()
        return advanced

    def recover(self, error: Exception) -> list[Sequence]:
        """The step failed and the runner was reset. Only a sequence that fails alone ends."""
        self._admission.start_over()
        if len(self.step) == 1 and self.step[0].suspect:
            known = isinstance(error, MakewayError)
            self.step[0].writer.fail(ModelError(str(error) if known else repr(error)))
            self._admission.remove(self.step[0])
            return self.step
        for sequence in self.step:
            sequence.suspect = True
        return []

    def stats(self) -> Stats:
        admission = self._admission
        return Stats(
            running={lane: len(admission.running[lane]) for lane in LANES},
            waiting={lane: len(admission.waiting[lane]) for lane in LANES},
            kv_tokens=self._traits.cells,
            kv_in_use=admission.memory.pool.footprint([s.slot for s in admission.residents]),
            parked_bytes=admission.memory.host.used,
        )

    def _add_chats(self, chats: list[Sequence], resumed: Sequence | None) -> None:
        streams = [chat for chat in chats if chat.streaming]
        prompts = [chat for chat in chats if not chat.streaming]
        if len(prompts) > 1:
            # Every other step serves short prompts first, so that a long one can't stall them.
            self._shortest_first = not self._shortest_first
            if self._shortest_first:
                prompts.sort(key=lambda chat: chat.gap)
        streamed = sum(chat.gap for chat in streams)
        depth = prompts[0].computed if prompts else 0
        tokens = self._pacer.chat_step(streamed, len(prompts), depth)
        self._add_spans(streams + _with_first(prompts, resumed), tokens)

    def _add_batch_work(self, tokens: int) -> None:
        if tokens and len(self.step) < self._max_seqs:
            resumed = self._admission.admit("batch")
            running = sorted(self._admission.running["batch"], key=lambda s: not s.streaming)
            self._add_spans(_with_first(running, resumed), tokens)

    def _add_spans(self, sequences: list[Sequence], tokens: int) -> None:
        outputs = self._traits.step_outputs - sum(span.outputs for span in self._spans)
        for sequence in sequences[: self._max_seqs - len(self.step)]:
            if not tokens or not outputs:
                return
            start = sequence.computed
            first_output = max(start, sequence.first_output)
            end = min(start + tokens, first_output + outputs, self._next_stop(sequence))
            span = Span(
                sequence.slot, start, sequence.tokens[start:end], max(0, end - first_output)
            )
            self.step.append(sequence)
            self._spans.append(span)
            tokens -= end - start
            outputs -= span.outputs

    def _next_stop(self, sequence: Sequence) -> int:
        if not self._needs_snapshots:
            return len(sequence.tokens)
        ahead = (length for length in sequence.checkpoints if length > sequence.computed)
        return min(len(sequence.tokens), min(ahead, default=len(sequence.tokens)))

    def _take_snapshots(self) -> None:
        if self._needs_snapshots:
            for sequence in self.step:
                if sequence.computed in sequence.checkpoints and not sequence.writer.finished:
                    self._admission.memory.snapshot(sequence)
                    self._admission.make_room()

    @property
    def _needs_snapshots(self) -> bool:
        return self._traits.cut_limit < self._traits.cells

    def _isolate_suspect(self) -> None:
        for sequence, span in zip(self.step, self._spans, strict=True):
            if sequence.suspect:
                self.step, self._spans = [sequence], [span]
                return

    def _depth(self, lane: Lane) -> float:
        running = self._admission.running[lane]
        return sum(sequence.computed for sequence in running) / max(1, len(running))


def _with_first(sequences: list[Sequence], first: Sequence | None) -> list[Sequence]:
    return sorted(sequences, key=lambda sequence: sequence is not first) if first else sequences
