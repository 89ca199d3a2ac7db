"""Print a model's answer as it streams. Only the answer's text goes to stdout."""

import sys
import time
from typing import TYPE_CHECKING, Any, TextIO

from makeway.cli.output import printable, say
from makeway.machine import readable_size

if TYPE_CHECKING:
    from makeway.client.http import Client


def _show(text: str, file: TextIO) -> None:
    print(printable(text) if file.isatty() else text, end="", file=file, flush=True)


def print_answer(client: "Client", body: dict[str, Any], pieces: list[str]) -> None:
    """Print an answer as it streams, and then its metrics.

    The text is also appended to `pieces`, so that the caller has it even after an interruption.
    """
    started = time.perf_counter()
    ending = ""
    metrics = None
    thinking = False
    try:
        for chunk in client.chat(body):
            metrics = chunk.get("metrics")
            for choice in chunk["choices"]:
                if choice["finish_reason"] == "length":
                    ending = f" (cut off: {choice.get('stop_reason') or 'token limit'})"
                if thought := choice["delta"].get("reasoning_content"):
                    _show(thought, sys.stderr)
                    thinking = True
                if text := choice["delta"].get("content"):
                    if thinking and not pieces:
                        say("\n")
                    pieces.append(text)
                    _show(text, sys.stdout)
    finally:
        if pieces and not pieces[-1].endswith("\n"):
            print(flush=True)
    if metrics:
        say(
            f"{metrics['tokens']} tokens, {metrics['tps']:.1f} tokens/s, "
            f"{time.perf_counter() - started:.2f} s elapsed, "
            f"peak memory {readable_size(metrics['peak_rss_bytes'])}" + ending
        )
