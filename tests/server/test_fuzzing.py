"""Fuzz the server with requests that Schemathesis generates from the server's OpenAPI schema."""

import os
import subprocess
import sys

import pytest

from tests.support.processes import serving


@pytest.mark.slow
def test_no_request_gets_a_server_error(home, tiny_model, tmp_path):
    examples = os.environ.get("FUZZ_EXAMPLES", "10")
    with serving(home, tiny_model, "--timeout", 0.2) as server:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += ["--checks", "not_a_server_error", "--seed", "1", "--max-examples", examples]
        command += ["--phases", "fuzzing", "--suppress-health-check", "all", "--no-color"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=3000)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "POST /generate status=200" in (home / "serve.log").read_text()
