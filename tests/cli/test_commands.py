import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import fields

import httpx2
import psutil
import pytest
from typer.testing import CliRunner

from makeway.cli.main import app
from makeway.client import shared_server
from makeway.jobs.store.jobs import JobStore
from makeway.protocol.settings import EngineSettings
from makeway.server.record import running_server
from makeway.server.serving import Server
from makeway.server.settings import Access, ServerSettings
from makeway.workers.model_pool import ModelPool
from tests.support.processes import eventually, makeway, serving, spawn
from tests.support.wire import load


@pytest.fixture(autouse=True)
def no_server_is_left(home):
    yield
    if running_server():
        makeway("stop")


def test_run_and_chat_share_a_private_server_until_it_is_stopped(home, real_model):
    first = makeway(
        "run",
        "What is the capital of",
        "-m",
        real_model,
        "--temperature",
        0,
        "--max-tokens",
        9,
        stdin="France?",
    )
    assert "Paris" in first.stdout
    assert re.search(r"\d tokens, [\d.]+ tokens/s, [\d.]+ s elapsed, peak memory \d", first.stderr)
    record = running_server()
    assert httpx2.get(f"{record.url}/v1/models").status_code == 401
    assert (home / "server.json").stat().st_mode & 0o077 == 0

    lines = "My dog is called Biscuit.\nWhat is my dog called?\n/clear\nWhat is my dog called?\n"
    chat = makeway("chat", "--temperature", 0, "--max-tokens", 12, stdin=lines)
    assert ["Biscuit" in line for line in chat.stdout.splitlines()[-2:]] == [True, False]
    assert running_server() == record

    assert makeway("stop").returncode == 0
    assert running_server() is None
    assert "No server" in makeway("stop").stderr


