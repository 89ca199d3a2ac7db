from dataclasses import replace

import pytest

from tests.support.scripted import CACHING, KINDS, PLAIN, ScriptedRunner
from tests.support.simulation import Simulation

INSTRUCTION = [1 + index % 90 for index in range(300)]


@pytest.fixture(params=CACHING)
def simulation(request):
    return Simulation(ScriptedRunner(replace(KINDS[request.param], cells=1024)), max_seqs=6)


@pytest.mark.parametrize("lane", ["interactive", "batch"])
def test_requests_that_arrive_together_compute_their_instruction_once(simulation, lane):
    rows = [simulation.add(INSTRUCTION + [100 + row] * 10, 5, lane) for row in range(40)]
    simulation.run()
    assert [row.cached_tokens for row in rows] == [0] + [300] * 39
    assert simulation.runner.computed == 300 + 40 * 14


def test_choices_compute_their_prompt_once(simulation):
    for seed in range(4):
        simulation.add(INSTRUCTION, 5, temperature=1, seed=seed)
    simulation.run()
    assert simulation.runner.computed == 299 + 4 * 5


def test_a_prefix_is_shared_with_a_running_request():
    simulation = Simulation(ScriptedRunner())
    row = simulation.add([*INSTRUCTION, 200], 100, "batch")
    simulation.run(until=lambda: row.output.count)
    chat = simulation.add([*INSTRUCTION, 201], 1)
    simulation.step()
    assert chat.cached_tokens == 300
    assert simulation.runner.used == 302


def test_memory_that_cannot_be_cut_learns_where_requests_fork():
    simulation = Simulation(ScriptedRunner(KINDS["recurrent"]))
    cached = []
    for row in range(4):
        added = simulation.add(INSTRUCTION + [100 + row] * 10, 5)
        simulation.run()
        cached.append(added.cached_tokens)
    assert cached == [0, 0, 300, 300]


def test_the_next_turn_is_cheap_after_a_job_has_filled_the_pool_many_times(simulation):
    first = simulation.add([*INSTRUCTION, 250, 251], 20, checkpoints={300})
    simulation.run()
    for row in range(60):
        simulation.add([100 + row] * 150, 10, "batch")
    simulation.run()
    verbatim = simulation.add(first.tokens + [7] * 10, 1)
    simulation.run()
    assert verbatim.cached_tokens == len(first.tokens) - 1


def test_a_turn_that_the_template_rewrites_is_reused_up_to_its_message_boundary(simulation):
    simulation.add([*INSTRUCTION, 250, 251], 20, checkpoints={300})
    simulation.run()
    for row in range(60):
        simulation.add([100 + row] * 150, 10, "batch")
    simulation.run()
    rewritten = simulation.add(INSTRUCTION + [7] * 10, 1)
    simulation.run()
    assert rewritten.cached_tokens == 300


def test_a_chat_on_the_host_serves_others_in_part_and_stays_whole():
    simulation = Simulation(ScriptedRunner(replace(PLAIN, cells=1024)))
    first = simulation.add([*INSTRUCTION, 250], 500)
    simulation.run()
    for row in range(10):
        simulation.add([100 + row] * 500, 1, "batch")
    simulation.run()
    cached = []
    for prompt in ([*INSTRUCTION, 251], [*first.tokens, 7]):
        added = simulation.add(prompt, 1)
        simulation.run()
        cached.append(added.cached_tokens)
    assert cached == [300, 800]


def test_a_stream_of_short_chats_does_not_fill_the_host():
    simulation = Simulation(ScriptedRunner(PLAIN))
    for number in range(1, 200):
        simulation.add([number] * 20, 1)
        simulation.add([number, 1] * 10, 1, "batch")
        simulation.run()
    assert 0 < simulation.scheduler.stats().parked_bytes <= 16 * 20 * PLAIN.token_bytes


def test_parked_work_stores_its_prefix_once_and_shares_it_again():
    runner = ScriptedRunner(replace(PLAIN, cells=1024))
    simulation = Simulation(runner, batch_share=0)
    rows = [simulation.add(INSTRUCTION + [100 + row] * 10, 40, "batch") for row in range(8)]
    simulation.run(until=lambda: all(row.output.count for row in rows))
    held = runner.used
    chat = simulation.add([250] * 1000, 2)
    simulation.step()
    assert simulation.scheduler.stats().parked_bytes == held * PLAIN.token_bytes
    simulation.run(until=lambda: chat.output.finished and all(row.slot >= 0 for row in rows))
    assert len({runner.slots[row.slot][0] for row in rows}) == 1
    simulation.run()
    assert runner.computed == 300 + 8 * 49 + 1001


def test_a_job_leaves_its_instruction_in_the_pool_and_not_its_rows():
    simulation = Simulation(ScriptedRunner())
    for wave in range(3):
        rows = [simulation.add([1] * 300 + [2 + wave, row], 10, "batch") for row in range(8)]
        simulation.run()
        assert sum(row.cached_tokens >= 300 for row in rows) == (8 if wave else 7)
    assert 300 < simulation.runner.used < 330


def test_a_long_chat_outlasts_a_side_request_that_takes_the_pool():
    simulation = Simulation(ScriptedRunner())
    for prompt in ([1] * 3000, [2] * 4000, [1] * 3000 + [3]):
        latest = simulation.add(prompt, 1)
        simulation.run()
    assert latest.cached_tokens == 3000
