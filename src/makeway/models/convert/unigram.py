"""Convert the Unigram tokenizer of a multilingual embedding model, such as XLM-RoBERTa's."""

import base64
import json
from collections import defaultdict
from typing import Any

import numpy as np
from gguf import GGUFWriter, TokenType

from makeway.models.convert.checkpoint import Checkpoint

_SPACES = {
    # Each pipeline maps to what it does with white space, apart from merging runs of spaces.
    ("map", "split", "metaspace"): "split",
    ("map", "merge", "metaspace"): "keep",
    ("map", "trim", "merge", "metaspace"): "trim",
}
_LONGEST_RULE = 5
"""The `tokenizers` library applies no rule that matches more bytes than this."""


class Unigram:
    """A Unigram tokenizer, whose character map is written to the GGUF file twice.

    llama.cpp reads the map in SentencePiece's form. makeway's `Vocabulary` reads it as a table,
    with which it normalizes text as transformers does.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        file = checkpoint.json("tokenizer.json", required=True)
        model, self._added = file["model"], file.get("added_tokens", [])
        steps = _flattened(file.get("normalizer")) + _flattened(file.get("pre_tokenizer"))
        self._spaces = _SPACES.get(tuple(map(_described, steps)))
        self._pieces: list[tuple[str, float]] = model["vocab"]
        self._unknown: int = model["unk_id"]
        frame = _frame(file.get("post_processor"))
        has_odd_tokens = any(
            not token["special"] or token.get("rstrip") or token.get("single_word")
            for token in self._added
        )
        # llama.cpp doesn't split a text into words, so no piece may reach across a space.
        joins_words = any("▁" in spelling[1:] for spelling, _ in self._pieces)
        lacks_unknown = self._unknown is None or model.get("byte_fallback")
        if not (self._spaces and frame) or has_odd_tokens or joins_words or lacks_unknown:
            raise checkpoint.unsupported("its tokenizer is not one that makeway knows")
        if checkpoint.json("sentence_bert_config.json").get("do_lower_case"):
            raise checkpoint.unsupported("it lowers the case of a text outside its tokenizer")
        self._first, self._last = frame
        try:
            self._map = base64.b64decode(steps[0]["precompiled_charsmap"])
            self._rules = _rules(self._map)
        except (ValueError, IndexError, TypeError):
            raise checkpoint.unsupported("its tokenizer's character map is damaged") from None
        if self._rules.get("\x01") != "" or self._rules.get("▁") != " ":
            raise checkpoint.unsupported("its tokenizer's character map is not SentencePiece's")

    def write(self, writer: GGUFWriter, size: int) -> None:
        tokens = {index: (*piece, TokenType.NORMAL) for index, piece in enumerate(self._pieces)}
        tokens |= {token["id"]: (token["content"], 0.0, TokenType.CONTROL) for token in self._added}
        tokens[self._unknown] = (tokens[self._unknown][0], 0.0, TokenType.UNKNOWN)
        if max(tokens) >= size:
            raise self._checkpoint.unsupported("its tokenizer has more tokens than its weights")
        # llama.cpp matches unused tokens too. No text holds a space by then, so these never match.
        rows = [tokens.get(n) or (f"[PAD {n}]", 0.0, TokenType.UNUSED) for n in range(size)]
        writer.add_tokenizer_model("t5")
        writer.add_token_list([spelling for spelling, _, _ in rows])
        writer.add_token_scores([float(score) for _, score, _ in rows])
        writer.add_token_types([kind for _, _, kind in rows])
        writer.add_precompiled_charsmap(self._map)
        writer.add_add_space_prefix(True)
        writer.add_remove_extra_whitespaces(True)
        writer.add_bos_token_id(self._first)
        writer.add_eos_token_id(self._last)
        writer.add_unk_token_id(self._unknown)
        writer.add_add_bos_token(True)
        writer.add_add_eos_token(True)
        settings = {
            "rules": self._rules,
            "spaces": self._spaces,
            "space_token": next((n for n, row in enumerate(rows) if row[0] == "▁"), self._unknown),
            "controls": {token["content"]: token["id"] for token in self._added},
            "swallow_spaces": [token["content"] for token in self._added if token.get("lstrip")],
        }
        writer.add_string("makeway.unigram", json.dumps(settings))


def is_unigram(checkpoint: Checkpoint) -> bool:
    """Recognize the tokenizer by its `unk_id`, since older files don't name their kind of model."""
    return "unk_id" in checkpoint.json("tokenizer.json", required=True)["model"]


def _flattened(step: dict[str, Any] | None) -> list[dict[str, Any]]:
    match step:
        case None:
            return []
        case {"normalizers": inner} | {"pretokenizers": inner}:
            return [part for each in inner for part in _flattened(each)]
    return [step]


def _described(step: dict[str, Any]) -> str:
    match step:
        case {"type": "Precompiled"}:
            return "map"
        case {"type": "WhitespaceSplit"}:
            return "split"
        case {"type": "Strip", "strip_left": False, "strip_right": True}:
            return "trim"
        case {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " " | "▁"}:
            return "merge"
        case {"type": "Metaspace", "replacement": "▁"} if (
            step.get("add_prefix_space", True) and step.get("prepend_scheme", "always") == "always"
        ):
            return "metaspace"
    return "unknown"


def _frame(processor: dict[str, Any] | None) -> tuple[int, int] | None:
    """Return the token before a text and the token after it, if there is just one of each."""
    match processor:
        case {"type": "RobertaProcessing" | "BertProcessing", "cls": [_, first], "sep": [_, last]}:
            return first, last
        case {
            "single": [{"SpecialToken": before}, {"Sequence": _}, {"SpecialToken": after}],
            "special_tokens": named,
        }:
            return named[before["id"]]["ids"][0], named[after["id"]]["ids"][0]
    return None


def _rules(character_map: bytes) -> dict[str, str]:
    """Read the rules that `tokenizers` can apply: the short ones that no other rule begins.

    The map is a length, a double-array trie of that many bytes, and the replacements, each ended
    by a zero. A unit of the trie lies at its parent's base XOR its own byte.
    """
    length = int.from_bytes(character_map[:4], "little")
    units: list[int] = np.frombuffer(character_map, "<u4", length // 4, offset=4).tolist()
    replacements = character_map[4 + length :]
    children = defaultdict(list)
    for place, unit in enumerate(units):
        if (byte := unit & 0xFF) and not unit >> 31:
            children[place ^ byte].append(place)

    def base_of(place: int) -> int:
        is_far = units[place] & 0x200
        return place ^ (units[place] >> 10 << (8 if is_far else 0))

    rules, waiting = {}, [(b"", base_of(0))]
    while waiting:
        prefix, base = waiting.pop()
        for place in children[base]:
            key, ends_rule = prefix + bytes([place ^ base]), units[place] & 0x100
            if ends_rule:
                start = units[base_of(place)] & 0x7FFFFFFF
                rules[key.decode()] = replacements[start : replacements.index(0, start)].decode()
            elif len(key) < _LONGEST_RULE:
                waiting.append((key, base_of(place)))
    return rules
