"""These workloads send images.

Run as a program, this module compares makeway's answers about some images with llama-server's.
"""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from statistics import fmean, median

import numpy as np

from benchmarks.peer import llama_server
from benchmarks.prompts import Prompts
from benchmarks.servers import Answer, Server, started
from benchmarks.workloads import (
    FIRST_TOKEN_BUSY,
    FIRST_TOKEN_IDLE,
    PATIENCE,
    SPEED_KEPT,
    Figures,
    ask,
)
from makeway.models.model_file import ModelFile
from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from makeway.protocol.settings import EngineSettings
from tests.support.images import as_file, part, sign

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "Read the text in the image."
PHOTO = (1024, 512)


def projector_flags(model: Path) -> list[str]:
    projector = ModelFile("", model, EngineSettings()).projector
    assert projector, f"{model} has no projector beside it."
    return ["--mmproj", str(projector.path)]


def look(
    server: Server,
    text: str,
    size: tuple[int, int],
    tokens: int,
    question: str = QUESTION,
    **fields: object,
) -> Answer:
    content = [part(as_file(sign(text, size))), {"type": "text", "text": question}]
    return server.chat([{"role": "user", "content": content}], max_tokens=tokens, **fields)


def read_signs(server: Server, prompts: Prompts) -> Figures:
    numbers = [str(prompts.random.randrange(10**5)) for _ in range(2)]
    begun = time.perf_counter()
    with ThreadPoolExecutor(2) as clients:
        answers = list(
            clients.map(lambda n: look(server, n, PHOTO, 24, service_tier="flex"), numbers)
        )
    return {
        "images a minute": 60 * len(numbers) / (time.perf_counter() - begun),
        "read right, %": 100 * fmean(n in a.text for n, a in zip(numbers, answers, strict=True)),
        "prompt tokens": median(answer.prompt_tokens for answer in answers),
    }


def chat_beside_images(server: Server, prompts: Prompts) -> Figures:
    """Time text chats, one after another, while two clients send images without a pause."""
    over, done, busy, given_up = threading.Event(), [], [], 0

    def client(client_prompts: Prompts) -> None:
        with suppress(OSError, HTTPException):  # `hang_up` cuts off the last request.
            while not over.is_set() and len(done) < 1000:
                number = str(client_prompts.random.randrange(10**5))
                look(server, number, PHOTO, 24, service_tier="flex")
                done.append(time.perf_counter())

    idle = [ask(server, prompts.question(), 32) for _ in range(15)]
    with ThreadPoolExecutor(2) as threads:
        clients = [threads.submit(client, prompts.fork()) for _ in range(2)]
        begun = time.perf_counter()
        try:
            while time.perf_counter() < begun + 60:
                time.sleep(prompts.random.uniform(0.5, 1.5))
                try:
                    busy.append(ask(server, prompts.question(), 32, patience=PATIENCE))
                except TimeoutError:
                    given_up += 1
            # The clock stops at the last finished image, since one image takes much of a minute.
            rate = 60 * len(done) / (done[-1] - begun) if done else 0
        finally:
            over.set()
            while wait(clients, timeout=0.1).not_done:
                server.hang_up()
    server.settle()
    idle += [ask(server, prompts.question(), 32) for _ in range(15)]
    waits = [answer.first_token for answer in busy] + [PATIENCE] * given_up
    return {
        FIRST_TOKEN_BUSY: 1000 * float(np.percentile(waits, 95)),
        FIRST_TOKEN_IDLE: 1000 * float(np.percentile([a.first_token for a in idle], 95)),
        SPEED_KEPT: 100 * median([a.speed for a in busy] or [0]) / median(a.speed for a in idle),
        "chats answered": len(busy),
        "images a minute": rate,
    }


def main() -> None:
    model = resolve(ModelName.parse(sys.argv[1] if sys.argv[1:] else MODEL))
    ours = [sys.executable, "-m", "makeway", "serve", str(model)]
    theirs = [str(llama_server()), "-m", str(model), "-np", "1", *projector_flags(model)]
    questions = (QUESTION, "What colour is the background?", "Describe the image in one sentence.")
    same = []
    with started(ours) as first, started(theirs) as second:
        for text in ("EXIT", "Room 214", "$19.99", "No dogs"):
            for question in questions:
                a, b = (look(server, text, (1024, 256), 24, question) for server in (first, second))
                same.append((a.text.strip(), a.prompt_tokens) == (b.text.strip(), b.prompt_tokens))
                print(f"{a.prompt_tokens} {a.text!r}\n{b.prompt_tokens} {b.text!r}\n", flush=True)
    print(f"{sum(same)} of {len(same)} answers are the same.")


if __name__ == "__main__":
    main()
