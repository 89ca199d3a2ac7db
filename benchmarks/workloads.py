"""What is measured, and the settings that llama-server may choose from."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median

from benchmarks.prompts import Prompts
from benchmarks.servers import Answer, Server

Figures = dict[str, float]


@dataclass(frozen=True)
class Workload:
    measure: Callable[[Server, Prompts], Figures]
    """Its first figure picks the peer's best settings."""
    kv_tokens: int
    peer_settings: tuple[str, ...]
    lower_is_better: bool = False
    shows_defaults: bool = False


def ask(
    server: Server, text: str, tokens: int, system: str | None = None, **fields: object
) -> Answer:
    """Both servers write exactly `tokens` tokens."""
    messages = [{"role": "system", "content": system}] if system else []
    messages.append({"role": "user", "content": text})
    return server.chat(messages, max_tokens=tokens, ignore_eos=True, **fields)


def one_chat(server: Server, prompts: Prompts) -> Figures:
    answers = [ask(server, prompts.question(), 128) for _ in range(3)]
    return {
        "tokens/s": median(answer.speed for answer in answers),
        "first token, ms": 1000 * median(answer.first_token for answer in answers),
        "ready after, s": server.ready_after,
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


WORKLOADS = {
    "one-chat": Workload(one_chat, 8192, ("", "-np 1", "-np 1 -fa off")),
    "16-chats": Workload(
        many_chats, 8192, ("-np 16 -no-kvu", "-np 16 -kvu", "-np 16 -no-kvu -fa off")
    ),
}
