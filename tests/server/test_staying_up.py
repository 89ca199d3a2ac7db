import json
import re
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx2
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from makeway.server.record import running_server
from tests.support.processes import eventually, is_gone, makeway, serving, workers
from tests.support.tiny import write_gguf
from tests.support.wire import events, load, user

CHAT = "/v1/chat/completions"
SHORT = {"messages": user("Hi"), "max_tokens": 2}
ENDLESS = {"prompt": "x", "ignore_eos": True, "n": 128, "logprobs": 5}


@contextmanager
def connected(home, *arguments):
    with (
        serving(home, *arguments) as server,
        httpx2.Client(base_url=server.url, timeout=60) as http,
    ):
        yield server, http


def samples(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return {(s.name, s.labels.get("lane")): s.value for f in families for s in f.samples}


def test_the_server_outlives_its_model_and_not_the_other_way_round(home, tiny_model):
    with connected(home, tiny_model) as (server, http):
        with http.stream("POST", "/v1/completions", json=ENDLESS | {"stream": True}) as stream:
            workers(server.pid)[0].kill()
            stream.read()
        assert events(stream)[-1]["error"]["code"] == "model_unavailable"
        assert http.post(CHAT, json=SHORT).status_code == 200

        with raw_request(server, ENDLESS) as connection:
            eventually(lambda: load(http))
            workers(server.pid)[0].kill()
            answer = connection.makefile("rb").read().decode()
        assert all(part in answer for part in (" 503 ", "retry-after", "SIGKILL"))
        eventually(lambda: http.get("/health").status_code == 200)
        assert samples(http)["makeway_restarts_total", None] == 2

        (frozen,) = workers(server.pid)
        frozen.suspend()
        assert http.get("/health", timeout=10).json()["status"] == "ok"
        server.kill()
        eventually(lambda: is_gone(frozen), seconds=10)


def test_a_job_loses_no_row_to_a_crash(home, tiny_model, tmp_path):
    lines = [
        json.dumps({"custom_id": str(n), "url": CHAT, "body": SHORT | {"max_tokens": 30}})
        for n in range(500)
    ]
    with connected(home, tiny_model) as (server, http):
        upload = {"files": {"file": "\n".join(lines).encode()}, "data": {"purpose": "batch"}}
        body = {"input_file_id": http.post("/v1/files", **upload).json()["id"], "endpoint": CHAT}
        path = f"/v1/batches/{http.post('/v1/batches', json=body).json()['id']}"
        assert eventually(lambda: http.get(path).json()["request_counts"]["completed"]) < 400
        workers(server.pid)[0].kill()
        eventually(lambda: http.get(path).json()["status"] == "completed")
        assert http.get(path).json()["request_counts"] == {
            "total": 500,
            "completed": 500,
            "failed": 0,
        }


def test_several_models_load_on_demand_and_unload_when_idle(home, tiny_model, tmp_path):
    other = write_gguf(tmp_path / "other.gguf", "gemma3")
    with connected(home, f"a={tiny_model}", other, "--idle-unload", 1) as (server, http):
        listed = http.get("/v1/models").json()["data"]
        assert [(m["id"], m["max_model_len"]) for m in listed] == [("a", 1024), ("other", 1024)]
        assert http.get("/health").json()["models"][1]["state"] == "unloaded"
        assert http.post(CHAT, json=SHORT | {"model": "other"}).json()["model"] == "other"
        refused = http.post(CHAT, json=SHORT | {"model": str(other)})
        assert (refused.status_code, "a, other" in refused.text) == (404, True)
        eventually(lambda: not workers(server.pid))
        assert http.get("/health").status_code == 200
        assert http.post(CHAT, json=SHORT).json()["model"] == "a"


def test_only_the_owner_adds_a_model(home, tiny_model, tmp_path):
    other = write_gguf(tmp_path / "tiny.gguf", "gemma3")
    (tmp_path / "cut.gguf").write_bytes(other.read_bytes()[:-20])
    with connected(home, tiny_model) as (_, http):
        body = {"name": "x", "path": str(other)}
        assert http.post("/internal/models", json=body).status_code == 403
        assert "truncated" in makeway("run", "Hi", "-m", tmp_path / "cut.gguf").stderr
        for _ in range(2):
            assert makeway("run", "Hi", "-m", other, "--max-tokens", 1).returncode == 0
        assert [m["id"] for m in http.get("/v1/models").json()["data"]] == ["tiny", "tiny-2"]
        assert http.post(CHAT, json=SHORT | {"model": "gpt-4"}).json()["model"] == "tiny"
        assert running_server().owner_token not in (home / "serve.log").read_text()


def raw_request(server, body):
    data, address = json.dumps(body).encode(), urlsplit(server.url)
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(60)
    connection.connect((address.hostname, address.port))
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}"
    connection.sendall(f"{head}\r\nConnection: close\r\n\r\n".encode() + data)
    return connection


