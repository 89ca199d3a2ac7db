"""Run each workload on makeway and llama-server alternately, and print medians and ratios."""

import argparse
import json
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import images
from benchmarks.chart import draw
from benchmarks.models import MODEL_HELP, MODELS, model_path
from benchmarks.peer import llama_server, share_gpu_back_end
from benchmarks.prompts import Prompts
from benchmarks.registry import WORKLOADS, Workload
from benchmarks.revision import python_of
from benchmarks.servers import Server, started
from benchmarks.workloads import Figures, ask, reranking
from makeway.machine import find_gpu, usable_cores

OURS = "makeway"
REVISION = "the other revision"
DEFAULTS = ""

Runs = dict[str, list[Figures]]
"""This maps each contender to its figures, with one entry for each round.

A contender is `OURS`, `REVISION`, or a string of llama-server's flags.
"""


def command(workload: Workload, model: Path, contender: str, peer: Path) -> list[str]:
    """Return the command that starts a contender's server.

    `peer` is the llama-server binary, or the interpreter of another revision of makeway. All
    servers read their weights into memory, which runs a little faster than mapping the file.
    """
    pool, threads = str(workload.kv_tokens), str(usable_cores())
    if contender in (OURS, REVISION):
        models = [model]
        drafts = ["--draft", str(model_path(workload.draft_model))] if workload.draft_model else []
        if workload.second_model:
            models.append(f"second={model_path(workload.second_model)}")
        return [
            sys.executable if contender == OURS else str(peer),
            "-m",
            "makeway",
            "serve",
            *map(str, models),
            "--kv-tokens",
            pool,
            "--no-mmap",
            *(drafts if contender == OURS else ()),
        ]
    return [
        str(peer),
        "-m",
        str(model),
        "-c",
        pool,
        "-t",
        threads,
        "-lm",
        "none",
        *(images.projector_flags(model) if workload.model == images.MODEL else ()),
        *(draft_model_flags(workload) if "draft-simple" in contender else ()),
        *contender.split(),
    ]


def draft_model_flags(workload: Workload) -> list[str]:
    return ["-md", str(model_path(workload.draft_model)), "-td", str(usable_cores())]


def warm_up(server: Server, workload: Workload) -> None:
    if workload.measure is reranking:
        server.rerank("Hello?", ["Hello."])
    elif workload.model == images.MODEL:
        images.look(server, "Hello", (1024, 256), 1)
    elif workload.model:
        server.embed(["Hello."])
    else:
        ask(server, "Say hello.", 8)


def compare(workload: Workload, model: Path, options: argparse.Namespace) -> tuple[Runs, str]:
    """Measure a workload on every contender. Return the runs and the peer's best settings.

    The peer tries all its settings for a third of the rounds, and goes on with the best. All
    servers stay up and are measured alternately, because a machine's speed drifts within seconds.
    """
    if options.peer_settings or options.no_peer:
        settings = options.peer_settings or ()
        workload = replace(workload, peer_settings=settings, shows_defaults=False)
    rounds = options.rounds or workload.rounds
    runs: Runs = {contender: [] for contender in (OURS, *workload.peer_settings)}
    best = DEFAULTS
    with ExitStack() as stack:
        servers = {
            contender: stack.enter_context(
                started(command(workload, model, contender, options.peer))
            )
            for contender in runs
        }
        for server in servers.values():
            warm_up(server, workload)
        for number in range(rounds):
            for contender in list(runs)[:: -1 if number % 2 else 1]:
                figures = workload.measure(servers[contender], Prompts(number, options.prompts))
                runs[contender].append(figures)
                shown = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
                print(f"  {contender or 'defaults'}: {shown}", file=sys.stderr)
            if workload.peer_settings and number == (rounds - 1) // 3:
                scores = {c: next(iter(figures.values())) for c, figures in medians(runs).items()}
                pick = min if workload.lower_is_better else max
                best = pick(workload.peer_settings, key=scores.__getitem__)
                kept = {OURS, best, DEFAULTS if workload.shows_defaults else best}
                runs = {contender: runs[contender] for contender in runs if contender in kept}
    return runs, best


