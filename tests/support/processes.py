"""Run makeway as its users do."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

MAKEWAY = [sys.executable, "-m", "makeway"]


def makeway(*arguments, stdin="", **environment):
    return subprocess.run(
        [*MAKEWAY, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env=os.environ | environment,
        timeout=180,
    )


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
    """Gives the process, with its `url`."""
    home.mkdir(exist_ok=True)
    log_path = home / "serve.log"
    with log_path.open("w") as log:
        process = subprocess.Popen(
            [*MAKEWAY, "serve", "--port", "0", *map(str, arguments)],
            stderr=log,
            env=os.environ | {"MAKEWAY_HOME": str(home), **environment},
        )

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
    """The living model processes of a server."""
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
