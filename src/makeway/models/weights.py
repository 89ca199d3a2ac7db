"""Tell models apart by all of their content.

A fingerprint only samples a file, so that it is instant. Jobs and the disk cache must never take
one model for another, so they add a digest of every byte. That digest is computed in the
background, once for each version of a file, and is remembered in `MAKEWAY_HOME/digests`.
"""

import hashlib
import os
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from makeway.errors import ModelChangedError, ModelError
from makeway.home import home, write_private
from makeway.protocol.backend import FileVersion, ModelInfo

_NICENESS = 10


def version_of(path: Path) -> FileVersion:
    """Identify a file's version, also by its change time, which can't be set back."""
    status = path.stat()
    return FileVersion(
        str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    )


def was_replaced(model: ModelInfo) -> bool:
    """Say whether any of the model's files was replaced.

    A file that was only deleted doesn't count, since its readers still have all of it.
    """
    with suppress(OSError):
        versions = [*model.files, *model.projector_files, *dict(model.adapter_files).values()]
        return any(version_of(Path(each.path)) != each for each in versions)
    return False


def exact_model(model: ModelInfo) -> ModelInfo:
    """Return the model with fingerprints that cover its whole files. This may block for long."""

    def exact(fingerprint: str, files: tuple[FileVersion, ...], known: str | None) -> str:
        digest = digest_of(files).result() if files else known
        return f"{fingerprint}-{digest}" if digest else fingerprint

    projector = model.projector and exact(model.projector, model.projector_files, None)
    fingerprint = exact(model.fingerprint, model.files, model.weights)
    return replace(model, fingerprint=fingerprint, projector=projector)


def is_known(model: ModelInfo) -> bool:
    """Say whether `exact_model` would return at once, and start any digest that is missing."""
    digests = [digest_of(files) for files in (model.files, model.projector_files) if files]
    return all(digest.done() for digest in digests)


def sampled(fingerprint: str) -> str:
    """Return an exact fingerprint without the digest that `exact_model` added."""
    return fingerprint.partition("-")[0]


@cache
def digest_of(files: tuple[FileVersion, ...]) -> Future[str]:
    result: Future[str] = Future()

    def work() -> None:
        if sys.platform == "linux":  # Only there does a thread have a priority of its own.
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _NICENESS)
        try:
            result.set_result(
                hashlib.sha256(" ".join(map(_digest, files)).encode()).hexdigest()[:32]
            )
        except Exception as error:
            digest_of.cache_clear()  # The next caller tries again.
            result.set_exception(error)

    threading.Thread(target=work, name="makeway-digest", daemon=True).start()
    return result


def _digest(version: FileVersion) -> str:
    path = Path(version.path)
    record = home() / "digests" / hashlib.sha256(ascii(version).encode()).hexdigest()[:32]
    with suppress(OSError):
        return record.read_text()
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if version_of(path) != version:
            raise ModelChangedError(f"{path.name} was replaced, and must be loaded again.")
    except OSError as error:
        raise ModelError(f"Can't read {path.name}: {error.strerror}.") from None
    with suppress(OSError):  # On a full disk, the file is only read again next time.
        record.parent.mkdir(exist_ok=True)
        write_private(record, digest)
    return digest
