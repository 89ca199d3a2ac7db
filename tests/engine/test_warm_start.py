"""Test the prefix cache on disk, with a scripted runner and with llama.cpp's real memory."""

import queue
import random
import time
from contextlib import closing
from dataclasses import replace

import pytest

import makeway
from makeway.core.cache_key import CacheKey
from makeway.core.generation import GenerationScheduler
from makeway.core.plan import ImageSpan
from makeway.engine.disk_cache import DiskCache
from makeway.engine.loop import EngineLoop
from makeway.llama import kernels
from makeway.protocol.events import Done
from makeway.protocol.settings import EngineSettings
from tests.support.scripted import CACHING, KINDS, ScriptedRunner
from tests.support.simulation import sequence
from tests.support.tiny import write_gguf

LONG = random.Random(0).choices(range(1, 256), k=1100)


def lifetime(
    folder,
    prompts,
    kind="plain",
    identity="model",
    limit=10**9,
    lane="interactive",
    boundary=1024,
    **more,
):
    """Start an engine, run the prompts one after another, and close the engine.

    Return each answer's tokens, with the number of prompt tokens that came from a cache.
    """
    runner, endings, answers = ScriptedRunner(KINDS[kind]), queue.SimpleQueue(), []
    disk = folder and DiskCache(folder, identity, limit)
    parts = lambda: runner, lambda capabilities: GenerationScheduler(capabilities, 4, 0.1, 10**6)
    with closing(EngineLoop(*parts, EngineSettings(), disk=disk)) as loop:
        for prompt in prompts:
            asked = sequence(prompt, 5, lane, checkpoints={boundary}, **more)
            loop.submit(asked, endings.put, time.perf_counter(), streamed=False)
            while not isinstance(done := endings.get(timeout=30), Done):
                pass
            assert not done.error
            answers.append((asked.tokens[-5:], done.metrics.cached_tokens))
        loop.settle()
        assert loop._scheduler.kv.host.used <= 10**6
    return answers


def files(folder):
    return sorted((folder / "kv").iterdir(), key=lambda path: int(path.stem.split("-")[2]))


@pytest.mark.parametrize("kind", CACHING)
def test_the_next_engine_goes_on_from_the_disk(tmp_path, kind):
    other = [*LONG[:1050], 1, 2, 3]
    ((fresh, _),) = lifetime(None, [other], kind)
    assert lifetime(tmp_path, [LONG], kind)[0][1] == 0
    assert lifetime(tmp_path, [other], kind) == [(fresh, 1024)]
    assert len(files(tmp_path)) == (8 if kind == "plain" else 1)
    assert {path.stat().st_mode & 0o077 for path in [tmp_path / "kv", *files(tmp_path)]} == {0}


def test_only_the_same_model_and_tokens_find_it(tmp_path):
    lifetime(tmp_path, [LONG])
    assert lifetime(tmp_path, [LONG], identity="other")[0][1] == 0
    assert lifetime(tmp_path, [[*LONG[:300], 0, *LONG[301:]]])[0][1] == 256


def test_a_message_that_ends_within_a_block_is_kept_to_its_end(tmp_path):
    ((answer, _),) = lifetime(None, [other := [*LONG[:1000], *LONG[:9]]])
    lifetime(tmp_path, [LONG], boundary=1000)
    assert lifetime(tmp_path, [other]) == [(answer, 1000)]
    assert lifetime(tmp_path, [LONG])[0][1] == 1024


def test_short_chats_and_rows_are_not_written(tmp_path):
    lifetime(tmp_path, [LONG[:500]])
    lifetime(tmp_path, [LONG], lane="batch")
    assert files(tmp_path) == []


@pytest.mark.parametrize("damage", ["flipped", "cut", "empty", "swapped", "gone"])
def test_a_damaged_file_is_never_loaded_and_is_written_again(tmp_path, damage):
    ((answer, _),) = lifetime(tmp_path, [LONG])
    path, neighbour = files(tmp_path)[3:5]
    whole = path.read_bytes()
    flipped = whole[:-3] + bytes([whole[-3] ^ 1]) + whole[-2:]
    contents = {"flipped": flipped, "cut": whole[:-1], "swapped": neighbour.read_bytes()}
    path.unlink() if damage == "gone" else path.write_bytes(contents.get(damage, b""))
    assert lifetime(tmp_path, [LONG]) == [(answer, 384)]
    assert path.read_bytes() == whole


