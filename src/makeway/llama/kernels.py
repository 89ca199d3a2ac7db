"""Load our own CPU kernels, which llama.cpp uses as a device. Their source is in `kernels/`.

They are used only with the version of llama.cpp whose private layouts they know.
"""

import ctypes
import hashlib
import logging
from functools import cache
from importlib import metadata
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from makeway.llama import devices, library
from makeway.llama.gate import Gate
from makeway.llama.library import api

KNOWN_VERSIONS = ("0.3.38", "1.0.0")
"""The kernels need these versions of llama-cpp-python and ggml, whose private layouts they use."""
_FILE = "makeway.libs/kernels.so"

log = logging.getLogger("makeway.engine")


@cache
def native() -> Any:
    """Return the kernels' library, or `None` if it was not built, or not for this llama.cpp."""
    path, versions = _path(), (api.__version__, library.ggml_version())
    if not path:
        log.warning("makeway was installed without its kernels, so llama.cpp's slower ones run.")
        return None
    if versions != KNOWN_VERSIONS:
        log.warning(
            "makeway's kernels need llama-cpp-python %s with ggml %s, not %s with %s, "
            "so llama.cpp's slower ones run.",
            *KNOWN_VERSIONS,
            *versions,
        )
        return None
    kernels = ctypes.CDLL(str(path))
    kernels.makeway_isa_name.restype = ctypes.c_char_p
    kernels.makeway_device.restype = ctypes.c_void_p
    return kernels


def _path() -> Path | None:
    installs = metadata.distributions(name="makeway")
    files = (Path(str(install.locate_file(_FILE))) for install in installs)
    return next((file for file in files if file.exists()), None)


def digest() -> str | None:
    """Identify this build of the kernels, since another build may round differently."""
    path = _path()
    return hashlib.sha256(path.read_bytes()).hexdigest() if path else None


def instruction_sets() -> list[str]:
    """Return the instruction sets whose kernels can run on this CPU, best first."""
    if not native():
        return []
    return [name.decode() for name in takewhile(bool, map(native().makeway_isa_name, count()))]


def best() -> str | None:
    return next(iter(instruction_sets()), None)


@cache
def device(instruction_set: str) -> int:
    return _new_device(instruction_set)


def gated_device(instruction_set: str, threads: int, gate: Gate) -> int:
    """Return a device for libmtmd, which tells a device neither its threads nor when to stop."""
    made = _new_device(instruction_set)
    native().makeway_gate(ctypes.c_void_p(made), threads, ctypes.byref(gate.flag), gate.wait)
    return made


def _new_device(instruction_set: str) -> int:
    base = library.ggml_base
    functions = base.ggml_backend_cpu_buffer_from_ptr, base.ggml_get_type_traits
    imports = (ctypes.c_void_p * 3)(
        devices.cpu_device(),
        *(ctypes.cast(function, ctypes.c_void_p) for function in functions),
    )
    return int(native().makeway_device(instruction_sets().index(instruction_set), imports))
