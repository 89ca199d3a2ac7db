"""Decide how many tokens a step may have, and when batch work gets a turn beside chats.

Limits are set in seconds, and the cost model turns them into tokens.
"""

from makeway.core.cost import CostModel, Work
from makeway.core.plan import Capabilities

LONG_STEP = 0.2
"""Seconds. Long enough to be efficient, and short enough that an abort wastes little."""
_FEWEST_IN_A_FULL_STEP = 64
"""Weights are unpacked once for each step, and fewer tokens don't repay that."""
LONGEST_STALL = 0.07
"""Seconds that a live stream may be held up at a time. A reader doesn't notice it."""
_FEWEST_RIDERS, _SMALLEST_CHUNK = 8, 4
MOST_CREDIT = 1.0


class TokenBudget:
    def __init__(self, capabilities: Capabilities, batch_share: float, cost: CostModel) -> None:
        self._cost = cost
        self._capabilities = capabilities
        self._share = batch_share
        self._credit = 0.0
        """Seconds of the engine that batch work has earned while chats ran."""
        self._just_had_turn = False

    def full_step(self, depth: float) -> int:
        """Tokens for a step that holds up no stream."""
        return self._allowed(
            max(_FEWEST_IN_A_FULL_STEP, self._cost.tokens_within(LONG_STEP, depth))
        )

    def batch_step(self, depth: float) -> int:
        if self._capabilities.can_abort:
            return self.full_step(depth)
        # A chat would have to wait for this step.
        return self._allowed(
            self._cost.tokens_within(max(LONGEST_STALL, 4 * self._cost.fixed), depth)
        )

    def chat_step(self, streamed: int, prompts: int, depth: float) -> int:
        """Tokens for a step of chats: the streams' own, and chunks of the others' prompts."""
        if not prompts:
            return self._capabilities.step_tokens
        if not streamed:
            return self.full_step(depth)
        # The more people wait for a first token, the more the streams give up for them.
        seconds = max(
            min(LONGEST_STALL * prompts, LONG_STEP), self._cost.shortest_step * (2 * prompts - 1)
        )
        # Where steps are slow anyway, a prompt gets as many tokens as the streams.
        chunk = max(_SMALLEST_CHUNK, self._cost.tokens_within(seconds, depth), streamed * prompts)
        return self._allowed(streamed + min(chunk, self.full_step(depth)))

    @property
    def turn_is_due(self) -> bool:
        return self._credit >= self._turn_seconds and not self._just_had_turn

    def turn(self, depth: float) -> int:
        """Tokens for a step of batch work between two steps of chats."""
        return self._allowed(self._cost.tokens_within(self._turn_seconds, depth))

    def riders(self, chats: Work, depth: float) -> int:
        """Batch tokens that fit into a step of chats within their share. On a CPU: none."""
        seconds = self._cost.predict(chats) * self._share / (1 - self._share)
        room = self._capabilities.step_tokens - chats.tokens
        tokens = min(room, int(seconds / self._cost.token(depth)))
        return tokens if tokens >= _FEWEST_RIDERS else 0

    def account(self, seconds: float, *, chats: bool, batch: bool, contended: bool) -> None:
        """Note a step that carried chats, batch work or both, while both lanes had work or not."""
        self._just_had_turn = not chats
        if not contended:
            self._credit = 0.0
        elif not chats:
            self._credit = max(self._credit - seconds * (1 - self._share), -MOST_CREDIT)
        elif not batch:
            most = max(MOST_CREDIT, self._turn_seconds)
            self._credit = min(self._credit + seconds * self._share, most)

    @property
    def _turn_seconds(self) -> float:
        return max(LONGEST_STALL, 1.5 * self._cost.shortest_step)

    def _allowed(self, tokens: int) -> int:
        return min(max(tokens, 1), self._capabilities.step_tokens)
