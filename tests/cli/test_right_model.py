"""A name selects the model that it now refers to, and a job never gets another model's answers."""

import json
import os
import shutil
import signal

import httpx2
import psutil
import pytest
from filelock import FileLock

from makeway.models import store
from makeway.models.header import fingerprint
from makeway.models.near_misses import why_not_answered
from makeway.models.starter import STARTER
from makeway.models.weights import digest_of, version_of
from makeway.server.record import running_server
from tests.support.processes import eventually, makeway, serving, spawn, workers
from tests.support.sweeps import sweep
from tests.support.tiny import write_gguf

LETTERS = {"type": "string", "pattern": "^[a-z]{20}$"}
KNOWN = ["ibm-granite/granite-4.0-350m", "helper", "model"]


@pytest.fixture(autouse=True)
def in_a_folder_with_no_server_left(tmp_path, monkeypatch, home):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_text("Hi\n")
    (tmp_path / "s.json").write_text(json.dumps(LETTERS))
    yield
    if running_server():
        makeway("stop")


@pytest.fixture
def models(tmp_path):
    return [write_gguf(tmp_path / f"{name}.gguf", seed=seed) for seed, name in enumerate("ab")]


def said(*arguments, **environment):
    done = makeway("run", "Hi", "--schema", "s.json", "--temperature", 0, *arguments, **environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def job(*arguments, **environment):
    done = makeway(
        "batch", "in.txt", "--schema", "s.json", "-o", "o.jsonl", *arguments, **environment
    )
    assert done.returncode == 0, done.stderr
    with open("o.jsonl") as file:
        return json.load(file)["output"], done.stderr


@pytest.mark.parametrize(
    "how", sweep(["add", "rename", "copy with the same time"], quick=["rename"])
)
def test_after_a_change_the_new_model_answers_chats_and_jobs(models, how):
    first, second = models
    makeway("add", "mine", first)
    before, after = said("-m", "mine"), said("-m", second)
    assert before == job("-m", "mine")[0] != after
    if how == "add":
        makeway("add", "mine", shutil.copy(second, "c.gguf"))
    elif how == "rename":
        os.replace(shutil.copy(second, "c.gguf"), first)
    else:
        status = first.stat()
        with first.open("r+b") as file:
            file.write(second.read_bytes())
        os.utime(first, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert said("-m", "mine") == said() == job("-m", "mine")[0] == after
    eventually(lambda: len(workers(running_server().pid)) == 2)


def test_a_model_of_the_library_follows_its_name(models, home, tiny_model):
    with serving(home, tiny_model) as server:

        def asked():
            body = {"model": "mine", "prompt": "Hi", "temperature": 0, "regex": "[a-z]{20}"}
            reply = httpx2.post(f"{server.url}/v1/completions", json=body, timeout=60).json()
            return reply["model"], reply["choices"][0]["text"]

        answers = [makeway("add", "mine", model) and asked() for model in [*models, models[0]]]
    assert answers[0] == answers[2] != answers[1] and {name for name, _ in answers} == {"mine"}


def test_models_that_differ_between_the_samples_share_no_answer(tmp_path, models):
    """The files differ in a byte after the tensors, like weights that the fingerprint skips."""
    for model, mark in zip(models, (b"a", b"b"), strict=True):
        padded = models[0].read_bytes()[: 2**25].ljust(2**25, b"\0")
        model.write_bytes(padded[:-5000] + mark + padded[-4999:])
    assert fingerprint(models[0], None) == fingerprint(models[1], None)
    copy = shutil.copy(models[0], tmp_path / "copy.gguf")
    reuses = ["already done" in job("-m", each)[1] for each in (*models, copy)]
    assert reuses == [False, False, True]


def test_every_part_counts_and_is_read_once(tmp_path, home, monkeypatch):
    paths = [tmp_path / name for name in "abc"]
    for path in paths:
        path.write_text(path.name)
    a, b, c = map(version_of, paths)
    digests = [digest_of(parts).result() for parts in [(a, b), (a, c)]]
    digest_of.cache_clear()
    monkeypatch.setattr("hashlib.file_digest", None)
    assert digest_of((a, b)).result() == digests[0] != digests[1]


def test_a_jobs_default_is_not_what_a_chat_left_running(models, home):
    first, second = models
    store.folder(STARTER).mkdir(parents=True)
    # The second tiny model stands in for the starter model.
    store.add(store.Record(STARTER, "Q8_0", "1", str(second), default=True))
    said("-m", first)
    answer, summary = job("--report", "r.json")
    assert answer == said("-m", second) and f"The model was {STARTER}." in summary
    with open("r.json") as file:
        assert json.load(file)["model"] == STARTER
    makeway("stop")
    with serving(home, first):
        said("-m", second)
        assert "The model was a." in job()[1]
    twice = makeway("batch", "in.txt", "-o", "o.csv", "-m", first, f"--model={second}")
    assert (twice.returncode, "given twice" in twice.stderr) == (2, True)


@pytest.mark.parametrize(
    "name",
    [
        *("any", "default", "local-model", "my_model", "x", "not-needed", "llama.cpp", "ollama"),
        *(
            "gpt-4o",
            "openai/gpt-4o",
            "azure/gpt-4.1-mini",
            "gpt-3.5-turbo-16k",
            "o3-mini",
            "gpt-5-codex",
        ),
        *(
            "claude-sonnet-4-5",
            "us.anthropic.claude-3-5-haiku-20241022-v1:0",
            "models/gemini-2.5-pro",
        ),
        *(
            "text-embedding-3-small",
            "deepseek-chat",
            "mistral-large-latest",
            "qwen-plus",
            "rerank-v3.5",
        ),
    ],
)
def test_placeholders_and_hosted_models_are_answered(name):
    assert why_not_answered(name, KNOWN) is None


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        *[(name, KNOWN[0]) for name in ("granite-4.0-350M", "granite", "ibm/granite-4-350m.gguf")],
        *[(name, "helper") for name in ("Helper", "helpr")],
        *[
            (name, "pull")
            for name in ("llama3:8b", "llama3.2", "x.gguf", "openai/gpt-oss-20b", "phi4")
        ],
        *[(name, "pull") for name in ("Qwen/Qwen3-8B", "mistral", "nomic-embed-text", "acme-7b")],
    ],
)
def test_near_misses_and_open_models_are_refused_with_advice(name, advice):
    assert advice in why_not_answered(name, KNOWN)


