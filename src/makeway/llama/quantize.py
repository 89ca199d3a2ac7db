"""Quantize a GGUF file: `python -m makeway.llama.quantize SOURCE TARGET QUANT`.

This is a separate program because the call takes minutes and can't be interrupted.
"""

import ctypes
import os
import sys

from makeway.llama import library
from makeway.llama.library import api
from makeway.machine import usable_cores

_BUFFER_BYTES = 512 * 2**20


def quantize(source: str, target: str, quant: str) -> None:
    library.start()
    params = api.llama_model_quantize_default_params()
    params.ftype = getattr(api, f"LLAMA_FTYPE_{'ALL' if quant == 'F32' else 'MOSTLY'}_{quant}")
    params.nthread = usable_cores()
    params.max_buf_size = _BUFFER_BYTES
    if api.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(params)):
        sys.exit(library.take_error())


if __name__ == "__main__":
    quantize(*sys.argv[1:])
