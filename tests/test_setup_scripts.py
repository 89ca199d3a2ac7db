"""Test the scripts that find a Python, start the server from a clone, and check a built wheel."""

import ast
import os
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from makeway.llama import kernels

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
TOO_OLD = "import sys; sys.version_info = (3, 9, 6)"


@pytest.fixture
def old_python(tmp_path):
    """Return a function that runs `make_venv.py` on a Python that claims to be 3.9.

    The PATH holds only the programs that the test puts in `tmp_path / "bin"`.
    """
    (tmp_path / "old").mkdir(), (tmp_path / "bin").mkdir()
    (tmp_path / "old/sitecustomize.py").write_text(
        f"import os, sys\nif 'old' in sys.executable.split(os.sep): exec({TOO_OLD!r})"
    )
    (python := tmp_path / "old/python3").symlink_to(os.path.realpath(sys.executable))
    environment = os.environ | {"PATH": str(tmp_path / "bin"), "PYTHONPATH": str(tmp_path / "old")}

    def make_venv(folder):
        command = [python, ROOT / "scripts/make_venv.py", folder]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return make_venv


def test_with_an_old_python_nothing_is_made_and_the_remedy_is_named(old_python, tmp_path):
    refused = old_python(tmp_path / "venv")
    assert refused.returncode == 1 and not (tmp_path / "venv").exists()
    assert "needs Python 3.11" in refused.stderr and "install" in refused.stderr.lower()


def test_a_newer_python_is_found_and_a_broken_environment_is_replaced(old_python, tmp_path):
    (tmp_path / "bin/python3.12").symlink_to(os.path.realpath(sys.executable))
    (venv := tmp_path / "venv").mkdir()
    for name in ("pyvenv.cfg", "installed"):
        (venv / name).touch()
    assert "made again" in old_python(venv).stdout and not (venv / "installed").exists()
    assert subprocess.run([venv / "bin/python", "-c", "import pip, tomllib"]).returncode == 0
    (venv / "installed").touch()
    assert old_python(venv).stdout == "" and (venv / "installed").exists()


def test_a_folder_of_other_files_is_left_alone(old_python, tmp_path):
    assert "holds other files" in old_python(tmp_path).stderr and (tmp_path / "old").exists()


def test_the_first_scripts_use_no_syntax_that_an_old_python_lacks():
    for name in ("make_venv.py", "serve.py"):
        assert ast.parse((ROOT / "scripts" / name).read_text(), feature_version=(3, 6)).body


def test_serve_installs_once_and_passes_its_arguments_and_status_on(tmp_path):
    (python := tmp_path / "bin/python").parent.mkdir()
    python.write_text('#!/bin/sh\n[ "$1" = -c ] || echo "$3|$4|$5"\n[ "$4" != serve ] || exit 7\n')
    python.chmod(0o755)

    def serve():
        command = [sys.executable, ROOT / "scripts/serve.py", "my model.gguf"]
        environment = os.environ | {"VENV": str(tmp_path)}
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert ended.returncode == 7 and ended.stdout.endswith("makeway|serve|my model.gguf\n")
        return "install|" in ended.stdout

    assert [serve(), serve()] == [True, False]
    os.utime(tmp_path / "installed", (0, 0))
    assert serve()


def check_wheel(folder, library):
    with zipfile.ZipFile(wheel := folder / "makeway.whl", "w") as archive:
        archive.writestr("makeway.libs/kernels.so" if library else "other", library)
    command = [sys.executable, ROOT / "scripts/check_wheel.py", wheel]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_wheels_check_runs_every_instruction_set(tmp_path):
    checked = check_wheel(tmp_path, kernels._path().read_bytes())
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert all(f"{name}, llama at Q8_0" in checked.stdout for name in kernels.instruction_sets())
    assert "has no kernels" in check_wheel(tmp_path, b"").stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")
def test_the_wheels_check_fails_for_kernels_that_load_and_then_crash(tmp_path):
    """The test turns AVX2's unaligned loads into aligned loads, as MinGW emits for its spills."""
    unaligned, aligned = b"\xc5\xfe\x6f", b"\xc5\xfd\x6f"
    checked = check_wheel(tmp_path, kernels._path().read_bytes().replace(unaligned, aligned))
    assert "ended with status -11" in checked.stderr