def test_schema_and_choice(tiny_model, tmp_path):
    schema = {"properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    (tmp_path / "s.json").write_text(json.dumps(schema), encoding="utf-16")
    answer = makeway("run", "Hi", "-m", tiny_model, "--schema", tmp_path / "s.json")
    assert json.loads(answer.stdout)["ok"] in (True, False)
    assert makeway("run", "Hi", "--choice", "up", "--choice", "down").stdout in ("up\n", "down\n")


def test_commands_that_start_together_get_one_server(tiny_model):
    runs = [spawn("run", "Hi", "--max-tokens", 2, MAKEWAY_MODEL=str(tiny_model)) for _ in range(3)]
    errors = [run.communicate(timeout=120)[1] for run in runs]
    assert [run.returncode for run in runs] == [0, 0, 0], errors
    assert sum("Starting a server" in error for error in errors) == 1


def test_a_stale_record_does_no_harm(home, tiny_model):
    with serving(home, tiny_model):
        record = json.loads((home / "server.json").read_text())
    # Another process now has the dead server's process id. Here that process is the test.
    (home / "server.json").write_text(json.dumps(record | {"pid": os.getpid()}))
    assert "No server" in makeway("stop").stderr
    assert makeway("run", "Hi", "-m", tiny_model, "--max-tokens", 2).returncode == 0


@pytest.mark.slow
def test_an_idle_server_ends_itself(tiny_model):
    makeway("run", "Hi", "-m", tiny_model, "--max-tokens", 2, MAKEWAY_EXIT_WHEN_IDLE="3")
    assert psutil.pid_exists(running_server().pid)
    eventually(lambda: running_server() is None)


def test_loading_is_not_idling(tmp_path):
    settings = ServerSettings("", 0, Access(), None, 60, None, None, False, (), False, {})
    with closing(ModelPool(EngineSettings(), None)) as pool, socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        server = Server(settings, JobStore(tmp_path), pool, "token")
        # Pretend that a model took 61 seconds to load, which is longer than the idle limit.
        server._activity._since -= 61
        ended = []

        async def tick_once():
            ended.append(await server.on_tick(0))

        server.main_loop = tick_once
        server.run([listener])
    assert ended == [False]


def test_a_server_that_came_meanwhile_gets_the_wanted_model(
    home, tiny_model, tmp_path, monkeypatch
):
    wanted = shutil.copy(tiny_model, tmp_path / "wanted.gguf")
    with ExitStack() as stack:

        def start_another(*_):
            stack.enter_context(serving(home, f"other={tiny_model}"))
            return running_server()

        monkeypatch.setattr(shared_server, "_start", start_another)
        with closing(shared_server.connect(None, wanted, print)) as client:
            assert client.model == "wanted"


def test_ctrl_c_cancels_the_answer(home, real_model, tmp_path):
    with (
        serving(tmp_path / "other", real_model) as server,
        httpx2.Client(base_url=server.url) as http,
    ):
        run = spawn("run", "word " * 5000, "--server", server.url)
        eventually(lambda: load(http))
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.communicate(timeout=30)[1]
        assert run.returncode == 130
        eventually(lambda: not load(http), seconds=10)


def test_mistakes_get_a_line_and_an_exit_status(tiny_model, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(tiny_model.read_bytes()[:-900])
    (tmp_path / "bad.jinja").write_text("{% for messages %}")
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for arguments, status, cause in [
            (["run", ""], 2, "empty"),
            (["run", "Hi", "-m", "missing.gguf"], 1, "not found"),
            (["run", "Hi", "-m", __file__], 1, "not a GGUF"),
            (["run", "Hi", "-m", tmp_path / "cut.gguf"], 1, "truncated"),
            (["run", "Hi", "--server", f"127.0.0.1:{closed.getsockname()[1]}"], 1, "No answer"),
            (["serve", tiny_model, "--port", taken.getsockname()[1]], 1, "already in use"),
            (["serve", tiny_model, "--max-seqs", 0], 2, "max_seqs"),
            (["serve", tiny_model, "--host", "0.0.0.0"], 2, "--api-key"),
            (
                ["serve", tiny_model, "--port", 0, "--chat-template", tmp_path / "bad.jinja"],
                1,
                "line 1",
            ),
        ]:
            result = makeway(*arguments)
            assert (result.returncode, result.stdout) == (status, ""), result.stderr
            assert cause in result.stderr
            assert result.stderr.count("\n") <= 2


def test_each_setting_is_a_flag_and_a_variable(tmp_path, monkeypatch):
    served = []
    monkeypatch.setattr("makeway.server.run.serve", lambda _, engine, __: served.append(engine))
    monkeypatch.setattr("makeway.cli.log.start_log", lambda *_, **__: None)
    local = {"ctx": 64, "kv_tokens": 128, "max_seqs": 3, "threads": 5, "gpu_layers": -1}
    local |= {"no_mmap": True, "kernels": "off", "chat_template": tmp_path, "batch_wait": 2.5}
    local |= {"kv_type": "q8_0", "cpu_moe": True, "cache_dir": tmp_path, "cache_size": "1GB"}
    local |= {"mmproj": tmp_path, "lora": "a=b", "draft": "off"}
    remote = {"backend": "vllm", "backend_url": "http://a", "dtype": "half", "timeout": 9}
    values = local | remote | {"batch_share": 0.5, "gpu_memory_utilization": 0.25}
    assert {*values, "backend_args"} == {each.name for each in fields(EngineSettings)}
    flags = [f"--{k.replace('_', '-')}" + f"={v}" * (v is not True) for k, v in values.items()]
    variables = {f"MAKEWAY_{name.upper()}": str(value) for name, value in values.items()}
    for arguments, environment in (([], {}), (flags, {}), ([], variables)):
        CliRunner().invoke(app, ["serve", str(tmp_path), *arguments], env=environment)
    assert served == [EngineSettings(), *[EngineSettings(**values | {"lora": ("a=b",)})] * 2]


def test_help_loads_nothing_heavy():
    script = "import sys, makeway.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "llama_cpp", "fastapi", "pydantic", "huggingface_hub"} & set(loaded)
