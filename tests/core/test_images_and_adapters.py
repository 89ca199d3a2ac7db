"""With images and adapters, scheduling still changes no answer, and chats still go first."""

import random
from dataclasses import replace

import pytest

from makeway.core.images import MOST_SETBACKS
from makeway.core.plan import ImageSpan
from makeway.core.token_budget import LONGEST_BATCH_STEP
from makeway.errors import RequestError
from tests.support.scripted import KINDS, PLAIN, ScriptedRunner, cpu_cost, gpu_cost, habits
from tests.support.simulation import Simulation

PROMPT = list(range(1, 101))


def image(name, start=10, length=40, **more):
    return ImageSpan(start, start + length, bytes([name]), **more)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("cells", [150, 260, 2000])
@pytest.mark.parametrize("seed", range(6))
def test_any_schedule_gives_the_undisturbed_output(kind, cells, seed):
    rng, whole = random.Random(f"{kind} {cells} {seed}"), seed % 3 == 0
    capabilities = replace(KINDS[kind], cells=cells, step_tokens=30 if whole else 16)
    runner = ScriptedRunner(capabilities, habits, rng.choice([cpu_cost, gpu_cost]))
    simulation, requests = Simulation(runner, rng.choice([2, 8]), 0.3), {}
    for _ in range(20):
        starts = rng.choice([[], [0], [5], [5, 35], [5, 68]])
        request = {
            "prompt": [*PROMPT, rng.randrange(1, 4)],
            "max_tokens": rng.randint(1, 30),
            "lane": rng.choice(["batch", "interactive"]),
            "images": [image(rng.randint(1, 2), at, 30, attends_both_ways=whole) for at in starts],
            "adapter": rng.choice([None, None, "a", "bb"]),
        }
        requests[simulation.add(**request)] = request
        for _ in range(rng.randrange(25)):
            simulation.step(abort=rng.random() < 0.1)
        if live := [each for each in requests if not each.output.finished and rng.random() < 0.03]:
            simulation.scheduler.remove(live[0])
            del requests[live[0]]
    simulation.run()
    for sequence, request in requests.items():
        alone = Simulation(ScriptedRunner(KINDS["recurrent"], habits))
        expected = alone.add(**request)
        alone.run()
        assert (sequence.tokens, simulation.endings[sequence]) == (expected.tokens, 1)


def test_a_row_that_is_parked_within_an_image_loses_nothing():
    simulation = Simulation(ScriptedRunner(replace(PLAIN, cells=130, step_tokens=16)))
    row = simulation.add(PROMPT, 1, "batch", images=[image(1)])
    simulation.run(until=lambda: row.computed > 10)
    assert row.computed < 50
    simulation.add(PROMPT[::-1], 1)
    simulation.run()
    assert simulation.moves["Load"] == simulation.runner.encodings == 1
    assert simulation.runner.computed == 200


def test_a_chat_pauses_a_rows_encoding_and_none_of_it_is_lost():
    simulation = Simulation(ScriptedRunner())
    simulation.runner.encode_seconds = 3
    row = simulation.add(PROMPT, 1, "batch", images=[image(1)])
    simulation.run(until=lambda: simulation.runner.encoding[1] > 1)
    assert simulation.plan.abortable
    chat, spent = simulation.add([7] * 5, 200), simulation.runner.encoding[1]
    simulation.step()
    assert chat.output.count == 1
    while not chat.output.finished:
        simulation.step()
        assert simulation.outcome.seconds <= LONGEST_BATCH_STEP
    assert simulation.runner.encoding[1] > spent
    simulation.run()
    assert row.output.finished and simulation.seconds["batch"] < 3 + cpu_cost(100) + 0.1


@pytest.mark.parametrize("whole", [False, True])
def test_rows_advance_while_chats_with_images_never_pause(whole):
    simulation, waited = Simulation(ScriptedRunner()), []
    rows = [
        simulation.add(PROMPT, 1, "batch", images=[image(n, 10, 80, attends_both_ways=whole)])
        for n in (1, 2)
    ]
    for _ in range(12 * MOST_SETBACKS):
        before = simulation.seconds["batch"]
        chat = simulation.add([7, 7, 7, len(waited) + 1], 2, images=[image(3 + len(waited), 1, 2)])
        simulation.run(until=lambda chat=chat: chat.output.finished)
        waited.append(simulation.seconds["batch"] - before)
    assert all(row.output.finished for row in rows)
    assert sum(seconds > LONGEST_BATCH_STEP for seconds in waited) <= len(waited) / 20


def test_a_stream_goes_on_beside_another_chats_image_and_adapter():
    simulation = Simulation(ScriptedRunner())
    stream = simulation.add([7] * 5, 900)
    simulation.step()
    others = [simulation.add(PROMPT, 9, images=[image(1)]), simulation.add(PROMPT, 9, adapter="a")]
    gap = 0
    while not all(other.output.finished for other in others):
        simulation.step()
        gap = 0 if stream in simulation.scheduler.step else gap + 1
        assert gap <= 2 and simulation.outcome.seconds < 0.2


def test_an_image_that_fails_ends_only_its_own_request():
    simulation, error = Simulation(ScriptedRunner()), RequestError("Damaged.")
    bad = simulation.add(PROMPT, 1, "batch", images=[image(1, source=error)])
    good = simulation.add(PROMPT, 1, "batch", images=[image(2)])
    simulation.run()
    assert (bad.output.error, good.output.finished) == (error, "length")
