"""Notice when vLLM can't keep a thinking budget, and say so in the log.

Such a request is still answered, because some clients send a budget with every request.
"""

import logging

from makeway.errors import RequestError

BUDGET_FIELD = "thinking_token_budget"
_SLACK = 64
"""A thought may pass its budget by this many tokens without a warning.

Tokens are counted by the chunk, and vLLM's count includes the thought's markers.
"""

log = logging.getLogger("makeway.engine")


class BudgetWatch:
    """Warns once for each vLLM."""

    def __init__(self) -> None:
        self.is_refused = False
        """Whether vLLM has refused a budget. Later requests then leave the budget out."""
        self._has_warned = False

    def note_refusal(self, error: RequestError) -> None:
        self.is_refused = True
        self._warn(str(error))

    def note_thought(self, budget: int | None, tokens: int) -> None:
        if budget is not None and tokens > budget + _SLACK:
            self._warn(f"vLLM let a thought with a budget of {budget} run to {tokens} tokens.")

    def _warn(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "budget_tokens is not enforced, and only max_tokens ends a thought. %s", reason
            )
