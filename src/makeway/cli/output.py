"""Results go to stdout, and everything else through here."""

import sys


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def size(byte_count: int) -> str:
    return f"{byte_count / 1e9:.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"
