import asyncio
import gc
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

import makeway
from makeway.api import options
from tests.support.processes import eventually
from tests.support.tiny import write_gguf

FRANCE = "What is the capital of France?"
ENDLESS = {"ignore_eos": True, "max_tokens": 1500}


def test_the_typed_keywords_are_those_that_are_checked():
    names = {field.alias or name for name, field in options.CallOptions.model_fields.items()}
    assert set(options.Options.__annotations__) == names


def test_a_full_batch_queue_refuses_batch_work_but_not_chats(tiny_model, monkeypatch):
    monkeypatch.setattr("makeway.protocol.backend.MAX_QUEUED", 2)
    with makeway.Engine(tiny_model, batch_wait=3600) as engine:
        waiting = [engine.stream("Hi", priority="batch") for _ in range(2)]
        eventually(lambda: engine._backend.stats().waiting["batch"] == len(waiting))
        with pytest.raises(makeway.OverloadedError):
            engine.stream("Hi", priority="batch")
        assert engine.generate("Hi", max_tokens=1, ignore_eos=True).finish_reason == "length"


@pytest.fixture(scope="module")
def engine(real_model):
    with makeway.Engine(real_model, ctx=2048, kv_tokens=4096) as engine:
        yield engine


def in_flight(engine):
    stats = engine._backend.stats()
    return sum([*stats.running.values(), *stats.waiting.values()])


def test_a_copy_is_the_same_with_drafts_and_takes_fewer_steps(real_model, monkeypatch):
    text = "The ferry left at noon, and the gulls followed it as far as the second buoy. " * 3
    form = {"type": "object", "properties": {"copy": {"type": "string"}}, "required": ["copy"]}
    calls = [
        (text + "The ferry", {"raw": True, "stop": ["second"]}),
        (f"Copy this sentence: {text[:76]}", {"schema": form}),
    ]

    def run():
        with makeway.Engine(real_model, ctx=512, kv_tokens=512) as engine:
            results = [
                engine.generate(p, temperature=0, max_tokens=40, **more) for p, more in calls
            ]
            return [result.text for result in results], engine._backend.loop.steps

    texts, steps = run()
    monkeypatch.setattr("makeway.core.decode.drafter.Drafter.guesses", lambda *_: [])
    plain_texts, plain_steps = run()
    assert texts == plain_texts
    assert texts[0].endswith("as far as the ")
    assert steps < plain_steps


def test_an_answer_with_real_counts_and_times(engine):
    result = engine.generate(FRANCE, system="Answer in one short sentence.", temperature=0)
    metrics = result.metrics
    assert "Paris" in result.text
    assert result.finish_reason == "stop"
    assert 0 < metrics.queue_time < metrics.ttft < metrics.queue_time + metrics.generation_time
    assert metrics.tps == pytest.approx(metrics.tokens / metrics.generation_time)
    assert metrics.peak_rss_bytes > 100e6


def test_a_stream_joins_to_its_result(engine):
    stream = engine.stream("1, 2, 3, 4,", raw=True, stop=" 9", temperature=0, logprobs=2)
    with pytest.raises(makeway.MakewayError, match="no result yet"):
        _ = stream.result
    assert "".join(stream) == stream.result.text == " 5, 6, 7, 8,"
    assert stream.result.stop_reason == " 9"
    assert all(each.top[0].token == each.token for each in stream.result.logprobs)


class Person(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)
    age: int


class Minor(Person):
    @pydantic.field_validator("age")
    @classmethod
    def _young(cls, age):
        assert age < 18
        return age


def test_a_schema_gives_data(engine):
    ask = {"prompt": "Alice is 30 years old.", "temperature": 0, "max_tokens": 40}
    assert engine.generate(**ask, schema=Person).data == Person(name="Alice", age=30)
    assert engine.generate(**ask, schema=Person.model_json_schema()).data == {
        "name": "Alice",
        "age": 30,
    }
    assert engine.generate(**ask | {"max_tokens": 3}, schema=Person).data is None
    assert engine.generate(**ask, choice=["young", "old"]).text in ("young", "old")
    with pytest.raises(makeway.ModelError, match="no valid Minor: age"):
        engine.generate(**ask, schema=Minor)
    with pytest.raises(makeway.RequestError, match="'city' at #"):
        engine.generate_batch(["Hi"], schema={"city": "string"})


