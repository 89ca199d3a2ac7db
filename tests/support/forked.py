"""Run makeway's command in a fork of a process that has imported makeway already.

A fork starts in milliseconds, where a new interpreter takes seconds. A fork is still a separate
process, with its own signals, streams and exit status.
"""

import atexit
import multiprocessing
import os
import signal
import subprocess
import sys
from functools import cache

_PRELOADED = [
    __name__,
    *("makeway.cli.main", "makeway.cli.progress", "makeway.cli.conversation"),
    *("makeway.client.jobs", "makeway.client.shared_server", "makeway.server.serving"),
    *("makeway.server.run", "makeway.engine.description", "makeway.jobs.inputs.files"),
    *("makeway.jobs.tasks.learning.task", "makeway.jobs.tasks.extracting.task"),
    *("makeway.jobs.tasks.match", "makeway.tables.read_xlsx", "makeway.structure.schema"),
]
_READ_AFTER_THE_FORK = ("MAKEWAY_", "PYTEST_", "HF_")
_FIRST_ENVIRONMENT = {}


def _read_at_import(environment):
    return {k: v for k, v in environment.items() if not k.startswith(_READ_AFTER_THE_FORK)}


@cache
def _fork_server():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    return context


def note_usual_environment():
    """Record the environment before any test patches it, since the fork server must start in it."""
    _FIRST_ENVIRONMENT.update(_read_at_import(os.environ))


def start(arguments, environment, stdin, stdout, stderr):
    """Start the command with three paths as its streams. The result is used like a `Popen`.

    Python and its libraries read some variables only once. If a test changes any variable that
    doesn't begin with `MAKEWAY_`, `PYTEST_` or `HF_`, the command therefore gets a new interpreter.
    """
    if _read_at_import(environment) == _read_at_import(os.environ) == _FIRST_ENVIRONMENT:
        return _Fork(arguments, environment, (stdin, stdout, stderr))
    with open(stdin, "rb") as given, open(stdout, "ab") as out, open(stderr, "ab") as err:
        command = [sys.executable, "-m", "makeway", *arguments]
        return subprocess.Popen(command, stdin=given, stdout=out, stderr=err, env=environment)


class _Fork:
    def __init__(self, arguments, environment, paths):
        self.args = arguments
        self._process = _fork_server().Process(target=_main, args=(arguments, environment, paths))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _main(arguments, environment, paths):
    from makeway.cli.main import main

    assert "huggingface_hub" not in sys.modules, "The hub would ignore a test's HF_ variables."
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for descriptor, path in enumerate(paths):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND if descriptor else os.O_RDONLY), descriptor)
    sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.argv = ["makeway", *arguments]
    try:
        main()
    finally:
        atexit._run_exitfuncs()  # multiprocessing would skip the exit handlers.
