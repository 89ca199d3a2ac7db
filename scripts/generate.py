"""Generate the command reference and the Python API's keyword types.

With --check, write nothing, and fail if either file is out of date.
"""

import json
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from typing import get_args

from makeway.jobs.options import (
    BatchOptions,
    EmbedOptions,
    ExtractOptions,
    MatchOptions,
    ThemesOptions,
)
from makeway.protocol.settings import EngineSettings, KVType

ROOT = Path(__file__).parents[1]

_KEYWORDS = '''"""Keywords, for type checkers. `make generate` writes this file."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from pydantic import BaseModel

from makeway.protocol import ReasoningEffort


class Settings(TypedDict, total=False):
'''
_ACCEPTED_FOR = {"Path": "str | os.PathLike[str]", "tuple[str, ...]": "Sequence[str]"}
_ACCEPTED_FOR["KVType"] = f"Literal{json.dumps(get_args(KVType))}"
_ACCEPTED_FOR["draft: str"] = "draft: str | os.PathLike[str]"
_ACCEPTED_IN_JOBS = {
    "schema": "dict[str, Any] | type[BaseModel] | str | os.PathLike[str] | None",
    "choices": "Any",
    "examples": "Any",
    "method": 'Literal["auto", "model", "classifier"]',
    "embedder": "str | os.PathLike[str] | None",
    "reasoning_effort": "ReasoningEffort | None",
    "where": "str | Sequence[str] | Mapping[str, Any] | None",
    "truth": "str | Sequence[str] | Mapping[str, str] | None",
}
_POSITIONAL = {
    BatchOptions: "prompt",
    ExtractOptions: "schema",
    EmbedOptions: None,
    MatchOptions: "on",
    ThemesOptions: "column",
}
"""Each job's function takes this option as a named parameter, so its keywords leave it out."""


def keywords() -> str:
    text = "".join(f"    {field.name}: {field.type}\n" for field in fields(EngineSettings))
    for stored, accepted in _ACCEPTED_FOR.items():
        text = text.replace(stored, accepted)
    for options, positional in _POSITIONAL.items():
        text += f"\n\nclass {options.kind.title()}Keywords(TypedDict, total=False):\n"
        for field in fields(options):
            if "help" in field.metadata and field.name != positional:
                declared = field.type.__name__ if isinstance(field.type, type) else field.type
                text += f"    {field.name}: {_ACCEPTED_IN_JOBS.get(field.name, declared)}\n"
    return _KEYWORDS + text.replace("'", '"')


def reference() -> str:
    command = [sys.executable, "-m", "typer", "makeway.cli.main", "utils", "docs"]
    text = subprocess.check_output([*command, "--name", "makeway"], encoding="utf-8")
    return f"<!-- `make generate` writes this page from the commands. -->\n\n{text.strip()}\n"


def main() -> None:
    files = {"docs/command-reference.md": reference(), "src/makeway/api/keywords.py": keywords()}
    for name, text in files.items():
        if "--check" not in sys.argv:
            (ROOT / name).write_text(text, encoding="utf-8")
        elif (ROOT / name).read_text(encoding="utf-8") != text:
            sys.exit(f"{name} is out of date. Run `make generate`.")


if __name__ == "__main__":
    main()
