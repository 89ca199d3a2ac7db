"""Save a terminal's conversation as JSON, in a file that only its user can read, and load it."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from makeway.errors import RequestError
from makeway.home import home, write_private
from makeway.protocol import Json


class SavedChat(BaseModel):
    format: Literal[1] = 1
    model: str | None = None
    system: str | None = None
    settings: Json = {}
    messages: list[Json]


def path_of(name: str) -> Path:
    """Return the file for a name: in makeway's folder, unless the name looks like a path."""
    is_path = name.endswith(".json") or "/" in name or os.sep in name
    return Path(name).expanduser().absolute() if is_path else home() / "chats" / f"{name}.json"


def saved_names() -> list[str]:
    return sorted(path.stem for path in home().glob("chats/*.json"))


def write_chat(path: Path, chat: SavedChat) -> None:
    try:
        (home() / "chats").mkdir(mode=0o700, exist_ok=True)
        write_private(path, chat.model_dump_json(indent=2) + "\n")
    except OSError as error:
        raise RequestError(f"Can't write {path}: {error.strerror}.") from None


def read_chat(path: Path) -> SavedChat:
    try:
        return SavedChat.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise RequestError(f"Can't read {path}: {error.strerror}.") from None
    except (ValidationError, UnicodeDecodeError):
        raise RequestError(f"{path} is not a conversation that /save wrote.") from None
