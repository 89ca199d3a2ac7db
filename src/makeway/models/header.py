"""Read what a GGUF file says about itself, without loading it.

The `gguf` package's reader takes seconds, because it makes arrays of every token.
"""

import hashlib
import math
import mmap
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from makeway.errors import ModelError
from makeway.models.gguf_files import part_paths
from makeway.protocol.backend import ModelKind

_NUMBERS = dict(zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True))
"""This maps each of GGUF's numeric types to its `struct` format."""
_STRING, _ARRAY = 8, 9
_DRAFTERS = ("eagle3", "dflash", "dspark", "gemma4-assistant")
_POOLED, _RANK = (1, 2, 3), 4
"""llama.cpp's pooling types 1 to 3 are mean, first token and last token. Type 4 is a classifier."""
_INFILL = re.compile(r"<\|?fim[_-]prefix\|?>|<｜fim▁begin｜>|<PRE>|<\|code_prefix\|>".encode())
_LENGTH = struct.Struct("<Q")
_VOCABULARY_DIGEST = "makeway.vocabulary_digest"
_CONTROL_TOKENS, _COMPARED_TOKENS = 1024, 2048
"""Vocabularies are compared on a stretch of tokens that leaves out both ends.

The models of one family differ in their control tokens, which lie at either end.
"""
_PARSING_ERRORS = struct.error, ValueError, KeyError, OverflowError, RecursionError, TypeError
_OPENING_BYTES, _SAMPLES = 16 * 2**20, 512


class Tensor(NamedTuple):
    type: int
    size: int
    shape: tuple[int, ...] = ()
    """The columns come first, then the rows, and then the matrices."""


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    """The file's keys and values. A list of strings, such as the vocabulary, is only counted."""
    tensors: dict[str, Tensor]

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture"))

    @property
    def other_purpose(self) -> str | None:
        """Describe the file for an error message, if it is not a model that can run alone."""
        kind = self.metadata.get("general.type")
        if kind == "adapter":
            return "a LoRA adapter, which only changes another model. Serve that, with --lora"
        if kind == "mmproj" or self.architecture == "clip":
            return "a projector for a model's images or sound. Name the model that lies beside it"
        if kind == "imatrix":
            return "an importance matrix, for making quantizations. Name a model instead"
        if self.architecture in _DRAFTERS:
            return "a drafter, which only guesses another model's tokens. Name that model"
        return None

    @property
    def kind(self) -> ModelKind:
        if (
            self.number("pooling_type") == _RANK
            or {"cls.output.weight", "cls.weight"} & self.tensors.keys()
        ):
            return "reranking"
        return "embedding" if self.number("pooling_type") in _POOLED else "chat"

    @property
    def parameters(self) -> int:
        return sum(math.prod(tensor.shape) for tensor in self.tensors.values())

    @property
    def input_tables(self) -> set[str]:
        """Name the tensors in which tokens are looked up, and with which nothing is multiplied."""
        names = ["per_layer_token_embd.weight"]
        if "output.weight" in self.tensors:  # Otherwise the embeddings are the output matrix too.
            names.append("token_embd.weight")
        return self.tensors.keys() & names

    @property
    def has_infill(self) -> bool:
        keys = ("fim_pre_token_id", "prefix_token_id", "fim_spelling")
        return any(f"tokenizer.ggml.{key}" in self.metadata for key in keys)

    @property
    def vocabulary_size(self) -> int:
        return self.metadata.get("tokenizer.ggml.tokens") or self.number("vocab_size")

    def shares_vocabulary(self, other: "Header") -> bool:
        """Say whether the same ids mean the same tokens, apart from control tokens and padding."""
        digests = [each.metadata.get(_VOCABULARY_DIGEST) for each in (self, other)]
        is_same_size = math.isclose(self.vocabulary_size, other.vocabulary_size, rel_tol=0.01)
        return is_same_size and digests[0] == digests[1]

    def number(self, key: str, layer: int | None = None) -> int:
        """Return one of the architecture's settings, or 0 if the file lacks it.

        If the setting differs from layer to layer, return the value for `layer`, or else the
        largest.
        """
        value = self.metadata.get(f"{self.architecture}.{key}", 0)
        if isinstance(value, tuple):
            value = value[layer] if layer is not None and layer < len(value) else max(value)
        return int(value)


