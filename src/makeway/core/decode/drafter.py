"""Add guessed tokens to a step where that pays, and check them in the same step.

The sampler still chooses every token, from its true logits. A right guess only means that the next
logits are there already. So drafts change no distribution, and neither the random generator nor the
grammar has to go back. Drafts are never among a sequence's known tokens, so a pause drops them.
"""

from dataclasses import dataclass
from math import inf

from makeway.core.cache_key import common_prefix
from makeway.core.cost import CostModel, Work
from makeway.core.decode.ngram_proposer import (
    AcceptanceRates,
    NgramProposer,
    Proposal,
    as_text,
    with_row,
)
from makeway.core.lane_policy import LONGEST_STALL
from makeway.core.plan import Capabilities, Logits, Span
from makeway.core.sequence import Sequence
from makeway.core.step import Step

MOST_DRAFTED = 64
"""Tokens in a step of chats with drafts. A new chat may have to wait for it."""
_LEAST_CHANCE = 0.05
_LEAST_GAIN = 1.04
"""Below this, the cost model's errors would outweigh it."""
_LONGEST_SHARED = 2.5
_END_OF_PROMPT = 4
_MOST_SALTS = 64


@dataclass(slots=True)
class _DraftState:
    proposer: NgramProposer
    rates: AcceptanceRates
    proposal: Proposal | None = None


class Drafter:
    def __init__(self, capabilities: Capabilities, cost: CostModel) -> None:
        self._capabilities, self._cost = capabilities, cost
        self._rates = {greedy: AcceptanceRates() for greedy in (False, True)}
        self._states: dict[Sequence, _DraftState] = {}
        self._rows: dict[str, str] = {}
        """The latest batch answers for each salt. The salt that was used last comes last."""

    def proposals(self, step: Step) -> list[tuple[float, int]]:
        """For each guessed token, the chance that it will be of use, and its span. Best first."""
        chances = []
        for index, (sequence, span) in enumerate(zip(step.sequences, step.spans, strict=True)):
            if sequence.streaming and span.outputs and (state := self._propose(sequence)):
                assert state.proposal
                chance = 1.0
                for position in range(len(state.proposal.tokens)):
                    chance *= state.rates.chance(state.proposal, position)
                    if chance < _LEAST_CHANCE:
                        break
                    chances.append((chance, index))
        return sorted(chances, reverse=True)

    def worthwhile(self, step: Step, proposals: list[tuple[float, int]], work: Work) -> int:
        """How many of the guesses give the most tokens a second. `work` is the step's own."""
        expected, pairs, plain = float(step.tokens), work.pairs, self._cost.predict(work)
        best, best_rate = 0, _LEAST_GAIN * expected / plain
        # One chat's drafts make the step longer for all chats, so that is limited.
        shared = len(step.spans) > 1 and step.sequences[0].lane == "interactive"
        longest = max(LONGEST_STALL, _LONGEST_SHARED * plain) if shared else inf
        for drafts, (chance, index) in enumerate(proposals, 1):
            expected += chance
            pairs += step.spans[index].start
            time = self._cost.predict(
                Work(work.tokens + drafts, work.outputs + drafts, work.cells, pairs)
            )
            if time <= longest and expected / time > best_rate:
                best, best_rate = drafts, expected / time
        return best

    def add(self, step: Step, proposals: list[tuple[float, int]]) -> None:
        for _, index in proposals:
            span, proposal = step.spans[index], self._states[step.sequences[index]].proposal
            assert proposal
            span.tokens.append(ord(proposal.tokens[span.outputs - 1]))
            span.outputs += 1
        step.tokens += len(proposals)
        step.outputs += len(proposals)

    def advance(self, sequence: Sequence, span: Span, rows: Logits) -> int:
        """Pass a span's logits to the output processor. Returns how many drafts were wrong."""
        known, output = len(sequence.tokens), sequence.output
        drafts = span.start + len(span.tokens) - known
        state = self._states.get(sequence)
        if not (state and state.proposal):
            sequence.tokens += output.advance(rows)
            return 0
        proposal, state.proposal, written = state.proposal, None, ""
        while True:
            position, tokens = len(written), output.advance(rows[len(written) :][:1])
            sequence.tokens += tokens
            written += as_text(tokens)
            # Also where nothing was drafted, so that learning the rates costs no step.
            if tokens and position < len(proposal.tokens):
                state.rates.note(proposal, position, written[position] == proposal.tokens[position])
            if output.is_written or not proposal.tokens[:drafts].startswith(written):
                return drafts - common_prefix(written, proposal.tokens, drafts)

    def forget(self, sequence: Sequence) -> None:
        self._states.pop(sequence, None)
        output = sequence.output
        is_answer = output.count and not sequence.has_branched
        if sequence.lane == "batch" and is_answer and self._capabilities.cut_limit:
            answer = sequence.tokens[max(0, output.prompt_tokens - _END_OF_PROMPT) :]
            salt = sequence.cache_salt
            self._rows[salt] = with_row(self._rows.pop(salt, ""), as_text(answer))
            if len(self._rows) > _MOST_SALTS:
                del self._rows[next(iter(self._rows))]

    def _propose(self, sequence: Sequence) -> _DraftState | None:
        tokens, output = sequence.tokens, sequence.output
        # Wrong drafts are cut off again, which not every model's memory allows.
        length = min(
            MOST_DRAFTED - 1,
            output.max_tokens - output.count - 1,
            self._capabilities.cut_limit - len(tokens),
        )
        if length < 1 or output.branch:
            return None
        state = self._states.get(sequence)
        if state is None:
            state = self._states[sequence] = _DraftState(
                NgramProposer(), AcceptanceRates(self._rates[output.is_greedy])
            )
        state.proposer.text += as_text(tokens[len(state.proposer.text) :])
        rows = self._rows.get(sequence.cache_salt, "") if sequence.lane == "batch" else ""
        state.proposal = state.proposer.propose(rows, length)
        return state if state.proposal else None
