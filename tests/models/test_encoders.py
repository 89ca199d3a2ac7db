"""Test the conversion of tiny BERT and XLM-RoBERTa embedding models.

`tests/reference/test_embeddings.py` checks the expected values that are used here.
"""

import base64
import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import makeway
from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from makeway.protocol.request import Request

WIDTH, POSITIONS = 32, 40
CONTROLS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
PIECES = [*CONTROLS, "▁", "▁cat", "▁कि", *"catfieéताबカガ\u3099[]PAD0123456789"]
RULES = {
    **dict.fromkeys("\n\t\u00a0▁", " "),
    "\x01": "",
    "ﬁ": "fi",
    "e\u0301": "é",
    "カ\u3099": "ガ",
}
SPELLED = {
    "cat  cats": "▁cat ▁cat <unk>",
    "\tcat\u00a0ﬁt\n": "▁cat ▁ f i t",
    "किताब": "▁कि त ा ब",
    "cafe\u0301": "▁ c a f é",
    "cafe\u0301\u0323": "▁ c a f é",
    "カ\u3099": "▁ カ \u3099",
    "cat</s>cat <mask>": "▁cat </s> ▁cat <mask>",
    "[PAD40]": "▁ [ P A D 4 0 ]",
    "🙂🙂 \x01": "▁ <unk>",
    " ": "",
}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}


def character_map(rules):
    """Return a normalizer that holds `rules` in SentencePiece's double-array trie.

    For simplicity, each node of the trie gets a separate block.
    """
    units, bases, replacements = {0: 256 << 10}, {b"": 256}, b""
    for text, replacement in rules.items():
        key = text.encode()
        for end in range(1, len(key) + 1):
            base = bases.setdefault(key[:end], 256 * (len(bases) + 1))
            place = bases[key[: end - 1]] ^ key[end - 1]
            units.setdefault(place, (place ^ base) << 10 | key[end - 1])
        units[place] |= 0x100
        units[base] = 1 << 31 | len(replacements)
        replacements += replacement.encode() + b"\0"
    trie = np.array([units.get(n, 0) for n in range(256 * (len(bases) + 1))], "<u4").tobytes()
    encoded = base64.b64encode(len(trie).to_bytes(4, "little") + trie + replacements).decode()
    return {"type": "Precompiled", "precompiled_charsmap": encoded}


def pipeline(spaces, rules=RULES):
    """Return a tokenizer's normalizer and pre-tokenizer.

    Depending on `spaces`, they split the text at spaces, trim a trailing space, or keep that space.
    """
    steps, splitting = [character_map(rules)], [METASPACE]
    if spaces == "trim":
        steps.append({"type": "Strip", "strip_left": False, "strip_right": True})
    if spaces == "split":
        splitting.insert(0, {"type": "WhitespaceSplit"})
    else:
        content = "▁" if spaces == "trim" else " "
        steps.append({"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": content})
    return {
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitting},
    }


