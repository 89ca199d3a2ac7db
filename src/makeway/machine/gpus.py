"""Describe this machine's GPUs, for a process that never loads llama.cpp itself.

Only llama.cpp knows which GPUs it can use. A short-lived child process asks it, because a process
that has opened a GPU keeps hundreds of megabytes of its memory.
"""

import json
import logging
import os
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from makeway.machine.processes import WITHOUT_CONSOLE

_GPU_BACK_END = re.compile(r"(lib)?ggml-(?!base|cpu|blas|rpc)")
_PROBE_SECONDS = 120
"""Metal compiles its shaders when it is first used, which can take most of a minute."""

log = logging.getLogger("makeway.engine")


@dataclass(frozen=True)
class Gpu:
    """All the GPUs over which llama.cpp spreads a model count as one. Sizes are in bytes."""

    name: str
    free: int
    total: int
    shares_memory: bool = False
    """Whether the GPU uses main memory. `total` is then the part of main memory that it may use."""
    displaces_programs: bool = False
    """Whether the system compresses other programs' memory for the GPU, as macOS does."""

    def beside(self, taken: int) -> "Gpu":
        """Allow for the bytes that our other processes hold, which not every driver reports."""
        return replace(self, free=max(0, min(self.free, self.total - taken)))


def llama_cpp_folder() -> Path:
    """Return the folder from which llama-cpp-python loads llama.cpp's libraries."""
    if chosen := os.environ.get("LLAMA_CPP_LIB_PATH"):
        return Path(chosen).absolute()
    package = find_spec("llama_cpp")
    return Path((package and package.origin) or "llama_cpp").with_name("lib")


@cache
def find_gpu() -> Gpu | None:
    """Return the GPU with the memory that was free when this process first asked."""
    return probe_gpu()


def probe_gpu() -> Gpu | None:
    """Return the GPU with the memory that is free now. That may take a second."""
    if not any(_GPU_BACK_END.match(file.name) for file in llama_cpp_folder().glob("*")):
        return None
    try:
        found = subprocess.run(
            [sys.executable, "-P", "-m", "makeway.llama.devices"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_PROBE_SECONDS,
            creationflags=WITHOUT_CONSOLE,
        )
        facts = json.loads(found.stdout.rpartition(b"\n")[2])  # A driver may print lines too.
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        log.warning("llama.cpp could not list the GPUs, so models are planned without: %s", error)
        return None
    return Gpu(**facts) if facts else None
