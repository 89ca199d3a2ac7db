"""Add guessed tokens to a step where that pays, and check them in the same step.

The sampler still chooses every token, from its true logits. A right guess only means that the next
logits are there already. So drafts change no answer, and neither the random generator nor the
grammar has to go back. Drafts are never among a sequence's known tokens, so a pause drops them.

Every choice here takes the option with the most expected tokens a second: which proposer a
sequence follows, how many guesses a step carries, and whether the draft model guesses once more.
"""

from dataclasses import dataclass, field
from itertools import accumulate, takewhile
from math import inf
from operator import mul
from typing import NamedTuple

from makeway.core.cache_key import common_prefix
from makeway.core.cost import CostModel, Work
from makeway.core.decode.draft_credit import DraftCredit
from makeway.core.decode.draft_model import ANY_GUESS, DraftModelProposer, is_from_draft_model
from makeway.core.decode.ngram_proposer import NgramProposer
from makeway.core.decode.proposal import AcceptanceRates, GuessKind, Proposal, Proposer, as_text
from makeway.core.lane_policy import LONGEST_STALL
from makeway.core.plan import Capabilities, Logits, Outcome, Plan, Span
from makeway.core.sequence import SHORT_GAP, Sequence
from makeway.core.step import Step

MOST_DRAFTED = 64
"""A step of chats with drafts has at most this many tokens, since a new chat may wait for it."""
_LEAST_CHANCE = 0.05
_LEAST_GAIN = 1.04
"""The cost model's errors would outweigh a smaller gain."""
_LONGEST_SHARED = 2.5
"""Drafts may make a step of several chats this many times as long, or up to `LONGEST_STALL`."""
_LOOKAHEADS = (1, 3)
"""One more guess may not beat an n-gram's proposal where several would."""
_PAUSE_AFTER_REFUSAL = 0.02
"""Weighing the draft model before every step would slow a small chat model by 2%."""
_LEAST_TOKENS_LEFT = 16
"""An answer is expected to go on for this many tokens, and as many more as it already has."""


class Guess(NamedTuple):
    chance: float
    """This is the chance that the token is right, and all guesses before it too."""
    span: int


@dataclass(slots=True)
class _DraftState:
    rates: AcceptanceRates
    proposals: list[Proposal] = field(default_factory=list)
    """The first proposal is drafted from. All are checked, since that costs nothing."""

    def chances(self, kinds: tuple[GuessKind, ...]) -> list[float]:
        in_a_row = accumulate(map(self.rates.chance, kinds), mul)
        return list(takewhile(lambda chance: chance >= _LEAST_CHANCE, in_a_row))


