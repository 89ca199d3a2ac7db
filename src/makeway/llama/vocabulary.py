"""Tokenize and spell tokens with a model's own vocabulary, through llama.cpp."""

import ctypes
import re
import unicodedata
import warnings
from itertools import pairwise

from llguidance import LLTokenizer
from llguidance.llamacpp import lltokenizer_from_vocab

from makeway.errors import RequestError
from makeway.llama.library import api
from makeway.llama.model import Model
from makeway.protocol.text import well_formed

_CONTROL = api.LLAMA_TOKEN_ATTR_CONTROL | api.LLAMA_TOKEN_ATTR_UNKNOWN
_MARKUP = re.compile(r"<\|[^|]+\|>")
_INFILL = {
    "prefix": api.llama_vocab_fim_pre,
    "suffix": api.llama_vocab_fim_suf,
    "middle": api.llama_vocab_fim_mid,
    "repo": api.llama_vocab_fim_rep,
    "file": api.llama_vocab_fim_sep,
}
_LONGEST_RUN = 2000
"""Some tokenizers split with C++ regular expressions, which overflow the stack on a long word."""
_LONG_RUN = re.compile(rf"(?<!\S)\S{{{_LONGEST_RUN},}}|(?<!\s)\s{{{_LONGEST_RUN},}}")


class Vocabulary:
    """Safe to use from any thread, while the model is loaded."""

    def __init__(self, model: Model) -> None:
        self.handle = api.llama_model_get_vocab(model.handle)
        self.size: int = api.llama_vocab_n_tokens(self.handle)
        self._kind = api.llama_vocab_type(self.handle)
        self._spellings: dict[int, bytes] = {}
        self.controls: dict[str, int] = {}
        """The tokens that give a conversation its structure, by spelling."""
        self.added: dict[str, int] = {}
        """Tokens that are matched as a whole, but are otherwise text, such as `<think>`."""
        self._attributes: dict[int, int] = {}
        if self._kind != api.LLAMA_VOCAB_TYPE_NONE:
            self._find_special_tokens()
        listed = (model.metadata("makeway.end_tokens") or "").split()
        self.end_tokens = frozenset(
            [token for token in self._attributes if api.llama_vocab_is_eog(self.handle, token)]
            + [int(token) for token in [*listed, api.llama_vocab_eos(self.handle)]]
        ) - {-1}
        self.adds_bos: bool = api.llama_vocab_get_add_bos(self.handle)
        # Where the file names no BOS, llama.cpp reports an arbitrary token.
        has_bos = self.adds_bos or model.metadata("tokenizer.ggml.bos_token_id")
        self.bos: int = api.llama_vocab_bos(self.handle) if has_bos else -1
        self.eos: int = api.llama_vocab_eos(self.handle)
        self.spaces_words = self._kind == api.LLAMA_VOCAB_TYPE_SPM and (
            model.metadata("tokenizer.ggml.add_space_prefix") != "false"
        )
        marks = {name: find(self.handle) for name, find in _INFILL.items()}
        self.infill: dict[str, int] = {name: token for name, token in marks.items() if token >= 0}
        self.doubles_separator: bool = api.llama_vocab_get_add_sep(
            self.handle
        ) and api.llama_vocab_get_add_eos(self.handle)
        # llama.cpp reads these two keys, but doesn't apply them to these kinds of tokenizer.
        self._composes = model.metadata("tokenizer.ggml.normalizer.nfc") == "true"
        self._spaces_start = (
            self._kind == api.LLAMA_VOCAB_TYPE_SPM
            and not self.spaces_words
            and model.metadata("tokenizer.ggml.metaspace.prepend_scheme") == "first"
        )
        self.spaces_words |= self._spaces_start
        # llama.cpp's own decomposition keeps only the first letter of a Korean syllable.
        self._decomposes = (
            self._kind == api.LLAMA_VOCAB_TYPE_WPM
            and model.metadata("tokenizer.ggml.normalizer.strip_accents") == "true"
        )

    def spell(self, token: int) -> bytes:
        if token not in self._spellings:
            self._spellings[token] = self._piece(token) if token >= 0 else b""
        return self._spellings[token]

    def strips(self, token: int) -> tuple[bool, bool]:
        """Whether a special token swallows the white space before it, and after it."""
        attributes = self._attributes[token]
        before, after = api.LLAMA_TOKEN_ATTR_LSTRIP, api.LLAMA_TOKEN_ATTR_RSTRIP
        return bool(attributes & before), bool(attributes & after)

    def encode(self, text: str, *, at_start: bool) -> list[int]:
        """Tokenize text in which no spelling is a control token."""
        if self._kind == api.LLAMA_VOCAB_TYPE_NONE:
            raise RequestError("This model has no tokenizer. Send token ids as the prompt.")
        if self._composes or self._decomposes:
            text = unicodedata.normalize("NFC" if self._composes else "NFD", text)
        if self._spaces_start and at_start and text and not text.startswith(" "):
            text = " " + text
        text = well_formed(text)
        if self._kind != api.LLAMA_VOCAB_TYPE_BPE or len(text) <= _LONGEST_RUN:
            return self._tokenize(text.encode())
        runs = _LONG_RUN.finditer(text)
        cuts = [0, *(at for run in runs for at in range(*run.span(), _LONGEST_RUN)[1:]), len(text)]
        return [t for a, b in pairwise(cuts) for t in self._tokenize(text[a:b].encode())]

    def frame(self) -> tuple[list[int], list[int]]:
        """The tokens that go before a text to embed, and those after it."""
        bare, framed = self._tokenize(b"a"), self._tokenize(b"a", framed=True)
        start = framed.index(bare[0])
        return framed[:start], framed[start + len(bare) :]

    def _tokenize(self, utf8: bytes, *, framed: bool = False) -> list[int]:
        count = -(len(utf8) + 8)
        while count < 0:  # A negative count is the room that it needs.
            tokens = (api.llama_token * -count)()
            count = api.llama_tokenize(self.handle, utf8, len(utf8), tokens, -count, framed, False)
        return list(tokens[:count])

    def grammar_tokenizer(self, end_tokens: list[int]) -> LLTokenizer:
        """The model must outlive it."""
        if self._kind == api.LLAMA_VOCAB_TYPE_NONE or not end_tokens:
            raise RequestError("A constraint needs a model with a tokenizer and an end token.")
        # It calls a deprecated function for every token.
        warnings.filterwarnings("ignore", "llama_token_get_attr")
        return lltokenizer_from_vocab(self.handle, eos_token=end_tokens)

    def _piece(self, token: int) -> bytes:
        if self._kind == api.LLAMA_VOCAB_TYPE_NONE:
            return b"<%d>" % token
        length = -api.llama_token_to_piece(self.handle, token, None, 0, 0, True)
        buffer = ctypes.create_string_buffer(length)
        api.llama_token_to_piece(self.handle, token, buffer, length, 0, True)
        return buffer.raw

    def _find_special_tokens(self) -> None:
        for token in range(self.size):
            attributes = api.llama_vocab_get_attr(self.handle, token)
            if attributes & (_CONTROL | api.LLAMA_TOKEN_ATTR_USER_DEFINED):
                self._attributes[token] = attributes
                spelling = api.llama_vocab_get_text(self.handle, token).decode(errors="replace")
                if not attributes & _CONTROL:
                    self.added[spelling] = token
                # Some files list their turn markers as ordinary added tokens.
                if spelling and (attributes & _CONTROL or _MARKUP.fullmatch(spelling)):
                    self.controls[spelling] = token
