"""vLLM is sent a request's thinking budget, and the log says when vLLM doesn't keep to it."""

import logging

import pytest

from makeway.protocol.conversation import Conversation, Message
from makeway.protocol.request import Request, Sampling
from tests.backends.test_contract import CAPITAL
from tests.support.vllm_requests import ask, reply_with


@pytest.fixture
def warnings(caplog):
    log = logging.getLogger("makeway.engine")
    # Another test may have stopped this logger's records from reaching the root logger.
    log.addHandler(caplog.handler)
    yield lambda: [r.getMessage() for r in set(caplog.records) if "budget_tokens" in r.getMessage()]
    log.removeHandler(caplog.handler)


def question():
    chat = Conversation([Message(role="user", content=CAPITAL)], thinking_budget=100)
    return Request(chat, Sampling(temperature=0, max_tokens=12), streamed=False)


def test_a_refused_budget_is_named_once_and_the_request_is_answered(attached, stand_in, warnings):
    backend = attached()
    assert all("Paris" in ask(backend, question()).text for _ in range(2))
    sent = [body.get("thinking_token_budget") for body in stand_in.noted("body")]
    assert sent == [100, None, None]
    (warning,) = warnings()
    assert "reasoning_config is not configured" in warning


@pytest.mark.parametrize(("tokens", "expected"), [(101, 0), (400, 1)])
def test_a_budget_that_vllm_overruns_is_named(attached, monkeypatch, warnings, tokens, expected):
    thought = {"choices": [{"delta": {"reasoning": "Hm."}}], "usage": {"completion_tokens": tokens}}
    answer = {"choices": [{"delta": {"content": "Paris"}}], "usage": {"completion_tokens": 500}}
    reply_with(monkeypatch, [thought, answer])
    backend = attached()
    assert [ask(backend, question()).text for _ in range(2)] == ["Paris"] * 2
    assert len(warnings()) == expected
