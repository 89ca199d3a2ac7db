"""Compare the label scorer's probabilities with a sum over every way to write every label."""

import json
import random
from collections import Counter
from copy import copy
from dataclasses import replace

import numpy as np
import pytest

from makeway.core.decode import label_scorer
from makeway.protocol.answer import Answer
from makeway.protocol.constraint import WHOLE_ANSWER
from tests.support.scripted import KINDS, ScriptedRunner, habits, noise
from tests.support.simulation import Simulation

END = 0
MERGED = {200: b"ca", 201: b"card", 202: b' "c', 203: b'",', 204: b" t", 205: b"e}"}
CHOICES = ["card", "card_a", "card_b", "cash", "top_x", "top_y", "é"]
FIELDS = {"kind": ["card", "card_a", "cash", None], "n": [1, 10, 2], "ok": [True, False]}


def spell(token):
    return MERGED.get(token, bytes([token]))


class OneOf:
    def __init__(self, texts):
        self.texts, self.text = [text.encode() for text in texts], b""

    def allowed(self):
        rests = {each[len(self.text) :] for each in self.texts if each.startswith(self.text)}
        tokens = {rest[0] if rest else END for rest in rests}
        return sorted(tokens | {t for t, s in MERGED.items() for r in rests if r.startswith(s)})

    @property
    def complete(self):
        return self.allowed() == [END]

    def restrict(self, logits):
        logits[np.setdiff1d(np.arange(len(logits)), self.allowed())] = -np.inf

    def accept(self, token):
        assert token in self.allowed()
        self.text += spell(token)

    def forced(self):
        ahead, tokens = self.copy(), []
        while len(allowed := ahead.allowed()) == 1 and allowed != [END]:
            ahead.accept(allowed[0])
            tokens += allowed
        return tokens

    def copy(self):
        return copy(self)


def chances(model, context, matcher):
    """Return the exact probability of each whole text that the matcher allows."""
    allowed, texts = matcher.allowed(), Counter()
    weights = np.exp(model(context)[allowed].astype(float))
    for token, share in zip(allowed, weights / weights.sum(), strict=True):
        rest = {matcher.text.decode(errors="replace"): 1}
        if token != END:
            (after := matcher.copy()).accept(token)
            rest = chances(model, [*context, token], after)
        texts.update({text: share * chance for text, chance in rest.items()})
    return texts


def answers(runner, prompts, texts, labels, seed=0):
    simulation, rng, sequences = Simulation(runner, max_seqs=4), random.Random(seed), []
    for prompt in prompts:
        params = {"matcher": OneOf(texts), "labels": labels, "spell": spell, "end_tokens": {END}}
        sequences.append(simulation.add(prompt, 60, "batch", params=params))
        sequences[-1].tokens += sequences[-1].output.opening
        if rng.random() < 0.4:  # This long chat pushes the batch requests out of the KV pool.
            simulation.add([rng.randrange(1, 99) for _ in range(130)], 2)
        for _ in range(rng.randrange(6)):
            simulation.step(abort=rng.random() < 0.3)
    simulation.run()
    for sequence in sequences:
        assert (simulation.endings[sequence], sequence.output.finished) == (1, "stop")
        answer = Answer()
        list(map(answer.add, simulation.pieces[sequence]))
        yield answer


def prompts_of(seed, count=12):
    rng = random.Random(seed)
    return [
        [7] * 20 + [rng.randrange(1, 99) for _ in range(rng.randrange(30))] for _ in range(count)
    ]


@pytest.fixture
def exhaustive(monkeypatch):
    monkeypatch.setattr(label_scorer, "LEAST_MASS", 0)
    monkeypatch.setattr(label_scorer, "MOST_BRANCHES", 999)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_whole_labels_get_their_exact_chance_on_every_memory(kind, seed, exhaustive):
    model, prompts = [noise, habits][seed % 2], prompts_of(seed)
    scored, plain = (
        answers(
            ScriptedRunner(replace(KINDS[kind], cells=160), model), prompts, CHOICES, labels, seed
        )
        for labels in ({WHOLE_ANSWER: CHOICES}, None)
    )
    for prompt, answer, unscored in zip(prompts, scored, plain, strict=True):
        expected = chances(model, prompt, OneOf(CHOICES))
        assert answer.text == unscored.text
        assert answer.label_scores[WHOLE_ANSWER] == pytest.approx([expected[c] for c in CHOICES])


def test_few_branches_come_close_and_find_the_runner_up():
    prompts, runner, labels = prompts_of(0, 40), ScriptedRunner(), {WHOLE_ANSWER: CHOICES}
    for prompt, answer in zip(prompts, answers(runner, prompts, CHOICES, labels), strict=True):
        expected = chances(noise, prompt, OneOf(CHOICES))
        scores = dict(zip(CHOICES, answer.label_scores[WHOLE_ANSWER], strict=True))
        assert scores == pytest.approx(expected, abs=0.06)
        others = set(CHOICES) - {answer.text}
        assert expected[max(others, key=scores.get)] > max(map(expected.get, others)) / 2


def test_each_field_is_scored_given_what_came_before_it(exhaustive):
    objects = [
        {"in": {"kind": "x"}, "kind": kind, "n": n, "ok": ok}
        for kind in FIELDS["kind"]
        for n in FIELDS["n"]
        for ok in FIELDS["ok"]
    ]
    texts, prompts = list(map(json.dumps, objects)), prompts_of(1, 4)
    for prompt, answer in zip(
        prompts, answers(ScriptedRunner(), prompts, texts, FIELDS), strict=True
    ):
        assert answer.label_scores.keys() == FIELDS.keys()
        for name, labels in FIELDS.items():
            head, matcher, context = answer.text.rpartition(f'"{name}"')[0], OneOf(texts), prompt[:]
            # This loop retraces the greedy answer's tokens up to the field's name.
            while len(matcher.text) <= len(head):
                token = max(matcher.allowed(), key=noise(context).__getitem__)
                matcher.accept(token)
                context.append(token)
            expected = Counter()
            for text, chance in chances(noise, context, matcher).items():
                expected[json.loads(text)[name]] += chance
            assert answer.label_scores[name] == pytest.approx([expected[each] for each in labels])
