"""Check a request against the model, and make a sequence of it."""

import re
from functools import cached_property

from makeway.core.sequence import Sequence
from makeway.core.writer import Brief, Writer
from makeway.errors import ContextLengthError, MakewayError, RequestError
from makeway.prompt.template import ChatTemplate
from makeway.prompt.tokenizer import Tokenizer, Vocabulary
from makeway.protocol.conversation import Conversation
from makeway.protocol.request import Request, Sampling

_LONGEST_TOKEN = 256
"""Characters. Text beyond this many for each token of context is refused without tokenizing."""


class SequenceBuilder:
    def __init__(self, vocabulary: Vocabulary, template: str, defaults: Sampling, ctx: int) -> None:
        self._vocabulary = vocabulary
        self._tokenizer = Tokenizer(vocabulary)
        self._template_source = template
        self._defaults = defaults
        self._ctx = ctx
        self._silent = frozenset(vocabulary.controls.values()) - set(vocabulary.added.values())

    @cached_property
    def template(self) -> ChatTemplate:
        """Compiled on first use, so that a broken template doesn't stop raw completions."""
        bos, eos = (self._decode([token]) for token in (self._vocabulary.bos, self._vocabulary.eos))
        return ChatTemplate(self._template_source, bos_token=bos, eos_token=eos)

    def build(self, request: Request) -> Sequence:
        prompt, sampling = request.prompt, request.sampling.over(self._defaults)
        tokens = self._tokens(prompt)
        self._check_ids(list(sampling.logit_bias or ()), "logit_bias")
        room = self._ctx - len(tokens)
        if room < 1:
            raise self._too_long(str(len(tokens)))
        end_tokens, echo, checkpoints = self._vocabulary.end_tokens, None, set()
        if isinstance(prompt, Conversation):
            if self._end_of_turn in self._special_tokens:
                end_tokens |= {self._special_tokens[self._end_of_turn]}
            elif self._end_of_turn:
                stop = [*(sampling.stop or ()), self._end_of_turn]
                sampling = sampling.model_copy(update={"stop": stop})
            checkpoints = _message_boundaries(tokens, end_tokens)
        elif request.echo:
            echo = prompt if isinstance(prompt, str) else self._decode(prompt)
        brief = Brief(
            prompt=tokens,
            sampling=sampling,
            max_tokens=room if sampling.max_tokens is None else min(room, sampling.max_tokens),
            end_tokens=frozenset() if sampling.ignore_eos else end_tokens,
            spell=self._vocabulary.spell,
            silent_tokens=self._silent,
            logprobs=request.logprobs,
            echo=echo,
            skip_first_space=self._vocabulary.spaces_words and isinstance(prompt, Conversation),
        )
        return Sequence(request.id, request.lane, list(tokens), Writer(brief), checkpoints)

    def _tokens(self, prompt: Conversation | str | list[int]) -> list[int]:
        if not prompt:
            raise RequestError("The prompt is empty.", "prompt")
        if isinstance(prompt, list):
            self._check_ids(prompt, "prompt")
            return prompt
        text = prompt if isinstance(prompt, str) else self._render(prompt)
        if len(text) > _LONGEST_TOKEN * self._ctx:
            raise self._too_long(f"more than {len(text) // _LONGEST_TOKEN}")
        tokens = self._tokenizer.encode(text)
        if not tokens:
            raise RequestError("The prompt is empty once it is tokenized.", "prompt")
        return tokens

    def _render(self, conversation: Conversation) -> str:
        messages = [
            {"content": ""} | message.model_dump(exclude_none=True)
            for message in conversation.messages
        ]
        if not any(message["content"] or message.get("tool_calls") for message in messages):
            raise RequestError("The prompt is empty: no message has any content.", "messages")
        mask = self._tokenizer.mask
        return self.template.render(mask(messages), mask(conversation.template_variables))

    @cached_property
    def _special_tokens(self) -> dict[str, int]:
        return self._vocabulary.added | self._vocabulary.controls

    @cached_property
    def _end_of_turn(self) -> str:
        """The marker that the template puts after an answer. Not every file lists it."""
        probe = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Xyzzy"}]
        try:
            text = self.template.render(probe, {"add_generation_prompt": False})
        except MakewayError:
            return ""
        marker = re.search(r"Xyzzy\s*(<[^<>\s]+>)", text)
        return marker[1] if marker else ""

    def _decode(self, tokens: list[int]) -> str:
        return b"".join(map(self._vocabulary.spell, tokens)).decode(errors="replace")

    def _check_ids(self, tokens: list[int], param: str) -> None:
        size = self._vocabulary.size
        for token in tokens:
            if not 0 <= token < size:
                raise RequestError(
                    f"{param}: {token} is not one of this model's token ids, 0 to {size - 1}.",
                    param,
                )

    def _too_long(self, size: str) -> ContextLengthError:
        return ContextLengthError(
            f"This model's maximum context length is {self._ctx} tokens, but the prompt has {size} "
            "tokens and the answer needs at least one. Shorten the prompt, or raise --ctx.",
            "prompt",
        )


def _message_boundaries(tokens: list[int], end_tokens: frozenset[int]) -> set[int]:
    """The first message is what conversations share, and the last is where the next turn forks."""
    ends = [index + 1 for index, token in enumerate(tokens[:-1]) if token in end_tokens]
    return {ends[0], ends[-1]} if ends else {len(tokens) - 1} - {0}
