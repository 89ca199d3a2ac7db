"""Close a thought that has used up its budget of tokens, so that the model goes on to answer."""

from makeway.core.decode.label_scorer import GrammarMatcher


class ThinkingBudget:
    def __init__(self, limit: int, closing: list[int]) -> None:
        """`closing` has the tokens that lead from a thought to the answer."""
        self._limit, self._closing = limit, closing
        self._begun = 0
        """The model has just written this many tokens of the closing itself."""

    def note_token(self, token: int) -> None:
        if self._begun < len(self._closing) and self._closing[self._begun] == token:
            self._begun += 1
        else:
            self._begun = 1 if self._closing[0] == token else 0

    def closing(self, thought_tokens: int, matcher: GrammarMatcher | None) -> list[int]:
        """Return the tokens that close the thought now, or none while it may go on."""
        if thought_tokens < self._limit:
            return []
        rest = self._closing[self._begun :]
        # A grammar refuses the closing in the middle of a tool call's marker, which ends a thought.
        return rest if matcher is None or matcher.allows(rest) else []
