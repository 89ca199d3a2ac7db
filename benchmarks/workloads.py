"""These workloads send text. Each measures one round on one server, and returns named figures."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from difflib import SequenceMatcher
from http.client import HTTPException
from statistics import fmean, median

import jsonschema
import numpy as np

from benchmarks.prompts import Prompts
from benchmarks.records import LABEL_SCHEMA, Record, label_instruction, make_record
from benchmarks.servers import Answer, Server, started

Figures = dict[str, float]

PATIENCE = 30
"""A chat is given up after this many seconds, and counts as having waited this long.

The limit is needed because llama-server can starve a chat indefinitely.
"""
FIRST_TOKEN_BUSY = "p95 first token, ms"
FIRST_TOKEN_IDLE = "p95 first token when idle, ms"
SPEED_KEPT = "speed against idle, %"


def ask(
    server: Server, text: str, tokens: int, system: str | None = None, **fields: object
) -> Answer:
    """Send a chat whose answer has exactly `tokens` tokens on every server."""
    messages = [{"role": "system", "content": system}] if system else []
    messages.append({"role": "user", "content": text})
    return server.chat(messages, max_tokens=tokens, ignore_eos=True, **fields)


def one_chat(server: Server, prompts: Prompts, **sampling: object) -> Figures:
    answer = ask(server, prompts.question(), 128, **sampling)
    return {
        "tokens/s": answer.speed,
        "first token, ms": 1000 * answer.first_token,
        "ready after, s": server.ready_after,
    }


def sampled_chat(server: Server, prompts: Prompts) -> Figures:
    """Time a sampled chat. llama-server's default top_k of 40 makes its sampling cheap."""
    seed = prompts.random.randrange(2**31)
    return one_chat(server, prompts, temperature=0.7, top_p=0.9, seed=seed)


def deep_chat(server: Server, prompts: Prompts) -> Figures:
    """Time a chat after a long text. All rounds share the text, so only the first must read it."""
    notes = Prompts(0, None).prose(420)
    answer = ask(server, f"{notes}\n\n{prompts.question()}", 64, temperature=0.7, top_k=40, seed=1)
    return {"tokens/s": answer.speed, "prompt tokens": answer.prompt_tokens}


def copying(server: Server, prompts: Prompts) -> Figures:
    """Time the proofreading of a passage, where the answer mostly copies the prompt.

    Even a small model carries out this task if it gets a raw prompt and the answer's first words.
    """
    text = prompts.passage()
    flawed, start = text.replace(" the ", " teh ", 2), " ".join(text.split()[:3])
    prompt = f"Text:\n{flawed}\n\nThe same text, with its spelling corrected:\n{start}"
    answer = server.stream("/v1/completions", {"prompt": prompt, "max_tokens": 128})
    blocks = SequenceMatcher(None, text.split(), answer.text.split(), False).get_matching_blocks()
    copied = sum(block.size for block in blocks if block.size >= 3) / len(answer.text.split())
    return {"tokens/s": answer.speed, "words copied, %": 100 * copied}


def complete(
    server: Server, prompts: Prompts, length: int, tokens: int, **fields: object
) -> Answer:
    """Complete a prompt of random token ids, which has an exact length and shares no prefix."""
    prompt = [prompts.random.randrange(300, 9000) for _ in range(length)]
    return server.stream("/v1/completions", {"prompt": prompt, "max_tokens": tokens, **fields})


def long_prompt(server: Server, prompts: Prompts) -> Figures:
    answer = complete(server, prompts, 512, 1)
    return {"tokens/s": answer.prompt_tokens / (time.perf_counter() - answer.sent)}


@contextmanager
def busy_process() -> Iterator[None]:
    spin = "import time\nend = time.time() + 600\nwhile time.time() < end: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as process:
        try:
            yield
        finally:
            process.kill()


def chat_beside_busy_process(server: Server, prompts: Prompts) -> Figures:
    """Time a chat while another process keeps a core busy.

    The chats are short, because llama-server can then take seconds for each token.
    """
    before = ask(server, prompts.question(), 48)
    with busy_process():
        beside = ask(server, prompts.question(), 48)
    idle = fmean([before.speed, ask(server, prompts.question(), 48).speed])
    return {
        "tokens/s": beside.speed,
        "tokens/s when idle": idle,
        SPEED_KEPT: 100 * beside.speed / idle,
    }


def two_servers(server: Server, prompts: Prompts) -> Figures:
    """Time two equal servers with one chat each. At best, each keeps half of its idle speed."""
    question = prompts.question()
    with started(server.command) as twin, ThreadPoolExecutor(2) as clients:
        ask(twin, "Say hello.", 8)
        before = ask(server, prompts.question(), 128)
        both = list(clients.map(lambda target: ask(target, question, 256).speed, (server, twin)))
        idle = fmean([before.speed, ask(server, prompts.question(), 128).speed])
    return {
        "the slower one's speed against idle, %": 100 * min(both) / idle,
        "the faster one's, %": 100 * max(both) / idle,
    }


