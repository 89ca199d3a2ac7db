import json
import signal

import pytest
from gguf import GGMLQuantizationType, GGUFReader

import makeway
from makeway.models import store
from makeway.models.gguf_files import by_quant
from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from tests.conftest import REAL_MODEL
from tests.support.processes import eventually, spawn
from tests.support.processes import makeway as command
from tests.support.tiny import write_folder, write_gguf


def answer(model):
    with makeway.Engine(model) as engine:
        return engine.generate("Hello", temperature=0, max_tokens=8, ignore_eos=True).text


def test_a_split_file_loads_from_any_part_or_its_folder(tmp_path, tiny_model):
    write_gguf(tmp_path / "m.gguf", split=30)
    first, second = sorted(tmp_path.glob("*.gguf"))
    assert answer(first) == answer(second) == answer(tmp_path) == answer(tiny_model)
    second.unlink()
    with pytest.raises(makeway.ModelError, match=f"{second.name} is missing"):
        answer(first)


@pytest.mark.parametrize(
    ("size", "message"),
    [(0, "not a GGUF"), (4, "truncated"), (900, "truncated"), (-900, "truncated")],
)
def test_a_truncated_file(tmp_path, tiny_model, size, message):
    (tmp_path / "cut.gguf").write_bytes(tiny_model.read_bytes()[:size])
    with pytest.raises(makeway.ModelError, match=message):
        answer(tmp_path / "cut.gguf")


@pytest.mark.parametrize("name", ["missing.gguf", "models/missing.gguf", "./missing", "a/b/c", ""])
def test_a_missing_path_is_not_sought_on_the_hub(name):
    with pytest.raises(makeway.ModelError, match="no such file"):
        ModelName.parse(name)


@pytest.mark.parametrize(("suffix", "kind"), [("", "Q8_0"), (":f16", "F16"), (":Q4_0", "Q4_0")])
def test_a_folder_is_quantized_as_asked(tmp_path, suffix, kind):
    path = resolve(ModelName.parse(f"{write_folder(tmp_path / 'm')}{suffix}"))
    types = {tensor.name: tensor.tensor_type for tensor in GGUFReader(path).tensors}
    assert types["blk.0.attn_q.weight"] == GGMLQuantizationType[kind]


def test_shards_give_the_same_model(tmp_path):
    assert answer(write_folder(tmp_path / "one")) == answer(
        write_folder(tmp_path / "many", shards=3)
    )


def test_a_folder_is_converted_again_only_when_it_changed(tmp_path):
    name = ModelName.parse(write_folder(tmp_path / "m"))
    written = resolve(name).stat().st_mtime_ns
    assert resolve(name).stat().st_mtime_ns == written
    write_folder(tmp_path / "m", generation={"temperature": 0.25, "eos_token_id": [257, 5]})
    fields = GGUFReader(resolve(name)).fields
    assert fields["general.sampling.temp"].contents() == 0.25
    assert fields["makeway.end_tokens"].contents() == "259 257 5"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"config": {"architectures": ["GPT2LMHeadModel"]}}, "GPT2LMHeadModel"),
        ({"config": {"rope_scaling": {"type": "dynamic", "factor": 2}}}, "dynamic"),
        ({"config": {"rope_scaling": {"type": "yarn", "factor": 2, "mscale": 3}}}, "mscale"),
        ({"config": {"quantization_config": {"bits": 4}}}, "already quantized"),
        ({"tokenizer": {"pre_tokenizer": {"type": "Whitespace"}}}, "tokenizer"),
        ({"tokenizer": {"normalizer": {"type": "Lowercase"}}}, "tokenizer"),
    ],
)
def test_the_unknown_is_refused_not_guessed(tmp_path, change, cause):
    with pytest.raises(makeway.ModelError, match=f"{cause}.*Use a GGUF repo"):
        answer(write_folder(tmp_path / "m", **change))
    assert not store.records()


@pytest.mark.parametrize("file", ["model-1.safetensors", "config.json", "tokenizer.json"])
@pytest.mark.parametrize("truncated", [True, False])
def test_a_damaged_folder_names_the_file(tmp_path, file, truncated):
    path = write_folder(tmp_path / "m", shards=2) / file
    path.write_bytes(path.read_bytes()[:-20]) if truncated else path.unlink()
    with pytest.raises(makeway.ModelError, match=file):
        answer(path.parent)


def test_pulls_at_once_convert_once(tmp_path):
    folder = write_folder(tmp_path / "m")
    pulls = [spawn("pull", folder) for _ in range(3)]
    outputs = [pull.communicate(timeout=120) for pull in pulls]
    assert [pull.returncode for pull in pulls] == [0, 0, 0]
    assert len({out for out, _ in outputs}) == 1
    assert sum("Converting" in err for _, err in outputs) == 1


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_an_interrupted_pull_leaves_no_model(home, real_model, interruption):
    pull = spawn("pull", REAL_MODEL)
    eventually(lambda: list(home.rglob("*.partial")))
    pull.send_signal(interruption)
    assert "Traceback" not in pull.communicate(timeout=60)[1]
    assert not list(home.rglob("*.gguf"))
    assert command("models").stdout == ""
    if interruption == signal.SIGTERM:
        assert resolve(ModelName(REAL_MODEL)).read_bytes() == real_model.read_bytes()
    assert not list(home.rglob("*.partial"))


def test_a_record_from_a_newer_release_is_left_alone(tmp_path, home):
    resolve(ModelName.parse(write_folder(tmp_path / "m")))
    (record,) = home.rglob("*.json")
    record.write_text(json.dumps({"format": 99}))
    with pytest.raises(makeway.ModelError, match="newer makeway"):
        answer(tmp_path / "m")
    assert json.loads(record.read_text()) == {"format": 99}


def test_files_are_told_apart_by_their_quantization():
    files = ["m.Q4_K.gguf", "m.Q4_K_M.gguf", "m-UD-Q4_K_XL.gguf", "m-iq3_xxs.gguf", "m-f16.gguf"]
    files += ["m-bf16.gguf", "mmproj-F32.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf", "Qwen3.gguf"]
    offered = by_quant(files)
    assert set(offered) == {
        "Q4_K",
        "Q4_K_M",
        "UD-Q4_K_XL",
        "IQ3_XXS",
        "F16",
        "BF16",
        "Q8_0",
        "QWEN3",
    }
    assert offered["Q8_0"] == "Q8_0/m-Q8_0-00001-of-00002.gguf"
