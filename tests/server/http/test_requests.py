import json
import socket
from urllib.parse import urlsplit

import httpx2
import pytest

from makeway.protocol.settings import STEP_TOKENS
from tests.support.processes import eventually, serving
from tests.support.wire import events, load, user

CHAT = "/v1/chat/completions"
ENDLESS = {"ignore_eos": True, "max_tokens": 1500}


def test_health(http):
    health = http.get("/health").json()
    assert (health["status"], health["model"], health["device"]) == ("ok", "smol", "cpu")


def test_generate_streamed_and_not(http):
    body = {"prompt": "1, 2, 3,", "temperature": 0, "stop": [" 7"]}
    whole = http.post("/generate", json=body).json()
    chunks = events(http.post("/generate", json=body | {"stream": True}))
    assert "".join(chunk["text"] for chunk in chunks) == whole["text"] == " 4, 5, 6,"
    for result in (whole, chunks[-1]):
        assert (result["finish_reason"], result["stop_reason"]) == ("stop", " 7")
        assert (result["metrics"]["prompt_tokens"], result["metrics"]["tokens"]) == (8, 11)
        assert result["structured_data"] is None


def test_a_body_needs_no_content_type(http):
    assert http.post("/generate", content='{"prompt": "a", "max_tokens": 1}').status_code == 200


FOREIGN = {"format": "json", "options": {"seed": 1}, "documents": [{"text": "a"}], "system": "Hi"}
FOREIGN |= {"typical_p": 0.5, "repeat_last_n": 0, "lora": [{"id": 0}], "max_new_tokens": 3}


def test_other_servers_fields_are_obeyed_or_make_no_difference(http):
    def written(path=CHAT, **fields):
        return http.post(path, json={"temperature": 0, **fields}).json()

    idle = {"typical_p": 1, "lora": [], "options": {}, "top_a": 0, "user": "me", "format": None}
    story = {"messages": user("Tell a story."), **idle}
    assert written(**story, max_tokens=8, n_predict=3)["usage"]["completion_tokens"] == 3
    counting = {"prompt": ", ".join(map(str, range(1, 20))), "stop": [" 60"], "max_tokens": -1}
    assert written("/generate", **counting)["metrics"]["tokens"] > 128
    assert written("/v1/completions", **counting)["choices"][0]["stop_reason"] == " 60"


def test_half_a_surrogate_pair_is_the_replacement_character(http):
    bodies = (json.dumps({"messages": user(f"Nice {half} day")}) for half in "\ud83d\ufffd")
    first, second = (http.post("/tokenize", content=body).json()["tokens"] for body in bodies)
    assert first == second


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (CHAT, b'{"messages": [', "not valid JSON"),
        (CHAT, b"", "JSON object"),
        (CHAT, b"[]", "JSON object"),
        (CHAT, b"\xff\xfe\xfa", "body"),
        (CHAT, b"[" * 100_000, "body"),
        (CHAT, b'{"chat_template_kwargs": {"a": %s}}' % (b"[" * 150 + b"]" * 150), "100 levels"),
        (CHAT, {}, "messages"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": user("")}, "empty"),
        (CHAT, {"messages": user(None)}, "needs content"),
        (CHAT, {"messages": user([{"type": "image_url"}])}, "sent inline"),
        (CHAT, {"messages": user([{"type": "input_audio"}])}, "input_audio"),
        (CHAT, {"messages": [{"role": "user", "content": "x", "images": ["a"]}]}, "images"),
        *(
            (CHAT, {"messages": user("x"), name: value}, f"{name} is not supported")
            for name, value in FOREIGN.items()
        ),
        (CHAT, {"messages": user("x"), "temperature": 3}, "temperature"),
        (CHAT, {"messages": user("x"), "top_p": float("nan")}, "top_p"),
        (CHAT, {"messages": user("x"), "max_tokens": 0}, "max_tokens"),
        (CHAT, {"messages": user("x"), "n": 10**6}, "n:"),
        (CHAT, {"messages": user("x"), "stop": [""]}, "stop"),
        (CHAT, {"messages": user("x"), "logit_bias": {"-1": 1}}, "logit_bias"),
        (CHAT, {"messages": user("x"), "top_logprobs": 2}, "needs logprobs"),
        (CHAT, {"messages": user("x"), "priority": "urgent"}, "priority"),
        (CHAT, {"messages": user("x"), "min_tokens": 5}, "min_tokens"),
        ("/v1/completions", {"prompt": ""}, "empty"),
        ("/v1/completions", {"prompt": [10**30]}, "token ids"),
        ("/v1/completions", {"prompt": ["fine", ""], **ENDLESS}, "empty"),
        ("/v1/completions", {"prompt": "x", "suffix": "y"}, "suffix"),
        ("/generate", {"prompt": ""}, "empty"),
        ("/generate", {"prompt": "x", "max_token": 5}, "max_token"),
    ],
    ids=lambda value: ascii(value)[:60],
)
def test_bad_input_names_its_cause(http, path, body, cause):
    response = http.post(path, content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]
    eventually(lambda: not load(http), seconds=5)


