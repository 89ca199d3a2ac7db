import random

import numpy as np
import pytest

from makeway.core.embedding import EmbeddingOutputProcessor, EmbeddingScheduler, EmbeddingSequence
from makeway.core.plan import Outcome
from tests.support.scripted import PLAIN

POISON = 0


def corpus(name, lane, texts):
    return EmbeddingSequence(
        name, lane, [], EmbeddingOutputProcessor(texts, None, None), texts=texts
    )


def run(plan):
    """Play the runner for one step. Each text's vector encodes the text's first token."""
    tokens = sum(len(span.tokens) for span in plan.spans)
    assert tokens <= PLAIN.step_tokens
    assert len(plan.spans) <= PLAIN.slots
    return Outcome(np.array([[s.tokens[0], 1] for s in plan.spans], np.float32), tokens / 5000)


@pytest.mark.parametrize("seed", range(20))
def test_random_schedules(seed):
    rng, scheduler = random.Random(seed), EmbeddingScheduler(PLAIN, 0)
    everyone = []
    for number in range(5000):
        if number < 60 and rng.random() < 0.4:
            texts = [
                [rng.randrange(99)] * rng.choice([1, 9, 200]) for _ in range(rng.randint(1, 30))
            ]
            everyone.append(corpus(str(number), rng.choice(["interactive", "batch"]), texts))
            scheduler.add(everyone[-1])
        plan = scheduler.plan()
        urgent = any(c.lane == "interactive" and not c.output.finished for c in everyone)
        assert all(c.lane == ("interactive" if urgent else "batch") for c in scheduler.step)
        if any(span.tokens[0] == POISON for span in plan.spans):
            scheduler.recover(RuntimeError("poison"))
        elif plan.spans:
            scheduler.commit(Outcome(None) if plan.abortable and rng.random() < 0.2 else run(plan))
        elif number > 60:
            break
    for each in everyone:
        firsts = [text[0] for text in each.texts]
        assert each.output.finished == ("error" if POISON in firsts else "stop")
        found = [round(x / y) for piece in each.output.take_pieces() for x, y in piece.rows]
        assert found == firsts[: len(found) if POISON in firsts else None]


def test_requests_share_steps_and_batch_work_keeps_its_share():
    scheduler = EmbeddingScheduler(PLAIN, 0.2)
    people = [corpus(str(number), "interactive", [[1] * 20] * 3) for number in range(400)]
    job = corpus("job", "batch", [[1] * 20] * 5000)
    for each in (job, *people):
        scheduler.add(each)
    shared = 0
    for _ in range(2000):
        if not people[-1].output.finished:
            shared += len(scheduler.commit(run(scheduler.plan()))) > 1
    assert shared > 50
    assert job.computed / (job.computed + 1200) == pytest.approx(0.2, abs=0.05)
