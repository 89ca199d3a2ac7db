"""Test the commands as a user of Ollama would type them, on Ollama's folder of models."""

import json
import re
import subprocess

import numpy as np
import ollama
import pytest

from makeway.errors import ModelError
from makeway.llama.model import Model
from makeway.models.header import Header, Tensor
from makeway.models.ollama_files import OllamaOnlyError, check_not_ollamas_own
from tests.cli.test_library import loaded, ollama_model
from tests.support import tiny
from tests.support.processes import MAKEWAY, eventually, makeway, serving

LIBRARY = "registry.ollama.ai/library"
GEMMA = {"gemma3.attention.layer_norm_rms_epsilon": 1e-6}


@pytest.fixture
def with_vision_inside(tmp_path, monkeypatch):
    finished = tiny._finished

    def with_one_more(writer, path):
        writer.add_tensor("v.patch_embedding.weight", np.zeros(32, np.float32))
        return finished(writer, path)

    with monkeypatch.context() as patch:
        patch.setattr(tiny, "_finished", with_one_more)
        return tiny.write_gguf(tmp_path / "whole.gguf", "gemma3")


@pytest.fixture
def server(home, tmp_path, tiny_model, with_vision_inside):
    params = json.dumps({"num_predict": 3, "stop": ['<"end>', "\n\n"], "repeat_penalty": 1.1})
    root = tmp_path / ".ollama"
    ollama_model(root, f"{LIBRARY}/terse/1b", model=tiny_model.read_bytes(), params=params.encode())
    ollama_model(root, f"{LIBRARY}/gemma3/4b", model=with_vision_inside.read_bytes())
    with serving(home, f"own={tiny_model}", "--models-dir", root) as process:
        yield process


def test_run_list_ps_stop_and_logs(server, home):
    listing = makeway("list")
    assert listing.stdout.split()[0] == "terse:1b" and "only Ollama reads" in listing.stderr
    assert "3 tokens" in makeway("run", "terse:1b", "Say", "hello").stderr
    assert "3 tokens" in makeway("run", "terse:1b", stdin="Hello").stderr
    header, *lines = makeway("ps").stdout.splitlines()
    assert header.split()[:2] == ["NAME", "STATE"] and header.endswith("ADDRESS")
    assert [line.split()[0] for line in lines] == ["own", "terse:1b"] and server.url in lines[0]
    assert makeway("stop", "terse:1b").returncode == 0 and loaded() == ["own"]
    for words, cause in [
        (["llama3.2"], "no model on this machine"),
        (["org/Model-7B", "Hi"], "no model on this machine"),
        (["why", "so?"], "in quotes"),
        (["terse:1b"], "The prompt is empty"),
        (["gemma3:4b", "Hi"], "only Ollama reads"),
    ]:
        done = makeway("run", *words)
        assert done.returncode and cause in done.stderr and not done.stdout
    for prompt in (["and/or"], ["terse:1b", "-m", "own"]):
        assert makeway("run", *prompt, "--max-tokens", 1).returncode == 0 and loaded() == ["own"]

    lines = makeway("logs").stdout.splitlines()
    assert all(re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ", line) for line in lines) and lines
    followed = home / "followed"
    with (
        followed.open("w") as file,
        subprocess.Popen([*MAKEWAY, "logs", "-f"], stdout=file) as tail,
    ):
        try:
            eventually(lambda: lines[-1] in followed.read_text())
            makeway("load", "terse:1b")
            eventually(lambda: followed.read_text().count("Loaded terse:1b") == 2)
        finally:
            tail.kill()


def test_ollamas_clients_get_its_parameters_and_hear_why_a_file_is_not_read(server):
    client = ollama.Client(server.url, trust_env=False)
    pairs = [line.split(None, 1) for line in client.show("terse:1b").parameters.split("\n")]
    assert sorted((name, json.loads(value)) for name, value in pairs) == [
        *(("num_ctx", 1024), ("num_predict", 3), ("repeat_penalty", 1.1)),
        *(("stop", "\n\n"), ("stop", '<"end>')),
    ]
    assert [each.model for each in client.list().models] == ["own:latest", "terse:1b"]
    for call in (client.show, client.pull, lambda name: client.generate(name, "Hi")):
        with pytest.raises(
            ollama.ResponseError, match=r"only Ollama reads.*makeway pull"
        ) as caught:
            call("gemma3:4b")
        assert "blobs" not in caught.value.error


def test_llama_cpp_does_refuse_such_a_file(with_vision_inside, tmp_path):
    (blob := tmp_path / "blobs" / "sha256-0").parent.mkdir()
    with pytest.raises(ModelError, match=r"wrong number of tensors.*Ollama's files need"):
        Model(with_vision_inside.rename(blob))


@pytest.mark.parametrize(
    ("architecture", "keys", "tensor", "billions", "advice"),
    [
        ("gptoss", {}, "a", 20.9, "makeway pull ggml-org/gpt-oss-20b-GGUF"),
        ("gemma3", GEMMA, "mm.input.weight", 4.3, "makeway pull ggml-org/gemma-3-4b-it-GGUF"),
        ("gemma3", {}, "a", 1, "makeway pull ggml-org/gemma-3-1b-it-GGUF"),
        ("gemma3", GEMMA, "dense.0.weight", 0.31, "makeway pull ggml-org/embeddinggemma"),
        ("qwen35", {}, "v.pos_embed.weight", 9.7, "makeway pull unsloth/Qwen3.5-9B-GGUF"),
        ("mistral3", {}, "v.a", 8.9, "search=mistral3"),
        ("lfm2", {}, "output_norm.weight", 1, "search=lfm2"),
        ("gemma3", GEMMA | {"gemma3.pooling_type": 3}, "a", 4, None),
        ("gpt-oss", {}, "a", 20.9, None),
    ],
)
def test_each_of_ollamas_own_formats_names_a_repo(architecture, keys, tensor, billions, advice):
    tensors = {tensor: Tensor(0, 0, (int(billions * 1e9),))}
    header = Header({"general.architecture": architecture} | keys, tensors)
    if advice:
        with pytest.raises(OllamaOnlyError, match=advice):
            check_not_ollamas_own("name", header)
    else:
        assert check_not_ollamas_own("name", header) is None