def hold(server, path, body):
    """Send a request without reading the answer, and return the open connection."""
    data, address = json.dumps(body).encode(), urlsplit(server.url)
    connection = socket.create_connection((address.hostname, address.port))
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
    connection.sendall(head.encode() + data)
    return connection


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.slow
def test_hanging_up_during_a_long_prefill_stops_the_work(real_model, tmp_path, stream):
    # By the time that /health shows one step, the next step is under way. So the prompt must take
    # many more steps than two.
    length, settings = 15 * STEP_TOKENS, ("--ctx", 16 * STEP_TOKENS, "--threads", 1)
    with (
        serving(tmp_path, real_model, *settings) as server,
        httpx2.Client(base_url=server.url, timeout=120) as http,
    ):
        with hold(server, "/v1/completions", {"prompt": "word " * length, "stream": stream}):
            eventually(lambda: http.get("/health").json()["kv_in_use"])
        eventually(lambda: not load(http))
        assert http.get("/health").json()["kv_in_use"] == 0
        # The computed tokens are in the prefix cache, which shows how far the work went.
        probe = {"prompt": "word " * (length // 3), "max_tokens": 1}
        cached = http.post("/generate", json=probe).json()["metrics"]["cached_tokens"]
        assert 0 < cached <= 4 * STEP_TOKENS


@pytest.mark.parametrize(
    ("path", "fields", "lane"),
    [
        ("/v1/completions", {}, "interactive"),
        ("/v1/completions", {"priority": "batch"}, "batch"),
        ("/v1/completions", {"service_tier": "flex"}, "batch"),
        ("/batch/v1/completions", {}, "batch"),
        ("/batch/v1/chat/completions", {"messages": user("x")}, "batch"),
        ("/generate", {}, "batch"),
        ("/generate", {"priority": "interactive"}, "interactive"),
    ],
)
def test_the_lane_is_chosen_by_route_and_body(server, http, path, fields, lane):
    with hold(server, path, {"prompt": "x", **ENDLESS, **fields}):
        eventually(lambda: http.get("/health").json()["running"][lane], seconds=10)
    eventually(lambda: not load(http))


def test_a_chat_overtakes_a_flood_which_then_finishes_whole(server, http):
    flood = {
        "prompt": [f"Row {n}:" for n in range(20)],
        "max_tokens": 20,
        "ignore_eos": True,
        "stream": True,
    }
    with http.stream(
        "POST", "/batch/v1/completions", json=flood | {"stream_options": {"include_usage": True}}
    ) as rows:
        eventually(lambda: http.get("/health").json()["running"]["batch"] == 16)
        chat = http.post(CHAT, json={"messages": user("Hi"), "max_tokens": 3})
        assert chat.status_code == 200
        assert http.get("/health").json()["waiting"]["batch"] == 4
        rows.read()
    totals = events(rows)[-1]
    assert totals["usage"]["completion_tokens"] == 400
    assert totals["metrics"]["preemptions"] == 1


@pytest.mark.parametrize("header", [{"Host": "other.example"}, {"Origin": "http://other.example"}])
def test_other_sites_are_refused(http, header):
    assert http.get("/v1/models", headers=header).status_code == 403


def test_a_huge_body_is_refused_even_without_a_length(http):
    assert http.post(CHAT, content=(b" " * 2**20 for _ in range(33))).status_code == 413


def test_a_key_and_allowed_sites(home, tiny_model):
    flags = [
        "--api-key",
        "secret",
        "--allow-host",
        "box.example",
        "--allow-origin",
        "http://app.example",
    ]
    with serving(home, tiny_model, *flags) as server, httpx2.Client(base_url=server.url) as http:
        assert http.get("/health").status_code == 200
        for wrong in ({}, {"Authorization": "Bearer secreT"}):
            assert http.get("/v1/models", headers=wrong).status_code == 401
        headers = {
            "Authorization": "Bearer secret",
            "Host": "box.example:80",
            "Origin": "http://app.example",
        }
        response = http.get("/v1/models", headers=headers)
        assert response.status_code == 200
        assert response.headers["access-control-allow-origin"] == "http://app.example"
        for name in ("makeway:8000", "host.docker.internal"):
            stranger, holder = {"Host": name}, {"Host": name, "Authorization": "Bearer secret"}
            assert http.get("/health", headers=stranger).json() == {"status": "ok"}
            assert http.get("/v1/models", headers=stranger).status_code == 401
            assert http.get("/health", headers=holder).json()["models"]
            assert http.get("/v1/models", headers=holder).status_code == 200
            foreign = holder | {"Origin": "http://other.example"}
            assert http.get("/v1/models", headers=foreign).status_code == 403


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("host.docker.internal", 200),
        ("host.containers.internal", 200),
        ("makeway", 403),
        ("host.docker.internal.example", 403),
    ],
)
def test_without_a_key_only_a_containers_name_for_the_host_is_accepted(http, name, status):
    assert http.get("/api/tags", headers={"Host": f"{name}:11434"}).status_code == status


@pytest.mark.slow
def test_a_stream_that_outlasts_the_shutdown_ends_with_an_error(home, real_model):
    with serving(home, real_model, "--kv-tokens", 8192) as server:
        body = {"prompt": "x", "ignore_eos": True, "stream": True}
        with httpx2.stream(
            "POST", f"{server.url}/v1/completions", json=body, timeout=60
        ) as response:
            server.terminate()
            response.read()
        assert "server is shutting down" in events(response)[-1]["error"]["message"]
        assert server.wait(30) == 0
