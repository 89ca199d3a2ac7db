"""Install makeway into `.venv` if need be, and run `makeway serve` with this script's arguments.

`make serve` and `serve.cmd` both run this. Like `make_venv.py`, it must run on Python 3.6.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

import make_venv

ROOT = Path(__file__).resolve().parents[1]


def _is_current(stamp: Path) -> bool:
    """Return whether the installation is newer than the dependency lists and the kernels' source.

    The installation is editable, so a change to the Python source needs no new installation.
    """
    inputs = [ROOT / "pyproject.toml", ROOT / "constraints.txt", ROOT / "kernels/CMakeLists.txt"]
    inputs += (ROOT / "kernels/src").rglob("*.*")
    return stamp.exists() and all(path.stat().st_mtime <= stamp.stat().st_mtime for path in inputs)


def _run(*command: object) -> None:
    status = subprocess.call([str(part) for part in command])
    if status:
        sys.exit(status)


def main() -> None:
    venv = ROOT / os.environ.get("VENV", ".venv")
    make_venv.ensure(venv)
    python, stamp = make_venv.python_of(venv), venv / "installed"
    _run(python, ROOT / "scripts/install_llama.py", "--prebuilt")
    if not _is_current(stamp):
        _run(python, "-m", "pip", "install", "-c", ROOT / "constraints.txt", "-e", ROOT)
        stamp.touch()
    serve = [str(python), "-P", "-m", "makeway", "serve", *sys.argv[1:]]
    if os.name != "nt":
        os.execv(serve[0], serve)
    signal.signal(signal.SIGINT, lambda *_: None)  # The server gets Ctrl-C too, and ends itself.
    _run(*serve)


if __name__ == "__main__":
    main()
