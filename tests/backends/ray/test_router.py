"""Test the router over scripted replicas, and over child processes in place of Ray's replicas."""

import os
import queue
import threading
from contextlib import closing
from functools import partial

import pytest

from makeway.backends.ray.router import MOVES, Router
from makeway.errors import CrashError
from makeway.jobs.store.jobs import JobStore
from makeway.models.model_file import ModelFile
from makeway.protocol.answer import Answer
from makeway.protocol.backend import ModelInfo, Stats
from makeway.protocol.conversation import Conversation, Message
from makeway.protocol.events import Done, Text
from makeway.protocol.request import Request
from makeway.protocol.settings import EngineSettings
from makeway.workers import supervisor
from makeway.workers.child import ChildWorker
from makeway.workers.opener import open_local
from makeway.workers.supervisor import ProcessExit, Supervisor
from tests.support.jobs import outcome, running, submitted
from tests.support.processes import eventually, workers

INFO = ModelInfo("m", "cpu", 100, 16, "same")


class Life:
    """This stand-in for a replica's process holds each request until the test answers it."""

    def __init__(self):
        self.sinks, self._dead = {}, threading.Event()
        self.kill, self.load, self.stats = self._dead.set, lambda: INFO, Stats

    def generate(self, request, sink):
        self.sinks[request.id] = sink

    def cancel(self, request_id):
        self.sinks.pop(request_id)(Done("cancelled"))

    def wait(self):
        self._dead.wait()
        return ProcessExit("was lost", by_fault=False)

    def end(self, error):
        for sink in self.sinks.values():
            sink(Done("error", error=error))


def routed(replicas):
    for replica in replicas:
        replica.load()
    router = Router(replicas, lambda: None)
    router.replicas = replicas
    return closing(router)


@pytest.fixture
def router(monkeypatch):
    monkeypatch.setattr(supervisor, "FIRST_BACKOFF", 0.01)
    with routed([Supervisor(INFO, Life, has_siblings=True) for _ in range(3)]) as router:
        yield router


def holder(router, request):
    def find():
        lives = filter(None, (replica.process for replica in router.replicas))
        return next((life for life in lives if request.id in life.sinks), None)

    return eventually(find)


def send(router, prompt, **fields):
    request, events = Request(prompt, **fields), queue.SimpleQueue()
    router.generate(request, events.put)
    return request, events


def home_of(router, prompt, **fields):
    request, _ = send(router, prompt, **fields)
    life = holder(router, request)
    router.cancel(request.id)
    return life


def test_a_prefix_has_one_home_and_prefixes_are_spread(router):
    assert len({home_of(router, "x" * 300 + str(n)) for n in range(20)}) == 1
    assert len({home_of(router, f"{n}" + "x" * 300) for n in range(20)}) == 3
    turns = [Message(role=role, content=f"{n}") for n, role in enumerate(["user", "assistant"] * 9)]
    assert len({home_of(router, Conversation(turns[:n])) for n in range(1, 18, 2)}) == 1


def test_an_overloaded_home_spills_over_in_that_lane_only(router):
    home = home_of(router, "same")
    rows = [send(router, "same", lane="batch")[0] for _ in range(48)]
    assert {holder(router, row) for row in rows[:4]} == {home}
    assert all(13 <= len(replica.process.sinks) <= 19 for replica in router.replicas)
    assert home_of(router, "same") is home


@pytest.mark.parametrize(("streamed", "begun"), [(True, False), (False, False), (False, True)])
def test_what_nobody_has_seen_runs_again_elsewhere(router, streamed, begun):
    request, events = send(router, "a", streamed=streamed)
    first = holder(router, request)
    if begun:
        first.sinks[request.id](Text("lost"))
    first.kill()
    eventually(lambda: holder(router, request) is not first)
    sink, answer = holder(router, request).sinks.pop(request.id), Answer()
    sink(Text("whole"))
    sink(Done("stop"))
    while not events.empty():
        answer.add(events.get())
    assert (answer.text, answer.done.finish_reason) == ("whole", "stop")


def test_a_stream_that_has_begun_ends_with_an_error(router):
    request, events = send(router, "a")
    life = holder(router, request)
    life.sinks[request.id](Text("seen"))
    life.kill()
    assert events.get() == Text("seen")
    assert isinstance(events.get(timeout=30).error, CrashError)


def test_a_request_is_not_moved_for_ever(router):
    request, events = send(router, "a")
    killed = []
    for _ in range(MOVES + 1):
        eventually(lambda: holder(router, request) not in killed)
        killed.append(holder(router, request))
        killed[-1].kill()
    assert isinstance(events.get(timeout=30).error, CrashError)
    assert router.stats().restarts == MOVES + 1


def test_a_job_uses_all_replicas_and_outlives_one(tiny_model, home):
    file = ModelFile("m", tiny_model, EngineSettings(threads=1, max_seqs=2))
    start = partial(ChildWorker, partial(open_local, file, 2**32))
    texts = [f"row {number}" for number in range(60)]
    with routed([Supervisor(INFO, start) for _ in range(2)]) as router:
        store = JobStore(home)
        job = submitted(store, "rows", texts, model=router.info.fingerprint, max_tokens=60)
        with running(store, router):
            eventually(lambda: all(each.running["batch"] for each in router.stats().replicas))
            workers(os.getpid())[0].kill()
            results = outcome(store, job)
        assert router.stats().restarts == 1
    assert len(results) == len(texts)
    assert not any("process" in result for result in results)
