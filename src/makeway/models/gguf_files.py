"""Choose among a repo's GGUF files by quantization, and check that all parts of one are there."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from makeway.errors import ModelError
from makeway.models.names import DEFAULT_QUANT

_PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_QUANT = re.compile(
    r"(?<![A-Z0-9])((?:UD-)?[IT]?Q\d(?:_[A-Z0-9]{1,3})+|B?FP?(?:16|32)|MXFP4)(?![A-Z0-9])"
)
_PREFERRED = (DEFAULT_QUANT, "Q4_K_M")


def parts_of(name: str) -> list[str]:
    """Every file of the model that `name` belongs to, in order."""
    match = _PART.search(name)
    if not match:
        return [name]
    stem, total = name[: match.start()], match[2]
    return [f"{stem}-{part:05d}-of-{total}.gguf" for part in range(1, max(1, int(total)) + 1)]


def by_quant(names: Iterable[str]) -> dict[str, str]:
    """The first file of each model among `names`, by its quantization or else its name."""
    models: dict[str, str] = {}
    for name in sorted(names, key=lambda name: (len(name), name)):
        if name.lower().endswith(".gguf") and not re.search("mmproj|imatrix", name.lower()):
            quants = _QUANT.findall(name.upper())
            stem = PurePosixPath(_PART.sub(".gguf", name)).stem
            models.setdefault(quants[-1] if quants else stem.upper(), parts_of(name)[0])
    return models


def choose_quant(offered: Iterable[str], wanted: str | None, where: str) -> str:
    quants = sorted(offered)
    choices = [wanted] if wanted else quants if len(quants) == 1 else _PREFERRED
    for quant in choices:
        if quant in quants:
            return quant
    raise ModelError(
        f"{where} has no {choices[0]} file. Add one of these after a colon: {', '.join(quants)}."
    )


def check(path: Path) -> Path:
    """Returns the file to load, which is the first part of a split model."""
    parts = [path.with_name(name) for name in parts_of(path.name)]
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
