"""Schedule a model that writes text: plan each step, and take in its outcome."""

from collections import defaultdict
from dataclasses import replace
from itertools import count

from makeway.core.admission import Admission
from makeway.core.decode.drafter import MOST_DRAFTED, Drafter
from makeway.core.images import ImageSteps
from makeway.core.kv.manager import KVCacheManager
from makeway.core.plan import Capabilities, Logits, Outcome, Plan
from makeway.core.scheduler import Scheduler
from makeway.core.sequence import Sequence
from makeway.core.step import Step
from makeway.protocol.backend import Stats


class GenerationScheduler(Scheduler):
    kv: KVCacheManager

    def __init__(
        self, capabilities: Capabilities, max_seqs: int, batch_share: float, host_budget: int
    ) -> None:
        super().__init__(capabilities, batch_share)
        self._max_seqs = max_seqs
        self.kv = KVCacheManager(capabilities, host_budget)
        self._admission = Admission(capabilities, max_seqs, self.kv, self._waiting, self._running)
        self._drafter = Drafter(capabilities, self._cost)
        self._images = ImageSteps(self._budget, self._cost)
        self._counter = count()
        self._last_served: dict[object, int] = {}
        """This says when each group of sequences that can share a step last had a step."""
        self._shortest_first = self._shortest_batch_first = False
        self._step, self._plan = Step(), Plan()

    def add(self, sequence: Sequence) -> None:
        sequence.arrival = next(self._counter)
        super().add(sequence)

    def remove(self, sequence: Sequence) -> None:
        self._admission.remove(sequence)
        self._drafter.forget(sequence)
        self._images.forget(sequence)

    def plan(self, *, short: bool = False) -> Plan:
        self._admission.make_room()
        step = self._next_step(short)
        suspect = next((sequence for sequence in step.sequences if sequence.suspect), None)
        if suspect and not suspect.image:
            step = self._filled([suspect], None, step.tokens)
        self._step, self.step = step, step.sequences
        if step.for_draft_model:
            self._plan = Plan(for_draft_model=step.for_draft_model)
            return self._plan
        self._plan = Plan(self.kv.take_moves(), step.spans)
        if not step.spans:
            return self._plan
        self._plan.adapter = self.step[0].adapter
        chats = self._running["interactive"]
        if step.encodes:
            others_wait = short or any(chat is not self.step[0] for chat in chats)
            self._images.time_encoding(self._plan, self.step[0], others_wait=others_wait)
        elif self.step[-1].lane == "batch":
            chats_wait = short or bool(chats)
            self._budget.protect(self._plan, holds_streams=chats_wait and self._is_batch_only)
        return self._plan

    def commit(self, outcome: Outcome) -> list[Sequence]:
        contended = self._is_contended
        if self._step.encodes:
            return self._commit_encoding(outcome)
        if self._step.for_draft_model:
            self._drafter.commit_draft_model_step(outcome)
            self._budget.account(outcome.seconds, chats=True, batch=False, contended=contended)
            return []
        if outcome.logits is None:
            if self._plan.spans:
                self._budget.account_abort(self._plan, outcome.seconds, contended=contended)
            return []
        work = self._step.work(self.kv.pool)
        self._cost.learn(work, outcome.seconds)
        self._budget.account(
            outcome.seconds,
            chats=not self._is_batch_only,
            batch=self.step[-1].lane == "batch",
            contended=contended,
        )
        advanced = self._advance(outcome.logits)
        if not self._is_batch_only:
            self._drafter.note_chat_step(self._step, work, outcome.seconds)
        for sequence in advanced:
            if sequence.output.finished:
                self.remove(sequence)
            elif sequence.output.branch:
                self._drafter.forget(sequence)
                self._admission.branch(sequence, sequence.output.branch)
        if self._capabilities.needs_snapshots:
            self._take_snapshots()
        return advanced

    def _advance(self, logits: Logits) -> list[Sequence]:
        """Count the step's tokens as computed. Return the sequences that got logits."""
        advanced, row = [], 0
        for sequence, span in zip(self.step, self._step.spans, strict=True):
            sequence.computed += len(span.tokens)
            sequence.started, sequence.paused = True, False
            self.kv.pool.extend(span.slot, len(span.tokens))
            if span.image and sequence.computed == span.image.end:
                self._images.forget(sequence)
            if span.outputs:
                rows = logits[row : row + span.outputs]
                if wrong := self._drafter.advance(sequence, span, rows):
                    self.kv.take_back(sequence, wrong)
                sequence.suspect = False
                row += span.outputs
                advanced.append(sequence)
        return advanced

    def _commit_encoding(self, outcome: Outcome) -> list[Sequence]:
        (sequence,) = self.step
        self._images.commit_encoding(sequence, outcome, contended=self._is_contended)
        sequence.started, sequence.paused = True, False
        if not sequence.output.finished:
            return []
        self.remove(sequence)
        return [sequence]

    def recover(self, error: Exception) -> list[Sequence]:
        self._admission.start_over()  # The runner was reset.
        draft_model_failed = bool(self._step.for_draft_model)
        self._drafter.recover(draft_model_failed=draft_model_failed)
        return [] if draft_model_failed else super().recover(error)

    def stats(self) -> Stats:
        return replace(
            super().stats(),
            kv_tokens=self._capabilities.cells,
            kv_in_use=self.kv.pool.footprint(
                [sequence.slot for sequence in self._admission.residents]
            ),
            parked_bytes=self.kv.host.used,
        )

    @property
    def _is_batch_only(self) -> bool:
        return self.step[0].lane == "batch"

    def _next_step(self, short: bool) -> Step:
        """Choose between a step of batch work, of the draft model, and of chats.

        A step of chats also carries drafts and piggybacked batch tokens where those pay.
        """
        resumed = self._admission.admit("interactive")
        chats = self._running["interactive"]
        self._images.note_batch_requests(self._running["batch"])
        if not chats:
            if self._has_work("batch"):
                self._admission.free_slot_for_chat()
            is_between_chats = short or self._lanes.batch_step_is_owed
            size = self._budget.batch_step if is_between_chats else self._budget.step_without_chats
            return self._batch_only_step(size(self._batch_depth()), may_overrun=not short)
        may_share = not resumed and self._has_work("batch")
        all_stream = all(chat.output.count for chat in chats)
        if may_share and self._lanes.gives_batch_step(all_chats_stream=all_stream):
            tokens = self._budget.batch_step(self._batch_depth())
            batch_step = self._batch_only_step(tokens, may_overrun=False)
            if batch_step.spans:
                return batch_step
        step = self._chat_step(chats, resumed)
        if not resumed and (guessing := self._draft_model_plan(step, chats)):
            return Step(step.sequences, for_draft_model=guessing)
        step = self._drafted(step, chats, MOST_DRAFTED)
        if may_share and all_stream and not step.spans[0].image:
            self._piggyback(step)
        return step

    def _piggyback(self, step: Step) -> None:
        """Add the batch tokens that fit into a step of chats within the batch share."""
        tokens = self._budget.piggybacked_tokens(step.work(self.kv.pool), self._batch_depth())
        if tokens and len(step.spans) < self._max_seqs:
            # A newly admitted batch request might take the cells that the drafts need.
            has_drafts = step.outputs > len(step.spans)
            resumed = None if has_drafts else self._admission.admit("batch")
            batch, adapter = self._running["batch"], step.sequences[0].adapter
            alike = [other for other in batch if other.adapter == adapter and not other.image]
            step.fill(_in_order(alike, resumed), tokens, self._capabilities, self._max_seqs)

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
        if prompts and prompts[0] in step.sequences:
            # Every other chunk goes to the short prompts, so that a long one can't stall them.
            self._shortest_first = not self._shortest_first
        return step

    def _batch_only_step(self, tokens: int, *, may_overrun: bool) -> Step:
        resumed = self._admission.admit("batch")
        batch = self._running["batch"]
        if not (may_overrun or self._lanes.batch_step_is_owed):
            batch = [
                sequence
                for sequence in batch
                if self._images.indivisible_tokens(sequence) <= tokens
            ]
        first_prompt = next((sequence for sequence in batch if not sequence.streaming), None)
        if first_prompt and first_prompt.gap > tokens:
            # Every other step goes to the short prompts first, so that a long one can't stall them.
            self._shortest_batch_first = not self._shortest_batch_first
            if self._shortest_batch_first:
                batch = sorted(batch, key=lambda sequence: sequence.gap)
        step = self._filled(batch, resumed, tokens)
        return self._drafted(step, step.sequences, tokens)

    def _draft_model_plan(self, step: Step, chats: list[Sequence]) -> Plan | None:
        """The draft model gets time only while every chat streams, and all share the next step."""
        if not self._capabilities.draft_model or len(chats) != step.outputs:
            return None
        if not all(chat.streaming and not chat.suspect for chat in chats):
            return None
        return self._drafter.draft_model_plan(step, step.work(self.kv.pool))

    def _drafted(self, step: Step, rivals: list[Sequence], tokens: int) -> Step:
        """Add the drafts that pay, up to `tokens` in all, unless a rival is reading its prompt."""
        capabilities = self._capabilities
        room = min(
            min(tokens, capabilities.step_tokens) - step.tokens,
            capabilities.step_outputs - step.outputs,
        )
        guesses = self._drafter.guesses(step)[: max(0, room)]
        if guesses and all(sequence.streaming for sequence in rivals):
            count = self._drafter.worthwhile(step, guesses, step.work(self.kv.pool))
            if count:
                self._drafter.add(step, guesses[: self._admission.spare_cells(count)])
        return step

    def _filled(self, sequences: list[Sequence], resumed: Sequence | None, tokens: int) -> Step:
        """Return a step of up to `tokens` for the group of sequences that has waited longest.

        Sequences are grouped because a step has one adapter, and either text or one image. A
        resumed sequence's group goes first.
        """
        step, groups = Step(), defaultdict(list)
        for sequence in filter(self._images.can_run, _in_order(sequences, resumed)):
            kind = sequence.lane if sequence.image else (sequence.lane, sequence.adapter)
            groups[kind].append(sequence)
        if not groups:
            return step
        kind = min(groups, key=lambda k: (resumed not in groups[k], self._last_served.get(k, -1)))
        self._last_served[kind] = next(self._counter)
        group = groups[kind]
        if group[0].image:
            return self._images.step(group, resumed, min(tokens, self._capabilities.step_tokens))
        step.fill(group, tokens, self._capabilities, self._max_seqs)
        return step

    def _take_snapshots(self) -> None:
        for sequence, span in zip(self.step, self._step.spans, strict=True):
            has_arrived = span.start < sequence.computed and not sequence.output.is_written
            if has_arrived and sequence.computed in sequence.checkpoints:
                self.kv.snapshot(sequence)
                self._admission.make_room()

    def _batch_depth(self) -> float:
        """Return the mean number of computed tokens of the running batch requests."""
        running = self._running["batch"]
        return sum(sequence.computed for sequence in running) / max(1, len(running))


def _in_order(sequences: list[Sequence], resumed: Sequence | None) -> list[Sequence]:
    """Sort streams before prompts, and the resumed sequence before all.

    If the resumed sequence came later, it might be parked again before it has made a step.
    """
    return sorted(sequences, key=lambda sequence: (sequence is not resumed, not sequence.streaming))