def test_the_next_turn_computes_only_what_is_new(engine):
    messages = [{"role": "user", "content": "My name is Quentin. Greet me."}]
    first = engine.generate(messages, temperature=0, max_tokens=12)
    messages += [{"role": "assistant", "content": first.text}, {"role": "user", "content": "Again"}]
    second = engine.generate(messages, max_tokens=1)
    assert second.metrics.cached_tokens >= first.metrics.prompt_tokens + first.metrics.tokens - 1


def test_threads_share_steps_and_keep_their_own_settings(engine):
    def ask(length):
        return engine.generate("Count.", max_tokens=length, logit_bias={1000 + length: 100})

    with ThreadPoolExecutor(8) as threads:
        calls = [threads.submit(ask, length) for length in range(20, 28)]
        eventually(lambda: engine._backend.stats().running["interactive"] == 8)
    results = [call.result() for call in calls]
    assert [result.metrics.tokens for result in results] == list(range(20, 28))
    assert len({result.text[:30] for result in results}) == 8


def test_a_seed_gives_the_same_text_alone_and_beside_others(tiny_model):
    with makeway.Engine(tiny_model) as engine:
        settings = {"temperature": 1, "top_k": 3, "max_tokens": 30, "ignore_eos": True}
        alone = engine.generate("Hello", seed=7, **settings).text
        with engine.stream("Other", temperature=2, ignore_eos=True):
            assert engine.generate("Hello", seed=7, **settings).text == alone
        assert engine.generate("Hello", seed=8, **settings).text != alone


def test_a_batch_keeps_its_order_and_its_failures(engine):
    prompts = iter(["1, 2, 3,", "", "word " * 3000, float("nan"), "a, b, c,"])
    texts, finished = {}, []
    results = engine.generate_batch(
        prompts,
        raw=True,
        temperature=0,
        max_tokens=2,
        on_text=lambda index, text: texts.update({index: texts.get(index, "") + text}),
        on_result=lambda index, _: finished.append(index),
    )
    assert [result.finish_reason for result in results] == ["length", *["error"] * 3, "length"]
    assert isinstance(results[2].error, makeway.ContextLengthError)
    assert texts == {0: " 4", 4: " d,"} == {0: results[0].text, 4: results[4].text}
    assert sorted(finished) == [0, 1, 2, 3, 4]


def test_a_batch_may_be_larger_than_any_queue(tiny_model, monkeypatch):
    monkeypatch.setattr("makeway.protocol.backend.MAX_QUEUED", 8)
    with makeway.Engine(tiny_model) as engine:
        results = engine.generate_batch(map(str, range(500)), raw=True, max_tokens=1)
    assert [result.metrics.prompt_tokens for result in results] == [len(str(n)) for n in range(500)]


def test_closing_dropping_or_interrupting_cancels(engine):
    closed, dropped = (engine.stream("Go on.", **ENDLESS) for _ in range(2))
    first = next(closed)
    closed.close()
    assert (closed.result.text, closed.result.finish_reason) == (first, "cancelled")
    del dropped

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        engine.generate_batch(["Go on."] * 30, on_text=interrupt, **ENDLESS)
    engine.generate("Hi", max_tokens=1)
    assert in_flight(engine) == 0


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("", {}, "empty"),
        ([], {}, "empty"),
        (5, {}, "not int"),
        ("Hi", {"temperature": -1}, "temperature"),
        ("Hi", {"temprature": 1}, "temprature: There is no such setting"),
        ("Hi", {"logit_bias": {10**6: 1}}, "token ids"),
        ("Hi", {"raw": True, "system": "x"}, "system"),
        ([{"role": "wizard", "content": "Hi"}], {}, "role"),
    ],
)
def test_bad_calls_name_their_cause(engine, prompt, options, message):
    with pytest.raises(makeway.RequestError, match=message):
        engine.generate(prompt, **options)


class Frame:
    """A stand-in for a data frame. As in pandas, iterating over it gives the column names."""

    columns = ("id", "text")

    def __iter__(self):
        return iter(self.columns)


def test_a_whole_table_is_refused(engine):
    for call in (engine.generate_batch, engine.embed):
        with pytest.raises(makeway.RequestError, match="Give one column"):
            call(Frame())
    with pytest.raises(makeway.RequestError, match="Give one column"):
        engine.embed({"text": ["a"]})


