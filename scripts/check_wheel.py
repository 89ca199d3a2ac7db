"""Check that a built wheel's kernels compute correctly: `python scripts/check_wheel.py WHEEL`.

Tiny models run on every instruction set that this CPU has, and their logits are compared with those
from llama.cpp's kernels. makeway and its dependencies must be installed, but the kernels are taken
from the wheel.
"""

import subprocess
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np

from makeway.core.plan import Plan, Span
from makeway.llama import kernels
from makeway.llama.model import Model
from makeway.llama.quantize import quantize
from makeway.llama.runner import LlamaRunner

_MODELS = [("Q8_0", "llama", 0), ("Q4_K_M", "lfm2", 0), ("Q4_0", "llama", 4), ("F16", "gemma3", 0)]
"""Each test model has a quantization, an architecture and a number of experts."""
_LARGEST_ERROR = 0.25
"""The largest error that passes, as a share of the logits' standard deviation.

Rounding causes an error of up to 0.1 in these models, and a faulty kernel causes about 1.
"""


def _logits(path: Path, instruction_set: str | None) -> np.ndarray:
    steps = [Span(0, 0, list(range(100)), 4), Span(0, 100, [7], 1), Span(0, 101, [8, 9], 2)]
    with (
        closing(Model(path, kernels=instruction_set, mmap=False)) as model,
        closing(LlamaRunner(model, cells=256, slots=3, threads=2)) as runner,
    ):
        return np.concatenate([runner.run(Plan(spans=[span])).logits.copy() for span in steps])


def _check(folder: Path) -> None:
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    from tests.support.tiny import write_gguf

    kernels._path = lambda: next(folder.glob("makeway.libs/kernels.so"), None)
    if not kernels.instruction_sets():
        sys.exit("The wheel has no kernels that run on this CPU.")
    for quant, architecture, experts in _MODELS:
        source = write_gguf(folder / "source.gguf", architecture, width=256, experts=experts)
        quantize(str(source), str(path := folder / f"{quant}.gguf"), quant)
        expected = _logits(path, None)
        for instruction_set in kernels.instruction_sets():
            error = np.std(_logits(path, instruction_set) - expected) / np.std(expected)
            print(f"{instruction_set}, {architecture} at {quant}: error {error:.3f}", flush=True)
            if not error < _LARGEST_ERROR:
                sys.exit("The kernels compute wrongly.")


def main(wheel: Path) -> None:
    if wheel.is_dir():
        return _check(wheel)
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
        # Another process loads the kernels, since Windows can't delete a library that is loaded.
        status = subprocess.call([sys.executable, __file__, folder])
    sys.exit(f"The check ended with status {status}." if status else 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
