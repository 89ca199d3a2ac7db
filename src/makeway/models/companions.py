"""Find and check the files that belong with a model: its projector for images, and its adapters.

A projector that merely lies in the same folder counts only if it is clearly this model's.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from makeway.errors import ModelError
from makeway.models import gguf_files
from makeway.models.header import Header, fingerprint, read_header
from makeway.protocol.settings import ENCODED_BYTES

_OF_ONE_SIZE = ("idefics3", "gemma3", "internvl", "llama4", "mlp")
_MOST_PATCHES = 16_384
"""Where the image's own size decides."""
_SCALED_PIXELS = 100 * 10**6
"""Bytes for an image and its tiles, while they are encoded."""


@dataclass(frozen=True)
class Companion:
    path: Path
    fingerprint: str
    weights: int
    buffers: int = 0
    limits_tokens: bool = False
    """Gemma 4's images attend both ways, and would outgrow a step."""


def projector_of(path: Path, model: Header, named: Path | None) -> Companion | None:
    if named:
        header = read_header(gguf_files.check(named := _existing(named, "projector")))
        if not header.metadata.get("clip.has_vision_encoder"):
            raise ModelError(
                f"{named} is no projector for images. Those have mmproj in their name."
            )
        return _projector(named, header)
    # A repo keeps a large model's parts in a folder for each quantization.
    folders = [path.parent, *tuple(path.parents)[1:2] * gguf_files.is_quant(path.parent.name)]
    for folder in folders if model.kind == "chat" else ():
        with suppress(OSError):
            if found := _beside(path, model, folder):
                return found
    return None


def _beside(path: Path, model: Header, folder: Path) -> Companion | None:
    names, family = os.listdir(folder), gguf_files.family(path.name)
    if not (projectors := gguf_files.projectors(names, path.name)):
        return None
    is_alone = len(gguf_files.families(names)) <= 1
    own = [name for name in projectors if gguf_files.family(name) == family]
    for name in own or projectors * is_alone:
        with suppress(ModelError):
            header = read_header(gguf_files.check(folder / name))
            fits = own or _number(header, "projection_dim") == model.number("embedding_length")
            if fits and header.metadata.get("clip.has_vision_encoder"):
                return _projector(folder / name, header)
    return None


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
