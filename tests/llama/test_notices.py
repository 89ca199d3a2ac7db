"""Test which of llama.cpp's warnings reach the user."""

import logging

import pytest

import makeway
from makeway.llama.notices import NOTICES
from tests.support.images import noise
from tests.support.sdists import llama_cpp_source
from tests.support.tiny import write_gguf, write_projector


def warnings_in(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    ("fault", "meaning"),
    [
        ({"pre_tokenizer": None}, "names no pre-tokenizer"),
        ({"metadata": {"tokenizer.ggml.bos_token_id": 9999}}, "names a special token"),
    ],
)
def test_a_faulty_file_is_named_once(tmp_path, caplog, fault, meaning):
    paths = [write_gguf(tmp_path / f"{name}.gguf", **fault) for name in "ab"]
    for path in paths * 2:
        makeway.Engine(path, threads=1).close()
    for path, warning in zip(paths, warnings_in(caplog), strict=True):
        assert warning.startswith(f"Warning: {path} {meaning}")


@pytest.mark.parametrize(
    ("architecture", "projector"), [("gemma3", "gemma3"), ("qwen2vl", "qwen2vl_merger")]
)
def test_an_ordinary_start_is_quiet(tmp_path, caplog, architecture, projector):
    caplog.set_level(logging.DEBUG, "makeway.llama")
    write_projector(tmp_path / "mmproj.gguf", projector)
    path = write_gguf(tmp_path / "m.gguf", architecture, added=["<|fim_prefix|>"])
    with makeway.Engine(path, threads=1) as engine:
        engine.generate("What?", images=[noise(1)], max_tokens=1)
    assert "control-looking token" in caplog.text
    assert not warnings_in(caplog)


def test_each_phrase_is_still_in_llama_cpp():
    folders = [llama_cpp_source() / name for name in ("src", "tools/mtmd")]
    source = b"".join(file.read_bytes() for folder in folders for file in folder.rglob("*.cpp"))
    assert [phrase for phrase in NOTICES if phrase.encode() not in source] == []
