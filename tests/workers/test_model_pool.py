"""Test the model pool with real worker processes, which the test's process supervises."""

import os
import queue
import shutil
import signal
from contextlib import closing
from dataclasses import replace

import pytest

from makeway import machine
from makeway.core.lane_policy import LONGEST_STALL
from makeway.errors import CrashError, OverloadedError, RequestError, UnavailableError
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.jobs import JobStore
from makeway.protocol.events import Done
from makeway.protocol.request import Request, Sampling
from makeway.protocol.settings import EngineSettings
from makeway.workers import child, client, model_pool, supervisor
from makeway.workers.model_pool import ModelPool
from makeway.workers.quarantine import CrashQuarantine
from tests.support.jobs import outcome, running, submitted
from tests.support.processes import eventually, workers
from tests.support.tiny import write_gguf


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(supervisor, "FIRST_BACKOFF", 0.01)
    with closing(ModelPool(EngineSettings(threads=1), idle_unload=None)) as pool:
        yield pool


def ask(model, prompt="a", tokens=3, lane="interactive", **options):
    ending, sampling = queue.SimpleQueue(), Sampling(max_tokens=tokens, ignore_eos=True, **options)
    model.generate(Request(prompt, sampling, lane), lambda e: isinstance(e, Done) and ending.put(e))
    return lambda: ending.get(timeout=60)


@pytest.fixture
def poison(monkeypatch):
    """Make a prompt with "poison" in it abort the worker, as a llama.cpp assertion would."""
    call = child.ChildWorker._call

    def deadly(self, key, method, *arguments, **keywords):
        if method == "generate" and "poison" in repr(arguments[0].prompt):
            self._process.send_signal(signal.SIGABRT)
        return call(self, key, method, *arguments, **keywords)

    monkeypatch.setattr(child.ChildWorker, "_call", deadly)


@pytest.mark.slow
def test_a_process_that_hangs_is_replaced(pool, tiny_model, monkeypatch):
    monkeypatch.setattr(client, "HEARTBEAT_SECONDS", 0.1)
    model = pool.add("m", tiny_model)
    model.load()
    workers(os.getpid())[0].suspend()
    assert model.stats().state == "ready"
    with pytest.raises(CrashError, match="hung"):
        ask(model)
    assert ask(model)().finish_reason == "length"
    assert model.stats().restarts == 1


def test_weights_that_were_read_are_not_counted_as_mapped_too(pool, real_model, monkeypatch):
    monkeypatch.setattr(machine, "available_memory", lambda: 8 * 10**9)
    pool.add("read", real_model).load()
    assert pool._free() == 8 * 10**9
    pool.add("mapped", real_model, EngineSettings(threads=1, kernels="off")).load()
    assert 8 * 10**9 - pool._free() == pytest.approx(real_model.stat().st_size, rel=0.05)


def test_a_step_that_never_ends_is_a_hang_too(pool, real_model, monkeypatch):
    monkeypatch.setattr(client, "HEARTBEAT_SECONDS", 0.005)
    monkeypatch.setattr(client, "SILENT_HEARTBEATS", 10**6)
    model = pool.add("m", real_model)
    model.load()
    done = ask(model, "word " * 3000)
    monkeypatch.setattr(client, "STUCK_HEARTBEATS", 4)
    assert "hung" in str(done().error)


def test_a_request_that_keeps_killing_it_is_refused(pool, tiny_model, poison):
    model = pool.add("m", tiny_model)
    for _ in range(3):
        with pytest.raises(CrashError, match="SIGABRT"):
            ask(model, "poison")
    with pytest.raises(RequestError, match="crashed the model's process 3 times"):
        ask(model, "poison")
    assert ask(model)().finish_reason == "length"


