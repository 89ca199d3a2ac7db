"""Make a virtual environment with a Python that is new enough: `python3 scripts/make_venv.py DIR`.

This script itself must run on the old Python that a system may come with, back to 3.6.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Iterator, List

_CHECK = "import sys, {}; sys.exit(sys.version_info < (3, 11))"
_VERSIONS = ("3.13", "3.12", "3.11", "3.14", "3.15")
"""The script tries these versions in order.

The newest versions come last, because libraries are slow to publish wheels for them.
"""
_HOW_TO_GET_PYTHON = {
    "darwin": "Install it with `brew install python@3.13`, or from python.org.",
    "win32": "Install it with `winget install Python.Python.3.13`, or from python.org.",
    "linux": "On Ubuntu 22.04 or Debian 12, run `sudo apt install python3.11-venv`, "
    "and on later releases `sudo apt install python3-venv`.",
}


def python_of(venv: Path) -> Path:
    return venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def ensure(venv: Path) -> None:
    """Create the environment if it is missing, and replace it if it is too old or broken."""
    if _is_suitable([str(python_of(venv))], needs="pip"):
        return
    if venv.exists() and any(venv.iterdir()) and not (venv / "pyvenv.cfg").exists():
        sys.exit(f"{venv} holds other files than a virtual environment. Move them away.")
    python = next((each for each in _pythons() if _is_suitable(each, needs="ensurepip")), None)
    if not python:
        advice = _HOW_TO_GET_PYTHON.get(sys.platform, "Install it from python.org.")
        sys.exit(
            "makeway needs Python 3.11 or newer with its venv module, and none was found. "
            f"This is Python {sys.version.split()[0]}.\n{advice}\nThen run this command again."
        )
    if venv.exists():
        print(f"{venv} has no working Python 3.11 or newer, so it is made again.", flush=True)
    if subprocess.call([*python, "-m", "venv", "--clear", str(venv)]):
        sys.exit(f"{venv} could not be made. The cause is above.")


def _pythons() -> Iterator[List[str]]:
    yield [sys.executable]
    for version in _VERSIONS:
        yield ["py", f"-{version}"] if os.name == "nt" else [f"python{version}"]
    if shutil.which("uv"):
        find = ["uv", "python", "find", "--system", ">=3.11"]
        found = subprocess.run(find, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        yield [os.fsdecode(found.stdout).strip()]


def _is_suitable(python: List[str], needs: str) -> bool:
    quiet = subprocess.DEVNULL
    try:
        return not subprocess.call([*python, "-c", _CHECK.format(needs)], stderr=quiet)
    except OSError:
        return False


if __name__ == "__main__":
    ensure(Path(sys.argv[1]))
