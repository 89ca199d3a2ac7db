"""Decide how many tokens a step may have, and when batch work gets a turn beside chats.

Limits are set in seconds, and the cost model turns them into tokens. Batch work advances at any
rhythm of chats, and loses only a bounded part of its time to aborts.
"""

from math import inf

from makeway.core.cost import CostModel, Work
from makeway.core.plan import Capabilities, Plan
from makeway.core.starvation import Starvation
from makeway.protocol.request import Lane

LONG_STEP = 0.2
"""Seconds. Long enough to be efficient, and short enough that an abort wastes little."""
_FEWEST_IN_A_FULL_STEP = 64
"""Weights are unpacked once for each step, and fewer tokens don't repay that."""
LONGEST_STALL = 0.07
"""Seconds that a live stream may be held up at a time. A reader doesn't notice it."""
LONGEST_TURN = 0.12
"""Seconds after which a turn is aborted. That leaves 30 ms for the abort, within 150 ms."""
_AT_RISK = 1 / 3
"""Of its time since the latest chat, what batch work stakes on one step."""
_FEWEST_RIDERS, _SMALLEST_CHUNK = 8, 4
MOST_CREDIT = 1.0
_LEAST_ENCODING = 0.005


class TokenBudget:
    def __init__(self, capabilities: Capabilities, batch_share: float, cost: CostModel) -> None:
        self._cost = cost
        self._capabilities = capabilities
        self._share = batch_share
        self._credit = 0.0
        """Seconds of the engine that batch work has earned while chats ran."""
        self._just_had_turn = False
        self._quiet = inf
        """Seconds for which batch work has run since the latest chat."""
        self._turn_scale = 1.0
        """Below 1 after turns that overran, which the cost model is slow to learn from."""
        self._starvation = Starvation(batch_share)
        self._whole_seconds = 0.0

    def note_whole_image(self, tokens: int) -> None:
        """A row waits for a step of so many tokens. The longer that is, the later it is owed."""
        self._whole_seconds = self._cost.predict(Work(tokens)) if tokens else 0.0

    def note_chat(self) -> None:
        self._quiet = 0.0
        self._starvation.note_chat()

    def full_step(self, depth: float) -> int:
        """Tokens for a step that holds up no stream."""
        return self._allowed(
            max(_FEWEST_IN_A_FULL_STEP, self._cost.tokens_within(LONG_STEP, depth))
        )

    def batch_step(self, depth: float) -> int:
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

    @property
    def turn_is_owed(self) -> bool:
        """Batch work is starving, so it gets a turn before any chat, and that is not aborted."""
        return self._starvation.is_owed(max(self._turn_seconds, self._whole_seconds))

    def turn(self, depth: float) -> int:
        """Tokens for a step of batch work between two steps of chats."""
        tokens = self._cost.tokens_within(self._turn_seconds, depth)
        return self._allowed(int(tokens * self._turn_scale))

    def protect(self, plan: Plan, *, holds_streams: bool) -> None:
        """Say when a plan with batch work may be aborted."""
        plan.abortable = self._capabilities.can_abort and not self.turn_is_owed
        if plan.abortable and holds_streams:
            plan.time_limit = max(LONGEST_TURN, 1.9 * self._cost.shortest_step)

    def time_encoding(self, plan: Plan, lane: Lane, *, others_wait: bool) -> None:
        """A pause loses nothing, so on any model's memory a chat may cut it short."""
        is_owed = lane == "batch" and self.turn_is_owed
        plan.abortable = not is_owed
        plan.encode_for = LONGEST_STALL if others_wait or is_owed else LONG_STEP

    def account_encoding(self, seconds: float, *, batch: bool, contended: bool) -> None:
        if batch and seconds < _LEAST_ENCODING:  # It was paused before it got anywhere.
            self._charge(seconds, chats=False, batch=True, contended=contended)
        else:
            self.account(seconds, chats=not batch, batch=batch, contended=contended)

    def riders(self, chats: Work, depth: float) -> int:
        """Batch tokens that fit into a step of chats within their share. On a CPU: none."""
        seconds = self._cost.predict(chats) * self._share / (1 - self._share)
        room = self._capabilities.step_tokens - chats.tokens
        tokens = min(room, int(seconds / self._cost.token(depth)))
        return tokens if tokens >= _FEWEST_RIDERS else 0

    def account(self, seconds: float, *, chats: bool, batch: bool, contended: bool) -> None:
        """Note a step that carried chats, batch work or both, while both lanes had work or not."""
        if batch or not contended:
            self._starvation.reset()
        else:
            self._starvation.note_chat_step(seconds)
        if chats:
            self._quiet = 0.0
        else:
            self._quiet += seconds
            self._turn_scale = min(1.0, 1.1 * self._turn_scale)
        self._charge(seconds, chats=chats, batch=batch, contended=contended)

    def account_abort(self, plan: Plan, seconds: float, *, contended: bool) -> None:
        """It is charged like any turn, or streams would be held up twice in a row."""
        if plan.time_limit and seconds >= plan.time_limit:
            self._turn_scale = max(self._turn_scale / 3, 1 / self._capabilities.step_tokens)
        self._starvation.note_abort(seconds)
        self._charge(seconds, chats=False, batch=True, contended=contended)

    def _charge(self, seconds: float, *, chats: bool, batch: bool, contended: bool) -> None:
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
