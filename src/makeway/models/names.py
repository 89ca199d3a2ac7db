"""Parse the MODEL that a user names: a path or a repo, with an optional quantization.

A path that exists wins over a repo of the same name.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from makeway.errors import ModelError

DEFAULT_QUANT = "Q8_0"
QUANTS = (
    *("F32", "F16", "BF16", "Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q5_1", "Q5_0", "Q4_K_M", "Q4_K_S"),
    *("Q4_1", "Q4_0", "IQ4_NL", "IQ4_XS", "Q3_K_L", "Q3_K_M", "Q3_K_S", "Q2_K"),
)
"""The converter can make these quantizations."""

_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_ADDRESS = re.compile(
    rf"(?:https?://)?(?:www\.)?(?:hf|huggingface)\.co/(?P<repo>{_REPO.pattern})(?::(?P<quant>[\w.-]+))?"
    r"(?:/(?:tree|blob|resolve)/(?P<revision>[^/?#]+))?(?P<rest>[/?#].*)?"
)
_OLLAMA = re.compile(
    r"(?:(?:https?://)?(?:registry\.)?ollama\.\w+/)?(?:library/)?([a-z][\w.-]*)(?::[\w.-]+)?"
)
_WITH_QUANT = re.compile(r"(.+):([\w.-]+)")


@dataclass(frozen=True)
class ModelName:
    source: str
    """An absolute path, or a repo on the hub."""
    quant: str | None = None
    alias: str | None = None
    """The model's name in the library."""

    @staticmethod
    def parse(text: str | os.PathLike[str]) -> "ModelName":
        source = os.fspath(text)
        quant = None
        if not _exists(source) and (match := _WITH_QUANT.fullmatch(source)):
            source = match[1]
            quant = None if match[2] == "latest" else match[2].upper()
        if _exists(source):
            return ModelName(os.path.abspath(os.path.expanduser(source)), quant)
        if named := _from_address(os.fspath(text)):
            return named
        if (ollama := _OLLAMA.fullmatch(os.fspath(text))) and not source.lower().endswith(".gguf"):
            raise ModelError(
                f"Model {os.fspath(text)!r} not found: there is no such file or folder. If that is "
                "Ollama's name for it, use its repo on huggingface.co, as org/repo[:QUANT]. "
                f"See https://huggingface.co/models?library=gguf&search={ollama[1]}"
            )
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
        """Return the name that clients see, which doesn't give away the owner's folders."""
        base = self.path.name.removesuffix(".gguf") if self.path else self.source
        return self.alias or (f"{base}:{self.quant}" if self.quant else base)

    def __str__(self) -> str:
        return self.alias or (f"{self.source}:{self.quant}" if self.quant else self.source)


def _from_address(text: str) -> ModelName | None:
    """Parse Ollama's `hf.co/org/repo:QUANT`, or the address of a page or a file on the hub."""
    found = _ADDRESS.fullmatch(unquote(text.strip()))
    if not found:
        return None
    if found["revision"] not in (None, "main"):
        raise ModelError(f"makeway pulls only a repo's main branch, and not {found['revision']}.")
    file = re.search(r"([^/=]+?)(-\d{5}-of-\d{5})?\.gguf\b", found["rest"] or "")
    quant = found["quant"] or (file and file[1])
    return ModelName(found["repo"], quant.upper() if quant and quant != "latest" else None)


def _exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))
