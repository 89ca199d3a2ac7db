"""Build llama.cpp's Vulkan back end once, to add to the installed llama.cpp, and cache it."""

import os
import platform
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from makeway.machine import usable_cores
from makeway.machine.gpus import llama_cpp_folder
from tests.support.sdists import llama_cpp_source

_FOLDER = user_cache_path("makeway-dev") / f"vulkan-{version('llama-cpp-python')}"
_SDK = _FOLDER / "sdk"
_PACKAGES = ["mesa-lavapipe", "libvulkan-loader", "libvulkan-headers", "spirv-headers"]
_CMAKE = Path(sys.executable).with_name("cmake")
_BUILT = ("libggml.so", "libggml-vulkan.so")


def libraries() -> Path:
    """Return a folder for `LLAMA_CPP_LIB_PATH`: the installed llama.cpp, with Vulkan added."""
    built, folder = _build(), _FOLDER / "lib"
    shutil.rmtree(folder, ignore_errors=True)  # The installed libraries may have changed.
    shutil.copytree(llama_cpp_folder(), folder)
    for name in _BUILT:
        for file in built.glob(f"{name}*"):
            shutil.copyfile(file, folder / file.name)
    return folder


def software_device() -> dict[str, str]:
    """Return the environment in which Mesa's lavapipe, which computes on the CPU, is the GPU."""
    driver = _SDK / "share/vulkan/icd.d" / f"lvp_icd.{platform.machine()}.json"
    own_driver = {"VK_DRIVER_FILES": str(driver)} if driver.exists() else {}
    return {"GGML_VK_VISIBLE_DEVICES": "0", **own_driver}


def _build() -> Path:
    build, finished = _FOLDER / "build", _FOLDER / "finished"
    if finished.exists():
        return build / "bin"
    if sys.platform != "linux" or not shutil.which("glslc"):
        sys.exit(
            "The installed llama.cpp sees no GPU. Install one that does, as docs/gpus.md says. "
            "On Linux, you can instead install glslc, and this target builds the Vulkan back end."
        )
    print("Building llama.cpp's Vulkan back end, once. This takes minutes.", file=sys.stderr)
    # Without micromamba, the system must have Vulkan's headers, loader and drivers.
    if shutil.which("micromamba"):
        _run("micromamba", "create", "-q", "-y", "-p", _SDK, "-c", "conda-forge", *_PACKAGES)
    options = {
        "CMAKE_BUILD_TYPE": "Release",
        # Little optimization is needed, because the shaders do the arithmetic.
        "CMAKE_CXX_FLAGS_RELEASE": "-O1 -DNDEBUG",
        "CMAKE_PREFIX_PATH": _SDK,
        "CMAKE_BUILD_WITH_INSTALL_RPATH": "ON",
        "CMAKE_INSTALL_RPATH": f"$ORIGIN;{_SDK / 'lib'}",
        "GGML_VULKAN": "ON",
        **{
            f"LLAMA_BUILD_{part}": "OFF" for part in ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "APP")
        },
    }
    definitions = (f"-D{name}={value}" for name, value in options.items())
    _run(_CMAKE, "-S", llama_cpp_source(), "-B", build, *definitions)
    _run(_CMAKE, "--build", build, "--target", "ggml", "--parallel", str(usable_cores()))
    finished.touch()
    return build / "bin"


def _run(*command: str | os.PathLike[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout[-3000:]}{done.stderr[-3000:]}\n{command[0]} failed.")
