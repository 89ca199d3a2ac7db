"""Provide made-up vectors in clusters, and scripted models that know each text's cluster."""

import json
import re
import zlib

import numpy as np

from makeway.errors import ContextLengthError
from makeway.learn.classifier import Examples
from makeway.protocol.backend import ModelInfo
from makeway.protocol.constraint import WHOLE_ANSWER
from makeway.protocol.events import Done, LabelScores, Text, Vectors

DIMENSIONS = 24


def clusters(seed, count, labels, noise):
    """Return unit vectors in clusters, and each vector's label."""
    random = np.random.default_rng(seed)
    centres, truth = random.normal(size=(labels, DIMENSIONS)), random.integers(labels, size=count)
    vectors = centres[truth] + noise * random.normal(size=(count, DIMENSIONS))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True), truth


def one_hot(truth, labels):
    return np.eye(labels, dtype=bool)[truth]


def no_examples(labels):
    return Examples(np.zeros((0, DIMENSIONS)), np.zeros((0, labels), bool))


def drawn(text):
    return np.random.default_rng(zlib.crc32(text.encode()))


def topics_in(text):
    return re.findall(r"topic\d+", text)


class ClusterEmbedder:
    """This model embeds a text near the topics that the text names, as "topic3 17" names topic3."""

    def __init__(self, noise=0.5, ctx=64):
        self.info = ModelInfo("vectors", "cpu", ctx, 16, "vectors", "embedding", DIMENSIONS)
        self.noise, self.texts, self.knows_names = noise, [], True

    def generate(self, request, sink):
        texts = request.prompt.texts
        if any(len(text) > self.info.ctx for text in texts):
            raise ContextLengthError("Too long.")
        self.texts += texts
        rows = np.array([self._vector(text) for text in texts], np.float32)
        sink(Vectors(rows / np.linalg.norm(rows, axis=1, keepdims=True)))
        sink(Done("stop"))

    def _vector(self, text):
        centres = [drawn(topic).normal(size=DIMENSIONS) for topic in topics_in(text)]
        is_name = re.fullmatch(r"topic\d+", text)
        centres = [] if is_name and not self.knows_names else centres
        return sum(centres) + (0.1 if is_name else self.noise) * drawn(text).normal(size=DIMENSIONS)

    def cancel(self, request_id):
        pass


class TopicModel:
    """This model answers with the topic of the last line that names a topic.

    `accuracy` is the share of choices for which the model knows the topic. The rest are random.
    """

    def __init__(self, accuracy=1.0, *, scores_labels=True):
        self.info = ModelInfo("topics", "cpu", 4000, 16, "topics", scores_labels=scores_labels)
        self.accuracy, self.requests = accuracy, []

    def tokenize(self, request):
        return [0] * request.length

    def generate(self, request, sink):
        if request.length > self.info.ctx:
            raise ContextLengthError("Too long.")
        self.requests.append(request)
        lines = request.prompt.messages[-1].content.splitlines()
        row = next((line for line in reversed(lines) if topics_in(line)), "")
        random = drawn(row + request.constraint.instruction)
        if request.constraint.kind == "json":
            sink(Text(json.dumps(self._object(request.constraint.value, row))))
        else:
            choices = request.constraint.value
            true = [at for at, each in enumerate(choices) if topics_in(each) == topics_in(row)[:1]]
            knows = row and true and random.random() < self.accuracy
            chosen = true[0] if knows else int(random.integers(len(choices)))
            sink(Text(choices[chosen]))
            if request.labels:
                scores = 0.9 * one_hot(chosen, len(choices)) * bool(row) + 0.1 / len(choices)
                sink(LabelScores({WHOLE_ANSWER: (scores / scores.sum()).tolist()}))
        sink(Done("stop"))

    def _object(self, schema, row):
        if "items" in schema:
            return topics_in(row)
        answer = {}
        for name, own in schema["properties"].items():
            guess = own["enum"][0] if "enum" in own else f"About {answer}"
            if own.get("type") == "array":
                guess = topics_in(row)
            elif "enum" in own and self.accuracy == 1 and row:
                guess = topics_in(row)[0]
            answer[name] = own.get("const", guess)
        return answer

    def cancel(self, request_id):
        pass
