"""The package works outside the checkout, with only the dependencies that it declares."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from makeway.llama import kernels

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_answers(source, tmp_path, tiny_model):
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, ROOT], check=True)
        (target,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "venv", with_pip=True)
    scripts = tmp_path / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
    subprocess.run([scripts / "python", "-m", "pip", "install", target], check=True)

    def run(*arguments):
        command = [scripts / "makeway", *arguments]
        return subprocess.run(command, cwd=tmp_path, input="", text=True, capture_output=True)

    try:
        assert json.loads(run("fit", tiny_model, "--json").stdout)["kernels"] == kernels.best()
        assert "tokens/s" in run("run", "Hi", "-m", tiny_model, "--max-tokens", "3").stderr
        assert run("pull", "HuggingFaceTB/SmolLM2-135M-Instruct").returncode == 0
    finally:
        run("stop")
