from dataclasses import replace

import pytest

from makeway.core.plan import Save, StepTimes
from tests.support.scripted import CACHING, KINDS, PLAIN, ScriptedRunner, cpu_cost, gpu_cost
from tests.support.simulation import Simulation


def prompt(mark, length):
    return [mark] * length


def flooded(runner, length=20, **settings):
    simulation = Simulation(runner, **settings)
    rows = [simulation.add(prompt(mark, length), 150, "batch") for mark in range(1, 21)]
    simulation.run(until=lambda: rows[3].output.count > 3)
    return simulation, rows


@pytest.mark.parametrize("kind", CACHING)
def test_a_chat_starts_at_once_when_batch_work_holds_every_slot_and_cell(kind):
    runner = ScriptedRunner(replace(KINDS[kind], cells=256, slots=6))
    simulation, rows = flooded(runner)
    chat = simulation.add(prompt(99, 200), 5)
    while not chat.output.count:
        simulation.step()
        assert simulation.scheduler.step == [chat]
    simulation.run()
    assert [row.output.count for row in rows] == [150] * 20
    assert rows[0].preemptions == 1
    assert simulation.moves["Load"]
    assert runner.computed == 204 + 20 * 169, "nothing is computed twice"


def test_paused_work_stays_in_the_pool_while_there_is_room():
    simulation, _ = flooded(ScriptedRunner())
    chat = simulation.add(prompt(99, 50), 5)
    simulation.run(until=lambda: chat.output.finished)
    assert not simulation.moves["Save"]


@pytest.mark.parametrize("share", [0, 0.1, 0.3])
def test_on_a_cpu_batch_work_takes_short_steps_within_its_share(share):
    simulation, _ = flooded(ScriptedRunner(), batch_share=share)
    chat = simulation.add(prompt(99, 10), 900)
    simulation.seconds.clear()
    while not chat.output.finished:
        simulation.step()
        assert simulation.outcome.seconds < 0.12
    assert set(simulation.seconds) <= {"batch", "interactive"}
    assert simulation.seconds["batch"] / simulation.seconds.total() == pytest.approx(
        share, abs=0.02
    )


def test_on_a_gpu_batch_tokens_are_piggybacked():
    runner = ScriptedRunner(replace(PLAIN, can_abort=False, cells=20_000), cost=gpu_cost)
    simulation, _ = flooded(runner, length=700)
    chat = simulation.add(prompt(99, 10), 100)
    simulation.seconds.clear()
    simulation.run(until=lambda: chat.output.finished)
    assert simulation.seconds["batch+interactive"] > 0.8 * simulation.seconds.total()
    assert simulation.seconds.total() < 1.15 * 100 * gpu_cost(1)


@pytest.mark.parametrize(("can_abort", "shortest", "longest"), [(True, 0.15, 0.3), (False, 0, 0.1)])
def test_batch_steps_are_large_only_where_they_can_be_aborted(can_abort, shortest, longest):
    runner = ScriptedRunner(replace(PLAIN, can_abort=can_abort))
    simulation = Simulation(runner)
    simulation.add(prompt(1, 3000), 1, "batch")
    simulation.run()
    for spans in runner.steps[8:-1]:
        assert shortest < cpu_cost(len(spans[0].tokens)) < longest


def test_a_long_prompt_stalls_neither_a_stream_nor_a_short_prompt():
    simulation = Simulation(ScriptedRunner())
    stream = simulation.add(prompt(1, 300), 500)
    simulation.run(until=lambda: stream.output.count > 5)
    long = simulation.add(prompt(2, 3000), 1)
    for _ in range(10):
        simulation.step()
        assert simulation.scheduler.step == [stream, long]
        assert simulation.outcome.seconds < 0.12
    short = simulation.add(prompt(3, 20), 1)
    simulation.step()
    simulation.step()
    assert short.output.finished


@pytest.mark.parametrize("slowness", [1, 4, 15])
def test_the_last_of_a_crowd_of_chats_is_not_starved_by_the_streams(slowness):
    simulation = Simulation(ScriptedRunner(cost=lambda tokens: slowness * cpu_cost(tokens)))
    simulation.add(prompt(99, 200), 20)
    simulation.run()
    chats = [simulation.add(prompt(mark, 28), 96) for mark in range(1, 17)]
    simulation.run(until=lambda: all(chat.output.count for chat in chats))
    assert chats[0].output.count < 16


def test_a_short_prompt_does_not_wait_behind_a_long_one_for_its_prefix():
    simulation = Simulation(ScriptedRunner())
    oldest = simulation.add(prompt(1, 1500), 1)
    simulation.add(prompt(2, 50) + prompt(3, 2000), 1)
    short = simulation.add(prompt(2, 50) + prompt(4, 5), 1)
    simulation.run(until=lambda: short.output.finished)
    assert oldest.computed < 500


