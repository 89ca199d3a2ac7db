"""Write the files that follow from the commands and the settings. With --check, only compare."""

import json
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from typing import get_args

from makeway.protocol.settings import EngineSettings, KVType

ROOT = Path(__file__).parents[1]

_KEYWORDS = '''"""The engines' keywords, for type checkers. `make generate` writes this file."""

import os
from collections.abc import Sequence
from typing import Literal, TypedDict


class Settings(TypedDict, total=False):
'''
_ACCEPTED_FOR = {"Path": "str | os.PathLike[str]", "tuple[str, ...]": "Sequence[str]"}
_ACCEPTED_FOR["KVType"] = f"Literal{json.dumps(get_args(KVType))}"


def keywords() -> str:
    text = "".join(f"    {each.name}: {each.type}\n" for each in fields(EngineSettings))
    for stored, accepted in _ACCEPTED_FOR.items():
        text = text.replace(stored, accepted)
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
