"""Check a request against the model, and build its sequence, grammar and output processor.

Whatever can be wrong with a request is found here, before the engine's loop has it.
"""

from dataclasses import replace
from functools import lru_cache, partial

from makeway.core.decode.output_processor import GenerationParams, TextOutputProcessor
from makeway.core.sequence import Sequence
from makeway.errors import RequestError, prompt_too_long
from makeway.prompt.chat import ChatRenderer
from makeway.prompt.tokenizer import Tokenizer, Vocabulary, check_ids, decode
from makeway.protocol.constraint import Constraint
from makeway.protocol.conversation import Conversation, Tools
from makeway.protocol.request import LONGEST_TOKEN, Request, Sampling, Texts
from makeway.structure.answer_check import answer_check
from makeway.structure.grammar import check_constraint, output_grammar
from makeway.structure.instruction import instruction_for
from makeway.structure.matcher import GrammarCompiler
from makeway.structure.parser import ChatOutputParser
from makeway.structure.reasoning import Thinking
from makeway.structure.tool_schemas import argument_schemas, loosened
from makeway.structure.tools.base import Calls

ATTEMPTS = 3
"""At an answer that fits its schema."""
_RETRY_TEMPERATURE = 0.7
_RECENT_PROMPTS = 4


class SequenceBuilder:
    def __init__(self, vocabulary: Vocabulary, template: str, defaults: Sampling, ctx: int) -> None:
        self._vocabulary = vocabulary
        self._tokenizer = Tokenizer(vocabulary)
        # The same text comes again for each choice of `n`, and after `--truncate` measured it.
        self._tokens_of = lru_cache(_RECENT_PROMPTS)(self._tokenizer.encode)
        self._defaults = defaults
        self._ctx = ctx
        self._bos = decode(vocabulary, [vocabulary.bos])
        eos = decode(vocabulary, [vocabulary.eos])
        self.chat = ChatRenderer(template, self._tokenizer, bos=self._bos, eos=eos)
        self._special = vocabulary.added | vocabulary.controls
        self._silent = frozenset(vocabulary.controls.values()) - set(vocabulary.added.values())
        self._compiler = GrammarCompiler(
            lambda: vocabulary.grammar_tokenizer(sorted(self._turn_ends())), self._special
        )

    def build(self, request: Request) -> Sequence:
        return self._sequence(request, *self._prompt(request), attempt=1)

    def tokenize(self, request: Request) -> list[int]:
        return self._prompt(request)[0]

    def _sequence(
        self, request: Request, tokens: list[int], thinking: Thinking | None, attempt: int
    ) -> Sequence:
        prompt = request.prompt
        params, checkpoints = self._params(request, tokens), set()
        if isinstance(prompt, Conversation):
            for_chat = partial(self._for_chat, params, request.constraint, thinking)
            try:
                params = for_chat(prompt.tools)
            except RequestError as error:
                params = for_chat(loosened(prompt.tools, error))
            # A job's row has no next turn, and its snapshots would push out the instruction's.
            if request.lane == "interactive" or len(prompt.messages) > 2:
                checkpoints = _message_boundaries(tokens, self._turn_ends())
        else:
            params = self._constrained(params, request.constraint, None, None)
            if request.echo:
                # Log probabilities have offsets into the text, so then it must spell every token.
                as_given = isinstance(prompt, str) and request.logprobs is None
                params = replace(
                    params, echo=str(prompt) if as_given else decode(self._vocabulary, tokens)
                )
        if params.sampling.ignore_eos:
            params = replace(params, end_tokens=frozenset())
        output = TextOutputProcessor(params)
        again = None
        if params.check and not request.streamed and attempt < ATTEMPTS:
            varied = replace(request, sampling=_varied(request.sampling.over(self._defaults)))
            again = partial(self._sequence, varied, tokens, thinking, attempt + 1)
        return Sequence(
            request.id,
            request.lane,
            params.prompt + output.opening,
            output,
            checkpoints,
            again=again,
        )

    def _prompt(self, request: Request) -> tuple[list[int], Thinking | None]:
        prompt = request.prompt
        assert not isinstance(prompt, Texts)
        if not prompt:
            raise RequestError("The prompt is empty.", "prompt")
        check_constraint(request.constraint)
        if isinstance(prompt, list):
            check_ids(self._vocabulary, prompt, "prompt")
            return prompt, None
        if isinstance(prompt, Conversation):
            text, thinking = self.chat.render(prompt, request.constraint)
            return self._encode(text), thinking
        if instruction := instruction_for(request.constraint):
            # It goes first, so that prompts which share a prefix still do.
            bos = self._bos if self._vocabulary.adds_bos else ""
            prompt = f"{self._tokenizer.mask(instruction)}\n\n{prompt.removeprefix(bos)}"
        return self._encode(prompt), None

    def _for_chat(
        self,
        params: GenerationParams,
        constraint: Constraint | None,
        thinking: Thinking | None,
        tools: Tools | None,
    ) -> GenerationParams:
        params = replace(
            self._constrained(params, constraint, thinking, tools),
            sampling=self._chat_sampling(params.sampling, thinking),
            end_tokens=self._turn_ends(),
            skip_first_space=self._vocabulary.spaces_words and not constraint,
        )
        if not (thinking or tools):
            return params
        markers = "".join(self.chat.tool_format.tokens if tools else ())
        if thinking:
            markers += thinking.style.opening + thinking.style.closing + thinking.style.gap
        audible = {token for spelling, token in self._special.items() if spelling in markers}
        parser = ChatOutputParser(thinking, self._calls(tools, constraint))
        return replace(params, parser=parser, silent_tokens=self._silent - audible)

    def _params(self, request: Request, tokens: list[int]) -> GenerationParams:
        sampling, room = request.sampling.over(self._defaults), self._ctx - len(tokens)
        check_ids(self._vocabulary, sampling.logit_bias or (), "logit_bias")
        if room < 1:
            raise prompt_too_long(self._ctx, str(len(tokens)))
        return GenerationParams(
            prompt=tokens,
            sampling=sampling,
            max_tokens=room if sampling.max_tokens is None else min(room, sampling.max_tokens),
            end_tokens=self._vocabulary.end_tokens,
            spell=self._vocabulary.spell,
            silent_tokens=self._silent,
            logprobs=request.logprobs,
            check=answer_check(request),
        )

    def _constrained(
        self,
        params: GenerationParams,
        constraint: Constraint | None,
        thinking: Thinking | None,
        tools: Tools | None,
    ) -> GenerationParams:
        if not (constraint or tools):
            return params
        lark = self._compiler.lark()
        grammar = output_grammar(lark, constraint, thinking, tools, self.chat.tool_format)
        matcher = self._compiler.matcher(grammar)
        return replace(
            params, matcher=matcher, constrained=bool(constraint), end_tokens=self._turn_ends()
        )

    def _calls(self, tools: Tools | None, constraint: Constraint | None) -> Calls | None:
        if tools is None:
            return None
        schemas, tool_format = argument_schemas(tools), self.chat.tool_format
        # Within a constrained answer, the marker is ordinary text.
        after_text = tool_format.after_text and not constraint
        return Calls(tool_format.openings(list(schemas)), after_text, tool_format.parser(schemas))

    def _chat_sampling(self, sampling: Sampling, thinking: Thinking | None) -> Sampling:
        end, style = self.chat.end_of_turn, self.chat.thinking_style
        if end and end not in self._special:
            sampling = sampling.model_copy(update={"stop": [*(sampling.stop or ()), end]})
        if style and not thinking and style.opening in self._special:
            bias = {self._special[style.opening]: -100.0, **(sampling.logit_bias or {})}
            sampling = sampling.model_copy(update={"logit_bias": bias})
        return sampling

    def _turn_ends(self) -> frozenset[int]:
        own = self._special.get(self.chat.end_of_turn)
        return self._vocabulary.end_tokens | (set() if own is None else {own})

    def _encode(self, text: str) -> list[int]:
        if len(text) > LONGEST_TOKEN * self._ctx:
            raise prompt_too_long(self._ctx, f"more than {len(text) // LONGEST_TOKEN}")
        tokens = self._tokens_of(text)
        if not tokens:
            raise RequestError("The prompt is empty once it is tokenized.", "prompt")
        return tokens


def _varied(sampling: Sampling) -> Sampling:
    """The same choices would give the same invalid answer. What was repeatable stays so."""
    seed = 0 if sampling.seed is None and not sampling.temperature else sampling.seed
    changes = {
        "temperature": max(sampling.temperature or 0, _RETRY_TEMPERATURE),
        "seed": None if seed is None else seed + 2**32,
    }
    return sampling.model_copy(update=changes)


def _message_boundaries(tokens: list[int], end_tokens: frozenset[int]) -> set[int]:
    """The first message is what conversations share, and the last is where the next turn forks."""
    ends = [index + 1 for index, token in enumerate(tokens[:-1]) if token in end_tokens]
    return {ends[0], ends[-1]} if ends else {len(tokens) - 1} - {0}
