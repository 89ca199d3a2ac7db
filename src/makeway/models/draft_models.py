"""Find the draft model for a chat model: the one that the user named, or a suitable one nearby."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path

from makeway.errors import MakewayError, ModelError
from makeway.models import gguf_files, library
from makeway.models.footprint import Footprint
from makeway.models.header import Header, read_header
from makeway.models.model_file import DraftModel, ModelFile
from makeway.models.resolve import resolve
from makeway.models.starter import folders_or_default, model_or_starter
from makeway.protocol.settings import DRAFT_CONTEXT, MOST_GUESSES

_LARGEST_SHARE, _BEST_SHARE = 1 / 5, 1 / 10
"""These are a draft model's sizes, as shares of the chat model's weights.

A step's time grows with the size of the weights.
"""


def with_draft_model(file: ModelFile, folders: Sequence[Path] = ()) -> ModelFile:
    """Return a copy of `file` with the draft model that its settings ask for, if there is one.

    Only a draft model that the user named is ever downloaded.
    """
    file = copy(file)
    if file.settings.named_draft_model:
        file.draft_model = _named(file, file.settings.named_draft_model, folders)
    elif file.settings.draft == "auto" and file.footprint.kind == "chat":
        file.draft_model = _best_nearby(file, folders)
    return file


def _named(file: ModelFile, text: str, folders: Sequence[Path]) -> DraftModel:
    try:
        name = model_or_starter(text, folders=folders)
    except ModelError:
        raise ModelError(
            f"--draft takes auto, off or a model. {text!r} is no file, library name or org/repo."
        ) from None
    return _checked(name.label, resolve(name), file.name, read_header(file.path))


def _best_nearby(file: ModelFile, folders: Sequence[Path]) -> DraftModel | None:
    weights = file.footprint.weights
    if not weights or not (candidates := _small_models(file.path, weights, folders)):
        return None
    header = read_header(file.path)
    for name, path in candidates:
        # A file's settings may have any type. A neighbour's faults must not stop this model.
        with suppress(MakewayError, TypeError, ValueError, ArithmeticError):
            draft_model = _checked(name, gguf_files.check(path), file.name, header)
            # A split model's other parts count too.
            if draft_model.footprint.weights <= _LARGEST_SHARE * weights:
                return draft_model
    return None


def _checked(name: str, path: Path, chat_name: str, chat: Header) -> DraftModel:
    header = read_header(path)
    if other := header.other_purpose:
        raise ModelError(f"The draft model {name} is {other}.")
    for model_name, kind in ((name, header.kind), (chat_name, chat.kind)):
        if kind != "chat":
            raise ModelError(f"Drafts need two chat models, and {model_name} writes no text.")
    if not header.shares_vocabulary(chat):
        raise ModelError(
            f"{name} can't draft for {chat_name}, because their vocabularies differ. "
            "Name a smaller model of the same family, or use --draft auto."
        )
    footprint = Footprint.of(header)
    if 0 < footprint.trained_ctx < DRAFT_CONTEXT + MOST_GUESSES:
        raise ModelError(
            f"{name} can't draft: its context has only {footprint.trained_ctx} tokens."
        )
    return DraftModel(name, path, footprint)


def _small_models(path: Path, weights: int, folders: Sequence[Path]) -> list[tuple[str, Path]]:
    """Return names and files, with the size that drafts best first."""
    rated = []
    for name, file in _models_nearby(path, folders):
        with suppress(OSError):
            if 0 < (share := file.stat().st_size / weights) <= _LARGEST_SHARE:
                rated.append((abs(math.log(share / _BEST_SHARE)), name, file))
    return [(name, file) for _, name, file in sorted(rated, key=lambda each: each[0])]


def _models_nearby(path: Path, folders: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    """Yield the library's models, then the chat model's neighbours. Skip unreadable lists."""
    with suppress(MakewayError):
        yield from ((each.name, each.path) for each in library.entries(folders_or_default(folders)))
    with suppress(OSError):
        beside = [file for file in sorted(path.parent.iterdir()) if gguf_files.is_model(file.name)]
        yield from ((gguf_files.stem(file.name), file) for file in beside)
