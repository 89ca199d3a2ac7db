"""Compare makeway with OpenVINO GenAI at 8-bit weights, on a long prompt and on 16 chats.

OpenVINO is called as a library in a child process, so its times include no HTTP. That process has
no network, because OpenVINO has telemetry.
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path
from statistics import median

from huggingface_hub import snapshot_download

from benchmarks import workloads
from benchmarks.__main__ import OURS, command, ratios
from benchmarks.models import MODELS
from benchmarks.prompts import Prompts
from benchmarks.registry import WORKLOADS
from benchmarks.servers import started
from makeway.machine import usable_cores
from makeway.models.names import ModelName
from makeway.models.resolve import resolve

FOLDER = Path(__file__).parents[1] / "build" / "openvino"
ISOLATED = ["unshare", "--user", "--map-root-user", "--net"]
OFFLINE = {**os.environ, "HF_HUB_OFFLINE": "1"}


def exported(repo: str) -> Path:
    folder = FOLDER / "models" / repo
    if not (folder / "openvino_tokenizer.xml").exists():
        source = snapshot_download(repo, allow_patterns=["*.json", "*.txt", "*.safetensors"])
        export = [FOLDER / "bin" / "optimum-cli", "export", "openvino", "--weight-format", "int8"]
        export += ["--task", "text-generation-with-past", "--model", source, folder]
        subprocess.run([*ISOLATED, *export], check=True, env=OFFLINE)
    return folder


def peer_speed(peer: subprocess.Popen[str], workload: str, prompts: Prompts) -> float:
    if workload == "long-prompt":
        asked = {"ids": [prompts.random.randrange(300, 9000) for _ in range(512)], "tokens": 1}
    else:
        asked = {"questions": [prompts.question() for _ in range(16)], "tokens": 96}
    begun = time.perf_counter()
    print(json.dumps(asked), file=peer.stdin, flush=True)
    written = int(peer.stdout.readline())
    return (512 if "ids" in asked else written) / (time.perf_counter() - begun)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.openvino", description=__doc__)
    parser.add_argument("--model", action="append", help="a repo; default: the 135M and 360M")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for repo in options.model or MODELS[1:]:
        script = Path(__file__).with_name("openvino_peer.py")
        theirs = [
            *ISOLATED,
            FOLDER / "bin/python",
            "-P",
            script,
            exported(repo),
            str(usable_cores()),
        ]
        ours = command(WORKLOADS["16-chats"], resolve(ModelName.parse(repo)), OURS, Path())
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with (
            subprocess.Popen(theirs, **pipes, text=True, env=OFFLINE) as peer,
            started(ours) as server,
        ):
            for name, measure in (
                ("long-prompt", workloads.long_prompt),
                ("16-chats", workloads.many_chats),
            ):
                _, *pairs = (  # The first round warms up both sides.
                    (
                        measure(server, Prompts(number, None))["tokens/s"],
                        peer_speed(peer, name, Prompts(number, None)),
                    )
                    for number in range(1 + options.rounds)
                )
                first, second = map(median, zip(*pairs, strict=True))
                print(f"{repo}, {name}: {first:.0f} and {second:.0f} tokens/s, {ratios(pairs)}")


if __name__ == "__main__":
    main()
