"""Choose the model for a user who has named none. One that they have used so far stays theirs."""

import os
import sys

from makeway.models.names import ModelName

STARTER = "ibm-granite/granite-4.0-350m"
EMBEDDING_STARTER = "sentence-transformers/all-MiniLM-L6-v2"
FORMER_STARTER = "HuggingFaceTB/SmolLM2-360M-Instruct"


def model_or_starter(given: str | os.PathLike[str] | None, *, attached: bool = False) -> ModelName:
    """An `attached` vLLM has its own names, which are no paths or repos. Empty means its first."""
    if attached:
        return ModelName(os.fspath(given or ""))
    chosen = os.environ.get("MAKEWAY_MODEL") or None if given is None else given
    if chosen is not None:
        return ModelName.parse(chosen)
    from makeway.models import store  # Slow to import.

    pulled = filter(None, (store.find(name, None) for name in (STARTER, FORMER_STARTER)))
    first = min(pulled, key=lambda record: record.path.stat().st_mtime, default=None)
    name = first.source if first else STARTER
    print(f"No model was named, so this is {name}: a small one, to start with.", file=sys.stderr)
    return ModelName(name)