def medians(runs: Runs) -> dict[str, Figures]:
    return {
        contender: {name: median(run[name] for run in rounds) for name in rounds[0]}
        for contender, rounds in runs.items()
    }


def print_table(title: str, runs: Runs, best: str) -> None:
    figures = medians(runs)
    if len(figures) == 1:
        print(f"\n{title}", *(f"{n:44}{v:10.4g}" for n, v in figures[OURS].items()), sep="\n")
        return
    peer = best if best == REVISION else f"llama-server's best settings: {best or 'its defaults'}"
    print(f"\n{title}; against {peer}")
    print(f"{'':44}{'makeway':>10}{'peer':>10}{'ratio':>8}{'middle half':>14}{'defaults':>10}")
    for name, ours in figures[OURS].items():
        pairs = [(a[name], b[name]) for a, b in zip(runs[OURS], runs[best], strict=True)]
        defaults = f"{figures[DEFAULTS][name]:10.4g}" if DEFAULTS in figures else ""
        both = f"{ours:10.4g}{figures[best][name]:10.4g}"
        print(f"{name:44}{both}{ratios(pairs):>22}{defaults}", flush=True)


def ratios(pairs: list[tuple[float, float]]) -> str:
    """Format the median and the quartiles of the ratios of makeway's figures to the peer's.

    Each ratio is taken within one round, so that a slow spell of the machine cancels out.
    """
    if not all(theirs for _, theirs in pairs):
        return ""
    low, middle, high = np.percentile([ours / theirs for ours, theirs in pairs], [25, 50, 75])
    return f"{middle:.2f}  {low:.2f} to {high:.2f}"


def own_model(key: str, options: argparse.Namespace) -> str | None:
    model = WORKLOADS[key].model
    return options.vision_model if model == images.MODEL else model


def help_seconds() -> float:
    def once() -> float:
        begun = time.perf_counter()
        subprocess.run([sys.executable, "-m", "makeway", "--help"], capture_output=True, check=True)
        return time.perf_counter() - begun

    return median(once() for _ in range(7))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--model", action="append", help=MODEL_HELP)
    parser.add_argument("--vision-model", default=images.MODEL)
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="default: all")
    parser.add_argument("--rounds", type=int, help="default: 1 to 15, by workload")
    parser.add_argument("--prompts", type=Path, help="the chats' prompts: text or JSON lines")
    parser.add_argument("--peer", type=Path, help="a llama-server binary; default: build one")
    parser.add_argument("--peer-settings", action="append", help="in place of the usual choices")
    parser.add_argument("--against", metavar="REVISION", help="a git revision of makeway as peer")
    parser.add_argument("--no-peer", action="store_true", help="measure makeway alone")
    parser.add_argument("--json", type=Path, help="also write every run's figures here")
    parser.add_argument("--chart", type=Path, help="draw chat-beside-batch as this SVG file")
    options = parser.parse_args()
    if options.against:
        options.peer, options.peer_settings = python_of(options.against), [REVISION]
    if not options.peer:
        options.peer = llama_server()
        if find_gpu():
            share_gpu_back_end(options.peer)
    print(f"makeway --help: {help_seconds():.2f} s; threads: {usable_cores()}")
    everything, charted = {}, {}
    for chat_model in options.model or MODELS:
        for key in options.workload or WORKLOADS:
            name = own_model(key, options) or chat_model
            if name == WORKLOADS[key].draft_model:
                continue
            if (title := f"{key}, {name}") in everything:
                continue
            print(title, file=sys.stderr)
            everything[title], best = compare(WORKLOADS[key], model_path(name), options)
            print_table(title, everything[title], best)
            if options.json:
                options.json.write_text(json.dumps(everything, indent=2))
            if key == "chat-beside-batch" and not (options.peer_settings or options.no_peer):
                figures = medians(everything[title])
                charted[name] = [figures[contender] for contender in (OURS, best, DEFAULTS)]
    if options.chart and charted:
        options.chart.write_text(draw(charted))


if __name__ == "__main__":
    main()
