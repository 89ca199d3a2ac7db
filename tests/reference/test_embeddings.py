"""The converted BERT against transformers, pooled as sentence-transformers pools it."""

import numpy as np
import pytest

import makeway
from makeway.protocol.request import Request
from tests.conftest import EMBEDDING_MODEL
from tests.reference.test_conversion import texts

pytestmark = pytest.mark.reference


@pytest.mark.parametrize(("quant", "least"), [("F16", 0.999), ("Q8_0", 0.995)])
def test_tokens_and_cosines(quant, least):
    import torch
    from transformers import AutoModel, AutoTokenizer

    samples = [*texts([]), "It rained all week in the valley. " * 60]
    tokenizer = AutoTokenizer.from_pretrained(EMBEDDING_MODEL)
    model = AutoModel.from_pretrained(EMBEDDING_MODEL)
    with makeway.Engine(f"{EMBEDDING_MODEL}:{quant}") as engine:
        ours = engine.embed(samples, truncate=True)
        for text in samples:
            assert engine._backend.tokenize(Request(text)) == tokenizer(text).input_ids, text
    cosines = []
    for text, vector in zip(samples, ours, strict=True):
        inputs = tokenizer(text, truncation=True, max_length=256, return_tensors="pt")
        with torch.no_grad():
            theirs = model(**inputs).last_hidden_state[0].mean(0).numpy()
        cosines.append(vector @ theirs / np.linalg.norm(theirs))
    print(f"\n{quant}: lowest cosine {min(cosines):.6f} on {len(samples)} texts")
    assert min(cosines) >= least
