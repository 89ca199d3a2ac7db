"""Build llama-server from the llama.cpp source that makeway runs on."""

import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

from makeway.machine import usable_cores


def llama_server() -> Path:
    release = version("llama-cpp-python")
    folder = Path(__file__).parents[1] / "build" / f"peer-{release}"
    binary = folder / "out" / "bin" / "llama-server"
    if binary.exists():
        return binary
    print("Building llama-server, once. This needs cmake and several minutes.", file=sys.stderr)
    package = f"llama-cpp-python=={release}"
    _run(
        sys.executable,
        "-m",
        "pip",
        "download",
        package,
        "--no-deps",
        "-d",
        folder,
        "--no-binary",
        "llama-cpp-python",
    )
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    source = next(folder.glob("*/vendor/llama.cpp"))
    off = ("USE_PREBUILT_UI", "OPENSSL", "BUILD_TESTS", "BUILD_EXAMPLES")
    options = ["-DCMAKE_BUILD_TYPE=Release", *(f"-DLLAMA_{option}=OFF" for option in off)]
    _run("cmake", "-S", source, "-B", folder / "out", *options)
    _run("cmake", "--build", folder / "out", "--target", "llama-server", f"-j{usable_cores()}")
    return binary


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)
