import math
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.processes import eventually
from tests.support.wire import user

GREEDY = {"model": "any name", "temperature": 0}


def test_a_chat_streamed_and_not(client):
    ask = {"messages": user("What is the capital of France?"), "max_completion_tokens": 7, **GREEDY}
    whole = client.chat.completions.create(**ask)
    chunks = list(
        client.chat.completions.create(**ask, stream=True, stream_options={"include_usage": True})
    )
    deltas = [chunk.choices[0].delta for chunk in chunks[:-1]]
    assert "Paris" in whole.choices[0].message.content
    assert "".join(delta.content or "" for delta in deltas) == whole.choices[0].message.content
    assert [delta.role for delta in deltas if delta.role] == ["assistant"]
    assert chunks[-2].choices[0].finish_reason == whole.choices[0].finish_reason == "length"
    assert whole.model == "smol"
    assert chunks[-1].usage.completion_tokens == whole.usage.completion_tokens == 7
    assert chunks[-1].usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1


def test_sixteen_chats_stream_at_once(client, http):
    def chat(number):
        stream = client.chat.completions.create(
            model="smol",
            messages=user(f"Tell a story about {number} cats."),
            max_tokens=24,
            stream=True,
            extra_body={"ignore_eos": True},
        )
        return [chunk.choices[0] for chunk in stream]

    with ThreadPoolExecutor(16) as threads:
        chats = threads.map(chat, range(16))
        eventually(lambda: http.get("/health").json()["running"]["interactive"] == 16)
    assert [choices[-1].finish_reason for choices in chats] == ["length"] * 16


def test_choices_differ_and_are_streamed_by_index(client):
    ask = {"model": "smol", "messages": user("Invent a name."), "n": 3, "seed": 1, "max_tokens": 12}
    with client.chat.completions.stream(**ask, temperature=1.5) as stream:
        choices = stream.current_completion_snapshot.choices if list(stream) else []
    assert [choice.index for choice in choices] == [0, 1, 2]
    assert len({choice.message.content for choice in choices}) == 3


def test_chat_logprobs_spell_the_text(client):
    reply = client.chat.completions.create(
        messages=user("Hi"), max_tokens=5, logprobs=True, top_logprobs=3, **GREEDY
    )
    entries = reply.choices[0].logprobs.content
    assert (
        b"".join(bytes(entry.bytes) for entry in entries).decode()
        == reply.choices[0].message.content
    )
    for entry in entries:
        top = [alternative.logprob for alternative in entry.top_logprobs]
        assert top == sorted(top, reverse=True)
        assert (len(top), top[0]) == (3, entry.logprob)
        assert sum(map(math.exp, top)) <= 1.0001


def test_all_that_the_client_may_send_for_text_is_taken(client):
    reply = client.chat.completions.create(
        model="smol",
        messages=[
            {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
            {"role": "user", "content": "Hi", "name": "ann"},
            {"role": "assistant", "content": None, "refusal": "No."},
            {"role": "user", "content": [{"type": "text", "text": "Why?"}]},
        ],
        max_tokens=2,
        frequency_penalty=0.5,
        presence_penalty=-0.5,
        logit_bias={"2": -100},
        top_p=0.9,
        seed=-(2**63),
        stop=None,
        n=None,
        user="ann",
        metadata={"a": "b"},
        store=False,
        modalities=["text"],
        response_format={"type": "text"},
        tools=[],
        tool_choice="none",
        parallel_tool_calls=True,
        service_tier="auto",
        reasoning_effort="low",
        verbosity="low",
        prediction={"type": "content", "content": "Because"},
        prompt_cache_key="key",
    )
    assert reply.usage.completion_tokens == 2


def test_completions_take_texts_and_token_ids(client):
    reply = client.completions.create(prompt=["1, 2, 3,", "a, b, c,"], n=2, max_tokens=2, **GREEDY)
    assert [choice.text for choice in reply.choices] == [" 4", " 4", " d,", " d,"]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (14, 8)
    for prompt in ([33, 28, 216, 34, 28], [[33, 28, 216, 34, 28]]):
        stream = client.completions.create(
            prompt=prompt, max_tokens=2, echo=True, stream=True, **GREEDY
        )
        assert "".join(chunk.choices[0].text for chunk in stream) == "1, 2, 3"


def test_echo_scores_the_prompt_as_generation_would(client):
    start = "One two three. " * 20
    written = client.completions.create(
        prompt=start.strip(), max_tokens=4, logprobs=1, **GREEDY
    ).choices[0]
    text = start.strip() + written.text
    scored = client.completions.create(
        prompt=text, max_tokens=0, echo=True, logprobs=1, **GREEDY
    ).choices[0]
    assert scored.text == "".join(scored.logprobs.tokens) == text
    assert scored.logprobs.text_offset[:3] == [0, 3, 7]
    assert scored.logprobs.token_logprobs[0] is None
    assert scored.logprobs.token_logprobs[-4:] == written.logprobs.token_logprobs


def test_best_of_returns_the_likeliest(client):
    ask = {
        "model": "smol",
        "prompt": "Once",
        "max_tokens": 3,
        "seed": 4,
        "temperature": 2,
        "logprobs": 0,
    }
    client.completions.create(**ask)
    every = client.completions.create(**ask, n=4).choices
    (best,) = client.completions.create(**ask, best_of=4).choices
    assert best.text == max(every, key=lambda choice: sum(choice.logprobs.token_logprobs)).text


def test_models(client):
    model, _ = client.models.list()
    assert client.models.retrieve("smol") == model
    assert model.max_model_len == 2048
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("org/other")


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_is_too_long(client, stream):
    with pytest.raises(
        openai.BadRequestError, match="maximum context length is 2048 tokens"
    ) as caught:
        client.chat.completions.create(messages=user("word " * 3000), stream=stream, **GREEDY)
    assert caught.value.code == "context_length_exceeded"