def read_header(path: Path) -> Header:
    header = Header({}, {})
    for part in part_paths(path):
        try:
            with (
                part.open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
            ):
                _Parser(data, len(data)).read_into(header)
        except OSError as error:
            raise ModelError(f"Can't read {part}: {error.strerror}.") from None
        except _PARSING_ERRORS:
            raise ModelError(f"{part} is truncated or damaged. Download it again.") from None
    return header


def header_in(opening: bytes, file_size: int) -> Header | None:
    """Read a header from a file's first bytes. Return `None` if those don't hold a whole header."""
    header = Header({}, {})
    try:
        _Parser(opening, file_size).read_into(header)
    except _PARSING_ERRORS:
        return None
    return header


def fingerprint(path: Path, template: str | None) -> str:
    """Return a digest of samples of the file, which is instant even for a large model.

    Stored jobs identify their model by this digest, so its computation must never change.
    """
    size = path.stat().st_size
    digest = hashlib.sha256(f"{size} {template}".encode())
    with path.open("rb") as file:
        for _ in range(_OPENING_BYTES // 2**20):
            digest.update(file.read(2**20))
        for offset in range(0, size, max(1, size // _SAMPLES)):
            file.seek(offset)
            digest.update(file.read(4096))
    return digest.hexdigest()[:16]


class _Parser:
    def __init__(self, data: mmap.mmap | bytes, file_size: int) -> None:
        self._data, self._file_size = data, file_size
        self._position = len(b"GGUF") + 4

    def read_into(self, header: Header) -> None:
        tensor_count, key_count = self._unpack("QQ")
        for _ in range(key_count):
            key, start = self._string(), self._position
            header.metadata.setdefault(key, self._value(*self._unpack("I")))
            if key == "tokenizer.ggml.tokens":
                self._note_vocabulary(header, start, header.metadata[key])
        listed = []
        for _ in range(tensor_count):
            name, (dimensions,) = self._string(), self._unpack("I")
            *shape, kind, offset = self._unpack(f"{dimensions}QIQ")
            listed.append((offset, name, kind, tuple(shape)))
        end = self._file_size - self._position
        for offset, name, kind, whole_shape in sorted(listed, reverse=True):
            if offset >= end:
                raise ValueError(name)
            header.tensors[name] = Tensor(kind, end - offset, whole_shape)
            end = offset

    def _note_vocabulary(self, header: Header, start: int, count: int) -> None:
        if _INFILL.search(self._data[start : self._position]):
            # llama.cpp also recognizes fill-in-the-middle tokens by their spelling.
            header.metadata["tokenizer.ggml.fim_spelling"] = True
        skipped = _CONTROL_TOKENS if count > 2 * (_CONTROL_TOKENS + _COMPARED_TOKENS) else 0
        first = self._after_strings(start + struct.calcsize("<IIQ"), skipped)
        end = self._after_strings(first, min(count, _COMPARED_TOKENS))
        header.metadata[_VOCABULARY_DIGEST] = hashlib.sha256(self._data[first:end]).hexdigest()

    def _after_strings(self, position: int, count: int) -> int:
        data, length_at = self._data, _LENGTH.unpack_from
        for _ in range(count):
            position += 8 + length_at(data, position)[0]
        return position

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._unpack(_NUMBERS[kind])[0]
        kind, count = self._unpack("IQ")
        if kind != _STRING:
            return self._unpack(f"{count}{_NUMBERS[kind]}")
        self._position = self._after_strings(self._position, count)
        return count

    def _string(self) -> str:
        return bytes(self._unpack(f"{self._unpack('Q')[0]}s")[0]).decode(errors="replace")

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._data, self._position)
        self._position += struct.calcsize(f"<{layout}")
        return values
