"""A thinking budget ends the reasoning at the same token, despite drafts and other requests."""

from dataclasses import replace

import numpy as np
import pytest

from makeway.core.decode.thinking_budget import ThinkingBudget
from makeway.structure.parser import ChatOutputParser
from makeway.structure.reasoning import Style, Turn
from tests.core.decode.test_drafts import drafts
from tests.support.scripted import PLAIN, ScriptedRunner, cpu_cost
from tests.support.simulation import Simulation

CLOSING = b"</think>"
THOUGHT = b"abcdefg" * 20
TURN = Turn(Style("<think>", "<think>", CLOSING.decode()), may_think=True, position="thought")


def brooding(context):
    """Return logits that repeat seven letters until the reasoning ends, and then random digits."""
    logits = np.zeros(256, np.float32)
    if CLOSING in bytes(context):
        logits[list(b"0123456789")] = 30
    else:
        logits[THOUGHT[len(context) % 7]] = 30
    return logits


@pytest.mark.parametrize("budget", [1, 37, 38, 90])
def test_drafts_and_other_requests_change_nothing(budget):
    def run(capabilities, count):
        simulation = Simulation(ScriptedRunner(capabilities, brooding, cpu_cost))
        for _ in range(count):
            params = {
                "parser": ChatOutputParser(TURN, None),
                "thinking_budget": ThinkingBudget(budget, list(CLOSING)),
            }
            sequence = simulation.add(THOUGHT, 120, params=params, temperature=1, seed=1)
        simulation.run()
        return bytes(sequence.tokens[len(THOUGHT) :]), drafts(simulation)

    plain, none = run(replace(PLAIN, undo=None), 1)
    thought, _, answer = plain.partition(CLOSING)
    assert (thought, answer.isdigit(), none) == (THOUGHT[:budget], True, 0)
    for count in (1, 3):
        drafted, some = run(PLAIN, count)
        assert drafted == plain
        assert some or budget == 1
