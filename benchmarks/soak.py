"""Send mixed requests from many clients, while some hang up and the model's worker is killed."""

import argparse
import json
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

from benchmarks.prompts import Prompts
from benchmarks.servers import Server, started
from makeway.models.names import ModelName
from makeway.models.resolve import resolve

SCHEMA = {"properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
CLEAN = {"answered", "refused", "hung up", "unavailable"}
_KILLS = (0.2, 0.28, 0.36, 0.44, 0.52)
_WARM = 0.15


def make_request(number: int) -> tuple[str, dict[str, object]]:
    prompts = Prompts(number, None)
    rng, text = prompts.random, prompts.prose(1)
    body = {"max_tokens": rng.randint(1, 8), "stream": rng.random() < 0.5}
    body["priority"] = rng.choice(["interactive", "batch"])
    form = {"type": "json_schema", "json_schema": {"name": "ok", "schema": SCHEMA}}
    chat = {"messages": [{"role": "user", "content": text}]}
    path, fields = rng.choice(
        [
            ("/v1/chat/completions", chat),
            ("/v1/chat/completions", chat | {"response_format": form}),
            ("/v1/completions", {"prompt": text, "n": 2, "logprobs": 2}),
            ("/generate", {"prompt": text, "stop": ".", "top_p": 0.9}),
            ("/generate", {"prompt": text, "choice": ["yes", "no"]}),
        ]
    )
    return path, body | fields | ({"temperature": 9} if rng.random() < 0.03 else {})


def send(server: Server, number: int) -> str:
    (path, body), rng = make_request(number), random.Random(f"hang up {number}")
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=600)) as connection:
        connection.request("POST", path, json.dumps(body))
        if rng.random() < 0.1:
            time.sleep(rng.random() * 2)
            return "hung up"
        response = connection.getresponse()
        text = response.read().decode()
    if response.status == 200 and body["stream"]:
        *chunks, last = [line[6:] for line in text.split("\n") if line.startswith("data: ")]
        text = chunks[-1] if last == "[DONE]" else '{"error": {"code": "cut off"}}'
    reply = json.loads(text)
    if "error" not in reply:
        return "answered" if reply.get("choices", [reply])[0]["finish_reason"] else text
    if reply["error"]["code"] == "model_unavailable":
        time.sleep(1)  # The Retry-After header asks for this pause.
        return "unavailable"
    return "refused" if (response.status, body.get("temperature")) == (400, 9) else text


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--requests", type=int, default=2000)
    options, _ = parser.parse_known_args()  # `make soak` gives both soaks the same arguments.
    model, total = resolve(ModelName.parse(options.model)), options.requests
    outcomes: Counter[str] = Counter()
    memory, lock = {}, threading.Lock()
    with started([sys.executable, "-m", "makeway", "serve", str(model)]) as server:

        def client(number: int) -> None:
            outcome = send(server, number)
            with lock:
                outcomes[outcome] += 1
                if outcomes.total() in [int(total * part) for part in _KILLS]:
                    for _ in range(600):
                        if children := server.process.children():
                            break
                        time.sleep(0.1)
                    children[0].kill()
                elif outcomes.total() == int(total * _WARM):
                    memory["warm"] = server.memory

        with ThreadPoolExecutor(64) as clients:
            list(clients.map(client, range(total)))
        server.settle()
        memory["end"], health = server.memory, server.health()
    growth = memory["end"] / memory["warm"] - 1
    print(
        dict(outcomes),
        f"restarts: {health['restarts']}, still in the pool: {health['kv_in_use']}",
        f"parked: {health['parked_bytes'] / 1e6:.0f} MB",
    )
    print(
        f"memory: {memory['warm'] / 1e6:.0f} MB when warm, "
        f"{memory['end'] / 1e6:.0f} MB at the end ({growth:+.1%})"
    )
    if (
        outcomes.keys() - CLEAN
        or growth >= 0.05
        or health["kv_in_use"]
        or health["restarts"] != len(_KILLS)
    ):
        sys.exit("The soak failed.")


if __name__ == "__main__":
    main()
