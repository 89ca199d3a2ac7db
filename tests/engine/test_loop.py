"""Test the engine's thread with the scripted runner."""

import queue
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from makeway.core.generation import GenerationScheduler
from makeway.engine.loop import EngineLoop
from makeway.engine.requests import FRAME
from makeway.errors import ModelError
from makeway.protocol.events import Done, FirstToken
from makeway.protocol.settings import EngineSettings
from tests.support.processes import eventually
from tests.support.scripted import KINDS, ScriptedRunner, draft_runner, noise
from tests.support.simulation import sequence

POISON = 255


class Rig:
    def __init__(self, runner, **settings):
        self.runner, self.texts = runner, []
        chosen = EngineSettings(**settings)
        scheduler = GenerationScheduler(
            runner.capabilities, chosen.seqs_in_step, chosen.batch_share, 10**6
        )
        self.loop = EngineLoop(lambda: runner, lambda _: scheduler, chosen)

    def submit(self, *arguments, streamed=True, **keywords):
        submitted, ending = sequence(*arguments, **keywords), queue.SimpleQueue()

        def sink(event):
            ending.put(event) if isinstance(event, Done) else self.texts.append(
                getattr(event, "text", event)
            )

        self.loop.submit(submitted, sink, time.perf_counter(), streamed=streamed)
        return submitted, lambda: ending.get(timeout=30)


@pytest.fixture
def rig():
    rigs = []
    yield lambda *arguments, **settings: rigs.append(Rig(*arguments, **settings)) or rigs[-1]
    for each in rigs:
        each.loop.close()


def test_a_scheduler_that_can_not_be_made_fails_the_start_and_hangs_nobody():
    def failing(_):
        raise ModelError("No room.")

    runner = SimpleNamespace(capabilities=None, close=(closed := threading.Event()).set)
    with pytest.raises(ModelError, match="No room"):
        EngineLoop(lambda: runner, failing, EngineSettings())
    assert closed.is_set()


def test_a_chat_aborts_the_batch_step_in_flight(rig):
    class Slow(ScriptedRunner):
        entered = threading.Event()

        def run(self, plan):
            if not self.entered.is_set():
                self.entered.set()
                eventually(lambda: self.abort)
            return super().run(plan)

    engine = rig(Slow())
    _, row_done = engine.submit([1] * 50, 3, "batch")
    assert Slow.entered.wait(30)
    _, chat_done = engine.submit([2] * 5, 1)
    assert chat_done().metrics.preemptions == 0
    assert (row := row_done().metrics).tokens == 3
    assert row.preemptions == 1
    assert engine.runner.steps[0][0].tokens == [2] * 5


@pytest.mark.parametrize("phase", ["waiting", "prefill", "decode"])
def test_a_cancelled_request_frees_its_memory(rig, phase):
    engine = rig(ScriptedRunner(sleep=0.01), max_seqs=1)
    first, first_done = engine.submit([1] * (3000 if phase == "prefill" else 5), 1000)
    second, second_done = engine.submit([2], 1000)
    eventually(lambda: first.output.count if phase == "decode" else first.computed)
    for cancelled, done in [(second, second_done), (first, first_done)][
        :: 1 if phase == "waiting" else -1
    ]:
        engine.loop.cancel(cancelled.id)
        assert done().finish_reason == "cancelled"
    assert engine.loop.stats().kv_in_use == 0
    assert first.output.count == 0 or phase != "prefill"


def crashing(context):
    if context[0] == POISON and len(context) > 3:
        raise ModelError("The kernel failed.")
    return noise(context)


def not_a_number(context):
    return noise(context) * (np.nan if context[0] == POISON and len(context) > 3 else 1)


@pytest.mark.parametrize("model", [crashing, not_a_number])
def test_a_failing_request_fails_alone(rig, model):
    calm = rig(ScriptedRunner())
    expected, done = calm.submit([1], 30, temperature=1, seed=1)
    done()
    engine = rig(ScriptedRunner(model=model, sleep=0.002))
    innocent, innocent_done = engine.submit([1], 30, temperature=1, seed=1)
    _, guilty_done = engine.submit([POISON], 30)
    assert isinstance(guilty_done().error, ModelError)
    assert innocent_done().finish_reason == "length"
    assert innocent.tokens == expected.tokens


def test_batch_wait_gathers_until_a_step_is_full(rig):
    engine = rig(ScriptedRunner(), batch_wait=600, max_seqs=3)
    endings = []
    for mark in (1, 2, 3):
        time.sleep(0.02)
        endings.append(engine.submit([mark], 1, "batch")[1])
    assert [done().finish_reason for done in endings] == ["length"] * 3
    assert [len(spans) for spans in engine.runner.steps] == [3]


