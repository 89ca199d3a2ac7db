"""Test how draft models are chosen, named and given memory, and that they change no answer."""

import json
import logging
from dataclasses import replace

import httpx2
import numpy as np
import pytest

import makeway
from makeway.errors import ModelError
from makeway.llama.quantize import quantize
from makeway.llama.runner import LlamaRunner
from makeway.models.draft_models import with_draft_model
from makeway.models.model_file import ModelFile
from makeway.protocol.settings import DRAFT_SLOTS, EngineSettings
from tests.support import processes, tiny
from tests.support.tiny import write_gguf

GB = 10**9


@pytest.fixture
def large(tmp_path, home):
    """Return a chat model's path. Its folder also holds a model of a sixteenth of its size."""
    (folder := tmp_path / "family").mkdir()
    write_gguf(folder / "small.gguf")
    return write_gguf(folder / "large.gguf", width=256)


def chosen(path, draft="auto", folders=()):
    found = with_draft_model(
        ModelFile("large", path, EngineSettings(draft=draft)), folders
    ).draft_model
    return found and found.name


@pytest.fixture
def draft_steps(monkeypatch):
    """Make a draft model seem free, so that every machine uses it. Return a list of its steps."""
    steps, run = [], LlamaRunner.run

    def noting(runner, plan):
        is_draft_model = runner.capabilities.slots == DRAFT_SLOTS
        is_warming_up = not runner.capabilities.token_bytes
        if is_draft_model and not is_warming_up:
            steps.append(plan)
        return replace(run(runner, plan), seconds=1e-4 if is_draft_model else 0.05)

    monkeypatch.setattr(LlamaRunner, "run", noting)
    return steps


def test_auto_takes_a_much_smaller_chat_model_with_the_same_vocabulary(large, tmp_path):
    write_gguf(large.with_name("other-words.gguf"), width=96, controls=["<a>", "<b>", "<c>"])
    write_gguf(large.with_name("embedder.gguf"), width=96, metadata={"llama.pooling_type": 1})
    write_gguf(large.with_name("medium.gguf"), width=128)
    write_gguf(large.with_name("odd.gguf"), width=96, metadata={"llama.pooling_type": "mean"})
    large.with_name("damaged.gguf").write_bytes(b"GGUF" + bytes(range(256)) * 4000)
    assert (chosen(large), chosen(large, "off")) == ("small", None)
    (tmp_path / "elsewhere").mkdir()
    large.with_name("small.gguf").rename(tmp_path / "elsewhere" / "moved.gguf")
    assert (chosen(large), chosen(large, folders=[tmp_path / "elsewhere"])) == (None, "moved")
    assert chosen(large, str(large.with_name("medium.gguf"))) == "medium"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"controls": ["<a>", "<b>", "<c>"]}, "vocabularies differ"),
        ({"metadata": {"llama.pooling_type": 1}}, "wrong writes no text"),
        ({"metadata": {"llama.context_length": 256}}, "only 256 tokens"),
        ({"metadata": {"llama.attention.key_length": 48}}, "draft model wrong can't be used"),
    ],
)
def test_a_named_draft_model_that_cannot_serve_is_refused(options, message, large):
    with pytest.raises(ModelError, match=message):
        makeway.Engine(large, draft=write_gguf(large.with_name("wrong.gguf"), **options))


def test_an_unknown_word_is_refused_with_the_choices(large):
    with pytest.raises(ModelError, match="takes auto, off"):
        makeway.Engine(large, draft="false")


@pytest.mark.parametrize(
    "fault", [{"llama.attention.key_length": 48}, {"llama.expert_count": 4}], ids=["error", "crash"]
)
def test_a_damaged_neighbour_does_not_stop_the_server(fault, large, home):
    write_gguf(large.with_name("small.gguf"), metadata=fault)
    with processes.serving(home, large) as server:
        health = httpx2.get(f"{server.url}/health", trust_env=False).json()
    assert (health["draft_model"], health["repeatable"]) == (None, True)
    assert "draft model" in (home / "serve.log").read_text()


