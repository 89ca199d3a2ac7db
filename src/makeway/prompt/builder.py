"""Check a request against the model, and build its sequence, grammar and output processor.

Whatever can be wrong with a request is found here, before the engine's loop has it.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, lru_cache, partial

from makeway.core.decode.output_processor import GenerationParams, TextOutputProcessor
from makeway.core.decode.thinking_budget import ThinkingBudget
from makeway.core.sequence import Sequence
from makeway.errors import MakewayError, RequestError, prompt_too_long
from makeway.prompt.chat import ChatRenderer
from makeway.prompt.images import ImageMarkers, Layout, Tokens
from makeway.prompt.infill import infill_tokens
from makeway.prompt.tokenizer import Tokenizer, Vocabulary, check_ids, decode
from makeway.protocol.constraint import Constraint
from makeway.protocol.conversation import Conversation, Tools
from makeway.protocol.request import LONGEST_TOKEN, Infill, Request, Sampling, Texts
from makeway.structure.answer_check import answer_check
from makeway.structure.grammar import check_constraint, output_grammar
from makeway.structure.instruction import instruction_for
from makeway.structure.matcher import GrammarCompiler
from makeway.structure.parser import ChatOutputParser
from makeway.structure.reasoning import Turn, thought_closing
from makeway.structure.tool_schemas import argument_schemas, loosened
from makeway.structure.tools.grammar import call_rules
from makeway.structure.tools.parser import CallParser

ATTEMPTS = 3
"""A request that isn't streamed gets this many attempts at an answer that fits its schema."""
_RETRY_TEMPERATURE = 0.7
_RECENT_PROMPTS = 4


