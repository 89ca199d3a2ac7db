import random
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from makeway.core.decode.ngram_proposer import NgramMatcher, with_row
from makeway.core.decode.proposal import as_text
from tests.support.scripted import KINDS, PLAIN, ScriptedRunner, cpu_cost, gpu_cost, habits
from tests.support.simulation import Simulation

TEXT = random.Random(0).choices(range(1, 128), k=200)


def copying(context):
    """Return the logits of a model that writes `TEXT` after the token 255."""
    logits = np.zeros(256, np.float32)
    logits[TEXT[context[::-1].index(255) % len(TEXT)]] = 30
    return logits


def coin(context):
    """Return logits that give five tokens fixed odds.

    Every pair of tokens soon occurs in the text, but a pair says nothing about the next token.
    """
    logits = np.full(256, -np.inf, np.float32)
    logits[1:6] = np.log(ODDS)
    return logits


ODDS = [0.6, 0.2, 0.1, 0.07, 0.03]


def ran(model, prompt, tokens, capabilities=PLAIN, cost=cpu_cost, **more):
    simulation = Simulation(ScriptedRunner(capabilities, model, cost))
    sequence = simulation.add(prompt, tokens, **more)
    simulation.run()
    return simulation, sequence


def drafts(simulation):
    return sum(
        span.outputs - 1 for step in simulation.runner.steps for span in step if span.outputs
    )


@pytest.mark.parametrize(
    ("own", "rows", "guess"),
    [
        ("abcXbcYabc", "", ("XbcY", 3, False)),
        ("xabab", "", ("abab", 2, False)),
        ("abcd", "", None),
        ("cd1 bcd", with_row("", "abcd23"), ("23", 3, True)),
        ("bcd1 bcd", with_row("", "bcd23"), ("1 bc", 3, False)),
        ("abcd", with_row(with_row("", "abcd"), "next"), None),
    ],
)
def test_the_longest_match_makes_the_guess(own, rows, guess):
    matcher = NgramMatcher()
    matcher.text = own
    assert matcher.continuation(rows, 4) == guess


@pytest.mark.parametrize("edited", ["?l", "??l", "k?l", "m"], ids=["1:1", "2:1", "insert", "cut"])
def test_a_copy_is_taken_up_one_token_after_an_edit(edited):
    source, matcher = "abcdefghijklmnopqrstuvwxyz", NgramMatcher()
    matcher.text = f"{source} 0123456789 l! m! {source[:10]}"
    assert matcher.continuation("", 3).tokens == "klm"
    matcher.text += edited
    assert matcher.continuation("", 3).tokens == source.partition(edited[-1])[2][:3]


def test_a_copy_that_broke_off_long_ago_is_not_taken_up():
    matcher = NgramMatcher()
    matcher.text = "abcdefghijklmnopqrstuvwxyz abcdefghij"
    for token in "ABCDEFGHIJu":
        matcher.continuation("", 3)
        matcher.text += token
    assert matcher.continuation("", 3) is None


def test_a_copy_takes_few_steps():
    simulation, sequence = ran(copying, [*TEXT, 255], 200)
    assert sequence.tokens[201:] == TEXT
    assert len(simulation.runner.steps) < 25


def test_drafts_are_longer_where_a_second_token_is_nearly_free():
    def overlapping(tokens):
        return max(0.008, 0.001 * tokens)

    request = {"prompt": [1] * 50, "tokens": 600, "temperature": 1, "seed": 0}
    cheap, dear = (
        ran(coin, cost=cost, **request)[0] for cost in (overlapping, lambda n: 0.008 * n)
    )
    assert drafts(cheap) > 300 > 30 > drafts(dear)


def test_a_memory_that_cannot_rewind_gets_no_drafts():
    simulation, sequence = ran(copying, [*TEXT, 255], 200, KINDS["recurrent"])
    assert (sequence.tokens[201:], drafts(simulation)) == (TEXT, 0)


def test_a_row_copies_from_earlier_rows_and_a_chat_does_not():
    simulation, steps = Simulation(ScriptedRunner(model=copying)), []
    for number, lane in enumerate(["batch", "batch", "interactive"]):
        before = len(simulation.runner.steps)
        simulation.add([200 + number, 255], 200, lane)
        simulation.run()
        steps.append(len(simulation.runner.steps) - before)
    assert steps[1] < 25 < 150 < min(steps[0], steps[2])


def test_a_pool_full_of_cache_makes_room_for_drafts():
    simulation = Simulation(ScriptedRunner(replace(PLAIN, cells=420), copying))
    for number in range(12):
        simulation.add([200 + number] * 34 + [255], 1)
    simulation.run()
    simulation.runner.steps.clear()
    simulation.add([*TEXT, 255], 200)
    simulation.run()
    assert len(simulation.runner.steps) < 25