@pytest.mark.parametrize("lane", ["interactive", "batch"])
def test_each_lane_is_first_come_first_served(lane):
    simulation = Simulation(ScriptedRunner(), max_seqs=1)
    added = [simulation.add(prompt(mark, 50 - mark), 3, lane) for mark in range(1, 7)]
    simulation.run()
    assert list(simulation.endings) == added


@pytest.mark.parametrize("slowness", [0.3, 1])
def test_the_first_batch_step_is_sized_by_the_times_that_the_runner_reports(slowness):
    def cost(tokens):
        return slowness * cpu_cost(tokens)

    capabilities = replace(PLAIN, step_tokens=512, times=StepTimes(cost(1), cost(16), 16))
    simulation = Simulation(ScriptedRunner(capabilities, cost=cost))
    simulation.add(prompt(1, 4000), 1, "batch")
    simulation.step()
    assert simulation.outcome.seconds == pytest.approx(0.2, rel=0.2)


def test_the_pause_that_the_architecture_page_walks_through():
    simulation = Simulation(ScriptedRunner(replace(PLAIN, cells=100)))
    for own in (2, 3):
        simulation.add([1] * 40 + [own] * 10, 9, "batch")

    def step():
        simulation.step()
        moves = " ".join(type(move).__name__ for move in simulation.plan.moves)
        return moves, [len(span.tokens) for span in simulation.plan.spans], simulation.runner.used

    assert step() == ("", [50], 50)
    assert step() == ("Copy", [1, 10], 61)
    simulation.add([4] * 45, 1)
    assert step() == ("Save Save Cut", [45], 96)
    assert step() == ("Copy Save Cut Load Forget Forget", [1, 1], 63)


def test_two_requests_that_outgrow_the_pool_both_finish_without_thrashing():
    runner = ScriptedRunner(replace(PLAIN, cells=512))
    simulation = Simulation(runner)
    older, newer = (simulation.add(prompt(mark, 20), 380) for mark in (1, 2))
    simulation.run()
    assert (older.output.count, newer.output.count) == (380, 380)
    assert (older.preemptions, newer.preemptions) == (0, 1)
    assert runner.computed == 2 * 399


def test_a_full_pool_gives_up_cache_then_the_newest_batch_work_then_the_newest_chat():
    simulation = Simulation(ScriptedRunner(replace(PLAIN, cells=400)), batch_share=0)
    simulation.add(prompt(9, 100), 1, "batch")
    simulation.run()
    rows = [simulation.add(prompt(mark, 50), 50, "batch") for mark in (1, 2)]
    simulation.run(until=lambda: rows[1].output.count)
    chats = [simulation.add(prompt(mark, 20), 300) for mark in (3, 4)]
    for expected in (rows[1], rows[0], chats[1]):
        simulation.run(until=lambda: simulation.scheduler.stats().parked_bytes and expected.saved)  # noqa: B023
        assert simulation.runner.used == simulation.scheduler.stats().kv_in_use
        order = [rows[1], rows[0], chats[1], chats[0]]
        assert all(later.slot >= 0 for later in order[order.index(expected) + 1 :])


def test_over_its_budget_parked_work_is_recomputed_but_not_lost():
    runner = ScriptedRunner(replace(PLAIN, cells=512))
    simulation = Simulation(runner, host_budget=100)
    both = [simulation.add(prompt(mark, 20), 380) for mark in (1, 2)]
    simulation.run()
    assert [sequence.output.count for sequence in both] == [380, 380]
    assert not simulation.moves["Save"]
    assert runner.computed > 2 * 399


@pytest.mark.parametrize("kind", ["plain", "window"])
def test_a_long_batch_prompt_does_not_stall_the_short_rows_behind_it(kind):
    simulation = Simulation(ScriptedRunner(replace(KINDS[kind], cells=16384)))
    long = simulation.add(prompt(1, 12000), 2, "batch")
    rows = [simulation.add(prompt(mark, 20), 3, "batch") for mark in range(2, 22)]
    simulation.run(until=lambda: all(row.output.finished for row in rows))
    assert 0 < long.computed < 4000
    simulation.run()
    assert long.output.count == 2


def test_a_chat_never_waits_for_many_large_states_to_be_saved():
    capabilities = replace(KINDS["recurrent with backups"], slots=24, state_bytes=50 * 2**20)
    simulation = Simulation(ScriptedRunner(capabilities))
    for number in range(23):
        simulation.add([number] * 8, 2)
        simulation.run()
    rows = [simulation.add([100 + number] * 30, 40, "batch") for number in range(16)]
    while not all(row.output.count for row in rows):
        simulation.step()
        assert sum(isinstance(move, Save) for move in simulation.plan.moves) <= 1
    simulation.step()
    simulation.step()
    saves, chat = simulation.moves["Save"], simulation.add([200] * 20, 2, checkpoints=[10])
    simulation.run(until=lambda: chat.output.count)
    assert simulation.moves["Save"] == saves > 15
