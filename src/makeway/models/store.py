"""Keep the records of the models that were pulled, in `MAKEWAY_HOME/models`.

Each source has a folder, with a JSON record for each quantization. The record is written last, so a
model exists whole or not at all.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

from makeway.errors import ModelError
from makeway.home import home, write_private
from makeway.models.gguf_files import files_within, part_paths, projectors, snapshot_of

FORMAT = 1


@dataclass(frozen=True)
class Record:
    source: str
    quant: str
    revision: str
    """The hub's commit, or a fingerprint of the folder."""
    file: str
    """A name within the source's folder if makeway converted it, else a path in the hub's cache."""
    default: bool = False
    """Whether the source's name alone means this quantization."""

    @property
    def converted(self) -> bool:
        return not Path(self.file).is_absolute()

    @property
    def path(self) -> Path:
        return folder(self.source) / self.file

    @property
    def size(self) -> int:
        return sum(part.stat().st_size for part in part_paths(self.path))


def folder(source: str) -> Path:
    readable = re.sub(r"[^\w.-]", "-", Path(source).name)[:64]
    digest = hashlib.sha256(source.encode(errors="replace")).hexdigest()[:10]
    return home() / "models" / f"{readable}-{digest}"


def records(source: str | None = None) -> list[Record]:
    paths = folder(source).glob("*.json") if source else (home() / "models").glob("*/*.json")
    found = filter(None, map(_read, sorted(paths)))
    return [record for record in found if all(part.exists() for part in part_paths(record.path))]


def find(source: str, quant: str | None) -> Record | None:
    return next(
        (
            record
            for record in records(source)
            if (record.quant == quant if quant else record.default)
        ),
        None,
    )


def add(record: Record) -> Record:
    before = find(record.source, None) if record.default else None
    if before and before.quant != record.quant:  # A source has one default.
        add(replace(before, default=False))
    write_private(_record_path(record), json.dumps({"format": FORMAT, **asdict(record)}, indent=2))
    return record


def remove(record: Record) -> int:
    """Delete a model with the files that no other model needs, and return the bytes freed."""
    freed = _delete_converted(record) if record.converted else _delete_downloaded(record)
    _record_path(record).unlink()
    return freed


def _delete_converted(record: Record) -> int:
    projector = record.path.with_name(f"mmproj-{record.file}")
    paths = [path for path in (*part_paths(record.path), projector) if path.exists()]
    freed = sum(path.stat().st_size for path in paths)
    for path in paths:
        path.unlink()
    return freed


def _delete_downloaded(record: Record) -> int:
    from makeway.models import hub  # The hub's library is slow to import.

    if not (pulled_snapshot := snapshot_of(record.path)):
        return 0
    others = [other.path for other in records() if other != record]
    paths: list[Path] = []
    for snapshot in pulled_snapshot.parent.glob("*/"):  # Earlier pulls link to the same content.
        if (model := snapshot / record.path.relative_to(pulled_snapshot)) not in others:
            paths += part_paths(model)
        if snapshot not in map(snapshot_of, others):  # Other quantizations need the projectors.
            paths += [snapshot / name for name in projectors(files_within(snapshot), "")]
    return hub.delete(pulled_snapshot.parents[1], paths)


@contextmanager
def locked(source: str, on_wait: Callable[[], None]) -> Iterator[Path]:
    """Keep other processes away from a source, and give an empty folder to work in."""
    workspace = folder(source) / "partial"
    workspace.parent.parent.mkdir(exist_ok=True)
    lock = FileLock(f"{workspace.parent}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        shutil.rmtree(workspace, ignore_errors=True)  # A pull that was killed leaves files here.
        workspace.mkdir(parents=True, exist_ok=True)
        yield workspace
    finally:
        shutil.rmtree(workspace, ignore_errors=True)
        lock.release()


def _record_path(record: Record) -> Path:
    return folder(record.source) / f"{quote(record.quant, safe='')}.json"


def _read(path: Path) -> Record | None:
    try:
        fields = json.loads(path.read_text(encoding="utf-8"))
        if fields.pop("format") > FORMAT:
            raise ModelError(f"{path} was written by a newer makeway. Upgrade to use it.")
        return Record(**fields)
    except (OSError, ValueError, TypeError, KeyError):
        return None  # The next pull replaces a damaged record.
