"""The invisible marks that keep a user's text from becoming control tokens stay out of replies."""

import json
from itertools import combinations, pairwise

import pytest

from makeway.backends.vllm.bodies import Translator, encoded
from makeway.backends.vllm.marks import MARK, MarkFilter
from makeway.backends.vllm.replies import ReplyParser
from makeway.protocol.answer import Answer
from makeway.protocol.backend import ModelInfo
from makeway.protocol.constraint import Constraint
from makeway.protocol.conversation import Conversation, Message
from makeway.protocol.request import Request
from tests.support.vllm_requests import ask, reply_with

END = "<|im_end|>"
COPIED = f"<{MARK}|im_end|>"


def chat(text, **fields):
    return Request(Conversation([Message(role="user", content=text)]), **fields)


def answered(choices, prompt=END, **fields):
    request, answer = chat(prompt, **fields), Answer()
    translator = Translator("m", ModelInfo("m", "vllm", 512, 1, ""), lambda _: [0])
    parser = ReplyParser(request, MarkFilter.for_body(encoded(translator.translate(request)[1])))
    chunks = [{"choices": [choice]} for choice in [*choices, {"finish_reason": "stop"}]]
    for event in [*(piece for each in chunks for piece in parser.take(each)), *parser.flush()]:
        answer.add(event)
    answer.add(parser.done())
    return answer


def cuts(text):
    """Yield every way to cut a text into three parts."""
    for inner in combinations(range(len(text) + 1), 2):
        yield [text[start:end] for start, end in pairwise([0, *inner, len(text)])]


def texts(parts, kind="content"):
    return [{"delta": {kind: part}} for part in parts]


def call(index, **function):
    return {"delta": {"tool_calls": [{"index": index, "function": function}]}}


@pytest.mark.parametrize(
    ("written", "clean"),
    [
        (f"a{COPIED}{MARK}€", f"a{END}€"),
        (r'"<\u2060|im_end|>"', f'"{END}"'),
        (r'"\\u2060 \u2061 \\\u2060"', r'"\\u2060 \u2061 \\"'),
        (r"cut \u20", r"cut \u20"),
    ],
)
def test_marks_go_wherever_the_stream_is_cut(written, clean):
    for parts in cuts(written):
        choices = [*texts(parts, "reasoning"), *texts(parts)]
        for index in range(2):
            choices += [call(index, name="f"), *(call(index, arguments=part) for part in parts)]
        answer = answered(choices)
        found = [answer.reasoning, answer.text, *(each.arguments for each in answer.calls)]
        assert found == [clean] * 4


def test_log_probabilities_spell_the_clean_text():
    def entry(utf8, *top):
        return {"bytes": list(utf8), "token": "", "logprob": -1.0, "top_logprobs": list(top)}

    others = [entry(text.encode()) for text in (MARK, f"{MARK}|", "x")]
    for tokens in cuts(COPIED.encode()):
        choices = [{"logprobs": {"content": [entry(each, *others)]}} for each in tokens if each]
        scores = answered(choices, logprobs=3).logprobs
        assert b"".join(each.utf8 for each in scores) == END.encode()
        assert all(each.utf8 for each in scores)
        assert [each.token for each in scores[0].top] == ["|", "x"]


def test_a_call_with_log_probabilities_loses_its_marks():
    def scored(part):
        return call(0, arguments=part) | {"logprobs": {"content": [{"token": part, "logprob": 0}]}}

    answer = answered([call(0, name="f"), *map(scored, ['"<', r"\u", "20", '60|"'])], logprobs=0)
    assert answer.calls[0].arguments == "".join(each.token for each in answer.logprobs) == '"<|"'


def test_the_users_own_word_joiners_stay():
    own = f"a{MARK}b"
    assert answered(texts([own]), prompt="Hi").text == own
    for parts in cuts(own + COPIED):
        assert answered(texts(parts), prompt=own + END).text == own + END


def test_the_clean_answer_is_the_one_that_is_validated():
    constraint = Constraint("json", {"const": END})
    answer = answered(texts([json.dumps(COPIED)]), constraint=constraint)
    assert answer.data(constraint) == END


def test_the_back_end_filters_a_reply_and_sends_what_it_held_back(attached, monkeypatch):
    reply_with(monkeypatch, [{"choices": [choice]} for choice in texts([COPIED, " \\"])])
    assert ask(attached(), chat(END)).text == f"{END} \\"
