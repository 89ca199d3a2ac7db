"""Convert between text and tokens with a model's vocabulary, through llama.cpp.

Where llama.cpp's tokenizers for embedding models differ from those of transformers, the classes at
the end of this module take their place.
"""

import ctypes
import json
import re
import string
import unicodedata
import warnings
from collections.abc import Callable, Iterable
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
_LONGEST_WORD = 100
"""WordPiece reads a longer word as unknown."""
_IDEOGRAPH = re.compile(
    "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002b81f"
    "\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f]"
)
_OTHER_MARK = re.compile("[\u0e33\u0eb3\u200c\u200d\uff9e\uff9f\U0001f3fb-\U0001f3ff]")
"""These characters cling to the character before them, although their category is not a mark's."""
_CLUSTER = re.compile("[bm]m+")
_LONGEST_CLUSTER = 5
"""The `tokenizers` library normalizes a cluster of more bytes one character at a time."""


class Vocabulary:
    """Any thread may use a vocabulary while its model is loaded."""

    def __init__(self, model: Model) -> None:
        self.handle = api.llama_model_get_vocab(model.handle)
        self.size: int = api.llama_vocab_n_tokens(self.handle)
        self._kind = api.llama_vocab_type(self.handle)
        self._spellings: dict[int, bytes] = {}
        self.controls: dict[str, int] = {}
        """The tokens that give a conversation its structure, by spelling."""
        self.added: dict[str, int] = {}
        """The tokens that are matched as a whole, but are otherwise text, such as `<think>`."""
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
        self._replacement: _WordPiece | _Unigram | None = None
        if self._kind == api.LLAMA_VOCAB_TYPE_WPM:
            self._replacement = _WordPiece(self, model)
        elif settings := model.metadata("makeway.unigram"):
            self._replacement = _Unigram(settings, self._tokenize)

    def spell(self, token: int) -> bytes:
        """Return a token's bytes."""
        if token not in self._spellings:
            self._spellings[token] = self._piece(token) if token >= 0 else b""
        return self._spellings[token]

    def strips(self, token: int) -> tuple[bool, bool]:
        """Say whether a special token swallows the white space before it, and after it."""
        attributes = self._attributes[token]
        before, after = api.LLAMA_TOKEN_ATTR_LSTRIP, api.LLAMA_TOKEN_ATTR_RSTRIP
        return bool(attributes & before), bool(attributes & after)

    def encode(self, text: str, *, at_start: bool) -> list[int]:
        """Tokenize text. A control token's spelling is read as plain text, except by `_Unigram`."""
        if self._kind == api.LLAMA_VOCAB_TYPE_NONE:
            raise RequestError("This model has no tokenizer. Send token ids as the prompt.")
        if self._replacement:
            return self._replacement.encode(well_formed(text))
        if self._composes:
            text = unicodedata.normalize("NFC", text)
        if self._spaces_start and at_start and text and not text.startswith(" "):
            text = " " + text
        text = well_formed(text)
        if self._kind != api.LLAMA_VOCAB_TYPE_BPE or len(text) <= _LONGEST_RUN:
            return self._tokenize(text.encode())
        cuts = [0]
        for run in _LONG_RUN.finditer(text):
            cuts += range(run.start() + _LONGEST_RUN, run.end(), _LONGEST_RUN)
        parts = (text[start:end] for start, end in pairwise([*cuts, len(text)]))
        return [token for part in parts for token in self._tokenize(part.encode())]

    def frame(self) -> tuple[list[int], list[int]]:
        """Return the tokens that go before a text to embed, and the tokens that go after it."""
        bare, framed = self._tokenize(b"a"), self._tokenize(b"a", framed=True)
        start = framed.index(bare[0])
        return framed[:start], framed[start + len(bare) :]

    def _tokenize(self, utf8: bytes, *, framed: bool = False) -> list[int]:
        count = -(len(utf8) + 8)
        while count < 0:  # A negative count is the room that llama.cpp needs.
            tokens = (api.llama_token * -count)()
            count = api.llama_tokenize(self.handle, utf8, len(utf8), tokens, -count, framed, False)
        return list(tokens[:count])

    def grammar_tokenizer(self, end_tokens: list[int]) -> LLTokenizer:
        """Return this vocabulary as llguidance's tokenizer, which must not outlive the model."""
        if self._kind == api.LLAMA_VOCAB_TYPE_NONE or not end_tokens:
            raise RequestError("A constraint needs a model with a tokenizer and an end token.")
        # llguidance calls a deprecated function for every token.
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


