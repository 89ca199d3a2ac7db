"""Choose the model for a user who has named none. One that they have used so far stays theirs."""

import os
import sys
from pathlib import Path

from makeway.models.names import ModelName

STARTER = "ibm-granite/granite-4.0-350m"
EMBEDDING_STARTER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKING_STARTER = "cross-encoder/ms-marco-MiniLM-L6-v2"
FORMER_STARTER = "HuggingFaceTB/SmolLM2-360M-Instruct"


def model_or_starter(given: str | os.PathLike[str] | None, *, attached: bool = False) -> ModelName:
    """An `attached` vLLM has its own names, which are no paths or repos. Empty means its first."""
    if attached:
        return ModelName(os.fspath(given or ""))
    chosen = os.environ.get("MAKEWAY_MODEL") or None if given is None else given
    from makeway.models import library, store  # Slow to import.

    if chosen is not None:
        text = os.fspath(chosen)
        if os.path.exists(text):
            return ModelName.parse(text)
        if added := library.added().get(text) or library.added().get(text.removesuffix(":latest")):
            return added
        folders = os.environ.get("MAKEWAY_MODELS_DIR", "").split(os.pathsep)
        entry = library.find_in_folders(text, map(Path, filter(None, folders)))
        return (
            ModelName(str(entry.path.absolute()), alias=entry.name)
            if entry
            else ModelName.parse(text)
        )

    pulled = filter(None, (store.find(name, None) for name in (STARTER, FORMER_STARTER)))
    first = min(pulled, key=lambda record: record.path.stat().st_mtime, default=None)
    name = first.source if first else STARTER
    print(f"No model was named, so this is {name}: a small one, to start with.", file=sys.stderr)
    return ModelName(name)