class Drafter:
    def __init__(self, capabilities: Capabilities, cost: CostModel) -> None:
        self._undo, self._cost = capabilities.undo, cost
        self._rates = {greedy: AcceptanceRates() for greedy in (False, True)}
        self._states: dict[Sequence, _DraftState] = {}
        self._ngrams = NgramProposer()
        self._model = capabilities.draft_model and DraftModelProposer(capabilities.draft_model)
        self._credit = DraftCredit(cost.shortest_step)
        self._seconds_guessing = 0.0
        """The draft model has spent these seconds since the latest step of chats."""
        self._is_reading = False
        """The draft model has read a chunk and has more to read, so the chats get a step first."""
        self._model_hits = 0
        self._pause = 0.0
        """The chats make these seconds of steps before the draft model is considered again."""

    def guesses(self, step: Step) -> list[Guess]:
        """Return the tokens that the step's spans could be given as drafts, likeliest first."""
        return _ranked(self._chances(step))

    def worthwhile(self, step: Step, guesses: list[Guess], work: Work) -> int:
        """Return how many of the guesses give the most tokens a second."""
        is_chat = step.sequences[0].lane == "interactive"
        return self._best(step, guesses, work, self._seconds_guessing if is_chat else 0.0)[0]

    def add(self, step: Step, guesses: list[Guess]) -> None:
        for guess in guesses:
            span, state = step.spans[guess.span], self._states[step.sequences[guess.span]]
            span.tokens.append(ord(state.proposals[0].tokens[span.drafts]))
            span.outputs += 1
            span.drafts += 1
        step.tokens += len(guesses)
        step.outputs += len(guesses)

    def draft_model_plan(self, step: Step, work: Work) -> Plan | None:
        """Return a step for the draft model, if that should come before this step of streams."""
        model = self._model
        if not model or self._is_reading or self._pause > 0 or len(step.spans) > model.most_streams:
            return None
        streams = [
            sequence
            for sequence in step.sequences
            if not sequence.images and self._longest_draft(sequence, step) > 0
        ]
        if not streams or not all(map(self._may_guess_more, streams)):
            return None
        model.follow(streams)
        seconds = model.reading_seconds() + model.step_seconds()
        is_wanted = self._credit.is_trial_due(seconds) or self._guessing_pays(step, streams, work)
        if is_wanted and self._credit.covers(seconds):
            return model.plan()
        self._pause = 0.0 if self._seconds_guessing else _PAUSE_AFTER_REFUSAL
        return None

    def commit_draft_model_step(self, outcome: Outcome) -> None:
        assert self._model
        if outcome.logits is not None:
            self._is_reading = not self._model.commit(outcome.logits, outcome.seconds)
        # A long read is paid back by the whole answer, and not by the next step alone.
        self._seconds_guessing += min(outcome.seconds, 2 * self._model.step_seconds())
        has_guessed = outcome.logits is not None and not self._is_reading
        self._credit.note_draft_step(outcome.seconds, has_guessed=has_guessed)

    def advance(self, sequence: Sequence, span: Span, rows: Logits) -> int:
        """Pass a span's logits to the output processor. Return how many tokens to take back."""
        state, output = self._states.get(sequence), sequence.output
        if not (state and state.proposals):
            sequence.tokens += output.advance(rows)
            return 0
        proposals, state.proposals = state.proposals, []
        written = ""
        drafts = proposals[0].tokens[: span.drafts]
        while not output.is_written and drafts.startswith(written):
            tokens = output.advance(rows[len(written) :][:1])
            sequence.tokens += tokens
            if tokens:
                for proposal in proposals:
                    _check(proposal, written, tokens[0], state.rates)
            written += as_text(tokens)
        right = common_prefix(written, drafts, span.drafts)
        if is_from_draft_model(proposals[0]):
            self._model_hits += right
        if right < span.drafts and self._undo == "span":
            return len(span.tokens)
        return span.drafts - right

    def note_chat_step(self, step: Step, work: Work, seconds: float) -> None:
        """Update the draft model's credit, after all of a step's sequences have advanced."""
        saved = 0.0
        if self._seconds_guessing and (drafts := sum(span.drafts for span in step.spans)):
            without_drafts = work._replace(tokens=work.tokens - drafts, outputs=len(step.spans))
            plain = self._cost.predict(without_drafts)
            saved = plain * (1 + self._model_hits / len(step.spans)) - self._cost.predict(work)
        self._credit.note_chat_step(seconds, saved)
        self._pause -= seconds
        self._seconds_guessing, self._is_reading, self._model_hits = 0.0, False, 0

    def forget(self, sequence: Sequence) -> None:
        self._states.pop(sequence, None)
        for proposer in self._proposers:
            proposer.forget(sequence)

    def recover(self, *, draft_model_failed: bool) -> None:
        """Go on after the runner was reset. A draft model that has failed is not used again."""
        if draft_model_failed:
            self._model = None
        if self._model:
            self._model.start_over()

    @property
    def _proposers(self) -> list[Proposer]:
        return [self._ngrams, self._model] if self._model else [self._ngrams]

    def _longest_draft(self, sequence: Sequence, step: Step) -> int:
        output = sequence.output
        if not (self._undo and sequence.streaming) or output.branch:
            return 0
        longest = min(MOST_DRAFTED, output.max_tokens - output.count) - 1
        if self._undo == "tokens":
            return longest
        # llama.cpp would split a recurrent model's step whose spans differ in length.
        return min(longest, SHORT_GAP - sequence.gap - 1) if len(step.spans) == 1 else 0

    def _chances(self, step: Step) -> dict[int, list[float]]:
        """Choose a proposal for each span that has any, and return the chances of its tokens."""
        chances = {}
        for index, (sequence, span) in enumerate(zip(step.sequences, step.spans, strict=True)):
            if not span.outputs or (length := self._longest_draft(sequence, step)) < 1:
                continue
            if sequence not in self._states:
                rates = AcceptanceRates(self._rates[sequence.output.is_greedy])
                self._states[sequence] = _DraftState(rates)
            state = self._states[sequence]
            offers = (proposer.propose(sequence, length) for proposer in self._proposers)
            proposals = filter(None, offers)
            rated = [(state.chances(proposal.kinds), proposal) for proposal in proposals]
            rated.sort(key=lambda pair: sum(pair[0]), reverse=True)
            state.proposals = [proposal for _, proposal in rated]
            chances[index] = rated[0][0] if rated else []
        return chances

    def _guessed_kinds(self, sequence: Sequence) -> tuple[GuessKind, ...]:
        assert self._model
        proposal = self._model.propose(sequence, MOST_DRAFTED)
        return proposal.kinds if proposal else ()

    def _may_guess_more(self, sequence: Sequence) -> bool:
        assert self._model
        return len(self._guessed_kinds(sequence)) < self._model.most_guesses

    def _guessing_pays(self, step: Step, streams: list[Sequence], work: Work) -> bool:
        """Say whether more guesses of the draft model promise more tokens a second."""
        assert self._model
        chances, spent = self._chances(step), self._seconds_guessing
        _, rate = self._best(step, _ranked(chances), work, spent)
        if not spent:
            rate *= _LEAST_GAIN
        steps_left = max(map(_expected_steps_left, streams))
        spent += self._model.reading_seconds() / steps_left
        for ahead in _LOOKAHEADS:
            hoped = dict(chances)
            for index, span_chances in chances.items():
                if (sequence := step.sequences[index]) in streams:
                    kinds = (*self._guessed_kinds(sequence), *[ANY_GUESS] * ahead)
                    kinds = kinds[: self._longest_draft(sequence, step)]
                    hoped[index] = max(span_chances, self._states[sequence].chances(kinds), key=sum)
            seconds = spent + ahead * self._model.step_seconds()
            if self._best(step, _ranked(hoped), work, seconds)[1] > rate:
                return True
        return False

    def _best(
        self, step: Step, guesses: list[Guess], work: Work, spent: float
    ) -> tuple[int, float]:
        """Return the best number of guesses and its tokens a second, counting `spent` seconds."""
        expected, pairs, plain = float(step.tokens), work.pairs, self._cost.predict(work)
        best, best_rate = 0, expected / (plain + spent)
        least_rate = _LEAST_GAIN * best_rate
        # One chat's drafts make the step longer for all chats, so that is limited.
        shared = len(step.spans) > 1 and step.sequences[0].lane == "interactive"
        longest = max(LONGEST_STALL, _LONGEST_SHARED * plain) if shared else inf
        for drafts, (chance, index) in enumerate(guesses, 1):
            expected += chance
            pairs += step.spans[index].start
            # A span that is taken back whole comes again, with the drafts that were right.
            repeated = round((1 - chance) * expected) if self._undo == "span" else 0
            tokens = work.tokens + drafts + repeated
            seconds = self._cost.predict(Work(tokens, work.outputs + drafts, work.cells, pairs))
            rate = expected / (seconds + spent)
            if seconds <= longest and rate > max(best_rate, least_rate):
                best, best_rate = drafts, rate
        return best, best_rate


def _ranked(chances: dict[int, list[float]]) -> list[Guess]:
    guesses = (
        Guess(chance, span) for span, span_chances in chances.items() for chance in span_chances
    )
    return sorted(guesses, reverse=True)


def _check(proposal: Proposal, written: str, token: int, rates: AcceptanceRates) -> None:
    """Learn from the token that follows `written`, if the proposal has been right so far."""
    position = len(written)
    if position < len(proposal.tokens) and proposal.tokens.startswith(written):
        is_right = proposal.tokens[position] == chr(token)
        rates.note(proposal.kinds[position], is_right)
        if is_from_draft_model(proposal):
            rates.note(ANY_GUESS, is_right)


def _expected_steps_left(sequence: Sequence) -> float:
    """A step with drafts gives about two tokens."""
    output = sequence.output
    return min(output.max_tokens - output.count, output.count + _LEAST_TOKENS_LEFT) / 2
