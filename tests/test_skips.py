import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("source", "passes"),
    [
        ("def test(): pytest.skip('no data')", False),
        ("@pytest.mark.skip(reason='no data')\ndef test(): pass", False),
        ("pytest.importorskip('no_such_module')", False),
        ("def test(): pytest.skip('needs an x86-64 CPU')", True),
    ],
)
def test_only_listed_skips_pass_in_ci(source, passes, tmp_path):
    (tmp_path / "test_it.py").write_text(f"import pytest\ndef test_other(): pass\n{source}\n")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--strict-skips",
        "-pxdist.plugin",
        "-ptests.conftest",
    ]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    environment.pop("PYTEST_XDIST_WORKER", None)
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode == 0, "Not in ALLOWED_SKIPS" in done.stdout) == (passes, not passes)
