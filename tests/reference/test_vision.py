"""Compare the converted image encoder, on makeway's kernels, with transformers."""

import numpy as np
import pytest

from makeway.llama import kernels
from makeway.llama.model import Model
from makeway.llama.projector import Projector
from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from tests.conftest import VISION_MODEL
from tests.support.images import sign

pytestmark = pytest.mark.reference


@pytest.mark.parametrize(("quant", "most"), [("F16", 0.01), ("Q8_0", 0.1)])
def test_a_tiles_embeddings(quant, most):
    import torch
    from transformers import AutoModelForImageTextToText

    picture, path = sign("A long sign", (2048, 512)), resolve(ModelName(VISION_MODEL, quant))
    model = Model(path, kernels=kernels.best())
    projector = Projector(path.with_name(f"mmproj-{path.name}"), model, 2, limits_tokens=False)
    projector.gate.open()
    tiles = [e for e in projector.layout(*picture.size, picture.tobytes) if not isinstance(e, list)]
    ours = projector.encode(tiles[1])
    projector.close()
    model.close()
    pixels = torch.tensor(np.array(picture)[:, 512:1024]).permute(2, 0, 1)[None] / 127.5 - 1
    whole = AutoModelForImageTextToText.from_pretrained(VISION_MODEL, dtype=torch.float32).model
    with torch.no_grad():
        theirs = whole.connector(whole.vision_model(pixels).last_hidden_state)[0].numpy()
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    print(f"\n{quant}: relative error {error:.4f}")
    assert len(tiles) == 5 and error < most
