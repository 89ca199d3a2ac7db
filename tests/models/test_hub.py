import json
from pathlib import Path

import pytest

from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from makeway.models.starter import STARTER, model_or_starter
from tests.support.hub import TOKEN, stand_in
from tests.support.processes import makeway
from tests.support.tiny import write_folder, write_gguf


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with stand_in(tmp_path / "hub") as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        for name in ("HF_TOKEN", "HF_HUB_CACHE", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        yield server


def gguf_repo(hub, name, *files, split=0):
    for file in files:
        (hub.root / name / file).parent.mkdir(parents=True, exist_ok=True)
        write_gguf(hub.root / name / file, metadata={"general.name": file}, split=split)


def listed():
    return [model["name"] for model in json.loads(makeway("models", "--json").stdout)]


def test_pull_list_and_remove_a_gguf_repo(hub):
    gguf_repo(hub, "org/m", "m-Q4_K_M.gguf", "m-Q2_K.gguf")
    gguf_repo(hub, "org/m", "big/m-Q8_0.gguf", split=30)
    path = Path(makeway("pull", "org/m").stdout.strip())
    assert hub.downloads == [f"big/m-Q8_0-0000{part}-of-00002.gguf" for part in (1, 2)]
    assert makeway("pull", "org/m:q2_k").returncode == 0
    assert listed() == ["org/m:Q2_K", "org/m:Q8_0"]
    assert "Q2_K, Q4_K_M, Q8_0" in makeway("pull", "org/m:Q5_K_M").stderr

    blob = path.resolve()
    assert makeway("rm", "org/m:Q8_0").returncode == 0
    assert not blob.exists()
    assert listed() == ["org/m:Q2_K"]
    assert makeway("rm", "org/m:Q8_0").returncode == 1


def test_a_repos_projector_comes_and_goes_with_its_models(hub):
    gguf_repo(hub, "org/m", "m-Q8_0.gguf", "m-Q4_0.gguf", "mmproj-F32.gguf", "mmproj-F16.gguf")
    projector = Path(makeway("pull", "org/m").stdout.strip()).with_name("mmproj-F16.gguf")
    assert makeway("pull", "org/m:Q4_0").returncode == 0
    assert sorted(hub.downloads) == ["m-Q4_0.gguf", "m-Q8_0.gguf", "mmproj-F16.gguf"]
    for quant, is_left in (("Q8_0", True), ("Q4_0", False)):
        assert makeway("rm", f"org/m:{quant}").returncode == 0
        assert projector.exists() == is_left


def test_a_repo_that_gains_a_better_default_has_only_that(hub):
    gguf_repo(hub, "org/m", "m-Q4_K_M.gguf")
    assert "Q4_K_M" in makeway("pull", "org/m").stdout
    gguf_repo(hub, "org/m", "m-Q8_0.gguf")
    assert "Q8_0" in makeway("pull", "org/m").stdout
    assert resolve(ModelName("org/m")).name == "m-Q8_0.gguf"


def test_a_pulled_model_needs_no_hub(hub):
    write_folder(hub.root / "org/m", shards=2)
    assert makeway("pull", "org/m").returncode == 0
    hub.shutdown()
    hub.server_close()
    try:
        assert makeway("run", "Hi", "-m", "org/m", "--max-tokens", 2).returncode == 0
    finally:
        makeway("stop")
    assert makeway("pull", "org/m:F16").returncode == 0, "converted from the cache"
    assert "can't be reached" in makeway("pull", "org/other").stderr


def test_pull_updates_a_model_only_when_its_repo_changed(hub):
    write_folder(hub.root / "org/m")
    assert ["Converting" in makeway("pull", "org/m").stderr for _ in range(2)] == [True, False]
    write_folder(hub.root / "org/m", generation={"top_k": 5})
    assert "Converting" in makeway("pull", "org/m").stderr


def test_a_gated_repo_needs_the_token(hub):
    gguf_repo(hub, "org/gated", "model.gguf")
    refused = makeway("pull", "org/gated")
    assert refused.returncode == 1
    assert "gated" in refused.stderr
    assert "HF_TOKEN" in refused.stderr
    assert makeway("pull", "org/gated", HF_TOKEN=TOKEN).returncode == 0


def test_an_unknown_repo_gets_one_line(hub):
    result = makeway("pull", "org/nothing")
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "'org/nothing' not found" in result.stderr


def test_weights_that_cannot_be_converted_are_not_downloaded(hub):
    write_folder(hub.root / "org/m", config={"architectures": ["MambaForCausalLM"]})
    assert "Use a GGUF repo" in makeway("pull", "org/m").stderr
    assert not [file for file in hub.downloads if file.endswith(".safetensors")]


@pytest.mark.parametrize("tags", ["gguf base_model:quantized:org/mamba", "gguf"])
def test_the_error_names_gguf_repos_of_the_same_model(hub, tags):
    write_folder(hub.root / "org/mamba", config={"architectures": ["MambaForCausalLM"]})
    for name, own in {"a/mamba-GGUF": tags, "b/other-GGUF": "gguf", "c/mamba-AWQ": "awq"}.items():
        (hub.root / name).mkdir(parents=True)
        (hub.root / name / "tags").write_text(own)
    assert makeway("pull", "org/mamba").stderr.endswith("the most used are a/mamba-GGUF.\n")


def test_the_default_is_the_best_that_fits_and_an_address_names_a_file(hub):
    gguf_repo(hub, "org/m", "m-Q8_0.gguf", "m-Q5_K_M.gguf", "m-Q4_K_M.gguf", "m-v2-Q4_K_M.gguf")
    hub.sizes["m-Q8_0.gguf"] = 10**15
    assert makeway("pull", "https://huggingface.co/org/m").stdout.endswith("m-Q5_K_M.gguf\n")
    assert makeway("pull", "hf.co/org/m:Q4_K_M").stdout.endswith("m-Q4_K_M.gguf\n")
    address = "https://huggingface.co/org/m/resolve/main/m-v2-Q4_K_M.gguf?download=true"
    assert makeway("pull", address).stdout.endswith("m-v2-Q4_K_M.gguf\n")


def test_another_pulled_model_becomes_the_default_only_if_it_is_named(hub, monkeypatch):
    other = "HuggingFaceTB/SmolLM2-360M-Instruct"
    write_folder(hub.root / other)
    assert makeway("pull", other).returncode == 0
    assert model_or_starter(None).source == STARTER
    monkeypatch.setenv("MAKEWAY_MODEL", other)
    assert model_or_starter(None).source == other