def many_chats(server: Server, prompts: Prompts) -> Figures:
    questions = [prompts.question() for _ in range(16)]
    begun = time.perf_counter()
    with ThreadPoolExecutor(16) as clients:
        answers = list(clients.map(lambda question: ask(server, question, 96), questions))
    return {
        "tokens/s": sum(answer.tokens for answer in answers) / (time.perf_counter() - begun),
        "memory, MB": server.memory / 1e6,
    }


def pinned(server: Server, slot: int) -> dict[str, int]:
    """Return the request field that pins a request to a slot, if llama-server has over 16 slots.

    llama-server reads prompts in slot order, so its first slot is the nearest thing that it has to
    an interactive lane.
    """
    return {"id_slot": slot} if server.slots > 16 else {}


def batch_row(server: Server, prompts: Prompts, client: int) -> Answer:
    """Send a batch request of about 250 tokens, which shares only the chat template's opening."""
    return ask(
        server,
        f"{prompts.prose(23)} Summarize that.",
        32,
        service_tier="flex",
        **pinned(server, 1 + client),
    )


@contextmanager
def flood(
    server: Server,
    prompts: Prompts,
    size: int = 16,
    row: Callable[[Server, Prompts, int], Answer] = batch_row,
) -> Iterator[None]:
    """Run `size` clients. Each sends its next batch request as soon as it has an answer."""
    over = threading.Event()

    def client(client_prompts: Prompts, number: int) -> None:
        for _ in range(1000):
            try:
                row(server, client_prompts, number)
            except (OSError, HTTPException):
                if not over.is_set():
                    raise
            if over.is_set():
                return

    with ThreadPoolExecutor(size) as threads:
        clients = [threads.submit(client, prompts.fork(), number) for number in range(size)]
        try:
            yield
        finally:
            over.set()
            while wait(clients, timeout=0.1).not_done:
                server.hang_up()
    for finished in clients:
        finished.result()
    server.settle()


def chat_beside_batch(server: Server, prompts: Prompts) -> Figures:
    # Idle chats come before and after, so that a drift in the machine's speed cancels out.
    idle = [ask(server, prompts.question(), 64, **pinned(server, 0)) for _ in range(10)]
    busy: list[Answer] = []
    given_up = 0
    with flood(server, prompts):
        deadline = time.perf_counter() + 50
        while len(busy) < 20 and time.perf_counter() < deadline:
            time.sleep(prompts.random.uniform(0.5, 1.5))
            try:
                busy.append(
                    ask(server, prompts.question(), 64, patience=PATIENCE, **pinned(server, 0))
                )
            except TimeoutError:
                given_up += 1
    idle += [ask(server, prompts.question(), 64, **pinned(server, 0)) for _ in range(10)]
    waits = [answer.first_token for answer in busy] + [PATIENCE] * given_up
    speed = median([answer.speed for answer in busy] or [0])
    return {
        FIRST_TOKEN_BUSY: 1000 * float(np.percentile(waits, 95)),
        FIRST_TOKEN_IDLE: 1000 * float(np.percentile([a.first_token for a in idle], 95)),
        "median first token, ms": 1000 * median(waits),
        SPEED_KEPT: 100 * speed / median(answer.speed for answer in idle),
        "longest gap, ms": 1000 * max((answer.longest_gap for answer in busy), default=0),
        "chats answered": len(busy),
        "chats given up": given_up,
    }


def first_token_beside_batch(server: Server, prompts: Prompts) -> Figures:
    """Time the wait for a chat's first token beside batch work.

    The chat's prompt is short, so that the time to read the prompt doesn't hide the wait.
    """

    def first_tokens(count: int) -> list[float]:
        waits = []
        for _ in range(count):
            time.sleep(prompts.random.uniform(0.5, 2.5))
            waits.append(1000 * complete(server, prompts, 8, 2, ignore_eos=True).first_token)
        return waits

    def row(server: Server, client_prompts: Prompts, _: int) -> Answer:
        return complete(server, client_prompts, 32, 32, ignore_eos=True, service_tier="flex")

    idle = first_tokens(10)
    with flood(server, prompts, row=row):
        busy = first_tokens(30)
    idle += first_tokens(10)
    return {
        "median first token, ms": median(busy),
        "median first token when idle, ms": median(idle),
        FIRST_TOKEN_BUSY: float(np.percentile(busy, 95)),
        FIRST_TOKEN_IDLE: float(np.percentile(idle, 95)),
    }


