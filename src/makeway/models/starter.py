"""Choose the model for a user who has named none."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from makeway.errors import ModelError
from makeway.models.names import ModelName

STARTER = "ibm-granite/granite-4.0-350m"
EMBEDDING_STARTER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKING_STARTER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def model_or_starter(
    given: str | os.PathLike[str] | None, *, attached: bool = False, folders: Sequence[Path] = ()
) -> ModelName:
    """Return the model that the user or `MAKEWAY_MODEL` names, or else a model to start with.

    An `attached` vLLM has names that are neither paths nor repos. There, an empty name means vLLM's
    first model.
    """
    if attached:
        return ModelName(os.fspath(given or ""))
    chosen = given
    if chosen is None:
        chosen = os.environ.get("MAKEWAY_MODEL") or None
    from makeway.models import library, store  # Slow to import.

    folders = folders_or_default(folders)
    if chosen is not None:
        text = os.fspath(chosen)
        if os.path.exists(text):
            return ModelName.parse(text)
        if added := library.added().get(text) or library.added().get(text.removesuffix(":latest")):
            return added
        entry = library.find_in_folders(text, folders)
        return ModelName(str(entry.path), alias=entry.name) if entry else ModelName.parse(text)

    if not store.find(STARTER, None) and (smallest := _smallest_chat_model(folders)):
        _say_once(f"No model was named, so this is {smallest}: the smallest of yours.")
        return smallest
    _say_once(f"No model was named, so this is {STARTER}: a small one, to start with.")
    return ModelName(STARTER)


@cache
def _say_once(message: str) -> None:
    """Print a message once in a process, since a program such as a SQL query may run many jobs."""
    print(message, file=sys.stderr)


def folders_or_default(folders: Sequence[Path]) -> Sequence[Path]:
    in_environment = os.environ.get("MAKEWAY_MODELS_DIR", "").split(os.pathsep)
    return folders or [Path(each).absolute() for each in in_environment if each]


def _smallest_chat_model(folders: Sequence[Path]) -> ModelName | None:
    """Find a chat model in the user's folders, which spares the user the starter's download."""
    from makeway.models import gguf_files, library
    from makeway.models.model_file import ModelFile
    from makeway.protocol.settings import EngineSettings

    present = [entry for entry in library.in_folders(folders) if entry.path.is_file()]
    for entry in sorted(present, key=lambda entry: entry.path.stat().st_size):
        with suppress(ModelError, OSError):
            file = ModelFile(entry.name, gguf_files.check(entry.path), EngineSettings())
            if file.footprint.kind == "chat":
                return ModelName(str(entry.path), alias=entry.name)
    return None
