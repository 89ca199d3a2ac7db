"""Identify the weights that a vLLM has loaded, without reading them.

Weights that can't be identified get a digest that never comes again, so that no job takes other
weights' answers for theirs.
"""

import hashlib
import os
import re
import secrets
from contextlib import suppress
from pathlib import Path

_MODEL_FILES = re.compile(r".*\.(safetensors|bin|pth?|gguf|json|jinja|model|tiktoken|txt|py)")
_MODULE_FOLDERS = "[0-9]*_*/*"
"""An embedding model keeps its pooling and its last layers in folders such as `1_Pooling`."""
_COMMIT = re.compile("[0-9a-f]{40}")
_OTHER_SOURCES = ("--tokenizer", "--hf-config-path")
_UNSEEN_SOURCES = ("--config", "--model-weights")


def weights_digest(identity: object) -> str:
    """Return a digest of `identity`, or else of the name that the user gave the weights.

    With neither, the digest is random.
    """
    identity = identity or named_by_user()
    if not identity:
        return secrets.token_hex(8)
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]


def named_by_user() -> str | None:
    return os.environ.get("MAKEWAY_VLLM_WEIGHTS") or None


class LaunchedWeights:
    """The files that are loaded by a vLLM that makeway starts."""

    def __init__(self, source: str, flags: dict[str, str], latest_commit: str | None) -> None:
        """`latest_commit` is what the hub said of the repo's main branch."""
        self._source, self._flags, self._latest_commit = source, flags, latest_commit
        self._stamps: object = None

    def note_start(self) -> None:
        self._stamps = self._local_stamps()

    def identity(self) -> object:
        """Return a value that identifies the weights, or an empty value if they are unknown.

        Call this once vLLM is ready. Files that changed while vLLM loaded them identify nothing.
        """
        flags = self._flags
        if flags.keys() & _UNSEEN_SOURCES or self._stamps != self._local_stamps():
            return None
        known = _stamps_in(Path(self._source)) if os.path.isabs(self._source) else self._commits()
        return known and [known, self._stamps, flags.get("--load-format")]

    def _local_stamps(self) -> object:
        sources = [self._source, *filter(None, map(self._flags.get, _OTHER_SOURCES))]
        return [_stamps_in(Path(source)) for source in sources]

    def _commits(self) -> list[str]:
        """Return the commits that vLLM may have loaded.

        The hub's cache notes which commit a branch or a tag stood for when vLLM asked.
        """
        from huggingface_hub import constants  # Slow to import.

        if os.environ.get("VLLM_USE_MODELSCOPE", "").lower() in ("1", "true"):
            return []
        revision = self._flags.get("--revision", "main")
        if _COMMIT.fullmatch(revision):
            return [revision]
        commits = {self._latest_commit} if revision == "main" else set()
        repo = f"models--{self._source.replace('/', '--')}"
        for cache in filter(None, [constants.HF_HUB_CACHE, self._flags.get("--download-dir")]):
            with suppress(OSError):
                commits.add(Path(cache, repo, "refs", revision).read_text().strip())
        return sorted(commit for commit in commits if commit and _COMMIT.fullmatch(commit))


def _stamps_in(path: Path) -> list[tuple[str, int, int, int]]:
    """Return the name, size and times of each of the model's files.

    A copy can keep a file's size and modification time, but not its change time.
    """
    with suppress(OSError):
        files = [path] if path.is_file() else [*path.iterdir(), *path.glob(_MODULE_FOLDERS)]
        stats = [(file.name, file.stat()) for file in files if _MODEL_FILES.fullmatch(file.name)]
        return sorted((name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats)
    return []
