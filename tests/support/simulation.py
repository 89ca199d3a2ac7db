"""Drive the scheduler step by step, without threads or a clock."""

from collections import Counter, defaultdict
from itertools import count

from makeway.core.decode.output_processor import GenerationParams, TextOutputProcessor
from makeway.core.generation import GenerationScheduler
from makeway.core.sequence import Sequence
from makeway.protocol.request import Sampling

_ids = count()


def spell(token):
    return bytes([token % 256])


def sequence(
    prompt,
    max_tokens,
    lane="interactive",
    checkpoints=(),
    params=None,
    images=(),
    adapter=None,
    **sampling,
):
    fields = {"end_tokens": frozenset(), "spell": spell, **(params or {})}
    output = TextOutputProcessor(
        GenerationParams(list(prompt), Sampling(**sampling), max_tokens, **fields)
    )
    extras = [(image.start, image.end, image.digest) for image in images]
    extras += [(0, 0, adapter.encode())] if adapter else []
    made = Sequence(
        str(next(_ids)), lane, list(prompt), output, set(checkpoints), frozenset(extras)
    )
    made.images, made.adapter = tuple(images), adapter
    return made


class Simulation:
    def __init__(self, runner, max_seqs=16, batch_share=0.1, host_budget=10**9):
        self.runner = runner
        self.scheduler = GenerationScheduler(
            runner.capabilities, max_seqs, batch_share, host_budget
        )
        self.pieces = defaultdict(list)
        self.endings = Counter()
        self.seconds = Counter()
        self.moves = Counter()

    def add(self, *arguments, **keywords):
        added = sequence(*arguments, **keywords)
        self.scheduler.add(added)
        return added

    def text(self, sequence):
        return "".join(piece.text for piece in self.pieces[sequence])

    def step(self, abort=False):
        self.plan = self.scheduler.plan()
        self.moves.update(type(move).__name__ for move in self.plan.moves)
        self.runner.set_abort(abort)
        self.outcome = self.runner.run(self.plan)
        if self.outcome.logits is not None or self.plan.encode_for:
            self.seconds[self.lanes] += self.outcome.seconds
        for advanced in self.scheduler.commit(self.outcome):
            self.pieces[advanced] += advanced.output.take_pieces()
            self.endings[advanced] += bool(advanced.output.finished)

    @property
    def lanes(self):
        return "+".join(sorted({sequence.lane for sequence in self.scheduler.step}))

    def run(self, until=None):
        for _ in range(50_000):
            if until() if until else self.scheduler.idle:
                return
            self.step()
        raise AssertionError("The scheduler doesn't get there.")


def random_requests(rng, count, ctx, vocabulary=256):
    """Yield random arguments for `Simulation.add`, whose prompts share prefixes of many lengths."""

    def tokens(most):
        return [rng.randrange(1, vocabulary) for _ in range(rng.randint(1, most))]

    stems = [tokens(ctx // 3) for _ in range(2)]
    stems += [stem + tokens(ctx // 8) for stem in stems] + [[]]
    for _ in range(count):
        stem = rng.choice(stems)
        prompt = stem + (tokens(ctx // 5) if rng.random() < 0.8 or not stem else [])
        yield {
            "prompt": prompt,
            "max_tokens": rng.randint(1, min(60, ctx - len(prompt))),
            "lane": rng.choice(["interactive", "batch", "batch"]),
            "checkpoints": {len(stem)} - {0} if rng.random() < 0.5 else (),
            "temperature": 1.0,
            "seed": rng.randrange(1000),
        }
