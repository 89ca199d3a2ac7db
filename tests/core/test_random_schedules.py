"""Run seeded random schedules, and check the scheduler's invariants at every step."""

import random
from dataclasses import replace

import pytest

from makeway.core.plan import Load
from tests.support.scripted import (
    KINDS,
    ScriptedRunner,
    cpu_cost,
    draft_runner,
    gpu_cost,
    habits,
    noise,
)
from tests.support.simulation import Simulation, random_requests
from tests.support.sweeps import sweep

CTX = 128


def undisturbed(request, model):
    """Return a request's tokens and text when the request runs alone and without drafts."""
    simulation = Simulation(ScriptedRunner(KINDS["recurrent"], model))
    alone = simulation.add(**request)
    simulation.run()
    return alone.tokens, simulation.text(alone)


def checked_step(simulation, live, rng, max_seqs, budget):
    scheduler, runner = simulation.scheduler, simulation.runner
    chats = [sequence for sequence in live if sequence.lane == "interactive"]
    unanswered = [chat for chat in chats if not chat.output.count]
    started = [sequence for sequence in live if sequence.started]
    is_owed = scheduler._lanes.batch_step_is_owed
    simulation.step(abort=rng.random() < 0.1)

    kv = scheduler.kv
    if not kv.moves:
        assert kv.pool.used == runner.used
        assert kv.pool.length == [len(cells) for cells in runner.slots.values()]
    assert kv.host.used <= budget
    assert bool(scheduler.step) == bool(live)
    assert len(scheduler.step) <= max_seqs
    if simulation.plan.for_draft_model:
        assert all(chat.output.count for chat in chats if chat.slot >= 0)
    if "batch" in simulation.lanes:
        # A chat waits for its first token only behind other chats, or behind a batch step that is
        # owed because chats have starved the batch lane.
        assert is_owed or all(chat.slot < 0 and chat is not chats[0] for chat in unanswered)
        assert simulation.plan.abortable == (runner.capabilities.can_abort and not is_owed)
    else:
        assert not simulation.plan.abortable
    loaded = {move.slot for move in simulation.plan.moves if isinstance(move, Load)}
    resumed = {s.slot for s in started if s.slot in loaded}
    assert resumed <= {span.slot for span in simulation.plan.spans}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("cells", [CTX, 200, 2000], ids=["starved", "tight", "roomy"])
@pytest.mark.parametrize("seed", sweep(range(12), quick=range(4)))
def test_any_schedule_gives_the_undisturbed_output(kind, cells, seed):
    rng = random.Random(f"{kind} {cells} {seed}")
    capabilities = replace(KINDS[kind], cells=cells, step_tokens=rng.choice([16, 64, 128]))
    model, cost = [noise, habits][seed % 2], rng.choice([cpu_cost, gpu_cost])
    drafter = draft_runner(model, 0.8, lambda n: cost(n) / 20, rng.choice(list(KINDS)))
    runner = ScriptedRunner(capabilities, model, cost, draft_model=drafter if seed % 3 else None)
    max_seqs, budget = rng.choice([1, 3, 8]), rng.choice([0, 1500, 10**6, 10**6])
    simulation = Simulation(runner, max_seqs, rng.choice([0, 0.1, 0.5]), budget)
    pending, requests, live = list(random_requests(rng, 24, CTX)), {}, []

    for _ in range(20_000):
        if not (pending or live):
            break
        while pending and rng.random() < 0.15:
            live.append(simulation.add(**pending[-1]))
            requests[live[-1]] = pending.pop()
        if live and rng.random() < 0.01:
            cancelled = live.pop(rng.randrange(len(live)))
            simulation.scheduler.remove(cancelled)
            del requests[cancelled]
        checked_step(simulation, live, rng, max_seqs, budget)
        live = [sequence for sequence in live if not sequence.output.finished]
    simulation.run()

    for sequence, request in requests.items():
        assert simulation.endings[sequence] == 1
        assert (sequence.tokens, simulation.text(sequence)) == undisturbed(request, runner.model)
    kv = simulation.scheduler.kv
    assert simulation.scheduler.stats().kv_in_use == 0
    assert set(runner.saved) == {part.id for saved in kv.host.cache for part in saved}
    while kv.evict(keep_chats=False):
        simulation.run()
    assert runner.used == 0
