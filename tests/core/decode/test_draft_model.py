"""A draft model changes no answer, saves time if it guesses well, and otherwise costs little."""

import random
from dataclasses import replace
from math import hypot

import numpy as np
import pytest

from makeway.core.decode.sampler import Sampler
from makeway.core.plan import StepTimes
from makeway.protocol.request import Sampling
from makeway.protocol.settings import DRAFT_CONTEXT
from tests.support.scripted import KINDS, ScriptedRunner, draft_runner, noise
from tests.support.simulation import Simulation


def memory_bound(tokens):
    return hypot(0.03, 0.003 * tokens)


def compute_bound(tokens):
    return 0.03 * tokens


def recent(context):
    """Return random logits that depend only on the last six tokens.

    A draft model therefore needs only the end of the context, while n-grams predict nothing.
    """
    return 3 * noise(context[-6:])


def simulation_of(accuracy=None, *, size=0.1, cost=memory_bound, kind="plain", draft_kind="plain"):
    """Return a simulation whose draft model has this accuracy, or that has no draft model.

    `size` is the cost of the draft model's step, as a share of the cost of a memory-bound step.
    """
    capabilities = replace(KINDS[kind], times=StepTimes(cost(1), cost(16)))
    drafter = None
    if accuracy is not None:
        drafter = draft_runner(recent, accuracy, lambda n: size * memory_bound(n), draft_kind)
    return Simulation(ScriptedRunner(capabilities, recent, cost, draft_model=drafter))


def answers(simulation, lengths, prompt_tokens=40, **sampling):
    """Run one chat after another, and return their tokens and the total simulated seconds."""
    rng, written = random.Random(0), []
    for length in lengths:
        chat = simulation.add(rng.choices(range(256), k=prompt_tokens), length, **sampling)
        simulation.run()
        written.append(chat.tokens)
    return written, simulation.seconds.total()


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.8, "top_p": 0.9, "seed": 3}])
@pytest.mark.parametrize("draft_kind", ["plain", "window", "recurrent"])
def test_good_guesses_give_the_same_answer_sooner(sampling, draft_kind):
    expected, plain = answers(simulation_of(), [300], **sampling)
    written, drafted = answers(simulation_of(0.8, draft_kind=draft_kind), [300], **sampling)
    assert written == expected and plain > 1.7 * drafted


@pytest.mark.parametrize("kind", ["window", "recurrent with backups"])
def test_a_memory_that_cannot_be_cut_still_gains(kind):
    expected, plain = answers(simulation_of(kind=kind), [300])
    written, drafted = answers(simulation_of(0.8, kind=kind), [300])
    assert written == expected and plain > 1.4 * drafted


@pytest.mark.parametrize(
    ("settings", "lengths", "prompt_tokens"),
    [
        ({"accuracy": 0}, [200] * 5, 40),
        ({"accuracy": 0.2}, [200] * 5, 40),
        ({"accuracy": 0.8, "size": 0.9}, [200] * 5, 40),
        ({"accuracy": 0.8, "cost": compute_bound}, [200] * 5, 40),
        ({"accuracy": 0.8, "size": 0.2}, [3] * 100, 400),
    ],
    ids=["wrong", "poor", "large", "no free tokens", "short answers"],
)
def test_a_useless_draft_model_costs_under_three_percent(settings, lengths, prompt_tokens):
    without = simulation_of(**settings | {"accuracy": None})
    plain = answers(without, lengths, prompt_tokens)[1]
    assert answers(simulation_of(**settings), lengths, prompt_tokens)[1] < 1.03 * plain


def test_answers_that_end_early_bound_the_reading_that_is_wasted():
    seconds = []
    for accuracy in (None, 0.8):
        simulation, rng = simulation_of(accuracy, size=0.2), random.Random(0)
        shared = rng.choices(range(256), k=200)
        for number in range(200):
            chat = simulation.add([*shared, number], 1000)
            simulation.run(until=lambda chat=chat: chat.output.count >= 4)
            simulation.scheduler.remove(chat)
        seconds.append(simulation.seconds.total())
    assert seconds[1] < 1.03 * seconds[0]


def test_a_draft_model_that_was_given_up_is_tried_again():
    simulation = simulation_of(0)
    answers(simulation, [500] * 4)
    simulation.runner.draft_model.model = recent
    answers(simulation, [501] * 6)
    simulation.runner.steps.clear()
    answers(simulation, [300], prompt_tokens=41)
    assert len(simulation.runner.steps) < 100


def test_the_draft_model_reads_a_bounded_part_of_a_long_text():
    simulation = simulation_of(0.8)
    assert answers(simulation, [1000], 2500)[0] == answers(simulation_of(), [1000], 2500)[0]
    spans = [span for step in simulation.runner.draft_model.steps for span in step]
    assert sum(len(span.tokens) for span in spans if not span.slot) < 2500
    assert max(span.start + len(span.tokens) for span in spans if not span.slot) <= DRAFT_CONTEXT
    assert len(simulation.runner.steps) < 500


def test_the_draft_model_waits_for_first_tokens_and_never_stalls_a_stream():
    simulation = simulation_of(0.9, size=0.2)
    chats, stall = [simulation.add([1] * 700, 400)], 0.0
    while not chats[0].output.finished:
        all_answered = all(chat.output.count for chat in chats)
        simulation.step()
        is_drafting = bool(simulation.plan.for_draft_model)
        assert all_answered or not is_drafting
        stall = (stall + simulation.outcome.seconds) * is_drafting
        assert stall < 0.15
        if is_drafting and chats[0].output.count > 100 * len(chats):
            chats.append(simulation.add([len(chats) + 1] * 30, 20))
    assert len(chats) > 2


def test_batch_rows_do_not_use_the_draft_model():
    simulation = simulation_of(0.9)
    simulation.add([1, 2, 3], 100, "batch")
    simulation.run()
    assert not simulation.runner.draft_model.steps


def test_answers_go_on_without_a_draft_model_that_fails():
    simulation = simulation_of(0.8)
    chat = simulation.add(random.Random(0).choices(range(256), k=40), 100)
    simulation.run(until=lambda: chat.output.count > 20)
    assert simulation.scheduler.plan().for_draft_model
    simulation.runner.reset()
    assert simulation.scheduler.recover(RuntimeError()) == []
    simulation.runner.draft_model.steps.clear()
    simulation.run()
    assert [chat.tokens] == answers(simulation_of(), [100])[0]
    assert not simulation.runner.draft_model.steps


@pytest.mark.parametrize("narrowing", [{}, {"top_k": 40}, {"top_p": 0.9}])
def test_similar_logits_draw_the_same_token_nearly_as_often_as_they_can(narrowing):
    rng, agreed, possible = np.random.default_rng(0), 0, 0.0
    sampler = Sampler(Sampling(temperature=1, seed=0, **narrowing), [])
    for _ in range(500):
        logits = 4 * rng.standard_normal(5000, np.float32)
        similar = logits + rng.standard_normal(5000, np.float32) / 2
        odds = [np.exp(each) / np.exp(each).sum() for each in (logits, similar)]
        possible += np.minimum(*odds).sum()
        agreed += sampler.guess(similar, 0)[0] == sampler.choose(logits)
    assert agreed > 0.85 * possible
