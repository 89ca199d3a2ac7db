"""Convert a folder into a GGUF file, and have llama.cpp quantize that.

Tensors are written one at a time, so the model is never in memory whole.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from gguf import MODEL_ARCH_NAMES, GGMLQuantizationType, GGUFWriter, get_tensor_name_map
from rich.console import Console
from rich.progress import track

from makeway.errors import ModelError
from makeway.home import publish
from makeway.machine.processes import how_it_ended
from makeway.models.convert.architecture import Architecture
from makeway.models.convert.bert import ENCODERS, Bert, WordPiece
from makeway.models.convert.checkpoint import Checkpoint, StoredTensor
from makeway.models.convert.tokenizer import Tokenizer
from makeway.models.convert.unigram import Unigram, is_unigram
from makeway.models.convert.vision import has_vision, write_projector
from makeway.models.names import QUANTS

_FLOAT_BYTES = {"F32": 4, "F16": 2, "BF16": 2}


def check_convertible(
    folder: Path, name: str, quant: str
) -> tuple[Architecture | Bert, Tokenizer | WordPiece | Unigram]:
    """Return a model's architecture and tokenizer, or raise if they can't be converted.

    This reads only the JSON files.
    """
    if quant not in QUANTS:
        raise ModelError(f"makeway can't quantize to {quant}. It knows {', '.join(QUANTS)}.")
    checkpoint = Checkpoint(folder, name)
    with _missing_settings(checkpoint):
        if checkpoint.json("config.json").get("architectures") in ENCODERS:
            bert = Bert(checkpoint)
            if not is_unigram(checkpoint):
                return bert, WordPiece(checkpoint)
            if bert.ranks:
                raise checkpoint.unsupported("it is a reranker with a Unigram tokenizer")
            return bert, Unigram(checkpoint)
        return Architecture(checkpoint), Tokenizer(checkpoint)


def convert(folder: Path, name: str, quant: str, target: Path, workspace: Path) -> None:
    architecture, tokenizer = check_convertible(folder, name, quant)
    checkpoint, console = Checkpoint(folder, name), Console(stderr=True, markup=False)
    exact, quantized = workspace / "exact.partial", workspace / "quantized.partial"
    with _missing_settings(checkpoint), closing(GGUFWriter(exact, architecture.family)) as writer:
        writer.add_name(Path(name).name)
        architecture.write(writer)
        tokenizer.write(writer, architecture.vocabulary_size)
        _write_recommendations(writer, checkpoint)
        _write_tensors(writer, architecture, _name_tensors(checkpoint, architecture), console)
    with console.status(f"Quantizing to {quant}"):
        _quantize(exact, quantized, quant, name)
    if has_vision(checkpoint):
        with _missing_settings(checkpoint), console.status("Converting the image encoder"):
            write_projector(checkpoint, exact, quant)
        publish(exact, target.with_name(f"mmproj-{target.name}"))
    publish(quantized, target)


@contextmanager
def _missing_settings(checkpoint: Checkpoint) -> Iterator[None]:
    try:
        yield
    except KeyError as key:
        raise checkpoint.unsupported(f"its settings lack {key}") from None


def _write_recommendations(writer: GGUFWriter, checkpoint: Checkpoint) -> None:
    advice = checkpoint.json("generation_config.json")
    if advice.get("do_sample") is False:
        advice["temperature"] = 0.0
    for key, add in {
        "temperature": writer.add_sampling_temp,
        "top_p": writer.add_sampling_top_p,
        "top_k": writer.add_sampling_top_k,
        "min_p": writer.add_sampling_min_p,
        "repetition_penalty": writer.add_sampling_penalty_repeat,
    }.items():
        if advice.get(key) is not None:
            add(advice[key])


def _name_tensors(
    checkpoint: Checkpoint, architecture: Architecture | Bert
) -> dict[str, StoredTensor]:
    family = next(key for key, name in MODEL_ARCH_NAMES.items() if name == architecture.family)
    names = get_tensor_name_map(family, architecture.layers)
    tensors: dict[str, StoredTensor] = {}
    for tensor in checkpoint.tensors():
        if not architecture.uses(tensor.name):
            continue
        name = names.get_name(
            tensor.name.replace(".text_model.", "."), try_suffixes=(".weight", ".bias")
        )
        named = architecture.own_names(tensor) or ({name: tensor} if name else {})
        if not named or tensor.dtype not in _FLOAT_BYTES:
            raise checkpoint.unsupported(
                f"it has an unexpected {tensor.dtype} tensor, {tensor.name}"
            )
        tensors |= named
    for name in architecture.needed:
        if f"{name}.weight" not in tensors:
            raise ModelError(f"The weights of {checkpoint.name} are incomplete: {name} is missing.")
    return tensors


def _write_tensors(
    writer: GGUFWriter,
    architecture: Architecture | Bert,
    tensors: dict[str, StoredTensor],
    console: Console,
) -> None:
    for name, tensor in tensors.items():
        kind = "F32" if _needs_f32(name, tensor) else tensor.dtype
        size = int(np.prod(tensor.shape)) * _FLOAT_BYTES[kind]
        writer.add_tensor_info(
            name, tensor.shape, np.dtype(np.float32), size, GGMLQuantizationType[kind]
        )
    divisors = architecture.rope_divisors()
    if divisors is not None:
        writer.add_tensor_info("rope_freqs.weight", divisors.shape, divisors.dtype, divisors.nbytes)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, tensor in track(tensors.items(), "Converting", console=console):
        data = architecture.interleave(name, tensor.read())
        writer.write_tensor_data(data.astype(np.float32) if _needs_f32(name, tensor) else data)
    if divisors is not None:
        writer.write_tensor_data(divisors)


def _needs_f32(name: str, tensor: StoredTensor) -> bool:
    """Say whether a tensor must be stored as F32.

    llama.cpp multiplies matrices of any type, but adds only F32 tensors. A router of experts is
    kept exact too.
    """
    is_router = ".ffn_gate_inp." in name
    return len(tensor.shape) == 1 or is_router or name.startswith(("position_embd", "token_types"))


def _quantize(source: Path, target: Path, quant: str, name: str) -> None:
    command = [
        sys.executable,
        "-P",
        "-m",
        "makeway.llama.quantize",
        str(source),
        str(target),
        quant,
    ]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        ending = f"its process {how_it_ended(result.returncode)}"
        reason = result.stderr.strip().rpartition("\n")[2] or ending
        cause = (
            f"{ending}. Is memory short" if result.returncode < 0 else f"{reason}. Is the disk full"
        )
        raise ModelError(f"Can't quantize {name} to {quant}: {cause}?")
