"""Convert a BERT or XLM-RoBERTa embedding model, or a BERT cross-encoder.

The folder has the layout of sentence-transformers.
"""

import json
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from gguf import MODEL_ARCH, GGUFWriter, PoolingType, TensorNameMap, TokenType
from numpy.typing import NDArray

from makeway.models.convert.checkpoint import Checkpoint, StoredTensor

_POOLING = {
    "pooling_mode_mean_tokens": PoolingType.MEAN,
    "pooling_mode_cls_token": PoolingType.CLS,
    "mean": PoolingType.MEAN,
    "cls": PoolingType.CLS,
}
_MODULES = {"Transformer", "Pooling", "Normalize"}
_CROSS_ENCODER, _ROBERTA = "BertForSequenceClassification", "XLMRobertaModel"
ENCODERS = (["BertModel"], [_ROBERTA], [_CROSS_ENCODER])
_HEAD = {"pooler.dense": "cls", "classifier": "cls.output"}
_OLDER_ACTIVATION = "sbert_ce_default_activation_function"


class Bert:
    """The settings of an embedding model or a cross-encoder.

    llama.cpp gives every token the type 0, but a cross-encoder reads its document as type 1. So a
    cross-encoder's vocabulary gets a second half, whose embeddings have the difference between the
    two types added.
    """

    family = "bert"

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._config = config = checkpoint.json("config.json")
        self.layers: int = config["num_hidden_layers"]
        self.vocabulary_size: int = config["vocab_size"]
        self.needed = [
            "token_embd",
            "position_embd",
            *(f"blk.{n}.ffn_down" for n in range(self.layers)),
        ]
        for setting, usual in (("hidden_act", "gelu"), ("position_embedding_type", "absolute")):
            if config.get(setting, usual) != usual:
                raise checkpoint.unsupported(f"its {setting} is {config[setting]}")
        self.ranks = config["architectures"] == [_CROSS_ENCODER]
        # RoBERTa's first position is the one after its padding token's id, and llama.cpp's is 0.
        is_roberta = config["architectures"] == [_ROBERTA]
        self._first_position: int = config.get("pad_token_id", 1) + 1 if is_roberta else 0
        self._checkpoint = checkpoint
        if self.ranks:
            self._as_cross_encoder()
        else:
            self._as_embedder(checkpoint)

    def _as_cross_encoder(self) -> None:
        config = self._config
        labels = len(config["id2label"]) if config.get("id2label") else 2
        if labels != 1:
            raise self._checkpoint.unsupported(f"it has {labels} labels, and a reranker has one")
        self._pooling = PoolingType.RANK
        self._longest_text = self._checkpoint.json("tokenizer_config.json").get("model_max_length")
        self.vocabulary_size *= 2
        self.needed += ["cls", "cls.output"]

    def _as_embedder(self, checkpoint: Checkpoint) -> None:
        if others := _modules(checkpoint) - _MODULES:
            raise checkpoint.unsupported(f"it has a {min(others)} module")
        pooling = checkpoint.json("1_Pooling/config.json")
        modes = [key for key, on in pooling.items() if on is True and key.startswith("pooling")]
        mode = str(pooling.get("pooling_mode") or " and ".join(modes))
        if mode not in _POOLING:
            raise checkpoint.unsupported(f"its pooling is {mode or 'not given'}, not mean or CLS")
        self._pooling = _POOLING[mode]
        self._longest_text = checkpoint.json("sentence_bert_config.json").get("max_seq_length")

    def write(self, writer: GGUFWriter) -> None:
        config = self._config
        positions = config["max_position_embeddings"] - self._first_position
        writer.add_block_count(self.layers)
        writer.add_context_length(positions)
        writer.add_uint32(
            "bert.makeway.longest_text", int(min(self._longest_text or positions, positions))
        )
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_layer_norm_eps(config.get("layer_norm_eps", 1e-12))
        writer.add_causal_attention(False)
        writer.add_pooling_type(self._pooling)
        writer.add_token_type_count(config.get("type_vocab_size", 2))
        if self.ranks:
            writer.add_uint32("bert.makeway.second_segment", config["vocab_size"])
            settings = config.get("sentence_transformers", {})
            activation = settings.get("activation_fn") or config.get(_OLDER_ACTIVATION) or "Sigmoid"
            writer.add_bool("bert.makeway.sigmoid", activation.endswith("Sigmoid"))

    def own_names(self, tensor: StoredTensor) -> dict[str, StoredTensor]:
        module, _, part = tensor.name.removeprefix("bert.").rpartition(".")
        if module == "embeddings.position_embeddings" and (first := self._first_position):
            rows, width = tensor.shape
            shifted = replace(tensor, shape=(rows - first, width), first_row=first)
            return {"position_embd.weight": shifted}
        if not self.ranks:
            return {}
        if module == "embeddings.word_embeddings":
            return {"token_embd.weight": self._in_two_segments(tensor)}
        name = _HEAD.get(module) or self._names.get_name(module)
        return {f"{name}.{part}": tensor} if name else {}

    @cached_property
    def _names(self) -> TensorNameMap:
        return TensorNameMap(MODEL_ARCH.BERT, self.layers)

    def _in_two_segments(self, words: StoredTensor) -> StoredTensor:
        def doubled(stored: NDArray[Any]) -> NDArray[Any]:
            types = next(t for t in self._checkpoint.tensors() if "token_type_embed" in t.name)
            first, kinds = stored.astype(np.float32), types.read().astype(np.float32)
            return np.concatenate([first, first + (kinds[-1] - kinds[0])])

        rows, width = words.shape
        return replace(words, dtype="F32", shape=(2 * rows, width), derive=doubled)

    def uses(self, tensor: str) -> bool:
        is_unused = tensor.startswith("pooler.") and not self.ranks
        return not (is_unused or tensor.endswith(".position_ids"))

    def rope_divisors(self) -> None:
        return None

    def interleave(self, name: str, tensor: NDArray[Any]) -> NDArray[Any]:
        return tensor


