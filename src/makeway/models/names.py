"""Parse the MODEL that a user names: a path or a repo, with an optional quantization.

A path that exists wins over a repo of the same name.
"""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from makeway.errors import ModelError

STARTER = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_QUANT = "Q8_0"

_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_WITH_QUANT = re.compile(r"(.+):([\w.-]+)")


@dataclass(frozen=True)
class ModelName:
    source: str
    """An absolute path, or a repo on the hub."""
    quant: str | None = None

    @staticmethod
    def parse(text: str | os.PathLike[str]) -> "ModelName":
        source, quant = os.fspath(text), None
        if not _exists(source) and (match := _WITH_QUANT.fullmatch(source)):
            source, quant = match[1], match[2].upper()
        if _exists(source):
            return ModelName(os.path.abspath(os.path.expanduser(source)), quant)
        if _REPO.fullmatch(source) and not source.lower().endswith(".gguf"):
            return ModelName(source, quant)
        raise ModelError(
            f"Model {os.fspath(text)!r} not found: there is no such file or folder. "
            "Give a .gguf file, a folder of safetensors, or org/repo on huggingface.co."
        )

    @property
    def path(self) -> Path | None:
        return Path(self.source) if os.path.isabs(self.source) else None

    @property
    def label(self) -> str:
        """What clients see. It doesn't give away the owner's folders."""
        base = self.path.name.removesuffix(".gguf") if self.path else self.source
        return f"{base}:{self.quant}" if self.quant else base

    def __str__(self) -> str:
        return f"{self.source}:{self.quant}" if self.quant else self.source


def model_or_starter(given: str | os.PathLike[str] | None, *, attached: bool = False) -> ModelName:
    """An `attached` vLLM has its own names, which are no paths or repos. Empty means its first."""
    if attached:
        return ModelName(os.fspath(given or ""))
    chosen = os.environ.get("MAKEWAY_MODEL") or None if given is None else given
    if chosen is not None:
        return ModelName.parse(chosen)
    print(f"No model was named, so this is {STARTER}: a small one, to start with.", file=sys.stderr)
    return ModelName(STARTER)


def _exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))
