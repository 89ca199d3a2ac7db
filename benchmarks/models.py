"""Find the model file for a benchmark.

A name is either a model that makeway can resolve, or one of `SHAPES`, whose weights are random.
"""

from pathlib import Path

from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from tests.support.shapes import SHAPES

_SIZES = ("1.7B-Instruct:Q4_K_M", "360M-Instruct", "135M-Instruct")
MODELS = [f"HuggingFaceTB/SmolLM2-{size}" for size in _SIZES]
MODEL_HELP = f"a model, or one of {', '.join(SHAPES)}; default: {', '.join(MODELS)}"
_FOLDER = Path(__file__).parents[1] / "build" / "shapes"


def model_path(name: str) -> Path:
    """Return the model's file. The file of a shape is written on first use, and kept."""
    if name not in SHAPES:
        return resolve(ModelName.parse(name))
    if not (path := _FOLDER / f"{name}.gguf").exists():
        _FOLDER.mkdir(parents=True, exist_ok=True)
        SHAPES[name](path.with_suffix(".part")).rename(path)
    return path