def test_the_least_recently_used_lose_their_ends_and_other_files_stay(tmp_path):
    (tmp_path / "kv").mkdir()
    (foreign := tmp_path / "kv" / "a-0-0.kv").write_bytes(bytes(99_999))
    lifetime(tmp_path, [LONG, LONG[::-1]], limit=(limit := 30_000))
    assert sum(path.stat().st_size for path in files(tmp_path) if path != foreign) <= limit
    newer, older = (cached for _, cached in lifetime(tmp_path, [LONG[::-1], LONG]))
    assert newer == 1024 and 0 < older < 1024 and foreign.exists()


def test_a_disk_that_fails_costs_no_answer(tmp_path, monkeypatch, caplog):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("makeway.engine.disk_cache.DiskCache._checksum", full)
    assert len(lifetime(tmp_path, [LONG, LONG[::-1]])) == 2
    assert caplog.text.count("No space left") == 1 and files(tmp_path) == []


def test_nothing_is_copied_while_a_chat_runs(tmp_path):
    runner, endings = ScriptedRunner(replace(KINDS["plain"], cells=9000)), queue.SimpleQueue()
    run, plans = runner.run, []
    runner.run = lambda plan: plans.append(plan) or run(plan)
    parts = lambda: runner, lambda capabilities: GenerationScheduler(capabilities, 4, 0.1, 10**6)
    with closing(EngineLoop(*parts, EngineSettings(), disk=DiskCache(tmp_path, "", 10**9))) as loop:
        loop.hold(True)
        for asked in (sequence(LONG, 1), sequence([1], 300)):
            loop.submit(asked, endings.put, 0, streamed=False)
        loop.hold(False)
        loop.settle()
    exports = [plan for plan in plans if "Export" in str(plan.moves)]
    assert len(exports) == 8 and not any(plan.spans for plan in exports)


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "lfm2"])
def test_real_memory_gives_the_same_scores(tmp_path, architecture, monkeypatch):
    model = write_gguf(tmp_path / "m.gguf", architecture)
    turns = [{"role": "system", "content": "word " * 200}, {"role": "user", "content": "Hi"}]

    def ask(**settings):
        with makeway.Engine(model, ctx=2048, cache_dir=tmp_path / "cache", **settings) as engine:
            result = engine.generate(turns, max_tokens=1, temperature=0, logprobs=5)
        return result.metrics.cached_tokens, [each.logprob for each in result.logprobs[0].top]

    (none, cold), (cached, warm) = ask(), ask()
    assert none == 0 and cached > 800
    assert warm == (pytest.approx(cold, abs=0.02) if architecture == "lfm2" else cold)
    assert ask(kv_type="q8_0")[0] == 0
    monkeypatch.setattr(kernels, "digest", lambda: "another build")
    assert ask()[0] == 0


@pytest.mark.parametrize(("size", "expected"), [("1.5GB", 15 * 10**8), ("2 mib", 2**21), (99, 99)])
def test_sizes(size, expected):
    assert makeway.AsyncEngine(cache_size=size)._settings.cache_bytes == expected
    with pytest.raises(makeway.RequestError, match="such as 10GB"):
        makeway.AsyncEngine(cache_size="much")


def test_a_deleted_folder_is_made_again(tmp_path):
    cache = DiskCache(tmp_path, "model", 10**6)
    (tmp_path / "kv").rmdir()
    (entry,) = cache.entries(CacheKey([1, 2]), [(0, 2)])
    cache.write(entry, memoryview(b"state"), [entry])
    assert cache.read(entry) == b"state" and not (tmp_path / "kv").stat().st_mode & 0o077


def test_adapters_never_mix_and_an_image_ends_what_is_kept(tmp_path):
    lifetime(tmp_path, [LONG], adapter="a", images=[ImageSpan(700, 710, b"1")])
    cached = [lifetime(tmp_path, [LONG], adapter=name)[0][1] for name in ("a", "bb", None)]
    assert cached == [640, 0, 0]


def test_a_file_of_other_weights_with_the_same_fingerprint_is_not_read(tmp_path):
    ours, theirs = (DiskCache(tmp_path, "same", 10**9, lambda w=w: w) for w in "ab")
    (entry,) = chain = list(ours.entries(CacheKey([1, 2]), [(0, 2)]))
    ours.write(entry, memoryview(b"cells"), chain)
    assert (ours.read(entry), theirs.read(entry)) == (b"cells", None)
