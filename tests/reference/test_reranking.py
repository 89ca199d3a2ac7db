"""Compare the converted reranker with transformers, whose logits sentence-transformers returns."""

import pytest

import makeway
from tests.conftest import RERANKER
from tests.reference.test_conversion import texts

pytestmark = pytest.mark.reference


@pytest.mark.parametrize(("quant", "most"), [("F16", 0.02), ("Q8_0", 0.3)])
def test_scores(quant, most):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    rain = "It rained all week in the valley. "
    documents = [*texts([])[:40], rain, rain * 90, "Berlin has 3.5 million people.", "Berlin"]
    tokenizer = AutoTokenizer.from_pretrained(RERANKER)
    model, errors = AutoModelForSequenceClassification.from_pretrained(RERANKER), []
    with makeway.Engine(f"{RERANKER}:{quant}") as engine:
        for query in ("How many people live in Berlin?", "Did it rain?", "Was it wet there? " * 80):
            for each in engine.rerank(query, documents, truncate=True):
                pair = tokenizer(
                    [query], [documents[each.index]], truncation=True, return_tensors="pt"
                )
                with torch.no_grad():
                    errors.append(abs(model(**pair).logits.item() - each.relevance_score))
    print(f"\n{quant}: largest difference {max(errors):.4f} on {len(errors)} pairs")
    assert max(errors) < most
