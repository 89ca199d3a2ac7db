"""Plan each step, and take in its outcome.

Chats come first. Batch work has the engine when no chat runs, and a fixed share of it otherwise.
"""

from itertools import count

from makeway.core.admission import Admission
from makeway.core.cost import CostModel
from makeway.core.decode.drafter import MOST_DRAFTED, Drafter
from makeway.core.groups import Groups
from makeway.core.kv.manager import KVCacheManager
from makeway.core.kv.pool import KVPool
from makeway.core.plan import Capabilities, Outcome, Plan
from makeway.core.sequence import Sequence, blame
from makeway.core.step import Step
from makeway.core.token_budget import TokenBudget
from makeway.errors import MakewayError
from makeway.protocol.backend import Stats
from makeway.protocol.request import LANES, Lane


class Scheduler:
    """Call `plan`, run the plan, then `commit` or `recover`. Add and remove only in between."""

    def __init__(
        self, capabilities: Capabilities, max_seqs: int, batch_share: float, host_budget: int
    ) -> None:
        self._capabilities = capabilities
        self._max_seqs = max_seqs
        self._cost = CostModel(capabilities.times)
        self._admission = Admission(capabilities, max_seqs, host_budget)
        self._budget = TokenBudget(capabilities, batch_share, self._cost)
        self._drafter = Drafter(capabilities, self._cost)
        self._groups = Groups()
        self._arrivals = count()
        self._shortest_first = False
        self._step, self._plan = Step(), Plan()

    @property
    def step(self) -> list[Sequence]:
        """The sequences in the latest plan, one for each span."""
        return self._step.sequences

    @property
    def idle(self) -> bool:
        return not (self._admission.kv.moves or any(map(self._admission.has_work, LANES)))

    @property
    def kv(self) -> KVCacheManager:
        return self._admission.kv

    def queued(self, lane: Lane) -> int:
        return len(self._admission.waiting[lane])

    def add(self, sequence: Sequence) -> None:
        sequence.arrival = next(self._arrivals)
        if sequence.lane == "interactive":
            self.pause_batch()
        self._admission.waiting[sequence.lane].append(sequence)

    def pause_batch(self) -> None:
        self._budget.note_chat()
        for sequence in self._admission.running["batch"]:
            sequence.pause()

    def remove(self, sequence: Sequence) -> None:
        self._admission.remove(sequence)
        self._drafter.forget(sequence)
        self._groups.forget(sequence)

    def plan(self, *, short: bool = False) -> Plan:
        """With `short`, chats on another model are waiting for this step to end."""
        self._admission.make_room()
        step = self._next_step(short)
        suspect = next((sequence for sequence in step.sequences if sequence.suspect), None)
        if suspect and not suspect.image:
            step = self._filled([suspect], None, step.tokens)
        self._step, self._plan = step, Plan(self._admission.kv.take_moves(), step.spans)
        if not step.spans:
            return self._plan
        self._plan.adapter, chats = self.step[0].adapter, self._admission.running["interactive"]
        if step.encodes:
            others_wait = short or any(chat is not self.step[0] for chat in chats)
            self._budget.time_encoding(self._plan, self.step[0].lane, others_wait=others_wait)
        elif self.step[-1].lane == "batch":
            chats_wait = short or bool(chats)
            self._budget.protect(self._plan, holds_streams=chats_wait and self._is_batch_only)
        return self._plan

    def commit(self, outcome: Outcome) -> list[Sequence]:
        """Returns the sequences that have new output. Those that ended are removed."""
        contended = all(map(self._admission.has_work, LANES))
        if self._step.encodes:
            return self._commit_encoding(outcome, contended=contended)
        if outcome.logits is None:
            if self._plan.spans:
                self._budget.account_abort(self._plan, outcome.seconds, contended=contended)
            return []
        self._cost.learn(self._step.work(self._pool), outcome.seconds)
        self._budget.account(
            outcome.seconds,
            chats=not self._is_batch_only,
            batch=self.step[-1].lane == "batch",
            contended=contended,
        )
        advanced, row = [], 0
        for sequence, span in zip(self.step, self._step.spans, strict=True):
            sequence.computed += len(span.tokens)
            sequence.started, sequence.paused = True, False
            self._pool.extend(span.slot, len(span.tokens))
            if span.image and sequence.computed == span.image.end:
                sequence.encoded = None
            if span.outputs:
                rows = outcome.logits[row : row + span.outputs]
                if wrong := self._drafter.advance(sequence, span, rows):
                    self._admission.kv.take_back(sequence, wrong)
                sequence.suspect = False
                row += span.outputs
                advanced.append(sequence)
        for sequence in advanced:
            if sequence.output.finished:
                self.remove(sequence)
            elif sequence.output.branch:
                self._drafter.forget(sequence)
                self._admission.branch(sequence, sequence.output.branch)
        if self._capabilities.needs_snapshots:
            self._take_snapshots()
        return advanced

    def _commit_encoding(self, outcome: Outcome, *, contended: bool) -> list[Sequence]:
        (sequence,), image, result = self.step, self._step.spans[0].image, outcome.encoded
        assert image
        is_row = sequence.lane == "batch"
        self._budget.account_encoding(outcome.seconds, batch=is_row, contended=contended)
        self._groups.note_encoding(sequence, ended=result is not None)
        sequence.started, sequence.paused = True, False
        if isinstance(result, MakewayError):
            sequence.output.fail(result)
            self.remove(sequence)
            return [sequence]
        sequence.encoded = None if result is None else (image, result)
        return []

    def recover(self, error: Exception) -> list[Sequence]:
        """The step failed and the runner was reset."""
        self._admission.start_over()
        failed = blame(self.step, error)
        for sequence in failed:
            self.remove(sequence)
        return failed

    def stats(self) -> Stats:
        admission = self._admission
        return Stats(
            running={lane: len(admission.running[lane]) for lane in LANES},
            waiting={lane: len(admission.waiting[lane]) for lane in LANES},
            kv_tokens=self._capabilities.cells,
            kv_in_use=self._pool.footprint([s.slot for s in admission.residents]),
            parked_bytes=admission.kv.host.used,
        )

    @property
    def _pool(self) -> KVPool:
        return self._admission.kv.pool

    @property
    def _is_batch_only(self) -> bool:
        return self.step[0].lane == "batch"

    def _next_step(self, short: bool) -> Step:
        resumed = self._admission.admit("interactive")
        chats = self._admission.running["interactive"]
        self._budget.note_whole_image(self._whole_image())
        if not chats:
            is_turn = short or self._budget.turn_is_owed
            size = self._budget.turn if is_turn else self._budget.batch_step
            return self._batch_step(size(self._batch_depth()), may_overrun=not short)
        may_share = not resumed and self._admission.has_work("batch")
        # Unless it starves, batch work gets nothing while a chat waits for its first token.
        all_stream = all(chat.output.count for chat in chats)
        if may_share and (self._budget.turn_is_owed or (all_stream and self._budget.turn_is_due)):
            turn = self._batch_step(self._budget.turn(self._batch_depth()), may_overrun=False)
            if turn.spans:
                return turn
        step = self._drafted(self._chat_step(chats, resumed), chats, MOST_DRAFTED)
        if not (may_share and all_stream) or step.spans[0].image:
            return step
        riders = self._budget.riders(step.work(self._pool), self._batch_depth())
        if riders and len(step.spans) < self._max_seqs:
            has_drafts = step.outputs > len(step.spans)  # An admitted row might take their cells.
            resumed = None if has_drafts else self._admission.admit("batch")
            rows, adapter = self._admission.running["batch"], step.sequences[0].adapter
            alike = [row for row in rows if row.adapter == adapter and not row.image]
            step.fill(_in_order(alike, resumed), riders, self._capabilities, self._max_seqs)
        return step

    def _chat_step(self, chats: list[Sequence], resumed: Sequence | None) -> Step:
        streams = [chat for chat in chats if chat.streaming]
        prompts = [chat for chat in chats if not chat.streaming]
        if len(prompts) > 1 and self._shortest_first:
            # A short prompt may be waiting for a long one to reach their fork.
            prompts.sort(key=lambda chat: chat.next_checkpoint - chat.computed)
        streamed = sum(chat.gap for chat in streams)
        tokens = self._budget.chat_step(
            streamed, len(prompts), prompts[0].computed if prompts else 0
        )
        step = self._filled(streams + prompts, resumed, tokens)
        if prompts and step.carries(prompts[0]):
            # Every other chunk goes to the short prompts, so that a long one can't stall them.
            self._shortest_first = not self._shortest_first
        return step

    def _batch_step(self, tokens: int, *, may_overrun: bool) -> Step:
        resumed = self._admission.admit("batch")
        rows = self._admission.running["batch"]
        if not (may_overrun or self._budget.turn_is_owed):
            rows = [row for row in rows if _whole_tokens(row) <= tokens]
        step = self._filled(rows, resumed, tokens)
        return self._drafted(step, step.sequences, tokens)

    def _drafted(self, step: Step, rivals: list[Sequence], tokens: int) -> Step:
        """Add the drafts that pay, up to `tokens` in all, unless a rival still reads its prompt."""
        capabilities = self._capabilities
        room = min(
            min(tokens, capabilities.step_tokens) - step.tokens,
            capabilities.step_outputs - step.outputs,
        )
        proposals = self._drafter.proposals(step)[: max(0, room)]
        if proposals and all(sequence.streaming for sequence in rivals):
            count = self._drafter.worthwhile(step, proposals, step.work(self._pool))
            self._drafter.add(step, proposals[: count and self._admission.spare_cells(count)])
        return step

    def _filled(self, sequences: list[Sequence], resumed: Sequence | None, tokens: int) -> Step:
        step, group = Step(), self._groups.choose(_in_order(sequences, resumed), resumed)
        if group and group[0].image:
            step.add_image(group[0], min(tokens, self._capabilities.step_tokens))
        else:
            step.fill(group, tokens, self._capabilities, self._max_seqs)
        return step

    def _whole_image(self) -> int:
        return max(map(_whole_tokens, self._admission.running["batch"]), default=0)

    def _take_snapshots(self) -> None:
        for sequence in self.step:
            if sequence.computed in sequence.checkpoints and not sequence.output.is_written:
                self._admission.kv.snapshot(sequence)
                self._admission.make_room()

    def _batch_depth(self) -> float:
        running = self._admission.running["batch"]
        return sum(sequence.computed for sequence in running) / max(1, len(running))


def _whole_tokens(sequence: Sequence) -> int:
    """Of an image that is ready for its step, and that can't be spread over several."""
    image, embeddings = sequence.image, sequence.embeddings
    return len(embeddings) if image and image.attends_both_ways and embeddings is not None else 0


def _in_order(sequences: list[Sequence], resumed: Sequence | None) -> list[Sequence]:
    """Streams before prompts. A sequence that was just restored comes first, or it might be
    parked again before it has made a step."""
    return sorted(sequences, key=lambda each: (each is not resumed, not each.streaming))
