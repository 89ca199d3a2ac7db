"""Stand in for `vllm` by replaying recorded replies: `vllm_stand_in.py serve MODEL --port N ...`.

If RECORD_FROM names a real `vllm`, the stand-in starts that program and records its replies. If
STAND_IN_LOG names a file, the stand-in logs there how it was started, and each request. While the
file that STAND_IN_STALLS_ON names exists, replies never end for requests that contain the file's
text. If STAND_IN_START_TIME names a file, the metrics give that file's text as the start time of
the process.

The stand-in refuses a thinking budget, as vLLM does without a reasoning parser. That refusal is
made up, not recorded.
"""

import json
import os
import select
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

RECORDINGS = Path(__file__).with_name("vllm_replies.jsonl")
_NO_BUDGET = "thinking_token_budget is set but reasoning_config is not configured."
_METRICS = ("vllm:cache_config_info", "vllm:kv_cache_usage_perc")
_writing = threading.Lock()


def append(path, entry):
    with _writing, open(path, "a") as file:
        print(json.dumps(entry), file=file)


def note(**entry):
    if path := os.environ.get("STAND_IN_LOG"):
        append(path, entry)


def key_of(route, body):
    return json.dumps([route, body], sort_keys=True)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(None)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        note(route=self.path, body=body)
        self.answer(body)

    def answer(self, body):
        key = os.environ.get("VLLM_API_KEY")
        if key and self.path.startswith("/v1") and self.headers["Authorization"] != f"Bearer {key}":
            self.send_error(401)
        elif self.server.real_port:
            self.record(body)
        elif body and "thinking_token_budget" in body:
            self.make_up(400, json.dumps({"error": {"message": _NO_BUDGET, "code": 400}}))
        elif self.path == "/metrics" and (path := os.environ.get("STAND_IN_START_TIME")):
            self.make_up(200, f"process_start_time_seconds {Path(path).read_text()}\n")
        elif reply := self.server.replies.get(key_of(self.path, body)):
            self.replay(reply)
        else:
            self.send_error(501, "No such request was recorded. See make record-vllm")

    def make_up(self, status, text):
        self.replay({"status": status, "body": None, "lines": [text], "cut_off": False})

    def replay(self, reply):
        stall = os.environ.get("STAND_IN_STALLS_ON")
        if stall and Path(stall).exists() and Path(stall).read_text() in json.dumps(reply["body"]):
            reply = reply | {"lines": reply["lines"][:1], "cut_off": True}
        self.send_response(reply["status"])
        if "".join(reply["lines"]).startswith("data: "):
            self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with suppress(OSError):
            self.wfile.write("".join(reply["lines"]).encode())
            if reply["cut_off"] and select.select([self.connection], [], [], 60)[0]:
                note(aborted=reply["body"])

    def record(self, body):
        real = HTTPConnection("127.0.0.1", self.server.real_port)
        headers = {name: value for name, value in self.headers.items() if name != "Content-Length"}
        try:
            real.request(self.command, self.path, body and json.dumps(body), headers)
            response = real.getresponse()
        except OSError:
            self.send_error(503)
            return
        self.send_response(response.status)
        self.send_header("Content-Type", response.getheader("Content-Type", "text/plain"))
        self.end_headers()
        lines, cut_off = [], False
        try:
            for line in map(bytes.decode, response):
                if self.path != "/metrics" or line.startswith(_METRICS):
                    lines.append(line)
                    self.wfile.write(line.encode())
        except OSError:
            cut_off = True
        real.close()
        reply = {"route": self.path, "body": body, "status": response.status}
        reply |= {"lines": lines, "cut_off": cut_off}
        if self.server.replies.setdefault(key_of(self.path, body), reply) is reply:
            append(RECORDINGS, reply)

    def log_message(self, *_):
        pass


def main(arguments):
    note(arguments=arguments, environment=dict(os.environ), pid=os.getpid())
    if "--no-such-flag" in arguments:
        sys.exit("usage: vllm [-h]\nvllm: error: unrecognized arguments: --no-such-flag")
    at = arguments.index("--port") + 1
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", int(arguments[at])), Handler)
    server.real_port, server.replies = None, {}
    if real := os.environ.get("RECORD_FROM"):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            server.real_port = probe.getsockname()[1]
        subprocess.Popen([real, *arguments[:at], str(server.real_port), *arguments[at + 1 :]])
        RECORDINGS.write_text("")
    else:
        replies = map(json.loads, RECORDINGS.read_text().splitlines())
        server.replies = {key_of(reply["route"], reply["body"]): reply for reply in replies}
    server.serve_forever()


def install(folder):
    """Write a script that runs the stand-in in place of `vllm`, and return the script's path."""
    program = folder / "vllm"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -I "{__file__}" "$@"\n')
    program.chmod(0o755)
    return str(program)


if __name__ == "__main__":
    main(sys.argv[1:])
