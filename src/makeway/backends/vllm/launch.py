"""The command that starts the user's own vLLM, set up to let chats in."""

import json
import os
import secrets
import shutil
import socket
from contextlib import suppress

from makeway.backends.fit import read_template
from makeway.backends.vllm.server import OwnServer
from makeway.errors import ModelError, RequestError
from makeway.models.names import ModelName
from makeway.protocol.settings import EngineSettings
from makeway.structure.tools import format_of

_GPU_SEQS, _GPU_STEP, _CPU_STEP = 128, 2048, 256
_GRAMMARS = {"backend": "guidance", "disable_any_whitespace": True}
"""llguidance, as in the local engine, so that the same schemas and grammars hold."""
_TOOL_PARSERS = {
    "QwenXml": "qwen3_xml",
    "MistralTagged": "mistral",
    "MistralList": "mistral",
    "Llama3": "llama3_json",
}
_OURS = ("--host", "--port", "--uds", "--api-key")


class Launch:
    def __init__(self, model: ModelName, settings: EngineSettings) -> None:
        wanted = os.environ.get("MAKEWAY_VLLM") or "vllm"
        program = shutil.which(wanted)
        if not program:
            raise ModelError(
                f"Can't find the program {wanted!r}. Install vLLM in an environment of its own, "
                "and put its `vllm` on the PATH or in MAKEWAY_VLLM. Or attach with --backend-url."
            )
        given = {arg.partition("=")[0].replace("_", "-") for arg in settings.backend_args}
        if taken := given.intersection(_OURS):
            raise RequestError(f"makeway sets vLLM's {min(taken)}. Give it before the `--`.")
        on_gpu = any(map(shutil.which, ("nvidia-smi", "rocm-smi")))
        chosen = "max_seqs" in settings.model_fields_set or not on_gpu
        self.slots = settings.max_seqs if chosen else _GPU_SEQS
        """For each lane."""
        step = max(_GPU_STEP if on_gpu else _CPU_STEP, 4 * self.slots)
        template = read_template(settings.chat_template) or _own_template(model)
        options = {
            "--dtype": settings.dtype,
            "--max-model-len": settings.ctx,
            "--gpu-memory-utilization": settings.gpu_memory_utilization,
            "--chat-template": settings.chat_template,
            "--scheduling-policy": "priority",
            "--max-num-seqs": 2 * self.slots,
            "--max-num-batched-tokens": step,
            "--long-prefill-token-threshold": step // 2,
            "--structured-outputs-config": json.dumps(_GRAMMARS),
            "--tool-call-parser": _TOOL_PARSERS.get(type(format_of(template)).__name__, "hermes"),
        }
        self._command = [program, "serve", model.source]
        for flag, value in options.items():
            self._command += [] if value is None or flag in given else [flag, str(value)]
        self._command += [
            "--enable-auto-tool-choice",
            "--enable-prompt-tokens-details",
            "--disable-uvicorn-access-log",
            *settings.backend_args,
        ]

    def start(self) -> OwnServer:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        key = secrets.token_urlsafe(32)  # Or anyone on this machine could go round ours.
        environment = {
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_ENFORCE_STRICT_TOOL_CALLING": "0",  # That needs xgrammar, and not llguidance.
            **os.environ,
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_API_KEY": key,
        }
        environment.pop("MAKEWAY_API_KEY", None)
        address = ["--host", "127.0.0.1", "--port", str(port)]
        return OwnServer(f"http://127.0.0.1:{port}", key, self._command + address, environment)


def _own_template(model: ModelName) -> str:
    """Only to choose a tool parser. If the model can't be had, vLLM says why."""
    from makeway.models import hub

    names = ["chat_template.jinja", "tokenizer_config.json"]
    with suppress(ModelError, OSError, ValueError):
        folder = model.path
        if folder is None:
            repo = hub.look_up(model.source)
            folder = repo.download([name for name in names if name in repo.files] or names)
        for name in names:
            if (folder / name).is_file():
                text = (folder / name).read_text(encoding="utf-8")
                return str(json.loads(text).get("chat_template")) if name.endswith("json") else text
    return ""
