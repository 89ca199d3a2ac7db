"""Ollama's routes about models. Those that would change the models name a command instead."""

import hashlib
import json
import time
from contextlib import suppress
from dataclasses import replace

from fastapi import Request, Response
from pydantic import BaseModel

from makeway.errors import MakewayError, RequestError
from makeway.protocol import Json
from makeway.server.catalog import ModelNotFound
from makeway.server.defaults import OLLAMA_NAMES
from makeway.server.http.errors import Refusal
from makeway.server.http.reading import json_router
from makeway.server.http.state import state_of
from makeway.server.listing import Listed
from makeway.server.ollama.common import timestamp

API_VERSION = "0.12.11"
"""The version of Ollama that these routes follow. Clients decide from it what they may send."""
_CAPABILITIES = {
    "vision": "vision",
    "completion": "completion",
    "tools": "tools",
    "reasoning": "thinking",
    "infill": "insert",
    "embedding": "embedding",
}
_COMMANDS = {"delete": "rm MODEL", "push": None}
_COMMANDS |= dict.fromkeys(["create", "copy", "blobs/{digest}"], "add NAME MODEL")
_NEVER = 100 * 365 * 24 * 3600
_FILLS_IN = "{# This model fills in the middle, as a template with .Suffix does in Ollama. #}"
"""The editor plug-in Continue looks for ".Suffix" in a template. To Jinja, this is a comment."""

router = json_router()


class Named(BaseModel):
    """A model's name. The `ollama` command sends both `model` and `name`, and leaves one empty."""

    model: str | None = None
    name: str | None = None
    stream: bool | None = None

    def listed(self, http: Request) -> Listed:
        if not (name := self.model or self.name):
            raise RequestError("model: Name a model.", "model")
        return state_of(http).catalog.described(name)


@router.get("/version")
async def version() -> Json:
    return {"version": API_VERSION}


@router.get("/tags")
def tags(http: Request) -> Json:
    models = []
    for listed in state_of(http).catalog.listed():
        with suppress(MakewayError, OSError):  # The model's file may have just been deleted.
            models.append(_summary(listed))
    return {"models": models}


@router.get("/ps")
def ps(http: Request) -> Json:
    models = []
    for served in state_of(http).catalog.loaded():
        status, listed = served.status(), state_of(http).catalog.listing_of(served)
        left = _NEVER if status["unloads_in"] is None else min(_NEVER, status["unloads_in"])
        on_gpu = listed.info.gpu_bytes  # `ollama ps` shows the GPU's share of the size.
        total = on_gpu + listed.info.cpu_bytes if on_gpu else status["memory_bytes"]
        size = {"size": total, "size_vram": on_gpu}
        loading = {"expires_at": timestamp(time.time() + left), "context_length": status["context"]}
        try:
            summary = _summary(listed)
        except (MakewayError, OSError):  # The model is still loaded, but its file is gone.
            summary = _summary(replace(listed, path=None))
        models.append(summary | size | loading)
    return {"models": models}


@router.post("/show")
def show(body: Named, http: Request) -> Json:
    listed = body.listed(http)
    facts, summary = listed.facts(), _summary(listed)
    family = summary["details"]["family"]
    info = {"general.architecture": family, "general.parameter_count": facts.get("parameters", 0)}
    info |= {"general.basename": listed.info.name, f"{family}.context_length": listed.info.ctx}
    if listed.info.dimensions:
        info[f"{family}.embedding_length"] = listed.info.dimensions
    infill_mark = _FILLS_IN if "infill" in facts["capabilities"] else ""
    return {
        "modelfile": "",
        "parameters": _parameters(listed),
        "template": infill_mark + facts.get("template", ""),
        "system": listed.defaults.system or "",
        "details": summary["details"],
        "model_info": info,
        "capabilities": [
            _CAPABILITIES[each] for each in facts["capabilities"] if each in _CAPABILITIES
        ],
        "modified_at": summary["modified_at"],
    }


@router.post("/pull", include_in_schema=False)
def pull(body: Named, http: Request) -> Response:
    """Many programs pull their model at each start. That succeeds if the model is here."""
    try:
        body.listed(http)
    except ModelNotFound:
        raise _refusal("pull ORG/REPO") from None
    kind = "application/json" if body.stream is False else "application/x-ndjson"
    return Response('{"status": "success"}\n', media_type=kind)


def _parameters(listed: Listed) -> str:
    """Write a line for each value and for each stop string, under Ollama's names."""
    names = {ours: theirs for theirs, ours in OLLAMA_NAMES.items()}
    sampling = listed.defaults.sampling.model_dump(exclude_none=True, exclude={"logit_bias"})
    return "\n".join(
        f"{names.get(name, name):30} {json.dumps(each, ensure_ascii=False)}"
        for name, value in ({"num_ctx": listed.info.ctx} | sampling).items()
        for each in (value if isinstance(value, list) else [value])
    )


def _summary(listed: Listed) -> Json:
    name, facts = listed.info.name, listed.facts()
    if ":" not in name:
        name += ":latest"
    family = facts.get("architecture", "unknown")
    count = facts.get("parameters", 0)
    details = {"parent_model": "", "format": "gguf", "family": family, "families": [family]}
    details["parameter_size"] = f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.0f}M"
    return {
        "name": name,
        "model": name,
        "modified_at": timestamp(listed.path.stat().st_mtime if listed.path else None),
        "size": facts.get("bytes", 0),
        "digest": hashlib.sha256(listed.info.fingerprint.encode()).hexdigest(),
        "details": details | {"quantization_level": facts.get("quantization", "unknown")},
    }


def _refusal(command: str | None) -> Refusal:
    advice = f"On the server's machine, run: makeway {command}" if command else "It uploads none."
    return Refusal(501, f"No request can change makeway's models. {advice}")


def _refuse(path: str, command: str | None) -> None:
    async def refused() -> None:
        raise _refusal(command)

    methods = ["DELETE"] if path == "delete" else ["POST"]
    router.add_api_route(f"/{path}", refused, methods=methods, include_in_schema=False)


for _path, _command in _COMMANDS.items():
    _refuse(_path, _command)
