"""Convert a BPE tokenizer for GGUF, or refuse it if llama.cpp is not known to reproduce it."""

import re
from typing import Any

from gguf import GGUFWriter, TokenType

from makeway.models.chat_template import JINJA_FILE, JSON_FILE, chat_template
from makeway.models.convert.checkpoint import Checkpoint

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_SYMBOLS = r"| ?[^\s\p{L}\p{N}]+[\r\n]*"
_SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*"
)
_BYTE_LEVEL = {
    # Each key says how text is split before merging, and whether a word in the vocabulary skips the
    # merges. Each value is llama.cpp's name for that.
    (("words",), False): "gpt-2",
    (("digits", "words"), False): "smollm",
    ((_CONTRACTIONS + r"\p{N}" + _SYMBOLS + _SPACES, "bytes"), False): "qwen2",
    ((_CONTRACTIONS + r"\p{N}{1,3}" + _SYMBOLS + _SPACES, "bytes"), True): "llama-bpe",
    ((_CONTRACTIONS + r"\p{N}{1,3}" + _SYMBOLS + _SPACES, "bytes"), False): "dbrx",
    ((_TEKKEN + _SPACES, "bytes"), True): "tekken",
}
_SENTENCEPIECE = {
    # Each value says where a space is put before the text: at its start, after every special token,
    # or nowhere.
    ("metaspace first",): "first",
    ("prepend ▁", "replace ▁"): "always",
    ("metaspace always",): "always",
    ("metaspace never",): "never",
    ("replace ▁",): "never",
}
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_NEVER_MERGED = -1e9


class Tokenizer:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._file = file = checkpoint.json("tokenizer.json", required=True)
        self._model = model = file["model"]
        self._config = checkpoint.json("special_tokens_map.json") | checkpoint.json(
            "tokenizer_config.json"
        )
        steps = _steps(file.get("normalizer")) + _steps(file.get("pre_tokenizer"))
        self._composes = steps[:1] == ("NFC",)
        self._space_prefix = _SENTENCEPIECE.get(steps) if model.get("byte_fallback") else None
        splitting_steps = steps[1:] if self._composes else steps
        self._splitting = _BYTE_LEVEL.get((splitting_steps, bool(model.get("ignore_merges"))))
        self._added = {token["id"]: token for token in file.get("added_tokens", ())}
        odd_tokens = any(
            token.get(option)
            for token in self._added.values()
            for option in ("lstrip", "rstrip", "single_word")
        )
        if model.get("type") != "BPE" or odd_tokens or not (self._space_prefix or self._splitting):
            raise checkpoint.unsupported("its tokenizer is not one that makeway knows")
        self._ids = model["vocab"] | {t["content"]: index for index, t in self._added.items()}

    def write(self, writer: GGUFWriter, size: int) -> None:
        spellings = {index: spelling for spelling, index in self._ids.items()}
        if max(spellings) >= size:
            raise self._checkpoint.unsupported("its tokenizer has more tokens than its weights")
        tokens = [spellings.get(index, f"[PAD{index}]") for index in range(size)]
        writer.add_token_list(tokens)
        writer.add_token_types([self._type(index, spellings.get(index)) for index in range(size)])
        merges = [m.split(" ") if isinstance(m, str) else m for m in self._model["merges"]]
        if self._splitting:
            writer.add_tokenizer_model("gpt2")
            writer.add_tokenizer_pre(self._splitting)
            writer.add_token_merges([" ".join(pair) for pair in merges])
            writer.add_bool("tokenizer.ggml.normalizer.nfc", self._composes)
        else:
            # SentencePiece makes the merge with the best score first.
            ranks = {"".join(pair): -rank for rank, pair in reversed(list(enumerate(merges)))}
            writer.add_tokenizer_model("llama")
            writer.add_token_scores([float(ranks.get(token, _NEVER_MERGED)) for token in tokens])
            writer.add_add_space_prefix(self._space_prefix == "always")
            writer.add_string("tokenizer.ggml.metaspace.prepend_scheme", str(self._space_prefix))
        self._write_special_tokens(writer)
        if template := self._chat_template():
            writer.add_string("tokenizer.chat_template", template)

    def _type(self, index: int, spelling: str | None) -> TokenType:
        if spelling is None:
            return TokenType.UNUSED
        if self._space_prefix and spelling == self._model.get("unk_token"):
            return TokenType.UNKNOWN
        if index in self._added:
            return TokenType.CONTROL if self._added[index]["special"] else TokenType.USER_DEFINED
        if self._space_prefix and _BYTE_TOKEN.fullmatch(spelling):
            return TokenType.BYTE
        return TokenType.NORMAL

    def _write_special_tokens(self, writer: GGUFWriter) -> None:
        config = self._checkpoint.json("config.json")
        generation = self._checkpoint.json("generation_config.json")
        ends = [*_ids(generation.get("eos_token_id")), *_ids(config.get("eos_token_id"))]
        ends = list(dict.fromkeys([*self._named("eos_token"), *ends]))
        leading = self._leading_token()
        if bos := leading or self._named("bos_token"):
            writer.add_bos_token_id(bos[0])
        writer.add_add_bos_token(bool(leading))
        writer.add_add_eos_token(False)
        if ends:
            writer.add_eos_token_id(ends[0])
            # GGUF has no key for a list of end tokens.
            writer.add_string("makeway.end_tokens", " ".join(map(str, ends)))

    def _named(self, role: str) -> list[int]:
        token = self._config.get(role)
        spelling = token.get("content") if isinstance(token, dict) else token
        return [self._ids[spelling]] if spelling in self._ids else []

    def _leading_token(self) -> list[int]:
        """Return the token that is put before every text, as a list of one token or none."""
        processor = self._file.get("post_processor") or {}
        for step in processor.get("processors", [processor]):
            if step.get("type") == "TemplateProcessing":
                first = step["single"][0].get("SpecialToken")
                return [self._ids[first["id"]]] if first else []
        return self._named("bos_token") if self._config.get("add_bos_token") else []

    def _chat_template(self) -> str | None:
        files = self._checkpoint
        return chat_template(files.text(JINJA_FILE), files.json(JSON_FILE), self._config)


def _ids(value: int | list[int] | None) -> list[int]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _steps(step: dict[str, Any] | None) -> tuple[str, ...]:
    """Return a short description of each step of a normalizer or a pre-tokenizer."""
    match step:
        case None:
            return ()
        case {"normalizers": inner} | {"pretokenizers": inner}:
            return tuple(description for each in inner for description in _steps(each))
        case {"type": "NFC"}:
            return ("NFC",)
        case {"type": "Digits", "individual_digits": True}:
            return ("digits",)
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return ("words" if step.get("use_regex", True) else "bytes",)
        case {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert}:
            # The known patterns match all of a text, so both behaviours keep the same pieces.
            is_kept = (behavior, invert) in (("Isolated", False), ("Removed", True))
            return (regex if is_kept else "unknown",)
        case {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}:
            return (f"metaspace {scheme}",)
        case {"type": "Prepend", "prepend": text}:
            return (f"prepend {text}",)
        case {"type": "Replace", "pattern": {"String": " "}, "content": text}:
            return (f"replace {text}",)
    return ("unknown",)
