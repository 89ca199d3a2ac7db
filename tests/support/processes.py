"""Run makeway as its users do."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support import forked

MAKEWAY = [sys.executable, "-m", "makeway"]


def makeway(*arguments, stdin="", **environment):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        for path, text in zip(streams, (stdin, "", ""), strict=True):
            path.write_text(text, encoding="utf-8")
        process = forked.start(list(map(str, arguments)), os.environ | environment, *streams)
        try:
            status = process.wait(180)
        finally:
            process.kill()
        printed = (path.read_text(encoding="utf-8") for path in streams[1:])
        return subprocess.CompletedProcess(process.args, status, *printed)


def spawn(*arguments, **environment):
    return subprocess.Popen(
        [*MAKEWAY, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        env=os.environ | environment,
    )


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)
    return result


@contextmanager
def serving(home, *arguments, patience=60, **environment):
    """Run `makeway serve`, and yield its process, whose `url` attribute is the server's address."""
    home.mkdir(exist_ok=True)
    log_path = home / "serve.log"
    log_path.write_text("")
    command = ["serve", "--port", "0", *map(str, arguments)]
    environment = os.environ | {"MAKEWAY_HOME": str(home), **environment}
    process = forked.start(command, environment, os.devnull, os.devnull, log_path)

    def address():
        assert process.poll() is None, log_path.read_text()
        return re.search(r"Serving .* on (http://\S+)", log_path.read_text())

    try:
        process.url = eventually(address, patience)[1]
        yield process
    finally:
        process.kill()
        process.wait()
    assert "Traceback" not in log_path.read_text(), log_path.read_text()


def workers(pid):
    """Return the running worker processes of the server that has this process id."""
    found = []
    for child in psutil.Process(pid).children():
        with suppress(psutil.Error):
            if "makeway.workers.worker" in child.cmdline():
                found.append(child)
    return found


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
