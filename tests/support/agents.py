"""Locate Codex and Claude Code. As a program, install them from npm and fetch the starter model."""

import subprocess

from platformdirs import user_cache_path

from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from makeway.models.starter import STARTER

PACKAGES = ["@openai/codex@0.177.3", "@anthropic-ai/claude-code@2.1.358"]
FOLDER = user_cache_path("makeway-dev") / "agents"
BIN = FOLDER / "node_modules" / ".bin"

if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        ["npm", "install", "--no-audit", "--no-fund", "--prefix", FOLDER, *PACKAGES], check=True
    )
    resolve(ModelName(STARTER))
