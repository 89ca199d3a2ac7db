"""Build llama-server from the llama.cpp source that makeway runs on."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from makeway.machine import usable_cores
from tests.support.sdists import llama_cpp_source

_ROOT = Path(__file__).parents[1]
_FOLDER = _ROOT / "build" / f"llama-server-{version('llama-cpp-python')}"


def llama_server() -> Path:
    binary = _FOLDER / "bin" / "llama-server"
    if binary.exists():
        return binary
    print("Building llama-server, once. This needs cmake and several minutes.", file=sys.stderr)
    off = ("USE_PREBUILT_UI", "OPENSSL", "BUILD_TESTS", "BUILD_EXAMPLES")
    options = ["-DCMAKE_BUILD_TYPE=Release", *(f"-DLLAMA_{option}=OFF" for option in off)]
    options.append(f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={_ROOT / 'scripts/amx.cmake'}")
    _run("cmake", "-S", llama_cpp_source(), "-B", _FOLDER, *options)
    _run("cmake", "--build", _FOLDER, "--target", "llama-server", f"-j{usable_cores()}")
    return binary


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)