class _WordPiece:
    """This is BERT's tokenizer. Where a model strips accents, llama.cpp's version also strips
    spacing marks, such as most vowel signs of Hindi, and all but the first letter of a Korean
    syllable.
    """

    def __init__(self, vocabulary: Vocabulary, model: Model) -> None:
        self._lowers = model.metadata("tokenizer.ggml.normalizer.lowercase") != "false"
        strips = model.metadata("tokenizer.ggml.normalizer.strip_accents")
        self._strips = self._lowers if strips is None else strips == "true"
        self._normalized = _Translation(self._normalize)
        self._added, self._added_pattern = vocabulary.added, _any_of(vocabulary.added)
        self._unknown = int(model.metadata("tokenizer.ggml.unknown_token_id") or 100)
        self._beginnings: dict[str, int] = {}
        self._continuations: dict[str, int] = {}
        for token in range(vocabulary.size):
            spelling = api.llama_vocab_get_text(vocabulary.handle, token).decode(errors="replace")
            if spelling.startswith("▁") and spelling != "▁":
                self._beginnings[spelling[1:]] = token
            else:
                self._continuations[spelling] = token
        self._longest = max(map(len, [*self._beginnings, *self._continuations]))

    def encode(self, text: str) -> list[int]:
        tokens = []
        for index, part in enumerate(self._added_pattern.split(text)):
            if index % 2:
                tokens.append(self._added[part])
                continue
            letters = unicodedata.normalize("NFD", part) if self._strips else part
            for word in letters.translate(self._normalized).split():
                if (whole := self._beginnings.get(word)) is None:
                    tokens += self._pieces(word)
                else:
                    tokens.append(whole)
        return tokens

    def _normalize(self, character: str) -> str:
        """Drop the character, or lower it, and put spaces around it if it is a word by itself."""
        category = unicodedata.category(character)
        is_control = category in ("Cc", "Cf", "Co") and character not in "\t\n\r"
        if is_control or character == "\ufffd" or (self._strips and category == "Mn"):
            return ""
        if category[0] == "P" or character in string.punctuation or _IDEOGRAPH.match(character):
            return f" {character} "
        return character.lower() if self._lowers else character

    def _pieces(self, word: str) -> list[int]:
        """Take the longest piece again and again. If none fits, the whole word is unknown."""
        if len(word) > _LONGEST_WORD:
            return [self._unknown]
        tokens, pieces = [], self._beginnings
        while word:
            for end in range(min(len(word), self._longest), 0, -1):
                if word[:end] in pieces:
                    break
            else:
                return [self._unknown]
            tokens.append(pieces[word[:end]])
            word, pieces = word[end:], self._continuations
        return tokens


class _Unigram:
    """This normalizes text as transformers does, and has llama.cpp choose the pieces.

    llama.cpp follows SentencePiece, which composes more sequences of marks. The converter writes
    the settings, and only for embedding models. A control token's spelling is that token here,
    because transformers has no way to read it as text with this kind of vocabulary.
    """

    def __init__(self, settings: str, tokenize: Callable[[bytes], list[int]]) -> None:
        read = json.loads(settings)
        self._tokenize = tokenize
        self._rules: dict[str, str] = read["rules"]
        self._single_rules = {ord(key): new for key, new in self._rules.items() if len(key) == 1}
        self._spaces: str = read["spaces"]
        self._space_token: int = read["space_token"]
        self._controls: dict[str, int] = read["controls"]
        self._swallow_spaces: list[str] = read["swallow_spaces"]
        self._control_pattern = _any_of(self._controls)
        self._roles = _Translation(_role)

    def encode(self, text: str) -> list[int]:
        *parts, last = self._control_pattern.split(text)
        tokens = []
        for before, control in zip(parts[::2], parts[1::2], strict=True):
            tokens += self._plain(before.rstrip() if control in self._swallow_spaces else before)
            tokens.append(self._controls[control])
        return tokens + self._plain(last)

    def _plain(self, text: str) -> list[int]:
        text = self._normalize(text)
        if self._spaces != "keep":
            text = " ".join(text.split()) if self._spaces == "split" else text.rstrip()
        # llama.cpp normalizes again. It deletes U+0001, but composes nothing across it.
        tokens = self._tokenize("\x01".join(text).encode())
        return [*tokens, self._space_token] if text.endswith(" ") else tokens

    def _normalize(self, text: str) -> str:
        """A rule that matches the beginning of a short cluster replaces all of that cluster."""
        parts, done = [], 0
        for found in _CLUSTER.finditer(text.translate(self._roles)):
            cluster = text[found.start() : found.end()]
            if len(cluster.encode()) > _LONGEST_CLUSTER:
                continue
            for end in range(1, len(cluster) + 1):
                if (new := self._rules.get(cluster[:end])) is not None:
                    parts += [text[done : found.start()].translate(self._single_rules), new]
                    done = found.end()
                    break
        return "".join(parts) + text[done:].translate(self._single_rules)


class _Translation(dict[int, str]):
    """This table for `str.translate` fills itself. It keeps only the first plane, to stay small."""

    def __init__(self, translate: Callable[[str], str]) -> None:
        self._translate = translate

    def __missing__(self, code: int) -> str:
        translated = self._translate(chr(code))
        if code <= 0xFFFF:
            self[code] = translated
        return translated


def _role(character: str) -> str:
    """Say whether a character is a mark (m), a base for marks (b), or a control (c)."""
    category = unicodedata.category(character)
    if category[0] == "M" or _OTHER_MARK.match(character):
        return "m"
    return "c" if category in ("Cc", "Cf", "Zl", "Zp") else "b"


def _any_of(spellings: Iterable[str]) -> re.Pattern[str]:
    """Splitting with this pattern puts the spellings at the odd places, the longest first."""
    ordered = sorted(filter(None, spellings), key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, ordered)) or '(?!)'})")