def test_a_chat_that_is_retried_beside_the_culprit_is_not_blamed():
    quarantine, guilty, innocent = CrashQuarantine(), Request("poison"), Request("Hi")
    for _ in range(2):
        assert not quarantine.isolate(guilty)
        quarantine.blame([guilty, innocent])
    assert quarantine.isolate(guilty)
    with pytest.raises(OverloadedError, match="run apart"):
        quarantine.isolate(innocent)
    quarantine.blame([guilty])
    quarantine.release()
    assert quarantine.isolate(innocent)
    quarantine.check(innocent)
    with pytest.raises(RequestError, match="crashed"):
        quarantine.check(guilty)


def test_a_model_that_never_loaded_is_tried_again_only_on_demand(
    pool, tiny_model, tmp_path, caplog
):
    path = shutil.copy(tiny_model, tmp_path / "m.gguf")
    model = pool.add("m", path)
    path.unlink()
    with pytest.raises(UnavailableError, match="could not be loaded"):
        ask(model)
    assert model.stats().state == "unloaded"
    eventually(lambda: "Can't load m" in caplog.text)


def test_a_row_that_keeps_killing_it_fails_alone(pool, tiny_model, poison, tmp_path):
    model, store = pool.add("m", tiny_model), JobStore(tmp_path)
    texts = [f"{letter} row" for letter in "abcxyz"] + ["poison"]
    job = submitted(store, "rows", texts, model=model.info.fingerprint, choice=["yes"])
    with running(store, model):
        *answers, error = outcome(store, job)
    assert answers == ["yes"] * 6
    assert "crashed the model's process" in error


def test_restarts_back_off_until_the_model_loads_again(pool, tiny_model, tmp_path):
    path = shutil.copy(tiny_model, tmp_path / "m.gguf")
    model = pool.add("m", path)
    model.load()
    path.unlink()
    workers(os.getpid())[0].kill()
    eventually(lambda: model._failures_in_a_row > 5)
    with pytest.raises(UnavailableError, match="could not be loaded"):
        ask(model)
    assert model.stats().state == "restarting"
    shutil.copy(tiny_model, path)
    eventually(lambda: model.stats().state == "ready")


def test_the_least_recently_used_idle_model_makes_room(pool, tiny_model, monkeypatch):
    models = [pool.add(name, tiny_model) for name in "abc"]
    monkeypatch.setattr(
        machine, "available_memory", lambda: 400e6 - 140e6 * len(workers(os.getpid()))
    )
    for index in (0, 1, 0, 2):
        assert ask(models[index])().finish_reason == "length"
    assert [model.stats().state for model in models] == ["ready", "unloaded", "ready"]


def test_what_a_gpu_holds_is_not_looked_for_in_main_memory(
    pool, real_model, embedding_model, monkeypatch
):
    class Loaded(child.ChildWorker):
        def load(self):
            """Load on the CPU, but report the memory that the plan for the GPU would hold."""
            planned = pool.models[chat if self._opener.args[0].name == "chat" else embedder].fit
            return replace(super().load(), mapped_bytes=planned.mapped, gpu_bytes=planned.on_gpu)

    monkeypatch.setattr(model_pool, "ChildWorker", Loaded)
    monkeypatch.setattr(machine, "available_memory", lambda: 350 * 10**6)
    for name in ("find_gpu", "probe_gpu"):
        monkeypatch.setattr(machine, name, lambda: machine.Gpu("Card", 10**9, 10**9))
    chat, embedder = pool.add("chat", real_model), pool.add("embedder", embedding_model)
    for model in (chat, embedder, chat):
        model.load()
    assert (chat.state, embedder.state) == ("ready", "ready")
    assert embedder.process._opener.keywords["taken_on_gpu"] == chat.info.gpu_bytes > 500 * 10**6


