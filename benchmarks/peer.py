"""Build llama-server from the llama.cpp source that makeway runs on."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from makeway.machine import usable_cores
from makeway.machine.gpus import llama_cpp_folder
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


def share_gpu_back_end(peer: Path) -> None:
    """Have llama-server load the same ggml as makeway, and check that it then sees a GPU."""
    folder = _FOLDER / "shared-ggml"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for library in llama_cpp_folder().glob("libggml*"):
        (folder / library.name).symlink_to(library)
    variable = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
    folders = [str(folder), os.environ.get(variable)]
    os.environ[variable] = os.pathsep.join(filter(None, folders))
    listed = subprocess.run([peer, "--list-devices"], capture_output=True, text=True).stdout
    if "MiB" not in listed:
        sys.exit(f"{peer} sees no GPU. Name a llama-server that does with --peer.")
    print(f"llama-server: {' '.join(listed.split())}")


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)