class WordPiece:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        file = checkpoint.json("tokenizer.json", required=True)
        match file:
            case {
                "model": {"type": "WordPiece", "continuing_subword_prefix": "##"},
                "normalizer": {"type": "BertNormalizer", "handle_chinese_chars": True},
                "pre_tokenizer": {"type": "BertPreTokenizer"},
            } if all(token["special"] for token in file.get("added_tokens", ())):
                self._ids: dict[str, int] = file["model"]["vocab"]
            case _:
                raise checkpoint.unsupported("its tokenizer is not one that makeway knows")
        self._normalizer = file["normalizer"]
        self._controls = {token["content"] for token in file.get("added_tokens", ())}

    def write(self, writer: GGUFWriter, size: int) -> None:
        spellings = {index: spelling for spelling, index in self._ids.items()}
        if max(spellings) >= size:
            raise self._checkpoint.unsupported("its tokenizer has more tokens than its weights")
        tokens = [self._token(spellings.get(index), index) for index in range(size)]
        writer.add_tokenizer_model("bert")
        writer.add_token_list([spelling for spelling, _ in tokens])
        writer.add_token_types([kind for _, kind in tokens])
        writer.add_bos_token_id(self._ids["[CLS]"])
        writer.add_sep_token_id(self._ids["[SEP]"])
        writer.add_unk_token_id(self._ids["[UNK]"])
        lowers, strips = self._normalizer["lowercase"], self._normalizer.get("strip_accents")
        writer.add_bool("tokenizer.ggml.normalizer.lowercase", lowers)
        writer.add_bool(
            "tokenizer.ggml.normalizer.strip_accents", lowers if strips is None else strips
        )

    def _token(self, spelling: str | None, index: int) -> tuple[str, TokenType]:
        """Return a token's spelling and type for llama.cpp.

        llama.cpp marks the beginning of a word, where BERT marks its continuation.
        """
        if spelling is None:
            return f"[PAD{index}]", TokenType.UNUSED
        if spelling in self._controls:
            return spelling, TokenType.CONTROL
        return spelling[2:] if spelling.startswith("##") else f"▁{spelling}", TokenType.NORMAL


def _modules(checkpoint: Checkpoint) -> set[str]:
    try:
        listed = json.loads(checkpoint.text("modules.json") or "[]")
        return {str(module["type"]).rpartition(".")[2] for module in listed}
    except (ValueError, TypeError):
        raise checkpoint.unsupported("its modules.json is not a JSON list of modules") from None
