"""Install the pinned llama-cpp-python into the Python that runs this script, using only pip.

With --prebuilt, the script tries the wheels that llama-cpp-python's makers publish: first for the
machine's graphics card, and then for the CPU. Otherwise, or if no wheel works, it compiles the
package. Set LLAMA_WHEEL to ask for one kind of wheel, or CMAKE_ARGS to compile with your options.
"""

import argparse
import html
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import deque
from importlib import metadata
from pathlib import Path
from urllib.request import urlopen

import graphics_cards

PACKAGE = "llama-cpp-python"
RELEASES = "https://api.github.com/repos/abetlen/llama-cpp-python/releases/tags"
ROOT = Path(__file__).resolve().parents[1]
_RECORD = Path(sys.prefix, "llama-build.txt")
"""This file records which build of llama-cpp-python the script installed.

The first line names the build. Each further line names a kind of wheel that failed on this machine,
and why. A build that somebody else installed has no record, and is kept.
"""
_FOREIGN = "somebody else's"
_PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
_INSTALL = [*_PIP, "install", "-c", str(ROOT / "constraints.txt")]
_STEP = re.compile(r"\s*\[(\d+)/(\d+)\]")
_PLAIN = "metal" if sys.platform == "darwin" and platform.machine() == "arm64" else "cpu"
_CARD, _INTEGRATED_GPU = 1, 2
"""ggml gives these numbers to the types of device."""
_LOAD = "import llama_cpp; llama_cpp.llama_backend_init()"
_FIND_DEVICE = f"""{_LOAD}
import ctypes, sys
from llama_cpp._ggml import libggml
libggml.ggml_backend_dev_by_type.restype = ctypes.c_void_p
sys.exit(not any(libggml.ggml_backend_dev_by_type(int(number)) for number in sys.argv[1:]))
"""


class NoWheel(Exception):
    """No wheel could be fetched or installed this time, so a later run should try again."""


class WheelFails(Exception):
    """A wheel was tried in a temporary folder, and doesn't work on this machine."""


def pinned_version() -> str:
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return str(next(need for need in needs if need.startswith(f"{PACKAGE}=="))).partition("==")[2]


def install_wheel(kind: str, version: str, releases: str, *device_types: int) -> None:
    """Install this kind of wheel if it loads and sees a device of one of `device_types`.

    With no `device_types`, the wheel only has to load. Its dependencies are never taken from the
    makers' releases.
    """
    print(f"Looking for the {kind} wheel of {PACKAGE} {version}.", flush=True)
    tag = f"v{version}" if kind == "cpu" else f"v{version}-{kind}"
    try:
        with urlopen(f"{releases}/{tag}", timeout=10) as reply:
            links = [asset["browser_download_url"] for asset in json.load(reply)["assets"]]
    except (OSError, ValueError, LookupError) as error:
        raise NoWheel(f"its release can't be read ({error})") from None
    with tempfile.TemporaryDirectory() as folder:
        page, trial = Path(folder, "links.html"), Path(folder, "trial")
        page.write_text("".join(f'<a href="{html.escape(link)}">wheel</a>' for link in links))
        only_there = ["--no-index", "--no-deps", "--only-binary=:all:", "--find-links", str(page)]
        if _fails([*_PIP, "download", *only_there, "--dest", folder, f"{PACKAGE}=={version}"]):
            raise NoWheel("none fits this system, or the download failed")
        wheel = str(next(Path(folder).glob("*.whl")))
        if _fails([*_INSTALL, "--target", str(trial), wheel]):
            raise NoWheel("pip could not install it with the packages that it needs")
        _try_out(trial, device_types)
        _RECORD.write_text("unfinished")
        _uninstall()
        subprocess.run([*_INSTALL, "--quiet", wheel], check=True)


def _try_out(folder: Path, device_types: tuple[int, ...]) -> None:
    """Raise `WheelFails` unless the wheel in `folder` loads and sees any device that is required.

    A wheel for a newer CPU or C library installs without an error, and fails only when loaded.
    """
    environment = os.environ | {"PYTHONPATH": str(folder)}
    if _fails([sys.executable, "-c", _LOAD], environment):
        reason = ", which may lack a driver" if device_types else ""
        raise WheelFails(f"it doesn't run on this system{reason}")
    find_device = [sys.executable, "-c", _FIND_DEVICE, *map(str, device_types)]
    if device_types and _fails(find_device, environment):
        raise WheelFails(
            "it sees no graphics card, so the driver is missing or the GPU is integrated"
        )


