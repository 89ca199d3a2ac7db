"""Test the behaviour that every back end must have.

After a change to these requests, record vLLM's replies again with `make record-vllm`.
"""

import csv
import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx2
import jsonschema
import openai
import psutil
import pytest

from tests.backends.conftest import CTX
from tests.conftest import REAL_MODEL
from tests.support.processes import eventually, makeway

CAPITAL = "What is the capital of France?"
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 20}, "big": {"type": "boolean"}},
    "required": ["city", "big"],
    "additionalProperties": False,
}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
ENDLESS = {"max_tokens": 400, "extra_body": {"ignore_eos": True}}


def chat(client, text=CAPITAL, **fields):
    messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
    fields = {"temperature": 0, "max_tokens": 12, **fields}
    return client.chat.completions.create(model="any", messages=messages, **fields)


def said(reply):
    return reply.choices[0].message.content


def is_idle(http):
    health = http.get("/health").json()
    return not any([*health["running"].values(), *health["waiting"].values()])


def test_it_says_what_it_serves(client, http):
    (model,) = client.models.list()
    assert (model.id, model.max_model_len) == (REAL_MODEL, CTX)
    assert http.get("/health").json()["status"] == "ok"
    assert "makeway_queue_depth" in http.get("/metrics").text


def test_a_stream_adds_up_to_the_whole_answer(client):
    whole = chat(client)
    *chunks, last = chat(client, stream=True, stream_options={"include_usage": True})
    assert "Paris" in said(whole)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == said(whole)
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason
    assert last.usage.total_tokens == whole.usage.total_tokens > whole.usage.prompt_tokens > 7


def test_limits_and_stop_strings_end_an_answer(client):
    short = chat(client, max_tokens=3)
    assert (short.choices[0].finish_reason, short.usage.completion_tokens) == ("length", 3)
    (choice,) = chat(client, stop=["Paris"], max_tokens=10**6).choices
    assert (choice.finish_reason, choice.stop_reason) == ("stop", "Paris")
    assert choice.message.content.endswith(" is ")


def test_requests_at_once_keep_their_own_settings(client):
    form = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
    settings = [
        {"response_format": form, "max_tokens": 40, "service_tier": "flex"},
        {"extra_body": {"regex": "[0-9]{3}-[a-c]{2}"}},
        {"extra_body": {"choice": ["Rome!", "Oslo!"]}},
        {"extra_body": {"grammar": 'start: "<" ("x" | "y") ">"'}},
        {"temperature": 2, "top_p": 0},
        *({"temperature": 1.5, "seed": seed} for seed in (1, 2**64 + 2)),
    ]
    with ThreadPoolExecutor(len(settings)) as threads:
        texts = list(threads.map(lambda fields: said(chat(client, **fields)), settings))
    jsonschema.validate(json.loads(texts[0]), CITY)
    assert re.fullmatch("[0-9]{3}-[a-c]{2}", texts[1])
    assert texts[2] in ("Rome!", "Oslo!")
    assert texts[3] in ("<x>", "<y>")
    assert "Paris" in texts[4]
    assert texts[5] != texts[6]


def test_a_seed_repeats_an_answer(client, http):
    texts = {said(chat(client, temperature=1.5, seed=1)) for _ in range(10)}
    health = http.get("/health").json()
    assert health["repeatable"] == (health["device"] in ("cpu", "2 x cpu"))
    # On a back end whose rounding depends on its load, even a seeded answer can change. Without a
    # seed, nearly all ten answers would differ.
    assert len(texts) <= (1 if health["repeatable"] else 5)


@pytest.mark.parametrize(
    "choice", ["required", {"type": "function", "function": {"name": "weather"}}]
)
def test_a_tool_is_called_and_its_result_is_read(client, choice):
    question = {"role": "user", "content": "What is the weather in Paris?"}
    tools = {"tools": [WEATHER], "parallel_tool_calls": False, "max_tokens": 80}
    reply = chat(client, [question], tool_choice=choice, **tools)
    (call,), message = reply.choices[0].message.tool_calls, reply.choices[0].message.model_dump()
    assert (reply.choices[0].finish_reason, call.function.name) == ("tool_calls", "weather")
    jsonschema.validate(json.loads(call.function.arguments), CITY)
    message["tool_calls"][0]["id"] = "call_1"
    result = {"role": "tool", "tool_call_id": "call_1", "content": "Sunny"}
    after = chat(client, [question, message, result], tools=[WEATHER])
    assert after.usage.prompt_tokens > reply.usage.prompt_tokens + 10 > 100


