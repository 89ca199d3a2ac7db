"""Read the settings and tensors of a Hugging Face folder."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches numpy bfloat16.
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from makeway.errors import ModelError, NotConvertible


@dataclass(frozen=True)
class StoredTensor:
    file: Path
    name: str
    shape: tuple[int, ...]
    dtype: str
    first_row: int | None = None
    """The first row, if this tensor is a part of a stored matrix or of each matrix in a stack."""
    derive: Callable[[NDArray[Any]], NDArray[Any]] | None = None
    """The function that makes this tensor from the stored one."""

    def halves(self) -> tuple["StoredTensor", "StoredTensor"]:
        *stack, rows, columns = self.shape
        half = replace(self, shape=(*stack, rows // 2, columns), first_row=0)
        return half, replace(half, first_row=rows // 2)

    def read(self) -> NDArray[Any]:
        # The file is opened each time, so that the pages of earlier tensors don't stay mapped.
        with safe_open(self.file, framework="numpy") as file:
            tensor: NDArray[Any] = file.get_tensor(self.name)
        if self.first_row is None:
            return self.derive(tensor) if self.derive else tensor
        return tensor[..., self.first_row : self.first_row + self.shape[-2], :].copy()


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    name: str

    def unsupported(self, what: str) -> ModelError:
        return NotConvertible(self.name, what)

    def text(self, file: str) -> str | None:
        path = self.folder / file
        return path.read_text(encoding="utf-8-sig") if path.exists() else None

    def json(self, file: str, *, required: bool = False) -> dict[str, Any]:
        try:
            text = self.text(file)
            content = {} if text is None else json.loads(text)
        except ValueError as error:
            raise ModelError(f"{self.folder / file} is not valid JSON: {error}.") from None
        if text is None and required:
            raise self.unsupported(f"it has no {file}")
        if not isinstance(content, dict):
            raise ModelError(f"{self.folder / file} should hold a JSON object.")
        return content

    def tensors(self) -> list[StoredTensor]:
        shards = self.json("model.safetensors.index.json").get("weight_map", {}).values()
        files = (
            [self.folder / Path(shard).name for shard in sorted(set(shards))]
            or sorted(self.folder.glob("model*.safetensors"))
            or sorted(self.folder.glob("*.safetensors"))
        )
        return [tensor for file in files for tensor in _list_tensors(file)]


def _list_tensors(path: Path) -> list[StoredTensor]:
    try:
        with safe_open(path, framework="numpy") as file:
            views = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
            return [
                StoredTensor(path, name, tuple(view.get_shape()), view.get_dtype())
                for name, view in views.items()
            ]
    except (SafetensorError, FileNotFoundError) as error:
        raise ModelError(f"{path} is missing, truncated or damaged: {error}.") from None