@pytest.mark.parametrize("seed", range(5))
def test_guesses_that_miss_cost_under_two_percent(seed):
    def fickle(context):
        logits = coin(context)
        logits[1:6] = 0
        return logits

    request = {"prompt": [1], "tokens": 400, "temperature": 1, "seed": seed}
    with_drafts, without = (
        ran(fickle, capabilities=KINDS[k], **request)[0] for k in ("plain", "recurrent")
    )
    assert with_drafts.seconds.total() < 1.02 * without.seconds.total()


def test_the_same_guesses_pay_where_tokens_are_nearly_free():
    request = {"prompt": [1] * 300, "tokens": 400, "temperature": 1, "seed": 0, "cost": gpu_cost}
    with_drafts, without = (
        ran(coin, capabilities=KINDS[k], **request)[0] for k in ("plain", "recurrent")
    )
    assert with_drafts.seconds.total() < 0.8 * without.seconds.total()


def test_the_sampled_distribution_is_unchanged():
    """The test counts pairs of tokens, to catch a draft that biases the token after it."""
    pairs, drafted = Counter(), 0
    for seed in range(30):
        simulation, sequence = ran(coin, [1], 600, cost=gpu_cost, temperature=1, seed=seed)
        pairs.update(list(pairwise(sequence.tokens[1:]))[::2])
        drafted += drafts(simulation)
    expected = np.outer(ODDS, ODDS) * pairs.total()
    seen = np.array([[pairs[a, b] for b in range(1, 6)] for a in range(1, 6)])
    assert drafted > 10_000
    # The limit is the critical value of chi-squared for 24 degrees of freedom at p = 0.001.
    assert ((seen - expected) ** 2 / expected).sum() < 51.2


def test_nothing_past_a_stop_string_or_the_limit_is_sent():
    stop = as_text(TEXT[100:103])
    simulation, sequence = ran(copying, [*TEXT, 255], 200, stop=[stop])
    assert simulation.text(sequence) == as_text(TEXT[:100])
    simulation, sequence = ran(copying, [*TEXT, 255], 77, params={"logprobs": 1})
    assert simulation.text(sequence) == as_text(TEXT[:77])
    assert sum(len(piece.logprobs) for piece in simulation.pieces[sequence]) == 77
    assert drafts(simulation) > 50


class Fussy:
    """This grammar can't go back. It forbids a token by position, and forces 2, 4 after each 8."""

    complete = False

    def __init__(self):
        self.accepted = []

    def restrict(self, logits):
        logits[len(self.accepted) % 29] = -np.inf

    def accept(self, token):
        self.accepted.append(token)

    def forced(self):
        return [2, 4] if self.accepted[-1:] == [8] else []


@pytest.mark.parametrize("seed", range(8))
def test_a_constrained_row_is_paused_while_it_holds_drafts(seed):
    request = {
        "prompt": [3] * 40,
        "max_tokens": 150,
        "lane": "batch",
        "temperature": 1,
        "seed": seed,
    }
    plain = Simulation(ScriptedRunner(KINDS["recurrent"], habits))
    expected = plain.add(**request, params={"matcher": Fussy()})
    plain.run()
    simulation, matcher = (
        Simulation(ScriptedRunner(replace(PLAIN, cells=200), habits, gpu_cost)),
        Fussy(),
    )
    row, dropped = simulation.add(**request, params={"matcher": matcher}), 0
    while not row.output.finished:
        simulation.step()
        simulation.step(abort=True)
        if any(span.outputs > 1 for span in simulation.plan.spans) and dropped < 5:
            dropped += 1
            chat = simulation.add([200 + dropped] * 190, 2)
            simulation.run(until=lambda chat=chat: chat.output.finished)
    assert (dropped, simulation.moves["Load"] >= 5) == (5, True)
    assert row.tokens == expected.tokens
    assert matcher.accepted == row.tokens[40:]


@pytest.mark.parametrize("seed", range(5))
def test_piggybacked_tokens_leave_the_drafts_their_cells(seed):
    rng, capabilities = random.Random(seed), replace(PLAIN, cells=700, slots=64)
    simulation = Simulation(ScriptedRunner(capabilities, copying, gpu_cost), batch_share=0.5)
    chat = simulation.add([*TEXT, 255], 400)
    while not chat.output.finished:
        simulation.add([*rng.choices(range(128, 255), k=60), 255], 1, "batch")
        simulation.step()
    assert chat.tokens[201:] == TEXT * 2
    assert simulation.seconds["batch+interactive"] > 0