def write_encoder(folder, *, roberta=False, config=None, tokenizer=None, settings=None):
    """Write a tiny BERT or XLM-RoBERTa model to `folder`, and return the folder.

    Both architectures get the same weights, but RoBERTa's position embeddings begin two rows later.
    """
    rng = np.random.default_rng(0)
    shapes = {
        "embeddings.word_embeddings.weight": (48, WIDTH),
        "embeddings.token_type_embeddings.weight": (1, WIDTH),
        "embeddings.position_embeddings.weight": (POSITIONS, WIDTH),
    }
    attention = [f"attention.self.{part}" for part in ("query", "key", "value")]
    for name in (*attention, "attention.output.dense", "intermediate.dense", "output.dense"):
        shapes[f"encoder.layer.0.{name}.weight"] = (WIDTH, WIDTH)
        shapes[f"encoder.layer.0.{name}.bias"] = (WIDTH,)
    for name in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"):
        shapes |= {f"{name}.LayerNorm.{part}": (WIDTH,) for part in ("weight", "bias")}
    tensors = {name: rng.normal(0, 0.3, shape).astype("f4") for name, shape in shapes.items()}
    for name in tensors:
        tensors[name] += name.endswith("LayerNorm.weight")
        if roberta and "position" in name:
            tensors[name] = np.pad(tensors[name], ((2, 0), (0, 0)))
    (folder / "1_Pooling").mkdir(parents=True)
    save_file(tensors, folder / "model.safetensors")
    flags = {"special": True, "normalized": False, "single_word": False, "rstrip": False}
    files = {
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": settings or {},
        "config.json": {
            "architectures": ["XLMRobertaModel" if roberta else "BertModel"],
            "model_type": "xlm-roberta" if roberta else "bert",
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "max_position_embeddings": POSITIONS + 2 * roberta,
            "num_attention_heads": 1,
            "num_hidden_layers": 1,
            "pad_token_id": 1,
            "type_vocab_size": 1,
            "vocab_size": 48,
            **(config or {}),
        },
        "tokenizer.json": {
            "added_tokens": [
                {"id": index, "content": token, "lstrip": token == "<mask>", **flags}
                for index, token in enumerate(CONTROLS)
            ],
            **pipeline("split"),
            "post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]},
            "model": {"type": "Unigram", "unk_id": 3, "vocab": [[each, -1.0] for each in PIECES]},
            **(tokenizer or {}),
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def tokens(engine, text):
    return engine._backend.tokenize(Request(text))


def spelled(engine, text):
    first, *rest, last = (PIECES[token] for token in tokens(engine, text))
    assert (first, last) == ("<s>", "</s>")
    return " ".join(rest)


def test_unigram_tokens_and_the_longest_text(tmp_path):
    with makeway.Engine(write_encoder(tmp_path / "m", settings={"max_seq_length": 8})) as engine:
        assert {text: spelled(engine, text) for text in SPELLED} == SPELLED
        assert np.array_equal(engine.embed("cat " * 20, truncate=True), engine.embed("cat " * 6))
        with pytest.raises(makeway.ContextLengthError, match="is 8 tokens"):
            engine.embed("cat " * 7)


@pytest.mark.parametrize(("spaces", "pieces"), [("keep", "▁cat ▁cat ▁"), ("trim", "▁cat ▁cat")])
def test_a_last_space_is_a_token_in_some_pipelines(tmp_path, spaces, pieces):
    with makeway.Engine(write_encoder(tmp_path / "m", tokenizer=pipeline(spaces))) as engine:
        assert spelled(engine, "  cat \n cat  ") == pieces
        assert spelled(engine, "cat <mask>") == "▁cat <mask>"


def test_the_positions_of_roberta_begin_after_its_padding(tmp_path):
    vectors = []
    for roberta in (False, True):
        with makeway.Engine(write_encoder(tmp_path / str(roberta), roberta=roberta)) as engine:
            vectors.append(engine.embed(["a cat", "cat " * 99], truncate=True))
    assert np.array_equal(*vectors)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tokenizer": {"normalizer": {"type": "NFKC"}}}, "not one that makeway knows"),
        ({"tokenizer": {"post_processor": None}}, "not one that makeway knows"),
        ({"tokenizer": {"model": {"unk_id": 0, "vocab": [["▁a▁b", 0]]}}}, "not one that makeway"),
        ({"tokenizer": pipeline("split", {"a": "b"})}, "not SentencePiece's"),
        ({"tokenizer": {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "/w=="}}},
         "damaged"),
        ({"settings": {"do_lower_case": True}}, "lowers the case"),
        ({"config": {"architectures": ["BertForSequenceClassification"], "id2label": {0: "a"}}},
         "reranker with a Unigram"),
    ],
)  # fmt: skip
def test_an_unknown_unigram_model_is_refused(tmp_path, change, cause):
    with pytest.raises(makeway.ModelError, match=cause):
        resolve(ModelName(str(write_encoder(tmp_path / "m", **change))))


WORDPIECE_TOKENS = {
    "किताब": [1315, 29877, 29859, 29876, 29865],
    "বাংলা": [1368, 29914, 29882, 29909, 29914],
    "Café, 한국!": [7668, 1010, 1469, 30006, 30021, 29991, 30014, 30020, 999],
    "a" * 101: [100],
}


def test_wordpiece_strips_accents_but_keeps_spacing_vowel_signs(embedding_model):
    with makeway.Engine(embedding_model) as engine:
        assert {text: tokens(engine, text)[1:-1] for text in WORDPIECE_TOKENS} == WORDPIECE_TOKENS
