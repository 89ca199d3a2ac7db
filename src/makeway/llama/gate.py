"""Stop the image encoder's threads where they are, and let them go on later.

Our kernels read a flag before each small piece of work, and call into Python only if it is set.
llama.cpp's kernels can stop only between the nodes of a graph.
"""

import ctypes
import threading

from makeway.llama.library import api


class Gate:
    def __init__(self) -> None:
        self.flag = ctypes.c_bool()
        self.wait = ctypes.CFUNCTYPE(ctypes.c_bool)(self.may_pass)
        self.between_nodes = api.ggml_backend_sched_eval_callback(
            lambda _node, is_asking, _data: is_asking or self.may_pass()
        )
        self._open, self._is_cancelled = threading.Event(), False

    def may_pass(self) -> bool:
        """Wait while the gate is closed. Return false if the work was cancelled and must end."""
        self._open.wait()
        return not self._is_cancelled

    def open(self) -> None:
        self._is_cancelled = self.flag.value = False
        self._open.set()

    def close(self) -> None:
        self._open.clear()
        self.flag.value = True

    def cancel(self) -> None:
        self._is_cancelled = self.flag.value = True
        self._open.set()