@pytest.mark.parametrize("share", [0, 0.3])
def test_a_chat_has_right_of_way_over_another_models_batch_work(tiny_model, real_model, share):
    with closing(ModelPool(EngineSettings(batch_share=share, ctx=1024), idle_unload=None)) as pool:
        talker, labeller = pool.add("talker", real_model), pool.add("labeller", tiny_model)
        talker.load()
        rows = [ask(labeller, str(n), 1000, "batch") for n in range(16)]
        # At this temperature the text never repeats itself, so drafts can't shorten the chat.
        chat = ask(talker, tokens=500, temperature=2.0, seed=0)
        eventually(lambda: any(active.answering for active in list(talker.requests.values())))
        before = labeller.stats().busy_seconds["batch"]
        eventually(lambda: talker.stats().kv_in_use > 60)
        # Batch work earns its step by the chat's time, and 60 tokens can be too quick for that.
        earns_three_steps = 3 * LONGEST_STALL / 0.3
        eventually(lambda: talker.stats().busy_seconds["interactive"] > earns_three_steps)
        during = labeller.stats().busy_seconds["batch"] - before
        assert talker.requests
        assert bool(during) == bool(share)
        assert chat().metrics.tokens == 500
        metrics = [row().metrics for row in rows]
        assert {each.tokens for each in metrics} == {1000}
        assert any(each.preemptions for each in metrics)


@pytest.mark.slow
def test_another_models_batch_work_advances_beside_overlapping_chats(pool, tiny_model, real_model):
    talker, labeller = pool.add("talker", real_model), pool.add("labeller", tiny_model)
    talker.load(), labeller.load()
    chats = [ask(talker, f"{n} " * 30, 1) for n in range(4)]
    row = ask(labeller, "a" * 900, 3, "batch")
    for n in range(400):
        chats.append(ask(talker, f"{n + 4} " * 30, 1))
        chats.pop(0)()
        if not labeller.requests:
            break
    assert not labeller.requests
    assert row().metrics.tokens == 3


def test_a_process_whose_watch_fails_is_replaced(pool, tiny_model, monkeypatch, caplog):
    faults, wait = [OSError("No such process.")], child.ChildWorker.wait

    def failing_once(self):
        if faults:
            raise faults.pop()
        return wait(self)

    monkeypatch.setattr(child.ChildWorker, "wait", failing_once)
    caplog.set_level("INFO")
    model = pool.add("m", tiny_model)
    model.preload()
    eventually(lambda: model.restarts == 1)
    assert ask(model)().finish_reason == "length"
    assert len(workers(os.getpid())) == 1
    assert caplog.text.count("Loaded m in") == 2


@pytest.mark.parametrize(
    ("kernels", "how", "is_noticed"),
    [("off", "in place", True), ("off", "by rename", False), ("auto", "in place", False)],
)
@pytest.mark.slow
def test_a_job_never_mixes_the_answers_of_two_files(tmp_path, kernels, how, is_noticed):
    path, other = write_gguf(tmp_path / "m.gguf"), write_gguf(tmp_path / "other.gguf", seed=1)
    settings, store = EngineSettings(threads=1, kernels=kernels, max_seqs=1), JobStore(tmp_path)
    with closing(ModelPool(settings, idle_unload=None)) as pool:
        model = pool.add("m", path)
        first = model.info.fingerprint
        fields = {"max_tokens": 40, "schema": {"type": "string", "pattern": "^[a-z]{30}$"}}
        job = submitted(store, "rows", ["same"] * 300, model=first, fresh=True, **fields)
        with running(store, model) as runner:
            assert eventually(lambda: store.get(job.id).done) < 200
            if how == "by rename":
                other.replace(path)
            else:
                # The file is overwritten in place, since truncating it would just crash the worker.
                with path.open("r+b") as file:
                    file.write(other.read_bytes())
            eventually(lambda: not runner.busy)
        assert (model.info.fingerprint != first, store.get(job.id).done < 300) == (is_noticed,) * 2
        assert len({result["data"] for _, _, result in Answers(store, job)}) == 1
        assert ask(model)().finish_reason == "length"
