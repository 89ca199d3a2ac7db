import hashlib
import json
from pathlib import Path

import pytest
from huggingface_hub import scan_cache_dir
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from makeway.models.model_file import ModelFile
from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from makeway.models.starter import STARTER, model_or_starter
from makeway.protocol.settings import EngineSettings
from tests.support.hub import TOKEN, stand_in
from tests.support.processes import makeway
from tests.support.tiny import write_folder, write_gguf, write_projector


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


@pytest.mark.parametrize(
    ("model", "projector"),
    [
        ("m-Q4_K_M/m-Q4_K_M.gguf", "mmproj-F16.gguf"),
        ("any/depth/m-Q4_K_M.gguf", "vision/mmproj-F16.gguf"),
        ("small/m-Q4_K_M.gguf", "small/mmproj-F32.gguf"),
    ],
)
def test_the_projector_that_was_pulled_is_used_wherever_it_lies(hub, model, projector):
    gguf_repo(hub, "org/m", model, "other/mmproj-unrelated.gguf")
    (file := hub.root / "org/m" / projector).parent.mkdir(exist_ok=True)
    write_projector(file, "gemma3")
    path = Path(makeway("pull", "org/m").stdout.strip())
    found = ModelFile("m", path, EngineSettings()).projector.path
    assert hub.downloads == [model, projector] and found.match(projector)
    assert makeway("rm", "org/m").returncode == 0
    assert not found.exists()


def pulled_as_shared(name, cache):
    """Pull a model, and move its content to the hub's shared store, as a Xet download does."""
    path = Path(makeway("pull", name).stdout.strip())
    blob, content = (path.parent / path.readlink()).resolve(), path.read_bytes()
    assert publish_blob_to_shared_store(
        blob_path=str(blob),
        xet_hash=hashlib.sha256(content).hexdigest(),
        cache_dir=cache,
        expected_size=len(content),
    )
    return path


def test_content_that_two_repos_share_goes_with_the_last_of_them(hub, tmp_path):
    names, cache = ["org/m", "mirror/m"], tmp_path / "hf/hub"
    for name in names:
        gguf_repo(hub, name, "m-Q8_0.gguf")
    first, second = (pulled_as_shared(name, cache) for name in names)
    assert (content := first.resolve()) == second.resolve()
    assert "freed 0 MB" in makeway("rm", "org/m").stderr
    assert second.exists() and not first.exists() and listed() == ["mirror/m:Q8_0"]
    # The model is removed from the cache that holds it, even if `HF_HOME` now names another cache.
    assert makeway("rm", "mirror/m", HF_HOME=str(tmp_path / "elsewhere")).returncode == 0
    assert not content.exists() and not scan_cache_dir(cache).warnings


def test_a_file_stays_while_another_name_needs_it(hub):
    gguf_repo(hub, "org/m", "m-Q8_0.gguf")
    (hub.root / "org/m/m-Q4_0.gguf").write_bytes((hub.root / "org/m/m-Q8_0.gguf").read_bytes())
    for quant in ("Q8_0", "Q4_0", "m-Q4_0"):
        assert makeway("pull", f"org/m:{quant}").returncode == 0
    for quant in ("Q8_0", "Q4_0"):
        assert makeway("rm", f"org/m:{quant}").returncode == 0
    assert listed() == ["org/m:M-Q4_0"]


def test_a_model_that_was_pulled_at_two_revisions_goes_from_both(hub, tmp_path):
    gguf_repo(hub, "org/m", "m-Q8_0.gguf", "mmproj-F16.gguf")
    first = makeway("pull", "org/m").stdout
    (hub.root / "org/m/README.md").write_text("This changes the revision.")
    assert makeway("pull", "org/m").stdout != first
    assert makeway("rm", "org/m").returncode == 0
    assert scan_cache_dir(tmp_path / "hf/hub").size_on_disk == 0


def test_nothing_is_deleted_from_a_damaged_cache(hub):
    gguf_repo(hub, "org/m", "m-Q8_0.gguf")
    path = Path(makeway("pull", "org/m").stdout.strip())
    path.with_name("broken").symlink_to("nowhere")
    assert "cache is damaged" in makeway("rm", "org/m").stderr
    assert listed() == ["org/m:Q8_0"]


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


@pytest.mark.parametrize(("key_length", "quant"), [(32, "Q8_0"), (2**28, "Q4_K_M")])
def test_the_header_tells_what_a_context_costs_before_any_download(hub, key_length, quant):
    (hub.root / "org/m").mkdir(parents=True)
    metadata = {"llama.attention.key_length": key_length}
    write_gguf(hub.root / "org/m/m-Q8_0.gguf", metadata=metadata, width=128)
    write_gguf(hub.root / "org/m/m-Q4_K_M.gguf", metadata=metadata, split=30)
    assert f"m-{quant}" in makeway("pull", "org/m").stdout
    assert hub.openings == [f"m-Q4_K_M-0000{part}-of-00002.gguf" for part in (1, 2)]
    assert all(quant in file for file in hub.downloads)


def test_a_tag_is_pulled_found_and_removed_as_it_was_typed(hub):
    gguf_repo(hub, "org/m", "m-UD-Q4_K_XL.gguf", "m-Q8_0.gguf")
    path = Path(makeway("pull", "org/m:Q4_K_XL").stdout.strip())
    assert resolve(ModelName.parse("org/m:q4_k_xl")).name == path.name == "m-UD-Q4_K_XL.gguf"
    assert makeway("rm", "org/m:Q4_K_XL").returncode == 0 and not path.exists()


def test_another_pulled_model_becomes_the_default_only_if_it_is_named(hub, monkeypatch):
    other = "HuggingFaceTB/SmolLM2-360M-Instruct"
    write_folder(hub.root / other)
    assert makeway("pull", other).returncode == 0
    assert model_or_starter(None).source == STARTER
    monkeypatch.setenv("MAKEWAY_MODEL", other)
    assert model_or_starter(None).source == other