def test_batch_wait_ends_by_itself_and_never_holds_a_chat(rig):
    assert (
        rig(ScriptedRunner(), batch_wait=0.05).submit([1], 1, "batch")[1]().metrics.queue_time
        >= 0.05
    )
    patient = rig(ScriptedRunner(), batch_wait=600)
    patient.submit([1], 1, "batch")
    assert patient.submit([2], 1)[1]().finish_reason == "length"


@pytest.mark.parametrize(("streamed", "pieces"), [(True, 6), (False, 2)])
def test_text_waits_for_the_end_only_where_nobody_reads_along(rig, streamed, pieces):
    def letter(_):
        return (np.arange(256) == ord("A")).astype(np.float32)

    # A recurrent runner gets no drafts, so each step writes one token.
    engine = rig(ScriptedRunner(KINDS["recurrent"], letter, sleep=FRAME))
    assert engine.submit([1], 6, streamed=streamed)[1]().finish_reason == "length"
    assert ("".join(engine.texts), len(engine.texts)) == ("AAAAAA", pieces)


def test_a_first_token_without_text_is_reported(rig):
    engine = rig(ScriptedRunner())
    silent = {"silent_tokens": frozenset(range(256))}
    assert engine.submit([1], 6, streamed=False, params=silent)[1]().finish_reason == "length"
    assert engine.texts == [FirstToken()]


def test_closing_ends_every_request_with_an_error(rig):
    engine = rig(ScriptedRunner(sleep=0.01), max_seqs=1)
    endings = [engine.submit([1], 4000)[1] for _ in range(3)]
    engine.loop.close()
    assert [str(done().error) for done in endings] == ["The engine is closed."] * 3
    with pytest.raises(ModelError, match="closed"):
        engine.submit([1], 1)


def test_a_request_may_shorten_the_time_limit_but_not_lengthen_it(rig):
    for limit, asked in [(0.05, 600), (600, 0.05)]:
        done = rig(ScriptedRunner(sleep=0.01), timeout=limit).submit([1], 4000, timeout=asked)[1]()
        assert (done.finish_reason, done.stop_reason) == ("length", "timeout")
        assert 0 < done.metrics.tokens <= 5


def test_batch_work_is_not_charged_for_waiting_but_a_chat_is(rig):
    engine = rig(ScriptedRunner(sleep=0.01), max_seqs=1, batch_share=0)
    first, first_done = engine.submit([1], 100)
    eventually(lambda: first.started)
    row_done = engine.submit([2], 1, "batch", timeout=0.2)[1]
    chat = engine.submit([3], 1, timeout=0.2)[1]()
    assert (chat.stop_reason, chat.metrics.tokens) == ("timeout", 0)
    assert (first_done().stop_reason, (row := row_done()).stop_reason) == (None, None)
    assert row.metrics.queue_time > 0.2


def test_the_machines_sleep_is_not_charged(rig, monkeypatch):
    slept, clock = [], time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 3600 * len(slept))
    runner = ScriptedRunner(model=lambda context: slept.append(1) or noise(context))
    done = rig(runner).submit([1], 5)[1]()
    assert (done.metrics.tokens, done.stop_reason) == (5, None)


def test_a_time_slice_lasts_until_the_guesses_are_checked(rig):
    drafter = draft_runner(noise, 1, lambda tokens: 0.0005)
    engine, completions = rig(ScriptedRunner(draft_model=drafter)), queue.SimpleQueue()
    engine.loop.hold(True)
    engine.submit([1, 2, 3], 500)
    eventually(lambda: engine.loop.queued("interactive"))
    for number in range(1, 6):
        engine.loop.take_time_slice(False, completions.put)
        assert completions.get(timeout=30) and len(engine.runner.steps) == number
    assert len(drafter.steps) > 4


@pytest.mark.slow
def test_a_batch_step_that_never_ends_is_aborted_and_the_stream_goes_on(rig):
    class Stuck(ScriptedRunner):
        overruns = 0

        def run(self, plan):
            if plan.time_limit:
                eventually(lambda: self.abort, seconds=20)
                self.overruns += 1
            return super().run(plan)

    engine = rig(Stuck(sleep=0.001), batch_share=0.5)
    chat, done = engine.submit([1], 80)
    engine.submit([2] * 3000, 1, "batch")
    assert done().metrics.tokens == chat.output.count == 80
    assert engine.runner.overruns
