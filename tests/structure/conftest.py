from contextlib import ExitStack, closing

import numpy as np
import pytest

from makeway.llama.model import Model
from makeway.llama.vocabulary import Vocabulary
from makeway.prompt.builder import SequenceBuilder
from makeway.prompt.template import family_format
from makeway.prompt.tokenizer import Tokenizer
from makeway.protocol.answer import Answer
from makeway.protocol.conversation import Conversation, Message
from makeway.protocol.events import Done
from makeway.protocol.request import Request, Sampling
from tests.support.tiny import CONTROLS, VOCABULARY, write_gguf


class Puppet:
    """A scripted model that runs makeway's real code, from a request to the answer's events."""

    def __init__(self, vocabulary, template):
        self.vocabulary = vocabulary
        self.builder = SequenceBuilder(vocabulary, template, Sampling(temperature=0), ctx=16384)

    def conversation(self, prompt="Hi", **chat):
        if not isinstance(prompt, list):
            prompt = [{"role": "user", "content": prompt}]
        return Conversation([Message(**message) for message in prompt], **chat)

    def start(self, constraint=None, sampling=None, logprobs=None, prompt="Hi", **chat):
        conversation = self.conversation(prompt, **chat)
        request = Request(
            conversation, sampling or Sampling(), "batch", logprobs, False, constraint
        )
        return self.builder.build(request)

    def prompt(self, *arguments, **keywords):
        sequence = self.start(*arguments, **keywords)
        return self.decode(sequence.tokens[: sequence.output.prompt_tokens])

    def decode(self, tokens):
        return b"".join(map(self.vocabulary.spell, tokens)).decode()

    def say(self, text, *arguments, **keywords):
        """Have the model write `text`, and return the answer.

        If a grammar forces the model off `text`, the model ends the answer as soon as it may.
        """
        output = self.start(*arguments, **keywords).output
        script, said = [*Tokenizer(self.vocabulary).encode(text)], list(output.opening)
        answer = Answer()
        answer.steps = 0
        while not output.finished and answer.steps < 2000:
            logits = np.zeros((1, VOCABULARY), np.float32)
            logits[0, [self.vocabulary.eos, *b'"}]']] = [5, 4, 3, 2]
            done, wanted = self.decode_bytes(said), self.decode_bytes(script)
            if wanted.startswith(done) and wanted != done:
                rest = wanted[len(done) :]
                starts = [t for t in set(script) if rest.startswith(self.vocabulary.spell(t))]
                logits[0, rest[0]] = 8
                logits[
                    0, max(starts, key=lambda t: len(self.vocabulary.spell(t)), default=rest[0])
                ] = 9
            said += output.advance(logits)
            answer.steps += 1
        for piece in output.take_pieces():
            answer.add(piece)
        answer.add(Done(output.finished, output.stop_reason, error=output.error))
        answer.output, answer.said = output, self.decode_bytes(said).decode(errors="replace")
        return answer

    def decode_bytes(self, tokens):
        return b"".join(map(self.vocabulary.spell, tokens))


@pytest.fixture
def puppet(tmp_path):
    with ExitStack() as stack:

        def make(template=None, controls=(), added=()):
            path = write_gguf(
                tmp_path / "m.gguf", controls=[*dict.fromkeys([*CONTROLS, *controls])], added=added
            )
            model = stack.enter_context(closing(Model(path)))
            return Puppet(Vocabulary(model), template or family_format([], ""))

        yield make