def test_an_invalid_answer_is_tried_again_unless_it_was_streamed(tiny_model):
    digit = {"type": "string", "pattern": "^[0-9]$"}
    with makeway.Engine(tiny_model) as engine:
        greedy = engine.generate("Hi", schema=digit, temperature=0, format_instruction=False).data
        other = {"schema": digit | {"pattern": f"^(?!{greedy})[0-9]$"}, "temperature": 0}
        other["format_instruction"] = False
        first, second = engine.generate("Hi", **other), *engine.generate_batch(["Hi"], **other)
        assert first.text == second.text == json.dumps(first.data) != json.dumps(greedy)
        with pytest.raises(makeway.ModelError, match="doesn't fit the schema"):
            list(engine.stream("Hi", **other))
        with pytest.raises(makeway.ModelError, match="doesn't fit the schema"):
            engine.generate("Hi", schema=digit | {"pattern": "^(?![0-9])[0-9]$"})


def test_max_tokens_is_capped_by_the_context(tiny_model):
    with makeway.Engine(tiny_model, ctx=32, kv_tokens=32) as engine:
        result = engine.generate("0123456789", raw=True, max_tokens=999, ignore_eos=True)
    assert (result.finish_reason, result.metrics.tokens) == ("length", 22)


@pytest.mark.parametrize(
    "settings", [{"max_seqs": 0}, {"ctx": 512, "kv_tokens": 256}, {"batch_share": 1}, {"n_ctx": 1}]
)
def test_bad_settings_are_refused(tiny_model, settings):
    with pytest.raises(makeway.RequestError, match=next(iter(settings))):
        makeway.Engine(tiny_model, **settings)


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
def test_the_most_sequences_fit_in_a_step(tmp_path, architecture):
    with makeway.Engine(write_gguf(tmp_path / "m.gguf", architecture), max_seqs=128) as engine:
        results = engine.generate_batch(
            map(str, range(300)), raw=True, max_tokens=3, ignore_eos=True
        )
    assert {result.metrics.tokens for result in results} == {3}


def test_sampling_follows_the_models_recommendation(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", metadata={"general.sampling.temp": 0.0})
    with makeway.Engine(path) as engine:
        assert len({engine.generate("Hi", max_tokens=9).text for _ in range(3)}) == 1
        assert len({engine.generate("Hi", max_tokens=9, temperature=1).text for _ in range(3)}) > 1


def test_a_dropped_engine_ends_its_thread(tiny_model):
    before = set(threading.enumerate())
    engine = makeway.Engine(tiny_model)
    (thread,) = set(threading.enumerate()) - before
    stream = engine.stream("Hi", max_tokens=3, ignore_eos=True)
    del engine
    list(stream)
    assert stream.result.finish_reason == "length"
    del stream
    gc.collect()
    assert not thread.is_alive()


def test_a_closed_engine_says_so(tiny_model):
    engine = makeway.Engine(tiny_model)
    engine.close()
    engine.close()
    with pytest.raises(makeway.ModelError, match="closed"):
        engine.generate("Hi")


def test_the_async_engine(real_model):
    async def use():
        async with makeway.AsyncEngine(real_model, kv_tokens=2048) as engine:
            stream = engine.stream(FRANCE, temperature=0, max_tokens=10)
            assert "".join([text async for text in stream]) == stream.result.text
            assert "Paris" in stream.result.text
            results = await engine.generate_batch(
                ["1, 2,", ""], raw=True, max_tokens=2, temperature=0
            )
            assert [result.text for result in results] == [" 3", ""]
            with pytest.raises(makeway.ContextLengthError):
                await engine.generate("word " * 3000)

            async for _ in engine.stream("Go on.", **ENDLESS):
                break
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(engine.generate("Go on.", **ENDLESS), 0.2)
            await engine.generate("Hi", max_tokens=1)
            assert in_flight(engine) == 0

    asyncio.run(use())


def test_the_async_engine_loads_and_prepares_off_the_event_loop(tiny_model, monkeypatch):
    from makeway.prompt.builder import SequenceBuilder

    threads = set()
    for name in ("__init__", "build"):

        def spy(*arguments, real=getattr(SequenceBuilder, name)):  # noqa: B008
            threads.add(threading.current_thread())
            return real(*arguments)

        monkeypatch.setattr(SequenceBuilder, name, spy)

    async def use():
        engine = makeway.AsyncEngine(tiny_model)
        await asyncio.gather(*(engine.generate("Hi", max_tokens=2) for _ in range(4)))
        await engine.close()

    asyncio.run(use())
    assert threads
    assert threading.current_thread() not in threads
