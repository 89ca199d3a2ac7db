"""Add guessed tokens to a step where that pays, and check them in the same step.

The writer still chooses every token, from its true logits. A right guess only means that the next
logits are there already. So drafts change no distribution, and neither the random generator nor the
grammar has to go back. Drafts are never among a sequence's known tokens, so a pause drops them.
"""

from dataclasses import dataclass
from math import inf

from makeway.core.cost import CostModel, Work
from makeway.core.decode.ngram_proposer import Guess, Guesser, Odds, as_text, with_row
from makeway.core.plan import Logits, Span, Traits
from makeway.core.sequence import Sequence, common_prefix
from makeway.core.step import Step
from makeway.core.token_budget import HICCUP

MOST_DRAFTED = 64
"""Tokens in a step of chats with drafts. A new chat may have to wait for it."""
_LEAST_CHANCE = 0.05
_LEAST_GAIN = 1.04
"""Below this, the cost model's errors would outweigh it."""
_LONGEST_SHARED = 2.5
_END_OF_PROMPT = 4


@dataclass(slots=True)
class _Memory:
    guesser: Guesser
    odds: Odds
    guess: Guess | None = None


class Drafter:
    def __init__(self, traits: Traits, cost: CostModel) -> None:
        self._traits, self._cost = traits, cost
        self._odds = {greedy: Odds() for greedy in (False, True)}
        self._memories: dict[Sequence, _Memory] = {}
        self._rows = ""

    def guesses(self, step: Step) -> list[tuple[float, int]]:
        """For each guessed token, the chance that it will be of use, and its span. Best first."""
        chances = []
        for index, (sequence, span) in enumerate(zip(step.sequences, step.spans, strict=True)):
            if sequence.streaming and span.outputs and (memory := self._guess(sequence)):
                assert memory.guess
                chance = 1.0
                for position in range(len(memory.guess.tokens)):
                    chance *= memory.odds.chance(memory.guess, position)
                    if chance < _LEAST_CHANCE:
                        break
                    chances.append((chance, index))
        return sorted(chances, reverse=True)

    def worthwhile(self, step: Step, guesses: list[tuple[float, int]], work: Work) -> int:
        """How many of the guesses give the most tokens a second. `work` is the step's own."""
        expected, pairs, plain = float(step.tokens), work.pairs, self._cost.predict(work)
        best, best_rate = 0, _LEAST_GAIN * expected / plain
        # One chat's drafts hold up the others.
        shared = len(step.spans) > 1 and step.sequences[0].lane == "interactive"
        longest = max(HICCUP, _LONGEST_SHARED * plain) if shared else inf
        for drafts, (chance, index) in enumerate(guesses, 1):
            expected += chance
            pairs += step.spans[index].start
            time = self._cost.predict(
                Work(work.tokens + drafts, work.outputs + drafts, work.cells, pairs)
            )
            if time <= longest and expected / time > best_rate:
                best, best_rate = drafts, expected / time
        return best

    def add(self, step: Step, guesses: list[tuple[float, int]]) -> None:
        for _, index in guesses:
            span, guess = step.spans[index], self._memories[step.sequences[index]].guess
            assert guess
            span.tokens.append(ord(guess.tokens[span.outputs - 1]))
            span.outputs += 1
        step.tokens += len(guesses)
        step.outputs += len(guesses)

    def advance(self, sequence: Sequence, span: Span, rows: Logits) -> int:
        """Have the writer take a span's logits. Returns how many of its drafts were wrong."""
        known, writer = len(sequence.tokens), sequence.writer
        drafts = span.start + len(span.tokens) - known
        memory = self._memories.get(sequence)
        if not (memory and memory.guess):
            sequence.tokens += writer.advance(rows)
            return 0
        guess, memory.guess, written = memory.guess, None, ""
        while True:
            position, tokens = len(written), writer.advance(rows[len(written) :][:1])
            sequence.tokens += tokens
            written += as_text(tokens)
            # Also where nothing was drafted, so learning the odds costs no step.
            if tokens and position < len(guess.tokens):
                memory.odds.note(guess, position, written[position] == guess.tokens[position])
            if writer.finished or not guess.tokens[:drafts].startswith(written):
                return drafts - common_prefix(written, guess.tokens, drafts)

    def forget(self, sequence: Sequence) -> None:
        self._memories.pop(sequence, None)
        writer = sequence.writer
        if sequence.lane == "batch" and writer.count and self._traits.cut_limit:
            answer = sequence.tokens[max(0, writer.prompt_tokens - _END_OF_PROMPT) :]
            self._rows = with_row(self._rows, as_text(answer))

    def _guess(self, sequence: Sequence) -> _Memory | None:
        tokens, writer = sequence.tokens, sequence.writer
        # Wrong drafts are cut off again, which not every model's memory allows.
        length = min(
            MOST_DRAFTED - 1,
            writer.max_tokens - writer.count - 1,
            self._traits.cut_limit - len(tokens),
        )
        if length < 1:
            return None
        memory = self._memories.get(sequence)
        if memory is None:
            memory = self._memories[sequence] = _Memory(
                Guesser(), Odds(self._odds[writer.is_greedy])
            )
        memory.guesser.text += as_text(tokens[len(memory.guesser.text) :])
        rows = self._rows if sequence.lane == "batch" else ""
        memory.guess = memory.guesser.guess(rows, length)
        return memory if memory.guess else None
