"""Put a real runner through a random schedule, and keep every row of logits that it gives."""

import threading
from dataclasses import replace

from makeway.core.plan import Cut, Plan, Span, StepTimes
from tests.support.simulation import Simulation, random_requests


class Witness:
    """This runner wraps another, and keeps each output with the tokens that should lead to it."""

    def __init__(self, runner, rng):
        self.runner, self.rng = runner, rng
        self.capabilities = replace(runner.capabilities, times=StepTimes())
        self.outputs, self.aborts = [], 0

    def set_abort(self, wanted):
        # The abort comes from another thread, so that it strikes in the middle of the step. On one
        # core that may never happen, so half of the aborts are set before the step begins.
        delay = self.rng.random() / 1000
        self.runner.set_abort(wanted and delay < 0.0005)
        self.timer = threading.Timer(delay, self.runner.set_abort, [wanted])
        self.timer.start()

    def run(self, plan):
        outcome = self.runner.run(plan)
        self.timer.join()
        self.aborts += bool(plan.spans) and outcome.logits is None
        if outcome.logits is not None:
            contexts = [
                (sequence, (sequence.tokens[: span.start] + span.tokens)[: span.start + end + 1])
                for sequence, span in zip(self.scheduler.step, plan.spans, strict=True)
                for end in range(len(span.tokens) - span.outputs, len(span.tokens))
            ]
            self.outputs += zip(contexts, outcome.logits.copy(), strict=True)
        outcome.seconds = 0.01  # Real times would make the schedule differ from run to run.
        return outcome


def run_random_schedule(runner, rng, requests, vocabulary=256, adapters=(None,)):
    """Return each row of logits, with its sequence and the tokens that led to the row.

    The schedule shares, parks, aborts and drafts as far as the runner allows. The runner's pool
    needs at least 256 cells.
    """
    witness = Witness(runner, rng)
    simulation = Simulation(witness, max_seqs=4)
    witness.scheduler = simulation.scheduler
    for number, request in enumerate(random_requests(rng, requests, 160, vocabulary)):
        simulation.add(**request, adapter=adapters[number % len(adapters)])
        if number % 6 == 5:  # This long prompt pushes the other sequences out of the KV pool.
            simulation.add([rng.randrange(vocabulary) for _ in range(230)], 2)
        for _ in range(rng.randrange(15)):
            simulation.step(abort=rng.random() < 0.3)
    simulation.run()
    repetitive = {"logit_bias": {40: 100, 41: 99}, "temperature": 2, "seed": rng.randrange(1000)}
    # These answers repeat themselves, so the scheduler makes drafts for them.
    for streams in (4, 1):
        for number in range(streams):
            simulation.add([number + streams], 50, **repetitive)
        simulation.run()
    allowed = runner.capabilities
    wrong_drafts = sum(s.tokens[: len(tokens)] != tokens for (s, tokens), _ in witness.outputs)
    assert bool(wrong_drafts) == bool(allowed.undo)
    assert bool(simulation.moves["Copy"]) == allowed.can_share
    assert bool(simulation.moves["Save"] and simulation.moves["Load"]) == allowed.can_save
    assert bool(witness.aborts) == allowed.can_abort
    return [(sequence, tokens, row) for (sequence, tokens), row in witness.outputs]


def fresh_logits(runner, tokens, step_tokens=32, adapter=None):
    """Return the logits after each token, from a sequence that is alone in the runner."""
    rows = []
    for start in range(0, len(tokens), step_tokens):
        part = tokens[start : start + step_tokens]
        moves, spans = [] if start else [Cut(0, 0)], [Span(0, start, part, len(part))]
        rows += list(runner.run(Plan(moves, spans, adapter=adapter)).logits.copy())
    return rows