def install_for_card(version: str, releases: str, pci: Path, faults: dict[str, str]) -> str | None:
    """Install a wheel that uses the graphics card, and return its kind, or `None` if none works.

    A kind that is in `faults` is not fetched again, and a kind that fails now is added to `faults`.
    """
    makers, reasons = graphics_cards.makers(pci), []
    for kind in graphics_cards.wheel_kinds(makers):
        try:
            if kind not in faults:
                install_wheel(kind, version, releases, _CARD)
                print(f"Your {' and '.join(makers)} card will be used, through the {kind} wheel.")
                return kind
        except NoWheel as error:
            reasons.append(f"the {kind} wheel: {error}")
            continue
        except WheelFails as error:
            faults[kind] = str(error)
        reasons.append(f"the {kind} wheel: {faults[kind]}")
    if reasons:
        print(
            f"Your {' and '.join(makers)} GPU is not used, and models run on the CPU. "
            f"Tried {'; '.join(reasons)}. docs/gpus.md says how to try again.",
            flush=True,
        )
    return None


def install_for_cpu(version: str, releases: str) -> str:
    """Install the default wheel, or compile if that fails. Return the name of the build."""
    try:
        install_wheel(_PLAIN, version, releases)
    except (NoWheel, WheelFails) as error:
        print(f"There is no prebuilt wheel to use: {error}.")
        compile_from_source(version)
        return "compiled "
    return "prebuilt"


def compile_from_source(version: str) -> None:
    _uninstall()
    _RECORD.write_text("unfinished")
    print("Compiling llama.cpp. That takes about four minutes on two cores.", flush=True)
    trim = (
        f"cmake.args=-DCMAKE_PROJECT_llama.cpp_INCLUDE={(ROOT / 'scripts/llama.cmake').as_posix()}"
    )
    command = [*_INSTALL, "--verbose", "--config-settings", trim, f"{PACKAGE}=={version}"]
    if os.environ.get("CMAKE_ARGS"):  # pip's cache doesn't tell builds apart.
        command.append("--no-cache-dir")
    last_lines: deque[str] = deque(maxlen=60)
    begun, end = time.monotonic(), "\r" if sys.stdout.isatty() else "\n"
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as pip:
        for line in pip.stdout or ():
            last_lines.append(line)
            if step := _STEP.match(line):
                seconds = time.monotonic() - begun
                print(f"  {step[1]} of {step[2]} files, {seconds:.0f} s", end=end, flush=True)
    if pip.returncode:
        sys.exit(f"\n{''.join(last_lines)}\nllama.cpp could not be compiled. The cause is above.")
    print("\nCompiled llama.cpp.")


def _uninstall() -> None:
    subprocess.run(
        [*_PIP, "uninstall", "--quiet", "--yes", PACKAGE], check=True, stderr=subprocess.DEVNULL
    )


def _fails(command: list[str], environment: dict[str, str] | None = None) -> bool:
    return bool(subprocess.run(command, capture_output=True, env=environment).returncode)


def _installed_build(version: str) -> tuple[str | None, dict[str, str]]:
    """Return the installed build's name or `None`, and why each recorded kind of wheel failed."""
    if version not in (each.version for each in metadata.distributions(name=PACKAGE)):
        return None, {}
    build, *faults = _RECORD.read_text().split("\n") if _RECORD.exists() else [_FOREIGN]
    reasons = dict(line.split(": ", 1) for line in faults)
    return (None if build == "unfinished" else build), reasons


def _install_named_wheel(kind: str, version: str, releases: str) -> None:
    try:
        install_wheel(kind, version, releases, *(() if kind == "cpu" else (_CARD, _INTEGRATED_GPU)))
    except (NoWheel, WheelFails) as error:
        sys.exit(f"LLAMA_WHEEL asks for the {kind} wheel, but {error}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prebuilt", action="store_true")
    parser.add_argument("--releases", default=RELEASES, help="where the makers' releases are")
    parser.add_argument("--pci", type=Path, default=graphics_cards.PCI_DEVICES, help="Linux's list")
    options, version = parser.parse_args(), pinned_version()
    before, faults = _installed_build(version)
    cmake_args = os.environ.get("CMAKE_ARGS", "").replace("\n", " ")
    kind = os.environ.get("LLAMA_WHEEL")
    if not (cmake_args or kind) and before not in (None, "prebuilt", "compiled "):
        if before == _FOREIGN and options.prebuilt and graphics_cards.makers(options.pci):
            print(f"{PACKAGE} is installed already, and is kept. To replace it, set LLAMA_WHEEL.")
        return  # The user chose the installed build, or that build uses the graphics card.
    if kind and not cmake_args:
        if (build := f"prebuilt {kind}") != before:
            _install_named_wheel(kind, version, options.releases)
    elif cmake_args or not options.prebuilt:
        if (build := f"compiled {cmake_args}") != before:
            compile_from_source(version)
    elif kind := install_for_card(version, options.releases, options.pci, faults):
        build = f"prebuilt {kind}"
    else:
        build = before or install_for_cpu(version, options.releases)
    _RECORD.write_text("\n".join([build, *(f"{kind}: {why}" for kind, why in faults.items())]))


if __name__ == "__main__":
    main()
