"""Compare converted embedding models with transformers, pooled as in sentence-transformers."""

import random
import unicodedata

import numpy as np
import pytest

import makeway
from tests.conftest import EMBEDDING_MODEL
from tests.models.test_encoders import CONTROLS, POSITIONS, SPELLED, pipeline, tokens, write_encoder
from tests.reference.test_conversion import texts

pytestmark = pytest.mark.reference

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LANGUAGES = [
    "Die Größe der Bücher überrascht mich.",
    "L'été dernier, nous sommes allés à Besançon\u202f!",
    "Мой заказ ещё не пришёл.",
    "لَمْ يَصِلْ طَلَبِي، أَيْنَ هُوَ؟",
    "मेरी किताब अभी तक नहीं पहुँची है। ज़रूर भेजिए।",
    "আমার বই এখনও পৌঁছায়নি, கொடுத்த புத்தகம் வரவில்லை",
    "คำสั่งซื้อของฉันยังไม่มาถึง",
    "我的订单还没有到。",
    "ご注文のガイドブック、ｶﾞｲﾄﾞ、①㈱",
    "주문한 책이 아직 안 왔어요.",
    "Tiếng Việt rất đẹp, ΟΔΟΣ ™\ufe0f 👍🏽",
    "a\u200bb\u0085c\u2028d\u3000e\x00f\x1fg▁h\u00adi \u0301 " + "long" * 30,
]
SAMPLES = [*LANGUAGES, *(unicodedata.normalize("NFD", text) for text in LANGUAGES)]


def lowest_cosine(name, quant, tokenizer, samples, longest):
    """Check the token ids, and return the lowest cosine similarity to transformers' vectors."""
    import torch
    from transformers import AutoModel

    with makeway.Engine(f"{name}:{quant}") as engine:
        ours = engine.embed(samples, truncate=True)
        for text in samples:
            assert tokens(engine, text) == tokenizer(text).input_ids, ascii(text)
    model, cosines = AutoModel.from_pretrained(name), []
    for text, vector in zip(samples, ours, strict=True):
        inputs = tokenizer(text, truncation=True, max_length=longest, return_tensors="pt")
        with torch.no_grad():
            theirs = model(**inputs).last_hidden_state[0].mean(0).numpy()
        cosines.append(vector @ theirs / np.linalg.norm(theirs))
    print(f"\n{name} {quant}: lowest cosine {min(cosines):.6f} on {len(samples)} texts")
    return min(cosines)


@pytest.mark.parametrize(("quant", "least"), [("F16", 0.999), ("Q8_0", 0.995)])
@pytest.mark.parametrize(
    ("name", "longest", "controls"), [(EMBEDDING_MODEL, 256, []), (MULTILINGUAL, 128, CONTROLS)]
)
def test_tokens_and_cosines(name, longest, controls, quant, least):
    from transformers import AutoTokenizer

    samples = [*texts(controls), *SAMPLES, "It rained all week in the valley. " * 60]
    tokenizer = AutoTokenizer.from_pretrained(name)
    assert lowest_cosine(name, quant, tokenizer, samples, longest) >= least


@pytest.mark.parametrize("spaces", ["split", "keep", "trim"])
def test_a_tiny_xlm_roberta_with_each_pipeline(tmp_path, spaces):
    from transformers import PreTrainedTokenizerFast

    folder = write_encoder(tmp_path / "m", roberta=True, tokenizer=pipeline(spaces))
    rng, pieces = random.Random(0), [*SPELLED, " ", "  ", "\n", "<mask>"]
    samples = [*SPELLED, *("".join(rng.choices(pieces, k=8)) for _ in range(200))]
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")
    assert lowest_cosine(folder, "F32", tokenizer, samples, POSITIONS) >= 0.9999
