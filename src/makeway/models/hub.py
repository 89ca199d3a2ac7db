"""List, download and delete the files of a Hugging Face repo, through the standard cache."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx2
from huggingface_hub import HfApi, get_session, hf_hub_download, hf_hub_url, scan_cache_dir
from huggingface_hub.errors import (
    CacheNotFound,
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
)
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from makeway.errors import ModelError
from makeway.models.header import Header, header_in

_LISTING_TIMEOUT = 30
_SUGGESTIONS = 3
_OPENING_SIZES = 2**19, 2**24, 2**26
"""A header with a vocabulary takes up to some 20 MB. The other parts of a split model have none."""
_UNREACHABLE = (httpx2.TransportError, OfflineModeIsEnabled, LocalEntryNotFoundError)


@dataclass(frozen=True)
class Repo:
    name: str
    revision: str
    files: dict[str, int]
    """The size of each file by its name, or 0 where the size is not known."""
    cached_in: Path | None = None
    """The cached snapshot that stands in for the repo, if the hub can't be reached."""

    def download(self, files: list[str]) -> Path:
        """Download files, and return the folder that holds them."""
        if self.cached_in:
            return self.cached_in
        with _explained(self.name):
            paths = [hf_hub_download(self.name, file, revision=self.revision) for file in files]
        return Path(paths[0]).absolute().parents[files[0].count("/")]

    def header(self, parts: list[str]) -> Header | None:
        """Read a GGUF model's header without downloading it. Return `None` if that fails."""
        whole = Header({}, {})
        for part in parts:
            if not (header := self._header_of_part(part)):
                return None
            whole = Header(header.metadata | whole.metadata, whole.tensors | header.tensors)
        return whole

    def _header_of_part(self, file: str) -> Header | None:
        with suppress(OSError, httpx2.HTTPError, *_UNREACHABLE):
            for size in _OPENING_SIZES:
                opening = self._opening(file, size)
                header = header_in(opening, self.files.get(file, 0))
                if header or len(opening) < size:
                    return header
        return None

    def _opening(self, file: str, size: int) -> bytes:
        if self.cached_in:
            with (self.cached_in / file).open("rb") as cached:
                return cached.read(size)
        url = hf_hub_url(self.name, file, revision=self.revision)
        headers = build_hf_headers() | {"Range": f"bytes=0-{size - 1}"}
        with get_session().stream(
            "GET", url, headers=headers, follow_redirects=True, timeout=_LISTING_TIMEOUT
        ) as reply:
            # A mirror may ignore the range, and send the whole file.
            return next(reply.raise_for_status().iter_bytes(size), b"")


def look_up(name: str) -> Repo:
    with _explained(name):
        try:
            info = HfApi().model_info(name, timeout=_LISTING_TIMEOUT, files_metadata=True)
        except _UNREACHABLE:
            if cached := _cached(name):
                return cached
            raise
    return Repo(name, info.sha or "main", {f.rfilename: f.size or 0 for f in info.siblings or ()})


def gguf_repos_of(name: str) -> list[str]:
    """Return the most downloaded GGUF repos of a model, or none if the search fails."""
    search = partial(HfApi().list_models, sort="downloads", limit=_SUGGESTIONS)
    with suppress(HfHubHTTPError, *_UNREACHABLE):
        found = list(search(filter=["gguf", f"base_model:quantized:{name}"]))
        return [repo.id for repo in found or search(filter="gguf", search=Path(name).name)]
    return []


def delete(folder: Path, paths: Iterable[Path]) -> int:
    """Delete files within a repo's folder in the cache, and return the bytes that this frees.

    The hub's library keeps the content that another name, revision or repo still links to.
    """
    cache = scan_cache_dir(folder.parent)
    repo = next((each for each in cache.repos if each.repo_path.name == folder.name), None)
    if repo is None:
        raise ModelError(
            f"The hub's cache is damaged in {folder}, so nothing was deleted. `hf cache ls "
            "--show-warnings` says how. Mend that, or delete the folder with all its models."
        )
    doomed = {repo.repo_path / path.relative_to(folder) for path in paths}
    files = (file for revision in repo.revisions for file in revision.files)
    deletion = cache.delete_files(*(file for file in files if file.file_path in doomed))
    deletion.execute()
    return deletion.expected_freed_size


def _cached(name: str) -> Repo | None:
    try:
        repos = [repo for repo in scan_cache_dir().repos if repo.repo_id == name]
    except CacheNotFound:
        return None
    revisions = [revision for repo in repos for revision in repo.revisions if revision.files]
    if not revisions:
        return None
    newest = max(revisions, key=lambda revision: revision.last_modified)
    files = {
        file.file_path.relative_to(newest.snapshot_path).as_posix(): file.size_on_disk
        for file in newest.files
    }
    return Repo(name, newest.commit_hash, files, newest.snapshot_path)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Replace the errors of the hub's library with a `ModelError` that says what to do."""
    try:
        yield
    except GatedRepoError:
        raise ModelError(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name}, "
            "then set HF_TOKEN to an access token of that account."
        ) from None
    except (RepositoryNotFoundError, HFValidationError):
        raise ModelError(
            f"Model {name!r} not found: it is neither a local path nor a repo on the hub. "
            "Check the spelling; for a private repo, set HF_TOKEN."
        ) from None
    except _UNREACHABLE as error:
        raise ModelError(
            f"{name} isn't downloaded, and the hub can't be reached: {error}"
        ) from None
    except HfHubHTTPError as error:
        raise ModelError(
            f"The hub refused {name} with status {error.response.status_code}. "
            "Check the name; for a gated or private repo, set HF_TOKEN."
        ) from None
