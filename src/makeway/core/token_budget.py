"""Decide how many tokens a step may have.

Limits are set in seconds, and the cost model converts them into tokens. Batch work loses only a
bounded part of its time to aborts.
"""

from math import inf

from makeway.core.cost import CostModel, Work
from makeway.core.lane_policy import LONGEST_STALL, LanePolicy
from makeway.core.plan import Capabilities, Plan

LONG_STEP = 0.2
"""A step of this many seconds is efficient, and yet an abort wastes little."""
_FEWEST_IN_A_FULL_STEP = 64
"""Weights are unpacked once for each step, and fewer tokens don't repay that."""
LONGEST_BATCH_STEP = 0.12
"""A batch step is aborted after these seconds. That leaves 30 ms for the abort, within 150 ms."""
_AT_RISK = 1 / 3
"""Batch work risks this part of its time since the latest chat on one abortable step."""
_FEWEST_PIGGYBACKED, _SMALLEST_CHUNK = 8, 4


class TokenBudget:
    def __init__(self, capabilities: Capabilities, batch_share: float, cost: CostModel) -> None:
        self._cost = cost
        self._capabilities = capabilities
        self._share = batch_share
        self.lanes = LanePolicy(batch_share, self._batch_step_seconds)
        self._quiet = inf
        """The seconds for which batch work has run since the latest chat."""
        self._batch_step_scale = 1.0
        """This falls below 1 after batch steps overran, since the cost model learns slowly."""

    def note_chat(self) -> None:
        self._quiet = 0.0
        self.lanes.note_chat()

    def full_step(self, depth: float) -> int:
        """Return the tokens for a step that holds up no stream."""
        return self._allowed(
            max(_FEWEST_IN_A_FULL_STEP, self._cost.tokens_within(LONG_STEP, depth))
        )

    def step_without_chats(self, depth: float) -> int:
        """Return the tokens for a step of batch work while no chat is running."""
        if self._capabilities.can_abort:
            # Steps start small after a chat and grow, so the next chat wastes at most a quarter.
            seconds = min(max(_AT_RISK * self._quiet, 2 * self._cost.shortest_step), 3600)
            return min(
                self._allowed(self._cost.tokens_within(seconds, depth)), self.full_step(depth)
            )
        # A chat would have to wait for this step.
        return self._allowed(
            self._cost.tokens_within(max(LONGEST_STALL, 4 * self._cost.fixed), depth)
        )

    def chat_step(self, streamed: int, prompts: int, depth: float) -> int:
        """Return the tokens for a step of chats: `streamed` tokens, and chunks of the prompts."""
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

    def batch_step(self, depth: float) -> int:
        """Return the tokens for a step of batch work between two steps of chats."""
        tokens = self._cost.tokens_within(self._batch_step_seconds(), depth)
        return self._allowed(int(tokens * self._batch_step_scale))

    def protect(self, plan: Plan, *, holds_streams: bool) -> None:
        """Set whether and when a plan with batch work may be aborted."""
        plan.abortable = self._capabilities.can_abort and not self.lanes.batch_step_is_owed
        if plan.abortable and holds_streams:
            plan.time_limit = max(LONGEST_BATCH_STEP, 1.9 * self._cost.shortest_step)

    def piggybacked_tokens(self, chats: Work, depth: float) -> int:
        """Return how many batch tokens fit their share of a step of chats. On a CPU, none do."""
        seconds = self._cost.predict(chats) * self._share / (1 - self._share)
        room = self._capabilities.step_tokens - chats.tokens
        tokens = min(room, int(seconds / self._cost.token(depth)))
        return tokens if tokens >= _FEWEST_PIGGYBACKED else 0

    def account(self, seconds: float, *, chats: bool, batch: bool, contended: bool) -> None:
        """Note a step of chats, batch work or both. `contended` means that both lanes had work."""
        self.lanes.note_step(seconds, chats=chats, batch=batch, contended=contended)
        if chats:
            self._quiet = 0.0
        else:
            self._quiet += seconds
            self._batch_step_scale = min(1.0, 1.1 * self._batch_step_scale)

    def account_abort(self, plan: Plan, seconds: float, *, contended: bool) -> None:
        if plan.time_limit and seconds >= plan.time_limit:
            self._batch_step_scale = max(
                self._batch_step_scale / 3, 1 / self._capabilities.step_tokens
            )
        self.lanes.note_abort(seconds, contended=contended)

    def _batch_step_seconds(self) -> float:
        return max(LONGEST_STALL, 1.5 * self._cost.shortest_step)

    def _allowed(self, tokens: int) -> int:
        return min(max(tokens, 1), self._capabilities.step_tokens)