class SequenceBuilder:
    def __init__(
        self,
        vocabulary: Vocabulary,
        template: str,
        defaults: Sampling,
        ctx: int,
        layout: Layout | None = None,
        adapters: Iterable[tuple[str, str]] = (),
    ) -> None:
        """`adapters` holds the name and the fingerprint of each adapter."""
        self._layout, self._adapters = layout, dict(adapters)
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
            lambda: vocabulary.grammar_tokenizer(sorted(self._turn_ends)), self._special
        )

    def build(self, request: Request) -> Sequence:
        return self._sequence(request, *self._prompt(request), attempt=1)

    def tokenize(self, request: Request) -> list[int]:
        return self._prompt(request)[0].ids

    def _sequence(self, request: Request, tokenized: Tokens, turn: Turn, attempt: int) -> Sequence:
        prompt = request.prompt
        tokens, images = tokenized
        params = self._params(request, tokens)
        checkpoints: set[int] = set()
        if isinstance(prompt, Conversation):
            for_chat = partial(self._for_chat, params, request.constraint, turn)
            try:
                params = for_chat(prompt.tools)
            except RequestError as error:
                params = for_chat(loosened(prompt.tools, error))
            params = replace(params, thinking_budget=self._thinking_budget(prompt, turn))
            # A job's request has no next turn, and snapshots of its state would push out the
            # snapshot of the job's instruction.
            if request.lane == "interactive" or len(prompt.messages) > 2:
                checkpoints = _message_boundaries(tokens, self._message_ends)
            if images and request.lane == "interactive":
                checkpoints.add(images[-1].end)  # The next question about the images forks here.
            checkpoints -= {n for n in checkpoints for i in images if i.start < n < i.end}
        else:
            params = self._constrained(params, request.constraint, turn, None)
            if request.echo:
                # Log probabilities have offsets into the echo, which must then spell every token.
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
            again = partial(self._sequence, varied, tokenized, turn, attempt + 1)
        salt = request.cache_salt.encode()
        images = tuple(replace(image, digest=salt + image.digest) for image in images)
        extras = [(image.start, image.end, image.digest) for image in images]
        if salt:
            extras.append((0, 0, salt))
        if request.adapter:
            extras.append((0, 0, self._adapters[request.adapter].encode()))
        return Sequence(
            request.id,
            request.lane,
            params.prompt + output.opening,
            output,
            checkpoints,
            frozenset(extras),
            again,
            request.adapter,
            images,
            request.cache_salt,
        )

    def _prompt(self, request: Request) -> tuple[Tokens, Turn]:
        prompt = request.prompt
        assert not isinstance(prompt, Texts)
        if not prompt:
            raise RequestError("The prompt is empty.", "prompt")
        check_constraint(request.constraint)
        if isinstance(prompt, list):
            check_ids(self._vocabulary, prompt, "prompt")
            return Tokens(prompt), Turn()
        if isinstance(prompt, Infill):
            return Tokens(infill_tokens(self._vocabulary, prompt)), Turn()
        if isinstance(prompt, Conversation):
            markers = ImageMarkers(self._layout)
            text, turn = self.chat.render(_marked(prompt, markers), request.constraint)
            return self._encode(text, markers), turn
        if instruction := instruction_for(request.constraint):
            # The instruction goes first, so that prompts which share a prefix still do.
            bos = self._bos if self._vocabulary.adds_bos else ""
            prompt = f"{self._tokenizer.mask(instruction)}\n\n{prompt.removeprefix(bos)}"
        return self._encode(prompt), Turn()

    def _for_chat(
        self,
        params: GenerationParams,
        constraint: Constraint | None,
        turn: Turn,
        tools: Tools | None,
    ) -> GenerationParams:
        params = replace(
            self._constrained(params, constraint, turn, tools),
            sampling=self._chat_sampling(params.sampling, turn),
            end_tokens=self._turn_ends,
            skip_first_space=self._vocabulary.spaces_words
            and not (constraint or turn.is_continued),
        )
        if not (turn.may_think or turn.style.answer_end or tools):
            return params
        form = self.chat.traits.tool_format
        audible = self._tokens_in(turn.style.markup + (form.markup if tools else ""))
        calls = CallParser(form, argument_schemas(tools)) if tools else None
        parser = ChatOutputParser(turn, calls, constrained=bool(constraint))
        return replace(params, parser=parser, silent_tokens=self._silent - audible)

    def _thinking_budget(self, chat: Conversation, turn: Turn) -> ThinkingBudget | None:
        if chat.thinking_budget is None or not turn.may_think:
            return None
        closing = thought_closing(turn.style, calls=bool(chat.tools))
        return ThinkingBudget(chat.thinking_budget, self._tokenizer.encode(closing, begins=False))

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
            scores_forced=request.scores_forced,
            check=answer_check(request),
            labels=request.labels,
        )

    def _constrained(
        self,
        params: GenerationParams,
        constraint: Constraint | None,
        turn: Turn,
        tools: Tools | None,
    ) -> GenerationParams:
        if not (constraint or tools):
            return params
        lark, calls = self._compiler.lark(), None
        if tools:
            traits = self.chat.traits
            text_endings = [end for end in self._end_markers if end not in self._special]
            tools = replace(tools, parallel=tools.parallel and traits.shows_parallel_calls)
            endings = [*text_endings, *filter(None, [turn.style.ending])]
            calls = call_rules(lark, traits.tool_format, tools, endings)
        matcher = self._compiler.matcher(output_grammar(lark, constraint, turn, calls))
        return replace(
            params, matcher=matcher, constrained=bool(constraint), end_tokens=self._turn_ends
        )

    def _chat_sampling(self, sampling: Sampling, turn: Turn) -> Sampling:
        end, style = self.chat.traits.end_of_turn, turn.style
        if end and end not in self._special:
            sampling = sampling.model_copy(update={"stop": [*(sampling.stop or ()), end]})
        if not turn.may_think and style.opening in self._special:
            bias = {self._special[style.opening]: -100.0, **(sampling.logit_bias or {})}
            sampling = sampling.model_copy(update={"logit_bias": bias})
        return sampling

    def _tokens_in(self, markup: str) -> set[int]:
        return {token for spelling, token in self._special.items() if spelling in markup}

    @cached_property
    def _end_markers(self) -> list[str]:
        traits = self.chat.traits
        return list(dict.fromkeys(filter(None, [traits.end_of_turn, traits.end_of_calls])))

    @cached_property
    def _turn_ends(self) -> frozenset[int]:
        """Return the tokens that end a turn, except those that also close a thought or a call."""
        try:
            traits = self.chat.traits
        except MakewayError:  # A broken template must not stop raw completions.
            return self._vocabulary.end_tokens
        from_template = {self._special[end] for end in self._end_markers if end in self._special}
        within = self._tokens_in(traits.styles[0].markup + traits.tool_format.markup)
        return (self._vocabulary.end_tokens | from_template) - (within - {self._vocabulary.eos})

    @cached_property
    def _message_ends(self) -> frozenset[int]:
        question_end = self._special.get(self.chat.traits.end_of_question)
        return self._turn_ends | (set() if question_end is None else {question_end})

    def _encode(self, text: str, markers: ImageMarkers | None = None) -> Tokens:
        if len(text) > LONGEST_TOKEN * self._ctx:
            raise prompt_too_long(self._ctx, f"more than {len(text) // LONGEST_TOKEN}")
        if markers:
            return markers.tokens(text, self._tokenizer.encode)
        tokens = self._tokens_of(text)
        if not tokens:
            raise RequestError("The prompt is empty once it is tokenized.", "prompt")
        return Tokens(tokens)


def _marked(chat: Conversation, markers: ImageMarkers) -> Conversation:
    messages = [
        m.model_copy(update={"content": m.text(markers.mark), "parts": None}) if m.parts else m
        for m in chat.messages
    ]
    return replace(chat, messages=messages)


def _varied(sampling: Sampling) -> Sampling:
    """Return other sampling for a new attempt, since the same would repeat the invalid answer.

    A request that was repeatable stays repeatable.
    """
    seed = 0 if sampling.seed is None and not sampling.temperature else sampling.seed
    changes = {
        "temperature": max(sampling.temperature or 0, _RETRY_TEMPERATURE),
        "seed": None if seed is None else seed + 2**32,
    }
    return sampling.model_copy(update=changes)


def _message_boundaries(tokens: list[int], end_tokens: frozenset[int]) -> set[int]:
    """Return the ends of the first and the last message, as positions for checkpoints.

    Conversations share the first message, and the next turn forks after the last.
    """
    ends = [index + 1 for index, token in enumerate(tokens[:-1]) if token in end_tokens]
    if ends:
        return {ends[0], ends[-1]}
    return {len(tokens) - 1} - {0}
