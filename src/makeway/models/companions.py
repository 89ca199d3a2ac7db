"""Find and check the files that belong with a model: its projector for images, and its adapters.

A projector that merely lies in the same folder counts only if it is clearly this model's.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from makeway.errors import ModelError
from makeway.models import gguf_files
from makeway.models.header import Header, fingerprint, read_header
from makeway.protocol.settings import ENCODED_BYTES

_OF_ONE_SIZE = ("idefics3", "gemma3", "internvl", "llama4", "mlp", "resampler")
"""These kinds of projector take images of one fixed size."""
_LAST_LAYERS = (
    "resampler.proj.weight",
    "mm.2.weight",
    "mm.3.bias",
    "mm.model.peg.0.bias",
    "adapter.linear.dense_4h_to_h.weight",
)
"""These tensors show the output's width in MiniCPM-V, LLaVA, Yi-VL, MobileVLM and GLM-Edge.

The metadata of those projectors gives 0, or the width of another layer.
"""
_MOST_PATCHES = 16_384
"""Memory is planned for this many patches where their number depends on the image's size."""
_SCALED_PIXELS = 100 * 10**6
"""An image and its tiles take this many bytes while they are encoded."""


@dataclass(frozen=True)
class Companion:
    """A projector or an adapter. Sizes are in bytes."""

    path: Path
    fingerprint: str
    weights: int
    buffers: int = 0
    limits_tokens: bool = False
    """Whether images must be scaled down to fit in one step.

    Gemma 4 needs that, since the tokens of its images attend both ways.
    """


def projector_of(path: Path, model: Header, named: Path | None) -> Companion | None:
    """Return the projector that the user named, or else a fitting one near the model's file."""
    if named:
        named = _existing(named, "projector")
        header = read_header(gguf_files.check(named))
        if not header.metadata.get("clip.has_vision_encoder"):
            raise ModelError(
                f"{named} is no projector for images. Those have mmproj in their name."
            )
        return _projector(named, header)
    if model.kind != "chat":
        return None
    for candidate in _candidates(path):
        with suppress(ModelError, OSError):
            header = read_header(gguf_files.check(candidate))
            fits = _is_named_after(candidate.name, path) or _has_width_of(header, model)
            if fits and header.metadata.get("clip.has_vision_encoder"):
                return _projector(candidate, header)
    return None


def _candidates(path: Path) -> Iterator[Path]:
    """Yield the projectors that lie where this model's own would, with the likeliest first."""
    with suppress(OSError):
        if repo := gguf_files.snapshot_of(path):  # `pull` may fetch one from any folder of a repo.
            names, model = gguf_files.files_within(repo), path.relative_to(repo).as_posix()
            yield from (repo / name for name in gguf_files.projectors_for(names, model))
            return
        yield from _unclaimed(path, path.parent, os.listdir(path.parent))
        # A copy of a repo keeps a large model's parts in a folder for each quantization.
        if gguf_files.names_quant(path.parent.name):
            above = path.parent.parent
            names = os.listdir(above)
            folders = [above / name for name in names if gguf_files.names_quant(name)]
            names += [f"{each.name}/{file.name}" for each in folders for file in each.glob("*")]
            yield from _unclaimed(path, above, names)


def _unclaimed(path: Path, folder: Path, names: list[str]) -> Iterator[Path]:
    """Yield those of a folder's projectors that no other model among `names` could own."""
    for name in gguf_files.projectors_for(names, path.relative_to(folder).as_posix()):
        if _is_named_after(name, path) or len(gguf_files.families(names)) <= 1:
            yield folder / name


def _is_named_after(name: str, model: Path) -> bool:
    return gguf_files.family(name) == gguf_files.family(model.name)


def _has_width_of(projector: Header, model: Header) -> bool:
    layers = [projector.tensors[name] for name in _LAST_LAYERS if name in projector.tensors]
    widths = [_number(projector, "projection_dim"), *(layer.shape[-1] for layer in layers)]
    return model.number("embedding_length") in widths


def _projector(path: Path, header: Header) -> Companion:
    kind = header.metadata.get("clip.vision.projector_type") or header.metadata.get(
        "clip.projector_type"
    )
    side = _number(header, "image_size") // max(1, _number(header, "patch_size"))
    patches = side**2 if kind in _OF_ONE_SIZE else _MOST_PATCHES
    inner = 2 * _number(header, "feed_forward_length") + 4 * _number(header, "embedding_length")
    buffers = 4 * patches * inner + _SCALED_PIXELS + ENCODED_BYTES
    is_gemma4 = str(kind).startswith("gemma4")
    return Companion(path, fingerprint(path, None), path.stat().st_size, buffers, is_gemma4)


def _number(header: Header, key: str) -> int:
    return int(header.metadata.get(f"clip.vision.{key}", 0))


def adapter_of(path: Path, model: Header) -> Companion:
    if _existing(path, "adapter").is_dir() or path.suffix == ".safetensors":
        raise ModelError(f"{path} is no GGUF file. llama.cpp's convert_lora_to_gguf.py makes one.")
    header = read_header(gguf_files.check(path))
    if header.metadata.get("adapter.type") != "lora":
        raise ModelError(f"{path} is no LoRA adapter.")
    if "adapter.alora.invocation_tokens" in header.metadata:
        raise ModelError(f"{path} is an activated LoRA, which makeway can't serve.")
    if header.architecture != model.architecture or model.kind != "chat":
        raise ModelError(
            f"{path} is for a {header.architecture} chat model, and this is a "
            f"{model.architecture} {model.kind} model."
        )
    return Companion(path, fingerprint(path, None), path.stat().st_size)


def _existing(path: Path, what: str) -> Path:
    if not (path := path.expanduser()).exists():
        raise ModelError(f"The {what} {path} does not exist.")
    return path