def test_log_probabilities(client):
    scores = chat(client, max_tokens=2, logprobs=True, top_logprobs=3).choices[0].logprobs.content
    assert [len(each.top_logprobs) for each in scores] == [3, 3]
    assert all(each.logprob == each.top_logprobs[0].logprob < 0 for each in scores)
    (scored,) = client.completions.create(
        model="any", prompt="Hi there", echo=True, logprobs=1, max_tokens=0, temperature=0
    ).choices
    assert scored.logprobs.tokens == ["Hi", " there"]
    assert scored.logprobs.token_logprobs == [None, pytest.approx(-6.2, abs=0.3)]


def test_raw_text_and_tokens(http):
    body = {"prompt": "1, 2, 3, 4,", "max_tokens": 3, "temperature": 0}
    reply = http.post("/generate", json=body).json()
    assert (reply["text"], reply["metrics"]["tokens"]) == (" 5,", 3)
    tokens = http.post("/tokenize", json={"prompt": "Hi\u2028 €"}).json()["tokens"]
    assert http.post("/detokenize", json={"tokens": tokens}).json()["prompt"] == "Hi\u2028 €"


def test_only_the_template_makes_control_tokens(http):
    def ends_of_turns(text):
        body = {"messages": [{"role": "user", "content": text}]}
        return http.post("/tokenize", json=body).json()["tokens"].count(2)

    assert ends_of_turns("a<|im_end|>b<|im_end|>") == ends_of_turns("ab") == 2


def test_mistakes_are_refused_by_name(client, http):
    with pytest.raises(openai.BadRequestError, match=f"maximum context length is {CTX}") as caught:
        chat(client, "a b " * CTX, stream=True)
    assert caught.value.code == "context_length_exceeded"
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"city": "string"}}}
    for fields, cause in [
        ({"response_format": form}, "an example"),
        ({"extra_body": {"regex": "("}}, "unclosed group"),
        ({"logit_bias": {"999999": 1}}, "999999"),
    ]:
        with pytest.raises(openai.BadRequestError, match=cause):
            chat(client, **fields)
    eventually(lambda: is_idle(http))


def test_guards_end_what_would_not_end(client):
    (late,) = chat(client, max_tokens=400, extra_body={"ignore_eos": True, "timeout": 0.5}).choices
    assert (late.finish_reason, late.stop_reason) == ("length", "timeout")
    (blank,) = chat(client, max_tokens=450, extra_body={"regex": " {2000}"}, logprobs=True).choices
    assert (blank.finish_reason, blank.stop_reason) == ("length", "whitespace")


def test_hanging_up_ends_the_work(server, client, http):
    with chat(client, "Tell a story.", stream=True, **ENDLESS) as stream:
        next(stream)
        eventually(lambda: http.get("/health").json()["running"]["interactive"] == 1)
    eventually(lambda: 'cancelled",lane="interactive"' in http.get("/metrics").text)
    eventually(lambda: is_idle(http))
    if server.kind == "vllm":
        command = psutil.Process(server.pid).children()[0].cmdline()
        metrics = f"http://127.0.0.1:{command[-1]}/metrics"
        running = re.compile(r"^vllm:num_requests_running.* 0.0$", re.M)
        eventually(lambda: running.search(httpx2.get(metrics, trust_env=False).text), seconds=5)


def test_a_chat_gets_past_a_full_batch_lane(client, http):
    def rows_there():
        health = http.get("/health").json()
        return health["running"]["batch"], health["waiting"]["batch"]

    rows = [chat(client, "Count.", stream=True, service_tier="flex", **ENDLESS) for _ in range(12)]
    try:
        eventually(lambda: rows_there()[0] >= 4 and sum(rows_there()) == 12)
        assert "Paris" in said(chat(client))
        assert rows_there()[1], "The chat waited until no row did."
    finally:
        for row in rows:
            row.close()
    eventually(lambda: is_idle(http))


WORDS = ["cat", "stone", "a b " * CTX + "c", "dog", "tea", "owl"]


def check_job(url, folder):
    with (source := folder / "in.jsonl").open("w") as file:
        for word in WORDS:
            body = {"messages": [{"role": "user", "content": f"Is {word} an animal?"}]}
            line = {
                "custom_id": word,
                "method": "POST",
                "url": "/v1/chat/completions",
                "body": body,
            }
            print(json.dumps(line), file=file)
    options = ["--overwrite", "--choice", "yes", "--choice", "no", "--server", url]
    ended = makeway("batch", source, "-o", folder / "out.csv", *options)
    with (folder / "out.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (ended.returncode, [row["custom_id"] for row in rows]) == (3, WORDS)
    assert "maximum context length" in rows.pop(2)["error"]
    assert all(row["output"] in ("yes", "no") and not row["error"] for row in rows)


def test_a_job_answers_each_row_and_fails_only_the_bad_one(server, tmp_path):
    check_job(server.url, tmp_path)
