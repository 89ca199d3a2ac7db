"""Real coding agents carry out a task through the server.

The model's answers are scripted, but the chat template and the prefix cache are real.
"""

import base64
import json
import os
import socket
import subprocess
import threading
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
import uvicorn

import makeway
from makeway.jobs.store.jobs import JobStore
from makeway.models.starter import STARTER
from makeway.protocol.backend import Forwarding
from makeway.protocol.events import Done, Text, ToolCall
from makeway.protocol.image import NO_IMAGE
from makeway.protocol.settings import EngineSettings
from makeway.server.app import create_app
from makeway.server.catalog import Catalog
from makeway.server.http.state import ServerState
from makeway.server.openai.batch_lines import TRANSLATOR
from makeway.server.settings import Access
from makeway.workers.model_pool import ModelPool
from tests.conftest import converted
from tests.support.agents import BIN
from tests.support.network import require_isolation

pytestmark = pytest.mark.agents

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    + "DUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)
TASK = "Copy in.txt to out.txt in capitals."


class Actor(Forwarding):
    """A back end that has the real model read each prompt, then gives the script's next call."""

    def __init__(self, engine, script):
        super().__init__(engine._backend)
        self._engine, self._script = engine, script
        self.steps, self.results, self.prompt = [], [], ""

    def generate(self, request, sink):
        chat, events = request.prompt, [Text("All done.")]
        results = [message.content for message in chat.messages if message.role == "tool"]
        names = [tool.name for tool in chat.tools.callable] if chat.tools else []
        if names and len(results) < len(self._script):
            wanted, arguments = self._script[len(results)]
            name = next((name for name in names if name.endswith(wanted)), None)
            assert name, names
            call_id = f"call_{len(results)}"
            events = [ToolCall(0, "", call_id, name), ToolCall(0, json.dumps(arguments))]
        # Once, send an unrelated request that pushes the task out of the KV pool.
        if names and len(results) == 2:
            self._engine.generate(
                "word " * (self.info.ctx - self.steps[-1].prompt_tokens + 99),
                raw=True,
                max_tokens=1,
            )

        if names:
            self.prompt = self.detokenize(self.tokenize(request))

        def deliver(event):
            if isinstance(event, Done):
                if names:
                    self.steps.append(event.metrics)
                    self.results = results
                list(map(sink, events))
                reason = "tool_calls" if len(events) > 1 else "stop"
                sink(replace(event, finish_reason=reason))

        brief = request.sampling.model_copy(update={"max_tokens": 1})
        super().generate(replace(request, sampling=brief), deliver)

    def check_reuse(self):
        pairs = zip(self.steps, self.steps[1:], strict=False)
        shares = [later.cached_tokens / earlier.prompt_tokens for earlier, later in pairs]
        print(f"\nFirst prompt: {self.steps[0].prompt_tokens} tokens. Reused: {shares}")
        assert len(shares) == len(self._script) and min(shares) >= 0.95


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    require_isolation()
    return converted(STARTER, tmp_path_factory)


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (tmp_path / "user").mkdir()
    (folder / "in.txt").write_text("hello\n")
    (folder / "dot.png").write_bytes(base64.b64decode(PIXEL))
    return folder


@contextmanager
def acting(model, home, script):
    with (
        makeway.Engine(model, ctx=16_384) as engine,
        closing(ModelPool(EngineSettings(), None)) as pool,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        catalog = Catalog(jobs := JobStore(home), TRANSLATOR, pool)
        catalog.add(actor := Actor(engine, script))
        app = create_app(ServerState(catalog, jobs, "token"), Access())
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        actor.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            yield actor
        finally:
            server.should_exit = True
            thread.join()
            catalog.stop_runners()


def run(project, *command, **environment):
    environment |= {"HOME": str(project.parent / "user"), "PATH": os.environ["PATH"]}
    done = subprocess.run(
        command,
        cwd=project,
        env=environment,
        input="",
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0 and "All done." in done.stdout, done.stdout + done.stderr[-3000:]


def test_claude_code(model, home, project):
    script = [
        ("Read", {"file_path": str(project / "in.txt")}),
        ("Read", {"file_path": str(project / "dot.png")}),
        ("Write", {"file_path": str(project / "out.txt"), "content": "HELLO\n"}),
    ]
    with acting(model, home, script) as actor:
        run(
            project,
            *(BIN / "claude", "-p", TASK, "--allowedTools", "Read,Write"),
            ANTHROPIC_BASE_URL=actor.url,
            ANTHROPIC_API_KEY="none",
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        )
    assert (project / "out.txt").read_text() == "HELLO\n"
    assert "hello" in actor.results[0] and NO_IMAGE in actor.prompt
    actor.check_reuse()


def test_codex(model, home, project):
    programs = [
        'text(await tools.exec_command({cmd: "cat in.txt"}))',
        'image(await tools.view_image({path: "dot.png"}))',
        'text(await tools.exec_command({cmd: "echo HELLO > out.txt"}))',
    ]
    with acting(model, home, [("exec", {"input": code}) for code in programs]) as actor:
        provider = f'{{name = "makeway", base_url = "{actor.url}/v1", wire_api = "responses"}}'
        run(
            project,
            *(BIN / "codex", "exec", "--skip-git-repo-check", "-s", "workspace-write"),
            *("-c", "model_provider=makeway", "-c", f"model_providers.makeway={provider}", TASK),
        )
    assert "hello" in actor.results[0] and NO_IMAGE in actor.prompt, actor.results
    assert (project / "out.txt").read_text() == "HELLO\n"
    actor.check_reuse()
