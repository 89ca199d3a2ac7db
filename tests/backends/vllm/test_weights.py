"""`ModelInfo.weights` changes if vLLM's weights may have changed, but the fingerprint doesn't."""

import hashlib
import os
from contextlib import closing

import psutil
import pytest
from huggingface_hub import constants

from makeway.backends.vllm import connection
from makeway.backends.vllm.backend import open_vllm
from makeway.backends.vllm.weights import LaunchedWeights, weights_digest
from makeway.models.names import ModelName
from makeway.protocol.settings import EngineSettings
from tests.conftest import REAL_MODEL
from tests.support.processes import eventually

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "model").mkdir()
    (path / "model.safetensors").write_text("old")
    return path


def overwrite(file):
    """Change a file's content, but keep its size and its modification time."""
    before = file.stat()

    def has_changed():
        file.write_text("new")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        return file.stat().st_ctime_ns != before.st_ctime_ns

    eventually(has_changed)


def digest(source, flags=None, latest=None, while_loading=lambda: None):
    weights = LaunchedWeights(str(source), flags or {}, latest)
    weights.note_start()
    while_loading()
    return weights_digest(weights.identity())


def test_a_restart_notices_a_replaced_file(stand_in, folder):
    def restarted():
        restarts = backend.restarts
        psutil.Process(stand_in.noted("pid")[-1]).kill()
        eventually(lambda: backend.restarts > restarts and backend.state == "ready")
        return backend.info

    settings = EngineSettings(backend="vllm")
    with closing(open_vllm("m", ModelName(str(folder)), settings)) as backend:
        first = backend.info
        (folder / "README.md").write_text("This changes no answer.")
        assert restarted().weights == first.weights
        overwrite(folder / "model.safetensors")
        assert restarted().weights != first.weights
        assert backend.info.fingerprint == first.fingerprint


@pytest.mark.parametrize("name", ["tokenizer.json", "2_Dense/model.safetensors"])
def test_the_other_files_of_a_model_count(folder, name):
    before = digest(folder)
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).touch()
    assert before != digest(folder) == digest(folder)


def test_a_file_that_changes_while_vllm_loads_matches_nothing(folder):
    before = digest(folder)
    during = digest(folder, while_loading=lambda: overwrite(folder / "model.safetensors"))
    assert during not in (before, digest(folder))


@pytest.mark.parametrize("revision", ["main", "v2"])
def test_a_repo_is_known_by_the_commit_that_vllm_fetched(tmp_path, monkeypatch, revision):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    (ref := tmp_path / "models--org--repo" / "refs" / revision).parent.mkdir(parents=True)
    flags = {"--revision": revision}
    old = digest("org/repo", flags, OLD, lambda: ref.write_text(OLD))
    assert old == digest("org/repo", flags) == digest("org/repo", {"--revision": OLD}, NEW)
    assert old != digest("org/repo", flags, OLD, lambda: ref.write_text(NEW))


def test_unknown_weights_match_nothing_unless_the_user_names_them(folder, monkeypatch):
    unknown = [("org/never-fetched", {}), (folder, {"--config": "vllm.yaml"})]
    assert all(digest(*each) != digest(*each) for each in unknown)
    monkeypatch.setenv("MAKEWAY_VLLM_WEIGHTS", "tuned-1")
    assert all(digest(*each) == digest(*each) for each in unknown)


def test_an_attached_vllm_is_known_while_it_runs(attached, tmp_path, monkeypatch):
    (started := tmp_path / "started").write_text("1.7e+09")
    monkeypatch.setenv("STAND_IN_START_TIME", str(started))
    monkeypatch.setattr(connection, "HEARTBEAT_SECONDS", 0.02)
    backend = attached()
    first = backend.info
    assert attached().info.weights == first.weights
    (later := tmp_path / "later").write_text("1.8e+09")
    later.replace(started)
    eventually(lambda: backend.info.weights != first.weights)
    assert attached().info.weights == backend.info.weights
    released = hashlib.sha256(f"vllm {[REAL_MODEL, None]!a}".encode()).hexdigest()[:16]
    assert first.fingerprint == backend.info.fingerprint == released


def test_an_attached_vllm_without_a_start_time_is_new_each_time(attached, monkeypatch):
    assert attached().info.weights != attached().info.weights
    monkeypatch.setenv("MAKEWAY_VLLM_WEIGHTS", "tuned-1")
    named = attached().info.weights
    assert attached().info.weights == named
    monkeypatch.setenv("MAKEWAY_VLLM_WEIGHTS", "tuned-2")
    assert attached().info.weights != named
