import subprocess
import sys
import time

import pytest

from makeway.machine.sharing import RETRY, WINDOW, ThreadBudget, Usage, read_usage


class Machine:
    def __init__(self, cpus):
        self.usage = Usage(0.0, 0.0, cpus)

    def budget(self, most):
        return ThreadBudget(most, lambda: self.usage)

    def pass_time(self, busy_cpus, seconds=WINDOW):
        now, others, cpus = self.usage
        self.usage = Usage(now + seconds, others + busy_cpus * seconds, cpus)


def threads_after(machine, budget, busy_cpus, seconds=WINDOW, asleep=0.0):
    machine.pass_time(busy_cpus, seconds)
    budget.review(asleep)
    return budget.threads


@pytest.mark.parametrize(
    ("cpus", "most", "busy", "threads"),
    [(2, 2, 0.3, 2), (2, 2, 0.7, 1), (2, 2, 2, 1), (8, 8, 3, 5), (16, 8, 5, 8), (2, 4, 0, 4)],
)
def test_threads_follow_the_free_cpus_and_come_back(cpus, most, busy, threads):
    machine = Machine(cpus)
    budget = machine.budget(most)
    assert threads_after(machine, budget, busy) == threads
    assert threads_after(machine, budget, 0) == most


def test_what_others_did_while_the_engine_slept_takes_no_thread():
    machine = Machine(2)
    budget = machine.budget(2)
    assert threads_after(machine, budget, 2, seconds=60, asleep=60) == 2
    assert threads_after(machine, budget, 1, seconds=1, asleep=0.5) == 2, "models share time slices"


def test_a_chat_starts_with_fewer_threads_if_the_cores_are_still_taken():
    machine = Machine(2)
    budget = machine.budget(2)
    assert threads_after(machine, budget, 1) == 1
    assert threads_after(machine, budget, 1, seconds=60, asleep=60) == 1


@pytest.mark.parametrize("seconds_with_all", [WINDOW, 2])
def test_trying_all_threads_again_takes_little_of_the_time(seconds_with_all):
    machine, tries = Machine(2), 0
    budget = machine.budget(2)
    while machine.usage.now < 300:
        tries += budget.threads == 2
        threads_after(machine, budget, 1, seconds_with_all if budget.threads == 2 else WINDOW)
    assert 0.03 < tries * seconds_with_all / 300 < 0.06


def test_an_engine_that_comes_late_gets_its_share():
    """The test assumes that the operating system gives each thread the same CPU time."""
    machines = [Machine(8), Machine(8)]
    budgets = [machine.budget(8) for machine in machines]
    budgets[0].threads, budgets[1].threads, shares = 7, 1, []
    for _ in range(int(20 * RETRY / WINDOW)):
        threads = [budget.threads for budget in budgets]
        taken = [count * min(1, 8 / sum(threads)) for count in threads]
        shares.append(taken[1] / 8)
        for machine, budget, others in zip(machines, budgets, reversed(taken), strict=True):
            threads_after(machine, budget, others)
    assert sum(shares) / len(shares) == pytest.approx(0.5, abs=0.1)


def test_another_process_counts_as_others():
    before = read_usage()
    spin = "import time\nwhile time.process_time() < 0.5: pass"
    subprocess.run([sys.executable, "-c", spin], check=True)
    after = read_usage()
    assert (
        0.4 < after.others - before.others < after.cpus * (time.perf_counter() - before.now) + 0.1
    )
