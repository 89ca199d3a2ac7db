"""Build the requests about one row's pieces, and work out how large a piece may be."""

from dataclasses import replace

from makeway.errors import ContextLengthError
from makeway.extraction.fields import Field
from makeway.extraction.grammar import answer_grammar
from makeway.extraction.pieces import LARGEST, SMALLEST, size_of
from makeway.extraction.runs import Runs
from makeway.jobs.options import Example
from makeway.jobs.tasks.run import Run
from makeway.protocol.constraint import Constraint
from makeway.protocol.conversation import Conversation, Message
from makeway.protocol.request import Request, Sampling

_TEMPLATE_TOKENS = 100
"""A chat template adds fewer tokens than this for each message."""
_LONGEST_BARE = 300
"""Without examples, a text up to this length is sent with no question, which works as well."""
_GREEDY = Sampling(temperature=0, repetition_penalty=1, frequency_penalty=0, presence_penalty=0)
"""Sampling without penalties. A penalty from the model's settings would count against quotes."""


class Prompts:
    def __init__(self, examples: list[Example], run: Run) -> None:
        self.examples = examples
        self._run = run
        self._earlier = [Message(role="system", content=run.job.wording.instructions[0])]
        for text, answer in examples:
            self._earlier += [self._question(text), Message(role="assistant", content=answer)]

    def request(self, fields: list[Field], runs: Runs) -> Request:
        constraint = Constraint("grammar", answer_grammar(fields, runs))
        return replace(self._about(runs.text[slice(*runs.within)]), constraint=constraint)

    def piece_size(self, text: str) -> int:
        """Return the most bytes that a piece of this text may have.

        Half of the context that the instruction and the examples leave is kept for the answer.
        """
        ctx = self._run.backend.info.ctx
        needed = min(LARGEST, size_of(text[:LARGEST]))
        messages = [*self._earlier, self._question("")]
        at_most = sum(size_of(message.content or "") + _TEMPLATE_TOKENS for message in messages)
        if at_most + 2 * needed <= ctx:
            return LARGEST
        room = ctx - len(self._run.backend.tokenize(self._about("")))
        if room // 2 < min(SMALLEST, needed):
            raise ContextLengthError(
                f"The schema and the examples leave {max(0, room)} of the context's {ctx} tokens, "
                "which is too little for the text and its answer."
            )
        return min(LARGEST, room // 2)

    def _about(self, text: str) -> Request:
        chat = Conversation([*self._earlier, self._question(text)], reasoning_effort="none")
        return Request(chat, _GREEDY, "batch", logprobs=0, scores_forced=False, streamed=False)

    def _question(self, text: str) -> Message:
        shown = as_shown(text)
        is_bare = 0 < len(shown) <= _LONGEST_BARE and not self.examples
        return Message(
            role="user", content=shown if is_bare else self._run.job.wording.reworded(shown)
        )


def as_shown(text: str) -> str:
    """Normalize line ends, so that the answer doesn't depend on the system that saved the file."""
    return "\n".join(text.strip().splitlines())