def batch_beside_chats(server: Server, prompts: Prompts) -> Figures:
    def job(with_chats: bool) -> tuple[float, float]:
        begun, chatting = time.perf_counter(), 0.0

        def row(client_prompts: Prompts, number: int) -> float:
            return batch_row(server, client_prompts, number).arrivals[-1]

        with ThreadPoolExecutor(16) as threads:
            rows = [threads.submit(row, prompts.fork(), number) for number in range(16)]
            pause = 1.0
            while with_chats and wait(rows, timeout=pause).not_done:
                answer = ask(server, prompts.question(), 32, **pinned(server, 0))
                chatting += answer.arrivals[-1] - answer.sent
                pause = max(0, 5 * chatting - (time.perf_counter() - begun)) + 1
        seconds = max(row.result() for row in rows) - begun
        return 16 / seconds, chatting / seconds

    (alone, _), (shared, chatting) = job(False), job(True)
    return {
        "rows/s beside chats": shared,
        "rows/s alone": alone,
        "batch throughput kept, %": 100 * shared / alone,
        "time with a chat active, %": 100 * chatting,
    }


def shared_instruction(server: Server, prompts: Prompts) -> Figures:
    instruction = f"Answer from these notes. {prompts.prose(78)}"
    questions = [f"{prompts.prose(5)} Is that in the notes?" for _ in range(32)]
    begun = time.perf_counter()
    with ThreadPoolExecutor(32) as threads:
        answers = list(
            threads.map(lambda q: ask(server, q, 32, instruction, service_tier="flex"), questions)
        )
    return {
        "rows/s": 32 / (time.perf_counter() - begun),
        "prompt tokens": median(answer.prompt_tokens for answer in answers),
    }


def label(server: Server, system: str, record: Record) -> tuple[Answer, float]:
    """Return the answer and the share of its fields that are right. Raise if it is invalid."""
    messages = [{"role": "system", "content": system}, {"role": "user", "content": record.text}]
    form = {"type": "json_schema", "json_schema": {"name": "label", "schema": LABEL_SCHEMA}}
    settings = {"response_format": form, "format_instruction": False, "service_tier": "flex"}
    answer = server.chat(messages, max_tokens=200, **settings)
    fields = json.loads(answer.text)
    jsonschema.validate(fields, LABEL_SCHEMA)
    return answer, fmean(fields[name] == truth for name, truth in record.truth.items())


def json_labels(server: Server, prompts: Prompts) -> Figures:
    system, records = label_instruction(prompts), [make_record(prompts) for _ in range(35)]
    begun = time.perf_counter()
    with ThreadPoolExecutor(32) as threads:
        labelled = list(threads.map(lambda record: label(server, system, record), records[:32]))
    seconds = time.perf_counter() - begun
    alone = [label(server, system, record)[0] for record in records[32:]]
    return {
        "rows/s": 32 / seconds,
        "one answer, first to last token, ms": 1000 * median(a.writing_time for a in alone),
        "tokens a row": fmean(answer.tokens for answer, _ in labelled),
        "fields right, %": 100 * fmean(right for _, right in labelled),
        "prompt tokens": median(answer.prompt_tokens for answer, _ in labelled),
    }


def passages(prompts: Prompts) -> list[str]:
    """Return 32 texts of about 10 to 130 tokens each."""
    return [prompts.prose(prompts.random.randint(1, 14)) for _ in range(32)]


def embeddings(server: Server, prompts: Prompts) -> Figures:
    requests = [passages(prompts) for _ in range(4)]
    begun = time.perf_counter()
    with ThreadPoolExecutor(4) as clients:
        tokens = sum(clients.map(server.embed, requests))
    return {"texts/s": 128 / (time.perf_counter() - begun), "tokens a text": tokens / 128}


def reranking(server: Server, prompts: Prompts) -> Figures:
    searches = [(prompts.prose(1), passages(prompts)) for _ in range(2)]
    begun = time.perf_counter()
    tokens = sum(server.rerank(query, documents) for query, documents in searches)
    return {"documents/s": 64 / (time.perf_counter() - begun), "tokens a pair": tokens / 64}


def chat_beside_embeddings(server: Server, prompts: Prompts) -> Figures:
    def chats() -> list[Answer]:
        answers = []
        for _ in range(5):
            time.sleep(0.3)
            answers.append(ask(server, prompts.question(), 64))
        return answers

    def index(client_prompts: Prompts) -> None:
        for _ in range(1000):
            if not over.is_set():
                server.embed(passages(client_prompts))

    server.embed(["This loads the model."])
    over, idle = threading.Event(), chats()
    with ThreadPoolExecutor(4) as threads:
        clients = [threads.submit(index, prompts.fork()) for _ in range(4)]
        try:
            busy = chats() + chats()
        finally:
            over.set()
    for client in clients:
        client.result()
    idle += chats()
    return {
        "median first token, ms": 1000 * median(answer.first_token for answer in busy),
        "median first token when idle, ms": 1000 * median(a.first_token for a in idle),
        SPEED_KEPT: 100 * median(a.speed for a in busy) / median(a.speed for a in idle),
        "longest gap, ms": 1000 * max(answer.longest_gap for answer in busy),
    }
