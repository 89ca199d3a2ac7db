import json

import openai
import pytest

from tests.support.processes import eventually, serving
from tests.support.wire import user

CHAT = "/v1/chat/completions"


def line(custom_id, url=CHAT, **body):
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body})


def create(client, lines, endpoint=CHAT, **more):
    file = client.files.create(file=("in.jsonl", "\n".join(lines).encode()), purpose="batch")
    return client.batches.create(
        input_file_id=file.id, endpoint=endpoint, completion_window="24h", **more
    )


def ended(client, batch):
    def status():
        now = client.batches.retrieve(batch.id)
        return now.status in ("completed", "cancelled", "failed") and now

    return eventually(status, 120)


def content(client, file_id):
    return [json.loads(text) for text in client.files.content(file_id).text.splitlines()]


def test_files(client):
    files = [
        client.files.create(file=(f'é"{n}.txt', b"<b>%d" % n), purpose="user_data")
        for n in range(3)
    ]
    assert list(client.files.list(purpose="user_data", limit=2, order="asc")) == files
    assert client.files.retrieve(files[1].id).bytes == 4
    assert client.files.content(files[1].id).content == b"<b>1"
    assert client.files.delete(files[1].id).deleted
    with pytest.raises(openai.NotFoundError):
        client.files.content(files[1].id)
    with pytest.raises(openai.BadRequestError, match="purpose 'batch'"):
        client.batches.create(input_file_id=files[0].id, endpoint=CHAT, completion_window="24h")


def test_files_may_be_deleted_while_paging(client):
    for _ in range(3):
        client.files.create(file=b"x", purpose="vision")
    deleted = [
        client.files.delete(file.id) for file in client.files.list(purpose="vision", limit=1)
    ]
    assert len(deleted) == 3


def test_a_batch_with_an_output_and_an_error_file(client):
    lines = [
        line("good", messages=user("What is the capital of France?"), max_tokens=8, temperature=0),
        line("long", messages=user("word " * 3000)),
        line("bad", messages=user("Hi"), temperature=9),
    ]
    batch = ended(client, create(client, lines, metadata={"by": "me"}))
    counts = batch.request_counts
    assert (batch.status, batch.metadata) == ("completed", {"by": "me"})
    assert (counts.total, counts.completed, counts.failed) == (3, 1, 2)
    assert batch.created_at <= batch.in_progress_at <= batch.finalizing_at <= batch.completed_at
    (good,) = content(client, batch.output_file_id)
    assert "Paris" in good["response"]["body"]["choices"][0]["message"]["content"]
    errors = {each["custom_id"]: each["response"] for each in content(client, batch.error_file_id)}
    assert errors["long"]["body"]["error"]["code"] == "context_length_exceeded"
    assert errors["bad"]["status_code"] == 400
    with pytest.raises(openai.BadRequestError, match="completed"):
        client.batches.cancel(batch.id)


def test_completions_and_paging(client):
    lines = [line("a", "/v1/completions", prompt="1, 2, 3,", max_tokens=2, temperature=0, n=2)]
    batches = [ended(client, create(client, lines, "/v1/completions")) for _ in range(3)]
    (answer,) = content(client, batches[0].output_file_id)
    assert [choice["text"] for choice in answer["response"]["body"]["choices"]] == [" 4", " 4"]
    assert batches[0].error_file_id is None
    assert list(client.batches.list(limit=2))[:3] == batches[::-1]


def test_a_faulty_file_fails_as_a_whole_and_names_its_lines(client):
    batch = create(client, [line("a"), "{", line("a"), "", line("b", "/v1/embeddings")])
    assert batch.status == "failed"
    assert [(error.line, error.code) for error in batch.errors.data] == [
        (2, "invalid_json_line"),
        (3, "duplicate_custom_id"),
        (5, "mismatched_url"),
    ]
    assert create(client, [""]).errors.data[0].code == "empty_file"
    errors = create(client, [line("a", model=5), line("b"), line("c", model=["x"])]).errors.data
    assert [(e.line, e.message) for e in errors] == [
        (n, "body.model must be a string.") for n in (1, 3)
    ]


def test_cancelling_keeps_what_is_finished(client, http):
    lines = [line(str(n), messages=user(f"{n:04}"), max_tokens=1) for n in range(2000)]
    batch = create(client, lines)
    eventually(lambda: client.batches.retrieve(batch.id).request_counts.completed)
    assert client.batches.cancel(batch.id).status == "cancelling"
    batch = ended(client, batch)
    assert batch.status == "cancelled"
    assert 0 < len(content(client, batch.output_file_id)) == batch.request_counts.completed < 2000
    eventually(lambda: not http.get("/health").json()["running"]["batch"])


@pytest.mark.parametrize("end", ["kill", "terminate"])
@pytest.mark.slow
def test_a_restarted_server_resumes_and_stays_until_it_is_done(home, tiny_model, end):
    def connect(server):
        return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")

    lines = [
        line(str(n), messages=user(str(n)), max_tokens=20, ignore_eos=True) for n in range(600)
    ]
    with serving(home, tiny_model) as server, connect(server) as client:
        batch = create(client, lines)
        assert eventually(lambda: client.batches.retrieve(batch.id).request_counts.completed) < 600
        getattr(server, end)()
        server.wait(30)
    with serving(home, tiny_model, "--exit-when-idle", 0.5) as server:
        assert server.wait(120) == 0
    with serving(home, tiny_model) as server, connect(server) as client:
        batch = client.batches.retrieve(batch.id)
        assert batch.status == "completed"
        assert [each["custom_id"] for each in content(client, batch.output_file_id)] == [
            str(n) for n in range(600)
        ]
