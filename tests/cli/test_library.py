"""Test the library, model names, the configuration file, and the commands for loaded models."""

import json
import shutil

import httpx2
import pytest

from makeway.jobs.store.jobs import JobStore
from makeway.models import store
from makeway.models.model_file import ModelFile
from makeway.protocol.settings import EngineSettings
from tests.support.jobs import submitted
from tests.support.processes import eventually, makeway, serving
from tests.support.tiny import write_gguf
from tests.support.wire import user


def chat(server, model, content="Hi", **fields):
    body = {"model": model, "messages": user(content), "max_tokens": 1} | fields
    return httpx2.post(f"{server.url}/v1/chat/completions", json=body, timeout=60, trust_env=False)


def listed(server):
    return [m["id"] for m in httpx2.get(f"{server.url}/v1/models", trust_env=False).json()["data"]]


def loaded():
    return [each["name"] for each in json.loads(makeway("ps", "--json").stdout)]


def place(source, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(source, path)


def ollama_model(root, name, **layers):
    (root / "blobs").mkdir(parents=True, exist_ok=True)
    digests = {kind: f"{abs(hash((name, kind))):064x}" for kind in layers}
    for kind, content in layers.items():
        (root / "blobs" / f"sha256-{digests[kind]}").write_bytes(content)
    listing = [
        {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}
        for kind, digest in digests.items()
    ]
    (manifest := root / "manifests" / name).parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(json.dumps({"schemaVersion": 2, "layers": listing}))


def test_every_model_is_listed_and_loads_by_its_name(tmp_path, home, tiny_model):
    studio, ollama, weights = tmp_path / "studio", tmp_path / ".ollama", tiny_model.read_bytes()
    for name in ("a/One-GGUF/one-Q8_0", "a/x/same", "b/y/same", "a/One-GGUF/mmproj-one"):
        place(tiny_model, studio / f"{name}.gguf")
    (studio / "broken.gguf").write_bytes(weights[:999])
    params = json.dumps({"num_predict": 3, "num_ctx": 99}).encode()
    library = "registry.ollama.ai/library"
    ollama_model(
        ollama / "models",
        f"{library}/terse/latest",
        model=weights,
        system=b"Be terse.",
        params=params,
    )
    ollama_model(ollama / "models", "hf.co/org/repo/Q4_0", model=weights)
    ollama_model(ollama / "models", f"{library}/tuned/7b", model=weights, adapter=b"")
    with serving(
        home, f"own={tiny_model}", "--models-dir", studio, "--models-dir", ollama
    ) as server:
        pulled = store.Record("org/pulled", "Q8_0", "1", "Q8_0.gguf", default=True)
        place(tiny_model, pulled.path)
        store.add(pulled)
        assert makeway("add", "mine", place(tiny_model, tmp_path / "m.gguf")).returncode == 0
        names = ["own", "mine", "org/pulled", "one-Q8_0", "a/x/same", "b/y/same"]
        assert listed(server) == [*names, "hf.co/org/repo:Q4_0", "terse:latest"]
        assert loaded() == ["own"]
        for name, answering in [("mine:latest", "mine"), ("org/pulled:Q8_0", "org/pulled")]:
            assert chat(server, name).json()["model"] == answering
        terse = chat(server, "terse", max_tokens=None, ignore_eos=True).json()["usage"]
        assert terse["completion_tokens"] == 3
        assert terse["prompt_tokens"] > chat(server, "own").json()["usage"]["prompt_tokens"]

        for name in ("any", "any", "org/other"):
            assert chat(server, name).json()["model"] == "own"
        for path in (str(studio / "a/x/same.gguf"), "../x/same"):
            assert chat(server, path).status_code == 404
        assert loaded() == ["own", "mine", "org/pulled", "terse:latest"]
        assert "Unloaded mine" in makeway("unload", "mine").stderr
        assert "Loaded one-Q8_0" in makeway("load", "one-Q8_0").stderr
        assert loaded() == ["own", "org/pulled", "terse:latest", "one-Q8_0"]
        assert "CONTEXT" in makeway("ps").stdout and "no model 'x'" in makeway("unload", "x").stderr
        assert "terse:latest" in makeway("show", "terse").stdout
        assert makeway("load", "mine").returncode == 0
        assert makeway("rm", "mine").returncode == 0 and (tmp_path / "m.gguf").exists()
        (tmp_path / "m.gguf").unlink()
        running = httpx2.get(f"{server.url}/api/ps", trust_env=False).json()["models"]
        assert any(each["name"].startswith("mine") for each in running)
        assert "Unloaded mine" in makeway("unload", "mine").stderr
        assert chat(server, "mine").status_code == 404
    log = (home / "serve.log").read_text()
    assert (
        log.count("no chat model 'any'") == log.count("'broken' is left") == log.count("LoRA") == 1
    )


@pytest.mark.parametrize(("way", "name"), [("", "terse:latest"), ("m=terse", "m"), ("file", "t")])
def test_serve_takes_a_model_of_its_folders_with_its_defaults(
    tmp_path, home, tiny_model, way, name
):
    params = json.dumps({"num_predict": 3}).encode()
    manifest = "registry.ollama.ai/library/terse/latest"
    ollama_model(tmp_path / "o", manifest, model=tiny_model.read_bytes(), params=params)
    (config := tmp_path / "c.toml").write_text("[models.t]\nsource = 'terse'")
    arguments = ["--config", config] if way == "file" else way.split()
    with serving(home, *arguments, "--models-dir", tmp_path / "o") as server:
        answer = chat(server, None, max_tokens=None, ignore_eos=True).json()
    assert (answer["model"], answer["usage"]["completion_tokens"]) == (name, 3)
    assert not store.records()


def test_a_job_on_a_model_of_the_library_goes_on_after_a_restart(tmp_path, home, tiny_model):
    write_gguf(other := tmp_path / "other.gguf", seed=1)
    makeway("add", "other", other)
    jobs, file = JobStore(home), ModelFile("other", other, EngineSettings())
    job = submitted(jobs, "a", ["a", "b"], info=file.info(file.fit(2**32)), choice=["a"])
    with serving(home, tiny_model):
        eventually(lambda: jobs.get(job.id).done == 2)


def test_a_folder_of_several_models_serves_them_all_and_strict_names(tmp_path, home, tiny_model):
    for name in ("cat-Q8_0", "cat-Q4_0", "dog-Q8_0"):
        place(tiny_model, tmp_path / "pets" / f"{name}.gguf")
    with serving(home, tmp_path / "pets", "--strict-names") as server:
        assert listed(server) == ["pets", "cat-Q4_0", "cat-Q8_0", "dog-Q8_0"]
        assert [chat(server, name).status_code for name in ("dog-Q8_0", None, "any")] == [
            200,
            200,
            404,
        ]
    assert "holds 2 models, and stands for cat-Q8_0.gguf" in (home / "serve.log").read_text()


def test_a_name_works_in_every_command_without_a_server(real_model):
    assert makeway("add", "smol", real_model).returncode == 0
    assert [row["name"] for row in json.loads(makeway("models", "--json").stdout)] == ["smol"]
    facts = json.loads(makeway("show", "smol", "--json").stdout)
    assert (facts["name"], facts["context"], facts["quantization"]) == ("smol", 8192, "Q8_0")
    assert (facts["parameters"] // 10**6, facts["reasoning"]) == (134, None)
    shown = makeway("show", "smol").stdout
    assert "tool format" in shown and "repeatable       true" in shown and facts["repeatable"]
    assert "No server" in makeway("ps").stderr
    try:
        talk = makeway("chat", "-m", "smol", stdin="/help\n/claer\n")
        assert "/clear " in talk.stderr and "no command /claer" in talk.stderr and not talk.stdout
        assert loaded() == ["smol"]
    finally:
        makeway("stop")
    assert makeway("add", "a b", real_model).returncode == 2
    assert "not a GGUF" in makeway("add", "text", __file__).stderr


def test_a_configuration_file(tmp_path, home):
    write_gguf(tmp_path / "a.gguf")
    (tmp_path / "bare.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    (config := tmp_path / "makeway.toml").write_text(
        """ctx = 300
        strict-names = true
        max_seqs = 0
        log_file = "own.log"
        [models.first]
        source = "a.gguf"
        [models.second]
        source = "a.gguf"
        ctx = 200
        chat_template = "bare.jinja"
        system = "12345"
        max_tokens = 2
        idle_unload = 0.5
        """,
        encoding="utf-8-sig",
        newline="\r\n",
    )
    with serving(home, "--config", config, MAKEWAY_MAX_SEQS="2") as server:
        models = httpx2.get(f"{server.url}/v1/models", trust_env=False).json()["data"]
        assert [(m["id"], m["max_model_len"]) for m in models] == [("first", 300), ("second", 200)]
        usage = chat(server, "second", max_tokens=None, ignore_eos=True).json()["usage"]
        own = chat(server, "second", messages=[{"role": "system", "content": "1"}, *user("Hi")])
        assert usage["completion_tokens"] == 2
        assert usage["prompt_tokens"] - own.json()["usage"]["prompt_tokens"] == 4
        assert chat(server, "any").status_code == 404
        eventually(lambda: loaded() == ["first"])
    assert (tmp_path / "own.log").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prot = 1", "no setting 'prot'. Did you mean port?"),
        ("port = 'x'", "--port"),
        ("port = [1]", "single value"),
        ("port =", "line 1"),
        ("models = ['a']", "[models.NAME]"),
        ("[models.a]\nsource = 'o/r'\ncontext = 1", "[models.a]: There is no key context"),
        ("[models.a]\nsource = 'o/r'\ntemperature = 9", "[models.a]: temperature"),
        ("[models.a]\nsource = 'o/r'\nbackend = 'vllm'", "There is no key backend"),
        ("models_dir = 'missing'\n[models.a]\nsource = 'o/r'", "is not a folder"),
    ],
)
def test_a_fault_in_the_file_is_named(tmp_path, text, cause):
    (tmp_path / "c.toml").write_text(text + "\n")
    done = makeway("serve", "--config", tmp_path / "c.toml")
    assert done.returncode == 2 and cause in done.stderr


def test_the_cache_outlasts_an_unload_and_a_restart(tmp_path, home, tiny_model):
    def cached(server, text):
        return chat(server, "m", text * 300).json()["usage"]["prompt_tokens_details"][
            "cached_tokens"
        ]

    command = home, f"m={tiny_model}", "--ctx", 2048, "--cache-dir", tmp_path / "cache"
    with serving(*command) as server:
        assert cached(server, "one ") == 0
        assert makeway("unload", "m").returncode == 0
        assert cached(server, "one ") > 1000 > cached(server, "two ")
        server.terminate()
        server.wait()
    with serving(*command) as server:
        assert cached(server, "two ") > 1000


def test_the_shell_completes_commands():
    words = {"COMP_WORDS": "makeway unl", "COMP_CWORD": "1", "_MAKEWAY_COMPLETE": "complete_bash"}
    assert makeway(**words).stdout.split() == ["unload"]
