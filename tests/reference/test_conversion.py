"""Converted models give the same token ids and logits as they do in transformers."""

import random
import re
from contextlib import closing

import numpy as np
import pytest

from makeway.core.plan import Plan, Span
from makeway.llama.model import Model
from makeway.llama.runner import LlamaRunner
from makeway.llama.vocabulary import Vocabulary
from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from makeway.models.starter import STARTER
from makeway.prompt.tokenizer import Tokenizer
from tests.conftest import EXPERTS_MODEL, REAL_MODEL, REASONING_MODEL

pytestmark = pytest.mark.reference

AWKWARD = [
    "Hello, world! It's 3.14159 o'clock; WE'LL see 1234567 camelCaseWords.",
    " leading and trailing  ",
    "two  spaces,   three,\ttab\n\n\nnewlines\r\n \n",
    "def f(x):\n    return {'a': x[0] ** 2}  # ok/\n",
    "naïve café, cafe\u0301, Straße, İstanbul, ½ ² ٣",
    "日本語のテキスト、한국어, русский, العربية",
    "🙂 👩‍👩‍👧 🇩🇪 a\u00a0b\u2003c \ufeff",
    "\n",
    " ",
]
LLAMA3_ROPE = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SHORT = {"original_max_position_embeddings": 64}
GRANITE = {
    "attention_multiplier": 0.1,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.5,
    "logits_scaling": 2.0,
}
TINY = {
    # Each name maps to a model class, a kind of tokenizer, a storage type and config settings.
    "llama2": ("Llama", "legacy", "float16", {"attention_bias": True, "mlp_bias": True}),
    "llama-linear": (
        "Llama",
        "gpt2",
        "float32",
        {"rope_scaling": {"rope_type": "linear", "factor": 4.0}},
    ),
    "llama3": (
        "Llama",
        "llama3",
        "bfloat16",
        {
            "rope_scaling": {"rope_type": "llama3", **LLAMA3_ROPE, **SHORT},
            "tie_word_embeddings": True,
        },
    ),
    "mistral": ("Mistral", "metaspace", "bfloat16", {"sliding_window": 256}),
    "mistral-nemo": ("Mistral", "tekken", "bfloat16", {"head_dim": 64, "sliding_window": None}),
    "qwen2": ("Qwen2", "qwen", "bfloat16", {"tie_word_embeddings": True}),
    "qwen2-yarn": (
        "Qwen2",
        "qwen",
        "bfloat16",
        {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, **SHORT}},
    ),
    "qwen3": ("Qwen3", "qwen", "bfloat16", {"head_dim": 64}),
    "smollm3": ("SmolLM3", "llama3", "bfloat16", {"num_hidden_layers": 4, "pad_token_id": 0}),
    "granite": ("Granite", "gpt2", "bfloat16", GRANITE),
    "granite-experts": ("GraniteMoe", "gpt2", "bfloat16", GRANITE | {"num_local_experts": 4}),
}


def texts(controls):
    rng = random.Random(0)
    pieces = [word for text in AWKWARD for word in text.split(" ")] + [" ", " ", "  ", "\n"]
    shuffled = ["".join(rng.choices(pieces + controls * 3, k=8)) for _ in range(300)]
    return [*AWKWARD, *shuffled]


def compare(folder, quant):
    """Check the token ids against transformers, and measure how far the logits differ.

    Return the logits' error as a share of their spread, and the share of positions at which the
    likeliest token is the same.
    """
    import torch
    from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

    reference = PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")
    with closing(Model(resolve(ModelName(str(folder), quant)))) as model:
        vocabulary = Vocabulary(model)
        tokenizer = Tokenizer(vocabulary)
        for text in texts([*list(vocabulary.controls)[1:3], *vocabulary.added]):
            # makeway adds no second BOS token to a text that begins with one, but transformers
            # does.
            text = f".{text}" if text.startswith("<s>") else text
            assert tokenizer.encode(text) == reference.encode(text), ascii(text)
        tokens = tokenizer.encode(" ".join(AWKWARD * 3))[:192]
        with closing(LlamaRunner(model, cells=256, slots=2, threads=2)) as runner:
            spans = [Span(0, at, tokens[at : at + 32], 32) for at in range(0, 192, 32)]
            ours = np.concatenate([runner.run(Plan(spans=[span])).logits.copy() for span in spans])
    with torch.no_grad():
        network = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        theirs = network(torch.tensor([tokens])).logits[0].numpy()
    error = float((np.std(ours - theirs, axis=1) / np.std(theirs, axis=1)).mean())
    agreement = float((ours.argmax(1) == theirs.argmax(1)).mean())
    print(f"\n{folder.name} {quant}: error {error:.4f}, same best token {agreement:.1%}")
    return error, agreement


@pytest.mark.parametrize(
    ("name", "quant", "tolerance"),
    [
        (REAL_MODEL, "F16", 0.005),
        (REAL_MODEL, "Q8_0", 0.12),
        (STARTER, "F16", 0.005),
        (STARTER, "Q8_0", 0.12),
        pytest.param(EXPERTS_MODEL, "F16", 0.02, marks=pytest.mark.models),
        pytest.param(REASONING_MODEL, "Q8_0", 0.12, marks=pytest.mark.models),
    ],
)
def test_real_models(name, quant, tolerance):
    from makeway.models.hub import look_up

    repo = look_up(name)
    files = [file for file in repo.files if re.fullmatch(r"\w+\.json|model.*\.safetensors.*", file)]
    error, agreement = compare(repo.download(files), quant)
    assert error < tolerance
    assert agreement > 0.9


@pytest.mark.parametrize("name", TINY)
def test_tiny_random_models(name, tmp_path):
    import torch
    import transformers

    from tests.reference.tokenizers import train

    family, tokenizer, dtype, settings = TINY[name]
    folder = tmp_path / name
    size = train(tokenizer, texts([]), folder)
    config = getattr(transformers, f"{family}Config")(
        vocab_size=size + 7,
        hidden_size=128,
        intermediate_size=96,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=256,
        **{"num_hidden_layers": 2} | settings,
    )
    torch.manual_seed(0)
    network = getattr(transformers, f"{family}ForCausalLM")(config)
    for key, weights in network.named_parameters():
        # The weights are large enough that attention is sharp, so that a wrong rotation shows.
        torch.nn.init.normal_(weights, mean=float("norm" in key), std=0.12)
    network.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size="200KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    assert compare(folder, "F32")[0] < 0.005
