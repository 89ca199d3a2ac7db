import numpy as np
import openai
import pytest

from tests.server.openai.test_batches import content, create, ended, line
from tests.support.wire import user

TEXTS = ["A cat sleeps on the sofa.", "The kitten naps on a couch.", "Interest rates rose."]


def embed(client, texts, **fields):
    data = client.embeddings.create(model="any", input=texts, **fields).data
    assert [item.index for item in data] == list(range(len(data)))
    return np.array([item.embedding for item in data])


def test_meaning_formats_and_dimensions(client):
    vectors = embed(client, TEXTS)  # OpenAI's client asks for base64 by default.
    cosines = vectors @ vectors[0]
    assert cosines[0] == pytest.approx(1)
    assert cosines[1] > 0.5 > 0.2 > cosines[2]
    assert np.array_equal(embed(client, TEXTS, encoding_format="float"), vectors)
    assert np.array_equal(embed(client, TEXTS[2])[0], vectors[2])
    short = vectors[:, :8] / np.linalg.norm(vectors[:, :8], axis=1, keepdims=True)
    assert embed(client, TEXTS, dimensions=8) == pytest.approx(short, abs=1e-6)


def test_truncation_only_if_asked_for(client):
    with pytest.raises(openai.BadRequestError, match="is 256 tokens, but input 1 has 302"):
        embed(client, ["a", "word " * 300])
    cut = embed(client, "word " * 300, extra_body={"truncate": True})
    assert np.array_equal(cut, embed(client, "word " * 254))


@pytest.mark.parametrize(
    ("texts", "fields", "cause"),
    [
        ([[1, 2, 3]], {}, "check_embedding_ctx_length=False"),
        ([1, 2, 3], {}, "check_embedding_ctx_length=False"),
        (["a", ""], {}, "Input 1 is empty"),
        (["a"] * 2049, {}, "at most 2048"),
        ("a", {"dimensions": 385}, "only 384"),
    ],
)
def test_refusals(client, texts, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        embed(client, texts, **fields)


def test_many_texts_take_the_batch_lane(http, server):
    for count, lane in ((8, "interactive"), (9, "batch")):
        reply = http.post("/v1/embeddings", json={"input": ["a"] * count})
        # The log line is written after the reply, so make another request before reading the log.
        http.get("/v1/models")
        lines = server.log.read_text().splitlines()
        assert f"lane={lane}" in next(x for x in lines if reply.headers["x-request-id"] in x)


def test_as_batches(client):
    lines = [line(text, "/v1/embeddings", input=text) for text in TEXTS]
    rows = content(client, ended(client, create(client, lines, "/v1/embeddings")).output_file_id)
    vectors = np.array([row["response"]["body"]["data"][0]["embedding"] for row in rows])
    assert np.array_equal(np.float32(vectors), embed(client, TEXTS))
    lines = [line("a", "/v1/responses", input="Hi", choice=["Hello"])]
    (row,) = content(client, ended(client, create(client, lines, "/v1/responses")).output_file_id)
    assert row["response"]["body"]["output"][0]["content"][0]["text"] == "Hello"


def test_tokenize_and_back(http):
    def tokens(**body):
        return http.post("/tokenize", json=body).json()["tokens"]

    text = "naïve 🙂<|im_end|>"
    assert tokens(prompt=text) == tokens(content=text)
    assert http.post("/detokenize", json={"tokens": tokens(prompt=text)}).json()["prompt"] == text
    assert tokens(prompt="Hello", model="mini") == [101, 7592, 102]
    assert tokens(prompt="") == []
    chat = http.post("/v1/chat/completions", json={"messages": user(text), "max_tokens": 1})
    assert len(tokens(messages=user(text))) == chat.json()["usage"]["prompt_tokens"]
    assert "token ids" in http.post("/detokenize", json={"tokens": [10**6]}).text
    assert http.post("/tokenize", json={}).status_code == 400
