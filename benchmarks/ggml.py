"""Wrap just enough of ggml's C API to compute a graph on one device."""

import ctypes
import time
from contextlib import ExitStack
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from makeway.llama import library

_WEIGHTS_USAGE = 1


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


def call(name: str, *arguments: Any, returns: Any = c_void_p) -> Any:
    """Call the C function `ggml_<name>`.

    Integers are passed as 64 bits, which suits pointers, sizes and enums alike.
    """
    function = library.ggml_base[f"ggml_{name}"]
    function.restype = returns
    plain = {int: c_int64, float: c_float, bytes: c_char_p}
    return function(*(plain[type(a)](a) if type(a) in plain else a for a in arguments))


def quantized(values: np.ndarray, kind: int) -> np.ndarray:
    rows, columns = values.shape
    out = np.empty(rows * call("row_size", kind, columns, returns=c_size_t), np.uint8)
    call("quantize_chunk", kind, values.ctypes.data, out.ctypes.data, 0, rows, columns, None)
    return out


class Graph(ExitStack):
    def __init__(self, device: int, threads: int) -> None:
        super().__init__()
        self._device, self._backend = device, call("backend_dev_init", device, None)
        self.callback(call, "backend_free", self._backend)
        self._function(b"ggml_backend_set_n_threads", None, c_void_p, c_int)(self._backend, threads)
        self.context, self._weights = self._context(), self._context()
        self._graph = call("new_graph", self.context)
        self._contents: list[tuple[int, np.ndarray]] = []

    def tensor(
        self, kind: int, shape: tuple[int, ...], data: np.ndarray, *, weights: bool = False
    ) -> int:
        """Declare a tensor that `build` will fill with `data`. The shape is in ggml's order."""
        context = self._weights if weights else self.context
        tensor = call("new_tensor_4d", context, kind, *(*shape, 1, 1)[:4])
        self._contents.append((tensor, data))
        return tensor

    def build(self, nodes: list[int], *, repack: bool = False) -> None:
        """Allocate the tensors. If the device supports the nodes, compute the graph once.

        With `repack`, the weights go into the kind of buffer that llama.cpp would use on this CPU.
        """
        usual = call("backend_dev_buffer_type", self._device)
        others = self._function(
            b"ggml_backend_dev_get_extra_bufts", ctypes.POINTER(c_void_p), c_void_p
        )
        memory = (repack and others(self._device)[0]) or usual
        for context, kind in ((self._weights, memory), (self.context, usual)):
            if buffer := call("backend_alloc_ctx_tensors_from_buft", context, kind):
                call("backend_buffer_set_usage", buffer, _WEIGHTS_USAGE)
                self.callback(call, "backend_buffer_free", buffer)
        self.is_supported = call("backend_dev_supports_op", self._device, nodes[0], returns=c_bool)
        if self.is_supported:
            for tensor, data in self._contents:
                call("backend_tensor_set", tensor, data.ctypes.data, 0, data.nbytes)
            for node in nodes:
                call("build_forward_expand", self._graph, node)
            self.seconds()

    def seconds(self) -> float:
        begun = time.perf_counter()
        if status := call("backend_graph_compute", self._backend, self._graph, returns=c_int):
            raise RuntimeError(f"ggml failed with status {status}.")
        return time.perf_counter() - begun

    def _context(self) -> int:
        context = call("init", _InitParams(2**22, None, True))
        self.callback(call, "free", context)
        return context

    def _function(self, name: bytes, *signature: Any) -> Any:
        registry = call("backend_dev_backend_reg", self._device)
        address = call("backend_reg_get_proc_address", registry, name)
        return address and ctypes.CFUNCTYPE(*signature)(address)