def test_auto_gets_only_memory_that_is_left_over(large):
    def fit(draft, free):
        settings = EngineSettings(draft=draft)
        return with_draft_model(ModelFile("large", large, settings)).fit(free)

    alone, roomy = fit("off", GB), fit("auto", GB)
    assert roomy.total == alone.total + roomy.draft > alone.total
    tight = int(alone.total / 0.85) + 1000
    assert fit("auto", tight) == fit("off", tight)
    named = fit(str(large.with_name("small.gguf")), tight)
    assert named.draft and named.kv_tokens < alone.kv_tokens and named.total <= 0.85 * tight


def test_the_commands_name_the_draft_model(large, home):
    shown = json.loads(processes.makeway("fit", large, "--json").stdout)
    assert shown["draft_model"] == "small" and shown["draft"] > 0
    assert "for small" in processes.makeway("fit", large).stdout
    with processes.serving(home, large) as server:
        health = httpx2.get(f"{server.url}/health", trust_env=False).json()
    assert health["draft_model"] == "small"
    assert "drafts from small)" in (home / "serve.log").read_text()


def test_a_configuration_file_names_a_draft_model_beside_it(large, home):
    large.with_name("small.gguf").rename(large.with_name("helper.gguf"))
    write_gguf(large.with_name("small.gguf"), width=96)
    config = large.with_name("makeway.toml")
    config.write_text('[models.large]\nsource = "large.gguf"\ndraft = "helper.gguf"\n')
    with processes.serving(home, "--config", config) as server:
        health = httpx2.get(f"{server.url}/health", trust_env=False).json()
    assert health["draft_model"] == "helper"


def written(engine, prompts, **settings):
    results = engine.generate_batch(prompts, priority="interactive", logprobs=2, **settings)
    return [(result.text, result.logprobs) for result in results]


@pytest.mark.parametrize("sampling", [{"temperature": 0}, {"temperature": 0.8, "seed": 5}])
def test_the_real_model_answers_the_same_to_the_bit(sampling, real_model, draft_steps):
    prompts = ["Why is the sky blue?", "Write a Python function that reverses a list."]
    found = []
    for draft in ("off", str(real_model)):
        with makeway.Engine(real_model, draft=draft, kv_tokens=1024) as engine:
            found.append(written(engine, prompts, max_tokens=40, **sampling))
    assert found[0] == found[1] and len(draft_steps) > 20


@pytest.mark.parametrize("chat", ["llama", "gemma3", "lfm2"])
@pytest.mark.parametrize("draft", ["gemma3", "lfm2"])
def test_any_kind_of_memory_drafts_for_any_other(chat, draft, tmp_path, draft_steps, home):
    source = write_gguf(tmp_path / "source.gguf", chat, width=256)
    quantize(str(source), str(path := tmp_path / "chat.gguf"), "Q8_0")
    same_kind = source if chat == draft else write_gguf(tmp_path / "draft.gguf", draft)
    found = []
    for name in ("off", str(same_kind)):
        with makeway.Engine(path, draft=name) as engine:
            found.append(written(engine, ["Hi"], max_tokens=150, ignore_eos=True, seed=1))
    assert found[0] == found[1] and draft_steps


@pytest.mark.parametrize("padding", [-2, 2])
def test_vocabularies_may_be_padded_differently(padding, tmp_path, draft_steps, monkeypatch, home):
    monkeypatch.setattr(tiny, "VOCABULARY", 7000)
    path = write_gguf(tmp_path / "chat.gguf")
    monkeypatch.setattr(tiny, "VOCABULARY", 7000 + padding)
    settings = {"max_tokens": 60, "ignore_eos": True, "seed": 1, "logit_bias": {6999: 8}}
    found = []
    for name in ("off", str(write_gguf(tmp_path / "draft.gguf"))):
        with makeway.Engine(path, draft=name) as engine:
            found.append(written(engine, ["Hi"], **settings))
    assert found[0] == found[1] and draft_steps


def test_a_draft_model_whose_scores_are_not_numbers_does_no_harm(large, draft_steps, caplog):
    write_gguf(large.with_name("small.gguf"), changes={"output": np.nan})
    found = []
    for draft in ("off", "auto"):
        with caplog.at_level(logging.WARNING), makeway.Engine(large, draft=draft) as engine:
            found.append(written(engine, ["Hi"], max_tokens=40, ignore_eos=True, seed=1))
    assert found[0] == found[1] and draft_steps and not caplog.messages