@pytest.mark.slow
def test_a_client_that_stops_reading_is_cancelled_and_holds_up_nobody(home, tiny_model):
    with connected(home, tiny_model) as (server, http):
        before = psutil.Process(server.pid).memory_info().rss
        with raw_request(server, ENDLESS | {"stream": True, "priority": "batch"}) as connection:
            eventually(lambda: load(http))
            assert http.post(CHAT, json=SHORT).status_code == 200
            eventually(lambda: not load(http))
            assert psutil.Process(server.pid).memory_info().rss - before < 60e6
            assert b"it was not being read" in connection.makefile("rb").read()


@pytest.mark.slow
def test_a_full_queue_answers_429_and_a_paused_stream_stays_alive(home, tiny_model):
    many = {"prompt": ["x"] * 16, "n": 128, "ignore_eos": True, "priority": "batch"}
    with connected(home, tiny_model, "--max-seqs", 1) as (server, http):
        with raw_request(server, many), raw_request(server, many | {"prompt": ["x"] * 15}):
            eventually(lambda: load(http) > 3900)
            late = {"prompt": "y", "priority": "batch", "stream": True}
            with http.stream("POST", "/v1/completions", json=late) as waiting:
                full = http.post("/v1/completions", json=many)
                assert (full.status_code, full.headers["retry-after"]) == (429, "1")
                assert http.post(CHAT, json=SHORT).status_code == 200
                assert next(waiting.iter_lines()) == ": keep-alive"
        eventually(lambda: not load(http))


def test_logs_and_metrics_hold_no_text_or_key(home, tiny_model, tmp_path):
    flags = ["--api-key", "hush-key", "--log-file", tmp_path / "log"]
    with connected(home, tiny_model, *flags) as (_, http):
        for path in ("/metrics", "/openapi.json", "/internal/jobs/x", "/v1/files?key=hush-key"):
            assert http.get(path).status_code == 401
        http.headers["Authorization"] = "Bearer hush-key"
        body = {"messages": user("hush-prompt"), "max_tokens": 4, "regex": "[a-z]{9}"}
        stream = http.post(CHAT, json=body | {"stream": True})
        reply = http.post(CHAT, json=body)
        http.post(CHAT, json=body | {"temperature": "hush-value"})
        http.get("/a%0Aforged")
        found = samples(http)
    pieces = len(re.findall(r'"content": ?"[a-z]', stream.text))
    assert pieces > 1
    assert found["makeway_time_to_first_token_seconds_count", "interactive"] == 2
    assert found["makeway_generated_tokens_total", "interactive"] == 8
    assert found["makeway_token_gap_seconds_count", "interactive"] == pieces - 1
    assert found["makeway_cached_tokens_total", "interactive"] > 10
    assert found["makeway_queue_depth", "batch"] == found["makeway_pauses_total", "batch"] == 0
    assert found["makeway_model_memory_bytes", None] > 10**7
    log = (tmp_path / "log").read_text()
    request_id = reply.json()["id"].removeprefix("chatcmpl-")
    (line,) = [line for line in log.splitlines() if request_id in line]
    assert all(part in line for part in ("status=200", "tokens=4", reply.headers["x-request-id"]))
    assert "hush" not in log
    assert "\nforged" not in log


@pytest.mark.parametrize("path", [CHAT, "/v1/completions", "/generate"])
def test_guards_keep_the_text_and_give_the_reason(http, path):
    def ending(**fields):
        body = {"messages": user("Hi")} if path == CHAT else {"prompt": "Hi"}
        reply = http.post(path, json=body | {"max_tokens": 2000, **fields}).json()
        choice = reply.get("choices", [reply])[0]
        text = choice["message"]["content"] if path == CHAT else choice["text"]
        return text, choice["finish_reason"], choice["stop_reason"]

    text, *reasons = ending(ignore_eos=True, timeout=1, logit_bias={"81": 100})
    assert (set(text), reasons) == ({"a"}, ["length", "timeout"])
    text, *reasons = ending(regex="Hi {900}")
    assert (text.strip(), reasons) == ("Hi", ["length", "whitespace"])
    assert 402 <= len(text) < 900


def test_health_answers_during_a_long_prefill(server, http):
    with raw_request(server, {"prompt": "health " * 1900}):
        health = eventually(lambda: (h := http.get("/health").json())["kv_in_use"] and h)
        assert health["kv_in_use"] < 1900
    eventually(lambda: not load(http))
