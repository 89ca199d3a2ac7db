import random

import numpy as np
import pytest

from makeway.core.decode.output_processor import GenerationParams, TextOutputProcessor
from makeway.protocol.request import Sampling


def write(tokens, max_tokens=99, stop=None, **params):
    """Feed a new processor these tokens and an end token. Return the processor and its pieces."""
    spellings = [t if isinstance(t, bytes) else t.encode() for t in [*tokens, "<end>"]]
    sampling = Sampling(temperature=0, stop=stop)
    ends = frozenset([len(tokens)])
    output = TextOutputProcessor(
        GenerationParams([0], sampling, max_tokens, ends, spellings.__getitem__, **params)
    )
    pieces = []
    for row in np.eye(len(spellings), dtype=np.float32):
        if not output.finished:
            output.advance(row[None])
            pieces += output.take_pieces()
    return output, pieces


def texts(pieces):
    return [piece.text for piece in pieces]


def test_a_character_is_sent_whole():
    assert texts(write([b"a\xe2\x82", b"\xac"])[1]) == ["a", "€"]


def test_a_character_that_is_cut_off_is_marked():
    assert texts(write([b"a\xe2\x82", b"\xac"], max_tokens=1)[1]) == ["a\ufffd"]


def test_no_part_of_a_stop_string_is_sent():
    output, pieces = write(["ok ", "E", "N", "Dx", "more"], stop=["END"], logprobs=0)
    assert texts(pieces) == ["ok "]
    assert [logprob.token for logprob in pieces[0].logprobs] == ["ok "]
    assert (output.finished, output.stop_reason, output.count) == ("stop", "END", 4)


@pytest.mark.parametrize(("max_tokens", "reason"), [(2, "length"), (3, "stop")])
def test_text_that_only_began_like_a_stop_string_is_released(max_tokens, reason):
    output, pieces = write(["ok E", "N"], max_tokens, stop=["END"])
    assert texts(pieces) == ["ok ", "EN"]
    assert (output.finished, output.stop_reason) == (reason, None)


@pytest.mark.parametrize("seed", range(5))
def test_the_text_does_not_depend_on_how_it_is_split(seed):
    rng = random.Random(seed)
    for _ in range(200):
        text = "".join(rng.choices("ab€", k=12))
        stop = ["".join(rng.choices("ab€", k=rng.randint(2, 5))) for _ in range(2)]
        utf8 = text.encode()
        cuts = [0, *sorted(rng.sample(range(1, len(utf8)), 5)), None]
        tokens = [utf8[cuts[index] : cuts[index + 1]] for index in range(6)]
        found = [(text.find(s) + len(s), text.find(s)) for s in stop if s in text]
        expected = text[: min(found)[1]] if found else text
        assert "".join(texts(write(tokens, stop=stop)[1])) == expected


def test_control_tokens_and_the_first_space_add_no_text():
    pieces = write([" a", "<x>", " b"], silent_tokens=frozenset([1]), skip_first_space=True)[1]
    assert texts(pieces) == ["a", " b"]
