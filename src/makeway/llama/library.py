"""Load llama.cpp once, and find its devices. Only the warnings that matter reach the terminal."""

import ctypes
import logging
import sys
from collections import deque
from functools import cache
from typing import Any

import llama_cpp
from llama_cpp._ctypes_extensions import load_shared_library
from llama_cpp._ggml import libggml, libggml_base_path

from makeway.llama import notices
from makeway.machine import Gpu

api: Any = llama_cpp
ggml: Any = libggml
ggml_base: Any = load_shared_library("ggml-base", libggml_base_path)

_log = logging.getLogger("makeway.llama")
_errors: deque[str] = deque(maxlen=8)
_CPU = 0
_DISCRETE, _INTEGRATED = 1, 2
_GPU_DEVICE_TYPES = _DISCRETE, _INTEGRATED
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
    api.llama_backend_init()


def ggml_version() -> str:
    ggml_base.ggml_version.restype = ctypes.c_char_p
    return str(ggml_base.ggml_version().decode())


def cpu_features() -> str:
    """Name the instructions that llama.cpp was compiled for."""
    return str(api.llama_print_system_info().decode())


def take_error() -> str:
    """llama.cpp says why a call failed only in its log, and the first line is the cause."""
    cause = _errors[0].split(": ", 1)[-1] if _errors else "llama.cpp gave no reason"
    _errors.clear()
    return cause.removeprefix("error loading model: ")


def keeping_gil(function: Any) -> Any:
    """For calls of a microsecond. Once the GIL is let go, a busy thread keeps it for 5 ms."""
    signature = ctypes.PYFUNCTYPE(function.restype, *function.argtypes)
    return signature(ctypes.cast(function, ctypes.c_void_p).value or 0)


def cpu_device() -> int:
    start()
    ggml.ggml_backend_dev_by_type.restype = ctypes.c_void_p
    return int(ggml.ggml_backend_dev_by_type(_CPU))


def override(params: Any, pattern: bytes, device: int) -> object:
    """Put the weights whose names match on a device. The result must outlive the loading."""
    memory_of = ggml_base.ggml_backend_dev_buffer_type
    memory_of.argtypes, memory_of.restype = [ctypes.c_void_p], ctypes.c_void_p
    text = ctypes.create_string_buffer(pattern)
    overrides = (ctypes.c_void_p * 4)(ctypes.addressof(text), memory_of(device))
    params.tensor_buft_overrides = ctypes.addressof(overrides)
    return text, overrides


def gpu() -> Gpu | None:
    """All the GPUs that llama.cpp would spread layers over, as one."""
    start()
    if not api.llama_supports_gpu_offload():
        return None
    base = ggml_base
    ggml.ggml_backend_dev_get.restype = ctypes.c_void_p
    base.ggml_backend_dev_description.restype = ctypes.c_char_p
    indexes = map(ctypes.c_size_t, range(ggml.ggml_backend_dev_count()))
    devices = [ctypes.c_void_p(ggml.ggml_backend_dev_get(index)) for index in indexes]
    for kind in _GPU_DEVICE_TYPES:
        names, free_bytes = [], 0
        for device in (each for each in devices if base.ggml_backend_dev_type(each) == kind):
            free, total = ctypes.c_size_t(), ctypes.c_size_t()
            base.ggml_backend_dev_memory(device, ctypes.byref(free), ctypes.byref(total))
            names.append(base.ggml_backend_dev_description(device).decode(errors="replace"))
            free_bytes += free.value
        if names:
            shared = kind == _INTEGRATED or sys.platform == "darwin"
            return Gpu(" + ".join(names), free_bytes, shared)
    return None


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
