"""List the models on this machine by name: those that were added, pulled, or lie in a folder.

A name is only ever looked up in this list, so no name can make a download or open a path.
"""

import json
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from makeway.errors import ModelError, RequestError
from makeway.home import home, write_private
from makeway.machine.waiting import locked
from makeway.models import gguf_files, store
from makeway.models.names import ModelName
from makeway.protocol.settings import MODEL_NAME

_DEEPEST = 5
_LAYER = "application/vnd.ollama.image."
_OLLAMA_HOST = "registry.ollama.ai"

log = logging.getLogger("makeway.server")


@dataclass(frozen=True)
class Entry:
    name: str
    path: Path
    aliases: tuple[str, ...] = ()
    system: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """The parameters of one of Ollama's models."""
    projector: Path | None = None


def entries(folders: Iterable[Path] = ()) -> list[Entry]:
    """Return all models. If several have the same name, only the first is returned."""
    found = [*_added(), *_pulled(), *in_folders(folders)]
    first: dict[str, Entry] = {}
    for entry in found:
        first.setdefault(entry.name, entry)
    return list(first.values())


def version() -> list[tuple[int, int]]:
    """Return a value that changes whenever a name is added or a model is pulled."""
    folder, found = home(), []
    for path in [folder / "names.json", *folder.glob("models/*")]:
        with suppress(OSError):
            status = path.stat()
            found.append((status.st_ino, status.st_mtime_ns))
    return found


def spellings(name: str) -> list[str]:
    """Return the forms of a name, since Ollama's clients add `:latest` or leave it out."""
    return [name, name.removesuffix(":latest"), f"{name}:latest"]


def find(name: str, folders: Iterable[Path] = ()) -> Entry | None:
    return _find(name, entries(folders))


def find_in_folders(name: str, folders: Iterable[Path]) -> Entry | None:
    return _find(name, in_folders(folders))


def in_folders(folders: Iterable[Path]) -> list[Entry]:
    return [entry for folder in folders for entry in _in_folder(folder)]


def _find(name: str, among: list[Entry]) -> Entry | None:
    known = {
        spelling: entry for entry in reversed(among) for spelling in (*entry.aliases, entry.name)
    }
    return next((known[spelling] for spelling in spellings(name) if spelling in known), None)


def added() -> dict[str, ModelName]:
    path = home() / "names.json"
    try:
        names = json.loads(path.read_bytes())["names"] if path.exists() else {}
        return {name: ModelName(source, quant, name) for name, (source, quant) in names.items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ModelError(f"{path} is damaged. Delete it, and add its names again.") from None


def check_name(name: str) -> None:
    if not re.fullmatch(MODEL_NAME, name):
        raise RequestError(f"A name has letters, digits and . : / - _, unlike {name!r}.")


def set_name(name: str, model: ModelName | None) -> None:
    """Give a model a name in the library, or remove the name if `model` is `None`."""
    with locked(home() / "names.lock", "changing the library's names"):
        names = {key: each for key, each in (added() | {name: model}).items() if each}
        stored = {key: [each.source, each.quant] for key, each in names.items()}
        write_private(home() / "names.json", json.dumps({"format": 1, "names": stored}, indent=2))


def _added() -> Iterator[Entry]:
    for name, model in added().items():
        if record := store.find(model.source, model.quant):
            yield Entry(name, record.path)
        elif model.path and model.path.is_file():
            yield Entry(name, model.path)


def _pulled() -> Iterator[Entry]:
    for record in store.records():
        whole, short = ModelName(record.source, record.quant).label, ModelName(record.source).label
        yield Entry(short, record.path, (whole,)) if record.default else Entry(whole, record.path)


def _in_folder(folder: Path) -> Iterator[Entry]:
    for root in (folder, folder / "models"):
        if (root / "manifests").is_dir() and (root / "blobs").is_dir():
            yield from filter(None, (_of_ollama(root, each) for each in _files(root / "manifests")))
            return
    paths = [path for path in _files(folder) if gguf_files.is_model(path.name)]
    stems = Counter(gguf_files.stem(path.name) for path in paths)
    for path in paths:
        stem = gguf_files.stem(path.name)
        whole = (path.parent.relative_to(folder) / stem).as_posix()
        yield Entry(stem, path, (whole,)) if stems[stem] == 1 else Entry(whole, path)


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_deep = len(Path(parent).relative_to(folder).parts) >= _DEEPEST
        folders[:] = sorted(name for name in folders if not (is_deep or name.startswith(".")))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _of_ollama(root: Path, manifest: Path) -> Entry | None:
    """Read one of Ollama's manifests. Its path gives the host, namespace, model and tag."""
    *parts, tag = manifest.relative_to(root / "manifests").parts
    name = "/".join(parts).removeprefix(f"{_OLLAMA_HOST}/").removeprefix("library/") + f":{tag}"
    try:
        blobs = {
            layer["mediaType"].removeprefix(_LAYER): root
            / "blobs"
            / re.sub(r"\W", "-", layer["digest"])
            for layer in json.loads(manifest.read_bytes())["layers"]
        }
        system = blobs["system"].read_text(encoding="utf-8") if "system" in blobs else None
        options = dict(json.loads(blobs["params"].read_bytes())) if "params" in blobs else {}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        _skip(name, "its manifest is damaged")
        return None
    if "model" not in blobs or "adapter" in blobs:
        _skip(name, "it needs a LoRA adapter" if "adapter" in blobs else "it has no GGUF file")
        return None
    return Entry(name, blobs["model"], (), system, options, blobs.get("projector"))


@cache
def _skip(name: str, why: str) -> None:
    """Log, only once, that one of Ollama's models is left out."""
    log.warning("Ollama's %r is left out: %s.", name, why)