def test_a_near_miss_is_a_404(home, models):
    with serving(home, f"helper={models[0]}") as server:
        replies = [
            httpx2.post(
                f"{server.url}/v1/completions", json={"model": name, "prompt": "a", "max_tokens": 1}
            )
            for name in ("Helper", "llama3:8b", "openai/gpt-4o")
        ]
    assert [each.status_code for each in replies] == [404, 404, 200]
    assert "Did you mean helper?" in replies[0].text


@pytest.mark.slow
def test_a_setting_restarts_an_idle_background_server_or_is_said_to_have_no_effect(models, home):
    def server_after(**environment):
        done = makeway("run", "Hi", "--max-tokens", 1, **environment)
        assert done.returncode == 0, done.stderr
        return running_server().pid, "no effect" in done.stderr

    said("-m", models[0], MAKEWAY_CTX="256")
    first = running_server().pid
    assert server_after() == server_after(MAKEWAY_CTX="256") == (first, False)
    assert server_after(MAKEWAY_CTX="512")[0] != first
    assert json.loads(makeway("ps", "--json").stdout)[0]["context"] == 512
    with open("many.txt", "w") as file:
        file.writelines(f"{number}\n" for number in range(50_000))
    command, busy = (
        spawn("batch", "many.txt", "-o", "many.csv", "-m", models[0]),
        running_server().pid,
    )
    eventually(lambda: "in_progress" in makeway("jobs", "list").stdout)
    assert server_after(MAKEWAY_CTX="128") == (busy, True)
    command.send_signal(signal.SIGINT)
    command.communicate(timeout=60)
    makeway("stop")
    with serving(home, models[0], "--ctx", 256) as server:
        assert [server_after(MAKEWAY_CTX=ctx) for ctx in ("256", "512")] == [
            (server.pid, False),
            (server.pid, True),
        ]


@pytest.mark.slow
def test_commands_say_what_they_wait_for(models, home):
    with serving(home, models[0]) as server:
        psutil.Process(server.pid).suspend()
        commands = [
            spawn(*arguments)
            for arguments in (
                ["ps"],
                ["show", "a"],
                ["run", "Hi", "--max-tokens", 1],
                ["ps", "--server", server.url],
                ["batch", "in.txt", "-o", "o.csv", "--choice", "a"],
            )
        ]
        assert all(each.stderr.readline().startswith("Waiting for ") for each in commands)
        psutil.Process(server.pid).resume()
        assert [each.communicate(timeout=60) and each.returncode for each in commands] == [0] * 5
        for lock, arguments in [("record.lock", ["ps"]), ("jobs/open.lock", ["jobs", "list"])]:
            with FileLock(home / lock):
                assert "suspended" in (command := spawn(*arguments)).stderr.readline()
            assert command.communicate(timeout=60) and command.returncode == 0


def test_the_command_that_loads_a_faulty_file_shows_its_warning(tmp_path):
    # The first model starts the server, and the second model is added to that server.
    for name in "ab":
        faulty = write_gguf(tmp_path / f"{name}.gguf", seed=ord(name), pre_tokenizer=None)
        first, second = (makeway("run", "-m", faulty, "--max-tokens", "1", "Hi") for _ in "12")
        assert first.stderr.count("Warning:") == 1 and f"{faulty} names no" in first.stderr
        assert second.returncode == 0 and "Warning:" not in second.stderr
