"""Build the command that starts the user's vLLM, with flags that leave room for chats.

A flag that the user gave wins over ours, except for the address and the key.
"""

import json
import os
import re
import secrets
import shutil
from itertools import pairwise

from makeway.backends.vllm.model_facts import ModelFacts
from makeway.backends.vllm.server import OwnServer
from makeway.backends.vllm.weights import LaunchedWeights
from makeway.errors import ModelError, RequestError
from makeway.machine.processes import free_port
from makeway.models.model_file import read_template
from makeway.models.names import ModelName
from makeway.protocol.request import MAX_STOP_STRINGS
from makeway.protocol.settings import EngineSettings

_GPU_SEQS, _GPU_STEP, _CPU_STEP = 128, 2048, 256
_GRAMMARS = {"backend": "guidance", "disable_any_whitespace": True}
"""vLLM is told to use llguidance, as the local engine does, so that the same constraints work."""
_OURS = ("--host", "--port", "--uds", "--api-key")
_CHANGES_ANSWERS = re.compile("revision|quantization|tokenizer|template|dtype|generation|override")


class Launch:
    def __init__(self, model: ModelName, settings: EngineSettings) -> None:
        given, template = _flags(settings.backend_args), read_template(settings.chat_template)
        if taken := given.keys() & _OURS:
            raise RequestError(f"makeway sets vLLM's {min(taken)}. Give it before the `--`.")
        program, facts = _program(), ModelFacts(model, template)
        on_gpu = any(map(shutil.which, ("nvidia-smi", "rocm-smi")))
        self.slots = _batch_slots(settings, given, on_gpu)
        affecting_answers = {
            flag: value for flag, value in given.items() if _CHANGES_ANSWERS.search(flag)
        }
        self.identity = settings.dtype, template, sorted(affecting_answers.items())
        """The settings that answers depend on. Other flags may change while a job is paused."""
        self.weights = LaunchedWeights(model.source, given, facts.commit)
        options: dict[str, object] = {
            "--dtype": settings.dtype,
            "--max-model-len": settings.ctx,
            "--gpu-memory-utilization": settings.gpu_memory_utilization,
            "--scheduling-policy": "priority",
            "--max-num-seqs": 2 * self.slots,
        }
        switches = ["--disable-uvicorn-access-log"]
        if facts.writes:  # A model that embeds reads each text whole.
            step = max(_GPU_STEP if on_gpu else _CPU_STEP, 4 * self.slots)
            ctx = _number(given, "--max-model-len") or settings.ctx or facts.ctx or step
            options |= {
                "--max-num-batched-tokens": step,
                "--long-prefill-token-threshold": min(step // 2, ctx),
                "--chat-template": settings.chat_template,
                "--structured-outputs-config": json.dumps(_GRAMMARS),
                "--tool-call-parser": facts.tool_parser,
                "--reasoning-parser": facts.reasoning_parser,
            }
            switches += ["--enable-auto-tool-choice", "--enable-prompt-tokens-details"]
        self._command = [program, "serve", model.source]
        for flag, value in options.items():
            if value is not None and flag not in given:
                self._command += [flag, str(value)]
        self._command += [*switches, *settings.backend_args]

    def start(self) -> OwnServer:
        self.weights.note_start()
        port, key = free_port(), secrets.token_urlsafe(32)
        environment = {
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_MAX_STOP_STRINGS": str(MAX_STOP_STRINGS),
            # Strict tool calling needs xgrammar, and not llguidance.
            "VLLM_ENFORCE_STRICT_TOOL_CALLING": "0",
            **os.environ,
            "VLLM_NO_USAGE_STATS": "1",
            # Without a key, anyone on this machine could bypass makeway's key.
            "VLLM_API_KEY": key,
        }
        environment.pop("MAKEWAY_API_KEY", None)
        address = ["--host", "127.0.0.1", "--port", str(port)]
        return OwnServer(f"http://127.0.0.1:{port}", key, self._command + address, environment)


def _program() -> str:
    wanted = os.environ.get("MAKEWAY_VLLM") or "vllm"
    if program := shutil.which(wanted):
        return program
    raise ModelError(
        f"Can't find the program {wanted!r}. Install vLLM in an environment of its own, "
        "and put its `vllm` on the PATH or in MAKEWAY_VLLM. Or attach with --backend-url."
    )


def _batch_slots(settings: EngineSettings, given: dict[str, str], on_gpu: bool) -> int:
    wanted = settings.max_seqs if on_gpu else settings.seqs_in_step
    if total := _number(given, "--max-num-seqs"):
        return max(1, min(wanted or total, total * 3 // 4))
    return wanted or _GPU_SEQS


def _flags(arguments: tuple[str, ...]) -> dict[str, str]:
    flags = {}
    for argument, following in pairwise([*arguments, ""]):
        if argument.startswith("-"):
            name, _, value = argument.partition("=")
            flags[name.replace("_", "-")] = value or following
    return flags


def _number(given: dict[str, str], flag: str) -> int | None:
    return int(given[flag]) if given.get(flag, "").isdecimal() else None
