"""Compile grammars with llguidance, and mask the logits of tokens that a grammar forbids.

llguidance reports errors only through a flag, so every call is followed by a check.
"""

import threading
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from typing import Self

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from makeway.core.plan import Logits
from makeway.errors import ModelError, RequestError
from makeway.structure.lark import Lark

_CACHED_GRAMMARS = 64
_STUCK = "The answer can't go on within its constraint"
_LIMITS = LLParserLimits(verbose_errors=False, max_items_in_row=20_000, step_max_items=200_000)
"""These are ten and four times the defaults, since any optional key of an object may come next."""


class GrammarCompiler:
    """Compiles on the caller's thread, without the GIL."""

    def __init__(
        self, create_tokenizer: Callable[[], LLTokenizer], special_tokens: Mapping[str, int]
    ) -> None:
        self._create_tokenizer = create_tokenizer
        self._special_tokens = special_tokens
        self._ready: tuple[LLTokenizer, dict[str, int]] | None = None
        self._lock = threading.Lock()
        self._compiled = lru_cache(_CACHED_GRAMMARS)(self._compile)

    def lark(self) -> Lark:
        return Lark(self._tokenizer()[1])

    def matcher(self, grammars: Iterable[str]) -> "LlguidanceMatcher":
        return LlguidanceMatcher(map(self._compiled, grammars))

    def _tokenizer(self) -> tuple[LLTokenizer, dict[str, int]]:
        # Creating the tokenizer takes about a second, so it is put off until the first grammar.
        with self._lock:
            if self._ready is None:
                tokenizer = self._create_tokenizer()
                tokens = self._special_tokens.items()
                self._ready = tokenizer, {s: t for s, t in tokens if tokenizer.is_special_token(t)}
            return self._ready

    def _compile(self, grammar: str) -> LLMatcher:
        matcher = LLMatcher(self._tokenizer()[0], grammar, log_level=0, limits=_LIMITS)
        matcher.compute_logit_bias()  # The first mask is the slowest, and may show a fault.
        if matcher.is_error():
            raise RequestError(f"The constraint can't be enforced: {_reason(matcher)}")
        return matcher


class LlguidanceMatcher:
    """Allows what all of its grammars allow."""

    def __init__(self, matchers: Iterable[LLMatcher]) -> None:
        self._matchers = [matcher.deep_copy() for matcher in matchers]

    @property
    def complete(self) -> bool:
        return any(matcher.is_stopped() for matcher in self._matchers)

    def restrict(self, logits: Logits) -> None:
        masks = [np.frombuffer(each.compute_logit_bias(), np.uint8) for each in self._matchers]
        self._check()
        allowed = reduce(np.minimum, masks)
        if len(masks) > 1 and not allowed.any():
            # A grammar that forces a text allows one token, and two may cut that text differently.
            if not (tokens := self.forced()):
                raise ModelError(f"{_STUCK}: the model began a key that it has written already.")
            allowed[tokens[0]] = 1
        np.putmask(logits, allowed[: len(logits)] == 0, -np.inf)

    def accept(self, token: int) -> None:
        for matcher in self._matchers:
            matcher.consume_token(token)
        self._check()

    def allows(self, tokens: list[int]) -> bool:
        return all(matcher.validate_tokens(tokens) == len(tokens) for matcher in self._matchers)

    def forced(self) -> list[int]:
        tokens = max((matcher.compute_ff_tokens() for matcher in self._matchers), key=len)
        self._check()
        return tokens

    def copy(self) -> Self:
        return type(self)(self._matchers)

    def _check(self) -> None:
        # A failed matcher allows only the end token, which would look like a clean stop.
        for matcher in self._matchers:
            if matcher.is_error():
                raise ModelError(f"{_STUCK}: {_reason(matcher)}")


def _reason(matcher: LLMatcher) -> str:
    return " ".join(matcher.get_error().split())[:300]
