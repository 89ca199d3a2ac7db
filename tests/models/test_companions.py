"""Test which projector belongs to a model, and that the memory estimate includes it."""

import shutil

import pytest

from makeway.models.model_file import ModelFile
from makeway.protocol.settings import EngineSettings
from tests.support.tiny import write_projector


@pytest.mark.parametrize(
    ("names", "found"),
    [
        (["a-Q4_0", "a-Q8_0", "mmproj-F32", "mmproj-F16"], "mmproj-F16"),
        (["a-Q4_0", "b-Q4_0", "mmproj-F16"], None),
        (["a-Q4_0", "b-Q4_0", "mmproj-b-Q8_0", "mmproj-a-f16"], "mmproj-a-f16"),
        (["a.Q4_0", "b.Q4_0", "a.mmproj-Q8_0"], "a.mmproj-Q8_0"),
        (["a-Q4_0", "mmproj-narrow"], None),
        (["F16", "Q8_0", "mmproj-Q8_0", "mmproj-F16"], "mmproj-F16"),
        (["Q4_0/a-Q4_0", "mmproj-F16"], "mmproj-F16"),
        (["own/a-Q4_0", "mmproj-F16"], None),
        (["a-Q4_K_M/a-Q4_K_M", "a-Q8_0/a-Q8_0", "mmproj-F16"], "mmproj-F16"),
        (["MXFP4_MOE/a-MXFP4_MOE", "a-Q4_0", "mmproj-F16"], "mmproj-F16"),
        (["a-Q4_0/a-Q4_0", "b-Q4_0/b-Q4_0", "mmproj-F16"], None),
        (["a-Q4_0/a-Q4_0", "b-Q4_0", "mmproj-F16"], None),
        (["a-Q4_0/a-Q4_0", "b-Q4_0", "mmproj-a-F16"], "mmproj-a-F16"),
        (["ggml-model-Q4_0", "mmproj-resampler"], "mmproj-resampler"),
        (["ggml-model-Q4_0", "mmproj-narrow-resampler"], None),
    ],
)
def test_the_projector_beside_a_model(tmp_path, tiny_model, names, found):
    paths = [tmp_path / f"{name}.gguf" for name in names]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        if "mmproj" in path.name:
            kind = "resampler" if "resampler" in path.name else "gemma3"
            write_projector(path, kind, output=32 if "narrow" in path.name else 64)
        else:
            shutil.copy(tiny_model, path)
    file, plain = (ModelFile("a", path, EngineSettings()) for path in (paths[0], tiny_model))
    assert (file.projector and file.projector.path.stem) == found
    fit, plain_fit = file.fit(2**33), plain.fit(2**33)
    assert (fit.total > plain_fit.total) == bool(found)
    # The fingerprint ignores the projector, so stored jobs continue after a projector is added.
    assert file.info(fit).fingerprint == plain.info(plain_fit).fingerprint
