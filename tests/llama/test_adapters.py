"""Compare LoRA adapters with models into which the same adapters have been merged."""

import json

import httpx2
import pytest

import makeway
from tests.support import processes
from tests.support.tables import saved
from tests.support.tiny import write_adapter, write_gguf, write_projector

ASK = {"temperature": 0, "max_tokens": 30, "ignore_eos": True}
PROMPT = "A prompt that is long enough to be worth sharing."


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    write_gguf(folder / "base.gguf")
    for seed, name in enumerate(["one", "two"], 1):
        write_gguf(
            folder / f"merged-{name}.gguf", changes=write_adapter(folder / f"{name}.gguf", seed)
        )
    return folder


@pytest.fixture(scope="module")
def merged(folder):
    answers = {}
    for name, file in {None: "base", "one": "merged-one", "two": "merged-two"}.items():
        with makeway.Engine(folder / f"{file}.gguf") as engine:
            answers[name] = engine.generate(PROMPT, logprobs=0, **ASK)
    assert len({answer.text for answer in answers.values()}) == 3
    return answers


@pytest.mark.parametrize("kernels", ["auto", "off"])
def test_adapters_side_by_side_answer_as_their_merged_models(folder, merged, kernels):
    lora = [f"{name}={folder / name}.gguf" for name in ("one", "two")]
    with makeway.Engine(folder / "base.gguf", lora=lora, kernels=kernels) as engine:
        streams = [
            (name, engine.stream(PROMPT, lora=name, priority=lane, logprobs=0, **ASK))
            for lane in ("batch", "interactive")
            for name in merged
        ]
        for name, stream in streams:
            assert "".join(stream) == merged[name].text
            ours, theirs = ([e.logprob for e in r.logprobs] for r in (stream.result, merged[name]))
            assert ours == pytest.approx(theirs, abs=0.02)
        with pytest.raises(makeway.RequestError, match="It has: one, two"):
            engine.generate(PROMPT, lora="three")


def test_an_adapter_is_a_model_to_clients_and_jobs(folder, merged, home, tmp_path):
    config = saved(folder, "c.toml", "[models.base]\nsource = 'base.gguf'\nlora.two = 'two.gguf'")
    with processes.serving(home, "--config", config, "--lora", f"one={folder}/one.gguf") as server:
        models = httpx2.get(f"{server.url}/v1/models", trust_env=False).json()["data"]
        assert [(m["id"], m["parent"]) for m in models] == [
            ("base", None),
            ("one", "base"),
            ("two", "base"),
        ]
        assert len(processes.workers(server.pid)) == 1
        health = httpx2.get(f"{server.url}/health", trust_env=False).json()
        assert [each["base"] for each in health["models"]] == [None, "base", "base"]
        metrics = httpx2.get(f"{server.url}/metrics", trust_env=False).text
        assert metrics.count("makeway_kv_pool_tokens{") == 1
        with makeway.connect(server=server.url) as base, makeway.connect("two") as two:
            assert base.generate(PROMPT, lora="one", **ASK).text == merged["one"].text
            assert two.generate(PROMPT, **ASK).text == merged["two"].text
            assert base.generate(PROMPT, **ASK).text == merged[None].text
        rows, confidences = saved(tmp_path, "t.txt", PROMPT), set()
        for name in ("base", "one", "two"):
            ask = ["--choice", "x", "--choice", "y", "--confidence", "-m", name]
            done = processes.makeway(
                "batch", rows, *ask, "-o", output := tmp_path / f"{name}.jsonl"
            )
            assert done.returncode == 0 and "already done" not in done.stderr
            confidences.add(json.loads(output.read_text())["confidence"])
        assert len(confidences) == 3


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"lora": ["one.gguf"]}, "NAME=FILE"),
        ({"lora": ["a=one.gguf", "a=two.gguf"]}, "another name for each"),
        ({"lora": ["a=none.gguf"]}, "does not exist"),
        ({"lora": ["a=base.gguf"]}, "no LoRA adapter"),
        ({"lora": ["a=."]}, "convert_lora_to_gguf"),
        ({"lora": ["a=gemma.gguf"]}, "for a gemma3 chat model"),
        ({"lora": ["a=wide.gguf"]}, "incorrect shape"),
        ({"mmproj": "one.gguf"}, "no projector"),
        ({"mmproj": "narrow.gguf"}, "Can't load the projector narrow.gguf: .*mismatch"),
    ],
)
def test_a_file_that_does_not_fit_is_named(folder, monkeypatch, settings, cause):
    monkeypatch.chdir(folder)
    write_adapter("gemma.gguf", 0, "gemma3")
    write_adapter("wide.gguf", 0, shapes={"blk.0.attn_v": (128, 128)})
    write_projector("narrow.gguf", "gemma3", output=32)
    with pytest.raises(makeway.MakewayError, match=cause):
        makeway.Engine("base.gguf", **settings)
