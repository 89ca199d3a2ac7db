"""Find, download or convert the GGUF file that a model's name stands for.

A model that was pulled is used without asking the hub again.
"""

import hashlib
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from makeway.errors import USE_ADAPTER, ModelError, NotConvertible
from makeway.machine import find_gpu, total_memory
from makeway.models import gguf_files, store
from makeway.models.chat_template import CONFIG_FILE, JINJA_FILE, JSON_FILE
from makeway.models.footprint import Footprint
from makeway.models.header import Header, read_header
from makeway.models.names import DEFAULT_QUANT, QUANTS, ModelName
from makeway.models.quant_choice import best_quant
from makeway.models.store import Record

_SETTINGS_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    CONFIG_FILE,
    "special_tokens_map.json",
    JINJA_FILE,
    JSON_FILE,
    "model.safetensors.index.json",
    "modules.json",
    "preprocessor_config.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
)


def resolve(name: ModelName, *, refresh: bool = False) -> Path:
    """Return the model's GGUF file, after downloading or converting the model if necessary.

    The hub is asked only about a model that was never pulled, or if `refresh` is set.
    """
    try:
        if name.path is None:
            pulled = None if refresh else store.find(name.source, name.quant)
            return gguf_files.check((pulled or _pull(name)).path)
        if name.path.is_dir():
            return gguf_files.check(_from_folder(name.path, name.quant))
    except OSError as error:
        raise ModelError(f"Can't fetch or convert {name}: {error}") from None
    if name.quant:
        raise ModelError(f"{name.path} is a file and is used as it is. Leave out :{name.quant}.")
    return gguf_files.check(name.path)


def _from_folder(folder: Path, quant: str | None) -> Path:
    files = sorted(file for file in folder.iterdir() if file.is_file())
    weights = [file for file in files if file.suffix == ".safetensors"]
    if not weights:
        if not any(file.suffix.lower() == ".gguf" for file in files):
            raise ModelError(f"{folder} holds neither safetensors nor a GGUF file.")
        sizes = {file.name: file.stat().st_size for file in files}
        chosen = _choose(sizes, quant, str(folder), partial(_header_in_folder, folder))[1]
        if (count := len(gguf_files.families(sizes))) > 1:
            print(f"{folder} holds {count} models, and stands for {chosen}.", file=sys.stderr)
        return folder / chosen
    inputs = weights + [folder / name for name in _SETTINGS_FILES if (folder / name).is_file()]
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in inputs]
    fingerprint = hashlib.sha256(ascii(stamps).encode()).hexdigest()
    return _converted(str(folder), quant or DEFAULT_QUANT, fingerprint, folder).path


def _pull(name: ModelName) -> Record:
    from makeway.models import hub  # This is slow to import, and only a download needs it.

    repo = hub.look_up(name.source)
    weights = [file for file in repo.files if _is_weights(file)]
    has_gguf = any(file.lower().endswith(".gguf") for file in repo.files)
    can_be_made = weights and (name.quant or DEFAULT_QUANT) in QUANTS
    is_offered = gguf_files.candidates(repo.files, name.quant or DEFAULT_QUANT)
    if has_gguf and (is_offered or not can_be_made):
        quant, file = _choose(repo.files, name.quant, repo.name, repo.header)
        projector = gguf_files.projectors_for(repo.files, file)[:1]
        path = repo.download(gguf_files.parts_of(file) + projector) / file
        return _downloaded(Record(repo.name, quant, repo.revision, str(path), not name.quant))
    if "adapter_config.json" in repo.files and not weights:
        raise ModelError(f"{repo.name} is a LoRA adapter. {USE_ADAPTER}")
    if not weights:
        raise ModelError(f"{repo.name} holds neither safetensors nor a GGUF file.")
    quant = name.quant or DEFAULT_QUANT
    if current := _current(repo.name, quant, repo.revision):
        return current

    from makeway.models.convert import check_convertible

    # Find out whether the model can be converted before gigabytes are downloaded.
    settings = [file for file in _SETTINGS_FILES if file in repo.files]
    try:
        check_convertible(repo.download(settings or weights), repo.name, quant)
    except NotConvertible as error:
        raise NotConvertible(repo.name, error.why, hub.gguf_repos_of(repo.name)) from None
    return _converted(repo.name, quant, repo.revision, repo.download(weights))


def _choose(
    sizes: Mapping[str, int],
    wanted: str | None,
    where: str,
    header_of: Callable[[list[str]], Header | None],
) -> tuple[str, str]:
    """Return a quantization and its first file. `header_of` reads the header of a model's parts."""
    if not (files := gguf_files.candidates(sizes, wanted)):
        raise gguf_files.no_such_model(sizes, wanted, where)
    parts = {quant: gguf_files.parts_of(file) for quant, file in files.items()}
    weights = {quant: sum(sizes.get(part, 0) for part in parts[quant]) for quant in files}
    chosen = min(weights, key=weights.__getitem__)
    if len(files) > 1:
        header = header_of(parts[chosen])
        model = Footprint.of(header) if header else None
        if model and (projectors := gguf_files.projectors_for(sizes, files[chosen])):
            model = replace(model, companions=sizes[projectors[0]])
        chosen = best_quant(weights, model, total_memory(), find_gpu())
    return wanted or chosen, files[chosen]


def _header_in_folder(folder: Path, parts: list[str]) -> Header | None:
    with suppress(ModelError):  # A damaged file may not be the one that is chosen.
        return read_header(folder / parts[0])
    return None


def _is_weights(file: str) -> bool:
    """Say whether a file holds weights, and is no copy under another name or in a subfolder."""
    return file.startswith("model") and file.endswith(".safetensors") and "/" not in file


def _downloaded(record: Record) -> Record:
    gguf_files.check(record.path)
    with store.locked(record.source, lambda: None):
        before = store.find(record.source, record.quant)
        return store.add(replace(record, default=True) if before and before.default else record)


def _current(source: str, quant: str, revision: str) -> Record | None:
    record = store.find(source, quant)
    return record if record and record.revision == revision else None


def _converted(source: str, quant: str, revision: str, folder: Path) -> Record:
    def say_waiting() -> None:
        print(f"Waiting for another process that is converting {source}.", file=sys.stderr)

    with store.locked(source, say_waiting) as workspace:
        if current := _current(source, quant, revision):
            return current

        from makeway.models.convert import convert

        record = Record(source, quant, revision, f"{quant}.gguf", quant == DEFAULT_QUANT)
        convert(folder, source, quant, record.path, workspace)
        return store.add(record)
