"""Load a GGUF file's weights into llama.cpp, and read its metadata."""

import ctypes
import os
from pathlib import Path
from typing import Any

from makeway.errors import ModelError
from makeway.llama import library, notices
from makeway.llama.library import api
from makeway.llama.placement import place


class Model:
    def __init__(
        self,
        path: Path,
        *,
        gpu_layers: int = 0,
        mmap: bool = True,
        repack: bool = True,
        kernels: str | None = None,
        cpu_expert_layers: int = 0,
    ) -> None:
        """`kernels` names an instruction set of our kernels. Without it, llama.cpp's are used."""
        library.start()
        library.take_error()
        params = api.llama_model_default_params()
        params.use_extra_bufts = repack and library.may_repack()
        if not mmap:
            params.load_mode = api.LLAMA_LOAD_MODE_NONE
        self._placement = place(params, kernels, gpu_layers, cpu_expert_layers)
        with notices.loading(path):
            self.handle = api.llama_model_load_from_file(os.fsencode(path), params)
        if not self.handle:
            raise library.failure(f"Can't load {path}", _advice_on(path))
        self.adapters: dict[str, Any] = {}
        self.on_cpu = not gpu_layers
        self.kernels = kernels if self.on_cpu else None
        """This is the instruction set, if our kernels compute the whole model."""
        self.is_split = 0 < gpu_layers <= api.llama_model_n_layer(self.handle)
        """Whether some layers are on a GPU, and the others on the CPU."""
        self.architecture = self.metadata("general.architecture") or ""
        self.window: int = api.llama_model_n_swa(self.handle)
        self.recurrent: bool = any(
            test(self.handle) for test in (api.llama_model_is_recurrent, api.llama_model_is_hybrid)
        )

    def add_adapter(self, name: str, path: Path) -> None:
        """Load a LoRA adapter, which is freed with the model."""
        if not (adapter := api.llama_adapter_lora_init(self.handle, os.fsencode(path))):
            raise ModelError(f"Can't load the adapter {path}: {library.take_error()}.")
        self.adapters[name] = adapter

    def metadata(self, key: str) -> str | None:
        length = api.llama_model_meta_val_str(self.handle, key.encode(), None, 0)
        if length < 0:
            return None
        buffer = ctypes.create_string_buffer(length + 1)
        api.llama_model_meta_val_str(self.handle, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")

    def rotates_for_long_texts(self, cells: int) -> bool:
        """Say whether the pool exceeds the original context, which changes Phi-3's rotations."""
        first = self.metadata(f"{self.architecture}.rope.scaling.original_context_length")
        return first is not None and cells > int(first)

    def close(self) -> None:
        api.llama_model_free(self.handle)

    @property
    def can_write(self) -> bool:
        """Whether the model can generate text, token by token."""
        return not (
            api.llama_model_has_encoder(self.handle)
            or api.llama_model_is_diffusion(self.handle)
            or self.metadata(f"{self.architecture}.attention.causal") == "false"
        )


def _advice_on(unreadable: Path) -> str:
    if unreadable.parent.name == "blobs" and unreadable.name.startswith("sha256-"):
        return (
            "Some of Ollama's files need its own patches to llama.cpp. If Ollama runs this file, "
            "get the model's GGUF repo from huggingface.co, with `makeway pull org/repo`."
        )
    return "If the file is truncated or damaged, download it again."
