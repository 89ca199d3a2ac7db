"""Let a TOML file give the flags of `serve`. The command line and the environment win over it."""

import os
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import typer

from makeway.errors import RequestError
from makeway.protocol.settings import PATH_SETTINGS, adapters_in, draft_in

_PATHS = {"log_file", "models_dir", *PATH_SETTINGS}


def apply_config(context: typer.Context, path: Path | None) -> Path | None:
    """Make the file's values the defaults of the command's flags. This is a typer callback."""
    if path is None or context.resilient_parsing:
        return None
    flags = {each.name or "": each for each in context.command.params}
    known = flags.keys() - {"config", "models", "only_if_first"}
    defaults: dict[str, Any] = {}
    for key, value in read_config(path).items():
        if (name := key.replace("-", "_")) == "models":
            continue
        if name not in known:
            close = "".join(f" Did you mean {each}?" for each in get_close_matches(name, known, 1))
            raise RequestError(f"{path}: There is no setting {key!r}.{close}")
        if name == "lora":
            value = adapters_in(value, path.parent)
        elif name == "draft":
            value = draft_in(value, path.parent)
        values = value if isinstance(value, list) and flags[name].multiple else [value]
        if any(isinstance(each, list | dict) for each in values):
            raise RequestError(f"{path}: {key} takes a single value.")
        # Typer gets the values as text, so that it checks them as it checks the flags.
        texts = [
            str(path.parent / os.path.expanduser(str(v)) if name in _PATHS else v) for v in values
        ]
        defaults[name] = texts if flags[name].multiple else texts[0]
    context.default_map = defaults
    return path


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise RequestError(f"Can't read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise RequestError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    if not isinstance(config.get("models", {}), dict):
        raise RequestError(f"{path}: Each model is a table, as in [models.NAME].")
    return config
