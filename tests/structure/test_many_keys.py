"""Test JSON objects that have more keys than one grammar can keep track of."""

import json
import random
import re

import numpy as np
import pytest

from makeway.errors import RequestError
from makeway.protocol.constraint import Constraint
from makeway.protocol.conversation import Function, Tools
from makeway.structure import lark
from makeway.structure.simplify import MAX_KEYS
from tests.support import templates
from tests.support.tiny import VOCABULARY


def wide(keys, **more):
    return {"properties": {key: {"enum": [1, 2]} for key in keys}, **more}


def numbered(count, stem="k"):
    return [f"{stem}{number}" for number in range(count)]


def as_json(schema):
    return Constraint("json", schema, instruction="")


def keys_in(text):
    return [key for key, _ in json.loads(text, object_pairs_hook=list)]


@pytest.mark.parametrize("more", [{}, {"additionalProperties": True}, {"required": ["k3"]}])
@pytest.mark.parametrize("count", [65, 200, MAX_KEYS])
def test_no_key_is_written_twice(puppet, count, more):
    last = f"k{count - 1}"
    begun = f'{{"{last}": 1, "k3": 1, '
    answer = puppet().say(f'{begun}"{last}": 2}}', as_json(wide(numbered(count), **more)))
    assert answer.text.startswith(begun)
    assert answer.text.count(f'"{last}"') == 1


def test_optional_keys_after_64_required_ones_come_once(puppet):
    required = numbered(70)
    begun = json.dumps(dict.fromkeys([*required, "b"], 1)).removesuffix("}")
    schema = wide([*required, "a", "b"], required=required)
    answer = puppet().say(f'{begun}, "b": 2}}', as_json(schema))
    assert keys_in(answer.text) == [*required, "b", "a"]


def test_each_object_has_its_own_keys(puppet):
    schema = wide(numbered(100))
    schema["properties"]["inner"] = {"type": "array", "items": {"$ref": "#"}}
    text = json.dumps({"k99": 1, "inner": [{"k99": 2, "k80": 1}, {"k99": 1}], "k80": 2})
    assert puppet().say(text, as_json(schema)).text == text


@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_never_wants_to_end_writes_every_key_once(puppet, seed):
    keys = [*numbered(150, "item_"), *numbered(70, "é"), "item", "z"]
    random.Random(seed).shuffle(keys)
    output, rng = puppet().start(as_json(wide(keys))).output, np.random.default_rng(seed)
    while not output.finished:
        logits = rng.random((1, VOCABULARY), np.float32)
        logits[0, ord("}")] = -1
        # The model keeps trying to write keys that it has already written.
        logits[0, list(b"i\xc3")] = 2
        output.advance(logits)
    written = keys_in("".join(piece.text for piece in output.take_pieces()))
    assert (sorted(written), output.finished) == (sorted(keys), "stop")


@pytest.mark.parametrize(
    ("template", "frame", "argument"),
    [
        ("Qwen-Qwen3-0.6B", '<tool_call>\n{"name": "f", "arguments": {', '"{}": 1, '),
        ("Qwen3-Coder", "<tool_call>\n<function=f>\n", "<parameter={}>\n1\n</parameter>\n"),
    ],
)
def test_a_tools_arguments_come_once(puppet, template, frame, argument):
    tool = Function(name="f", parameters=wide(numbered(100)))
    text = frame + "".join(map(argument.format, ["k99", "k3", "k99"]))
    model = puppet(templates.source(template))
    answer = model.say(text, tools=Tools([tool], [tool], required=True, parallel=False))
    written = re.findall(r"k\d+", answer.calls[0].arguments)
    assert written[:2] == ["k99", "k3"]
    assert len(set(written)) == len(written) > 2


def test_the_further_grammars_are_bounded(puppet, monkeypatch):
    monkeypatch.setattr(lark, "_MOST_FURTHER_CHARACTERS", 10_000)
    assert puppet().say('{"k63": 1}', as_json(wide(numbered(64)))).text == '{"k63": 1}'
    with pytest.raises(RequestError, match="too complex"):
        puppet().start(as_json(wide(numbered(200))))
