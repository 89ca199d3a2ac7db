"""Load llama.cpp once. Only the warnings that matter reach the terminal."""

import ctypes
import logging
import os
import re
import sys
from collections import deque
from functools import cache
from typing import Any

import llama_cpp
from llama_cpp._ctypes_extensions import load_shared_library

from makeway.errors import ModelError, OutOfMemoryError
from makeway.llama import notices
from makeway.machine.gpus import llama_cpp_folder

api: Any = llama_cpp


def _part_of_llama_cpp(name: str) -> Any:
    """Return the very copy of a library that libllama uses, since a folder may hold several.

    Except on Windows, a symbol is also looked for in the libraries that libllama has loaded.
    """
    return load_shared_library(name if sys.platform == "win32" else "llama", llama_cpp_folder())


ggml, ggml_base = map(_part_of_llama_cpp, ["ggml", "ggml-base"])
if "LLAMA_CPP_LIB_PATH" in os.environ and any(llama_cpp_folder().glob("*mtmd*")):
    os.environ.setdefault("MTMD_CPP_LIB", str(llama_cpp_folder()))

_log = logging.getLogger("makeway.llama")
_errors: deque[str] = deque(maxlen=8)
_NO_MEMORY = re.compile(r"(failed|unable) to alloc|out of memory", re.IGNORECASE)
_WARNING_LEVEL, _ERROR_LEVEL = 3, 4


def _on_log(level: int, text: bytes, _: Any) -> None:
    line = text.decode(errors="replace").strip()
    _log.debug("%s", line)
    if level == _WARNING_LEVEL:
        notices.pass_on(line)
    elif level == _ERROR_LEVEL:
        _errors.append(line)


log_callback = api.llama_log_callback(_on_log)


@cache
def start() -> None:
    api.llama_log_set(log_callback, None)
    if not ggml.ggml_backend_reg_count():  # This build keeps its back ends in plug-ins.
        ggml.ggml_backend_load_all_from_path(os.fsencode(llama_cpp_folder()))
    api.llama_backend_init()


def ggml_version() -> str:
    ggml_base.ggml_version.restype = ctypes.c_char_p
    return str(ggml_base.ggml_version().decode())


def cpu_features() -> str:
    """Name the instructions that llama.cpp was compiled for."""
    return str(api.llama_print_system_info().decode())


def may_repack() -> bool:
    """Say whether llama.cpp may copy weights into its faster layouts, one of which is for AMX.

    GCC 12 miscompiles the AMX code, which then crashes. `scripts/amx.cmake` repairs that code and
    leaves a symbol to say so, but a plain `pip install` compiles llama.cpp without the repair.
    """
    return "AMX_INT8 = 1" not in cpu_features() or hasattr(ggml, "makeway_amx_is_repaired")


def failure(what: str, advice: str) -> ModelError:
    """Return the error for a call that failed, with llama.cpp's reason."""
    if any(map(_NO_MEMORY.search, list(_errors))):
        return OutOfMemoryError(
            f"{what}: memory ran out ({take_error()}). Lower --kv-tokens or --gpu-layers, "
            "or take a smaller quantization."
        )
    return ModelError(f"{what}: {take_error()}. {advice}")


def take_error() -> str:
    """Return why a call failed, and clear the errors.

    llama.cpp gives the reason only in its log, where the first error is the cause.
    """
    cause = _errors[0].split(": ", 1)[-1] if _errors else "llama.cpp gave no reason"
    _errors.clear()
    return cause.removeprefix("error loading model: ")


def keeping_gil(function: Any) -> Any:
    """Wrap a very short C function so that calling it keeps the GIL.

    Once the GIL is released, a busy thread may keep it for 5 ms.
    """
    signature = ctypes.PYFUNCTYPE(function.restype, *function.argtypes)
    return signature(ctypes.cast(function, ctypes.c_void_p).value or 0)


class AbortFlag:
    """A flag that llama.cpp reads between the nodes of a step.

    A Python callback would take the GIL hundreds of times a step. The C library's `strlen` has
    the right signature, and over a string of one byte or none it reads that byte.
    """

    def __init__(self) -> None:
        libc = ctypes.cdll.msvcrt if sys.platform == "win32" else ctypes.CDLL(None)
        self.callback = ctypes.cast(libc.strlen, api.ggml_abort_callback)
        self._flag = ctypes.create_string_buffer(2)
        self._never = ctypes.create_string_buffer(2)

    def set(self, wanted: bool) -> None:
        self._flag[0] = b"\1" if wanted else b"\0"

    def address(self, armed: bool) -> int:
        return ctypes.addressof(self._flag if armed else self._never)
