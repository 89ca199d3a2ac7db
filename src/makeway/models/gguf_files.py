"""Choose among a repo's GGUF files by quantization, and check that all parts of one are there."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from makeway.errors import ModelError
from makeway.models.names import DEFAULT_QUANT

_PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_QUANT = re.compile(
    r"(?<![A-Z0-9])((?:UD-)?[IT]?Q\d(?:_[A-Z0-9]{1,3})+|B?FP?(?:16|32)|(?:MX|NV)FP4)(?![A-Z0-9])"
)
_NO_MODEL = re.compile("mmproj|^imatrix|imatrix\\.gguf$")
_DRAFTER = re.compile(r"(?:^|[-_./])(mtp|dflash\d?|eagle3|dspark|draft)(?=[-_./])")
_PROJECTOR_TYPES = ("Q8_0", "F16", "BF16", "F32")
_GRADES = ("XXS", "XS", "S", "0", "1", "NL", "M", "K", "L", "XL")


def parts_of(name: str) -> list[str]:
    """Return the names of all parts of the model that the file `name` belongs to, in order."""
    match = _PART.search(name)
    if not match:
        return [name]
    stem, total = name[: match.start()], match[2]
    return [f"{stem}-{part:05d}-of-{total}.gguf" for part in range(1, max(1, int(total)) + 1)]


def part_paths(path: Path) -> list[Path]:
    return [path.with_name(name) for name in parts_of(path.name)]


def by_quant(names: Iterable[str]) -> dict[str, str]:
    """Return the first file of each model among `names`, keyed by quantization or else by name."""
    files = [
        n for n in names if n.lower().endswith(".gguf") and not _NO_MODEL.search(_base(n).lower())
    ]
    # A whole model's name may say that it has a drafter built in. A drafter's name begins with such
    # a word.
    files = [name for name in files if not _DRAFTER.match(_base(name).lower())]
    files = [name for name in files if not _DRAFTER.search(name.lower())] or files
    models: dict[str, str] = {}
    for name in sorted(files, key=lambda name: (len(name), name)):
        quants = _QUANT.findall(name.upper())
        models.setdefault(quants[-1] if quants else _upper_stem(name), parts_of(name)[0])
    return models


def candidates(names: Collection[str], wanted: str | None) -> dict[str, str]:
    """Return the first file of each model that `wanted` may mean, by its quantization.

    `wanted` is a quantization, a file's name without its extension, or whole words of that name.
    """
    offered = by_quant(names)
    if not wanted:
        return offered
    files = {
        _upper_stem(name): parts_of(name)[0] for name in names if name.lower().endswith(".gguf")
    }
    if file := offered.get(wanted) or files.get(wanted):
        return {wanted: file}
    as_words = re.compile(rf"(^|[-./]){re.escape(wanted)}[-.]", re.IGNORECASE)
    return by_quant(filter(as_words.search, names))


def no_such_model(names: Collection[str], wanted: str | None, where: str) -> ModelError:
    if not (listed := ", ".join(sorted(by_quant(names)))):
        return ModelError(f"{where} has only projectors, drafters or the like, and no model.")
    return ModelError(f"{where} has no {wanted} file. Add one of these after a colon: {listed}.")


def quality(quant: str) -> tuple[float, int]:
    """Return a key that sorts the more desirable quantizations last.

    Nothing beyond Q8_0 repays its size, so floats rank below the types of 4 to 8 bits.
    """
    if quant == DEFAULT_QUANT:
        return 9, 0
    if not _QUANT.fullmatch(quant):
        return 3.5, 0
    bits = int(re.findall(r"\d+", quant)[0])
    grade = quant.rpartition("_")[2]
    rank = bits if bits <= 8 else 3.9 - bits / 1000
    return rank, _GRADES.index(grade) if grade in _GRADES else 0


def _base(name: str) -> str:
    return PurePosixPath(name).name


def stem(name: str) -> str:
    return PurePosixPath(_PART.sub(".gguf", name)).stem


def _upper_stem(name: str) -> str:
    return stem(name).upper()


def is_model(name: str) -> bool:
    """Say whether a file is a model that can run alone, or the first part of one."""
    return bool(by_quant([name])) and parts_of(name)[0] == name


def family(name: str) -> str:
    """Return the name that a model's quantizations, and a projector named after it, share."""
    bare = _QUANT.sub("", _upper_stem(name).replace("FP4_MOE", "FP4")).replace("MMPROJ", "")
    return re.sub(r"[-_.]+", "-", bare).strip("-")


def families(names: Iterable[str]) -> set[str]:
    """Return the names of the models among these files, without their quantizations."""
    return {family(name) for name in names if is_model(name)}


def names_quant(name: str) -> bool:
    return bool(_QUANT.search(name.upper()))


def snapshot_of(path: Path) -> Path | None:
    """Return the folder of the repo's revision, if the file lies in a cache of the hub."""
    return next((folder for folder in path.parents if folder.match("models--*/snapshots/*")), None)


def files_within(folder: Path) -> list[str]:
    """List the files in a folder and in its folders, by the names that a repo would give them."""
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir()]


def projectors(names: Iterable[str], model: str) -> list[str]:
    """Return the projectors among `names`, with the best first.

    A projector that was converted with `model` wins. The others are ordered by their speed on
    makeway's kernels.
    """

    def rank(name: str) -> tuple[bool, int, str]:
        quant = [*_QUANT.findall(name.upper()), ""][0]
        order = _PROJECTOR_TYPES.index(quant) if quant in _PROJECTOR_TYPES else 9
        return _base(name) != f"mmproj-{_base(model)}", order, name

    found = (n for n in names if "mmproj" in _base(n).lower() and n.lower().endswith(".gguf"))
    return sorted((name for name in found if not _base(name).startswith(".")), key=rank)


def projectors_for(names: Iterable[str], model: str) -> list[str]:
    """Return the projectors that may be this model's, with the nearest and best first.

    If some projectors are named after the model, only those count.
    """
    found = projectors(names, model)
    named_after = [name for name in found if family(name) == family(model)]
    above = PurePosixPath(model).parents

    def distance(name: str) -> int:
        folder = PurePosixPath(name).parent
        return above.index(folder) if folder in above else len(above)

    return sorted(named_after or found, key=distance)


def check(path: Path) -> Path:
    """Check that every part is a GGUF file, and return the first, which is the one to load."""
    parts = part_paths(path)
    for part in parts:
        try:
            with part.open("rb") as file:
                magic = file.read(4)
        except FileNotFoundError:
            raise ModelError(f"{part} is missing. The model is in {len(parts)} parts.") from None
        except OSError as error:
            raise ModelError(f"Can't read {part}: {error.strerror}.") from None
        if magic != b"GGUF":
            hint = " Give the folder that holds it." if part.suffix == ".safetensors" else ""
            raise ModelError(f"{part} is not a GGUF file.{hint}")
    return parts[0]
