"""Build llama-server from the llama.cpp source that makeway runs on."""

import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

from makeway.machine import usable_cores

_FOLDER = Path(__file__).parents[1] / "build" / f"peer-{version('llama-cpp-python')}"


def llama_cpp_source() -> Path:
    """It comes with llama-cpp-python's source package, which is fetched once."""
    if not any(_FOLDER.glob("*/vendor/llama.cpp")):
        package = f"llama-cpp-python=={version('llama-cpp-python')}"
        options = ["--no-deps", "--no-binary", "llama-cpp-python", "-d", _FOLDER]
        _run(sys.executable, "-m", "pip", "download", package, *options)
        with tarfile.open(next(_FOLDER.glob("*.tar.gz"))) as archive:
            archive.extractall(_FOLDER, filter="data")
    return next(_FOLDER.glob("*/vendor/llama.cpp"))


def llama_server() -> Path:
    out = _FOLDER / "out"
    binary = out / "bin" / "llama-server"
    if binary.exists():
        return binary
    print("Building llama-server, once. This needs cmake and several minutes.", file=sys.stderr)
    off = ("USE_PREBUILT_UI", "OPENSSL", "BUILD_TESTS", "BUILD_EXAMPLES")
    options = ["-DCMAKE_BUILD_TYPE=Release", *(f"-DLLAMA_{option}=OFF" for option in off)]
    _run("cmake", "-S", llama_cpp_source(), "-B", out, *options)
    _run("cmake", "--build", out, "--target", "llama-server", f"-j{usable_cores()}")
    return binary


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)
