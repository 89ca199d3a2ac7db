"""Ollama's routes about models. Those that would download or delete name the command instead."""

import hashlib
import time
from contextlib import suppress
from dataclasses import replace

from fastapi import Request
from pydantic import AliasChoices, BaseModel, Field

from makeway.errors import MakewayError
from makeway.protocol import Json
from makeway.server.catalog import Listed
from makeway.server.http.errors import Refusal
from makeway.server.http.reading import json_router
from makeway.server.http.state import state_of
from makeway.server.ollama.common import timestamp

API_VERSION = "0.12.11"
"""The Ollama whose routes these follow. Clients decide by it what they may send."""
_CAPABILITIES = {
    "vision": "vision",
    "completion": "completion",
    "tools": "tools",
    "reasoning": "thinking",
}
_CAPABILITIES |= {"infill": "insert", "embedding": "embedding"}
_COMMANDS = {"pull": "pull ORG/REPO", "delete": "rm MODEL", "push": None}
_COMMANDS |= dict.fromkeys(["create", "copy", "blobs/{digest}"], "add NAME MODEL")
_NEVER = 100 * 365 * 24 * 3600

router = json_router()


class Show(BaseModel):
    model: str = Field(validation_alias=AliasChoices("model", "name"))


@router.get("/version")
async def version() -> Json:
    return {"version": API_VERSION}


@router.get("/tags")
def tags(http: Request) -> Json:
    models = []
    for listed in state_of(http).catalog.listed():
        with suppress(MakewayError, OSError):  # Its file has just gone.
            models.append(_summary(listed))
    return {"models": models}


@router.get("/ps")
def ps(http: Request) -> Json:
    models = []
    for served in state_of(http).catalog.loaded():
        status, listed = served.status(), state_of(http).catalog.listing_of(served)
        left = _NEVER if status["unloads_in"] is None else min(_NEVER, status["unloads_in"])
        size = {"size": status["memory_bytes"], "size_vram": listed.info.gpu_bytes}
        own = {"expires_at": timestamp(time.time() + left), "context_length": status["context"]}
        try:
            summary = _summary(listed)
        except (MakewayError, OSError):  # Its file has gone, and it is still loaded.
            summary = _summary(replace(listed, path=None))
        models.append(summary | size | own)
    return {"models": models}


@router.post("/show")
def show(body: Show, http: Request) -> Json:
    listed = state_of(http).catalog.described(body.model)
    facts, summary = listed.facts(), _summary(listed)
    family = summary["details"]["family"]
    info = {"general.architecture": family, "general.parameter_count": facts.get("parameters", 0)}
    info |= {"general.basename": listed.info.name, f"{family}.context_length": listed.info.ctx}
    if listed.info.dimensions:
        info[f"{family}.embedding_length"] = listed.info.dimensions
    sampling = listed.defaults.sampling.model_dump(exclude_none=True)
    return {
        "modelfile": "",
        "parameters": "\n".join(f"{name} {value}" for name, value in sampling.items()),
        "template": facts.get("template", ""),
        "system": listed.defaults.system or "",
        "details": summary["details"],
        "model_info": info,
        "capabilities": [
            _CAPABILITIES[each] for each in facts["capabilities"] if each in _CAPABILITIES
        ],
        "modified_at": summary["modified_at"],
    }


def _summary(listed: Listed) -> Json:
    name, facts = listed.info.name, listed.facts()
    name, family = name if ":" in name else f"{name}:latest", facts.get("architecture", "unknown")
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


def _refuse(path: str, command: str | None) -> None:
    async def refused() -> None:
        advice = (
            f"On the server's machine, run: makeway {command}" if command else "It uploads none."
        )
        raise Refusal(501, f"No request can change makeway's models. {advice}")

    methods = ["DELETE"] if path == "delete" else ["POST"]
    router.add_api_route(f"/{path}", refused, methods=methods, include_in_schema=False)


for _path, _command in _COMMANDS.items():
    _refuse(_path, _command)
