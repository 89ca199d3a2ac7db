"""Time a chat with and without a draft model, alternately. Fail if the answers differ."""

import argparse
from pathlib import Path
from statistics import median

import makeway
from benchmarks.__main__ import ratios
from benchmarks.models import MODELS, model_path
from benchmarks.prompts import Prompts
from benchmarks.registry import DRAFT_MODEL

TOKENS = 128


def speeds(engines: list[makeway.Engine], question: str, **sampling: float) -> list[float]:
    """Return each engine's tokens a second, from the first token to the last."""
    answers = [
        engine.generate(question, max_tokens=TOKENS, ignore_eos=True, **sampling)
        for engine in engines
    ]
    if answers[0].text != answers[1].text:
        raise SystemExit(f"The answers to {question!r} differ.")
    metrics = [answer.metrics for answer in answers]
    return [(TOKENS - 1) / (m.queue_time + m.generation_time - m.ttft) for m in metrics]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.drafts", description=__doc__)
    parser.add_argument("--model", default=MODELS[0])
    parser.add_argument("--draft", default=DRAFT_MODEL)
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--prompts", type=Path, help="text or JSON lines")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    path, draft = model_path(options.model), str(model_path(options.draft))
    with (
        makeway.Engine(path, draft=draft, kv_tokens=4096) as drafted,
        makeway.Engine(path, draft="off", kv_tokens=4096) as plain,
    ):
        pairs = []
        for number in range(options.rounds):
            question = Prompts(number, options.prompts).question()
            order = -1 if number % 2 else 1
            engines = [drafted, plain][::order]
            both = speeds(engines, question, temperature=options.temperature, seed=number)
            pairs.append(tuple(both[::order]))
    with_drafts, without = map(median, zip(*pairs, strict=True))
    print(
        f"{with_drafts:.1f} against {without:.1f} tokens/s. Ratio, and middle half: {ratios(pairs)}"
    )


if __name__ == "__main__":
    main()
