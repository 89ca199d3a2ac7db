"""Install another revision of makeway, so that a benchmark can run it beside this one."""

import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

_ROOT = Path(__file__).parents[1]


def python_of(revision: str) -> Path:
    """Return an interpreter that has this revision of makeway, and shares every dependency."""
    commit = _git("rev-parse", "--short", f"{revision}^{{commit}}")
    folder = _ROOT / "build" / f"makeway-{commit}"
    paths = sysconfig.get_paths("venv", vars={"base": str(folder), "platbase": str(folder)})
    packages, python = Path(paths["purelib"]), Path(paths["scripts"], Path(sys.executable).name)
    shared_packages = packages / "shared.pth"
    if shared_packages.exists():
        return python
    print(f"Building makeway at {commit}, once.", file=sys.stderr)
    venv.create(folder, clear=True, symlinks=sys.platform != "win32")
    with tempfile.TemporaryDirectory() as temporary:
        archive = Path(temporary, "makeway.zip")
        _git("archive", "--output", str(archive), commit)
        install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", packages]
        subprocess.run([*install, archive], check=True, stdout=sys.stderr)
    shared_packages.write_text(sysconfig.get_path("purelib"))
    return python


def _git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=_ROOT, text=True).strip()
