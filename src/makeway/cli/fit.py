"""`fit`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from makeway.cli import options
from makeway.cli.output import printable, say
from makeway.models.names import model_or_starter


def fit(
    model: Annotated[str | None, typer.Argument(help="It is pulled first, if need be.")] = None,
    ctx: options.Ctx = None,
    kv_tokens: options.KvTokens = None,
    max_seqs: options.MaxSeqs = None,
    threads: options.Threads = None,
    gpu_layers: options.GpuLayers = None,
    no_mmap: options.NoMmap = False,
    kernels: options.Kernels = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Show how a model would fit this machine, without loading it."""
    settings = options.engine_settings(locals())
    from makeway.machine import available_memory, readable_size
    from makeway.models.fit import LLAMA_CPP, ModelFile
    from makeway.models.resolve import resolve

    name = model_or_starter(model)
    plan = ModelFile(name.label, resolve(name), settings).fit_here(available_memory())
    for warning in plan.warnings:
        say(warning)
    if as_json:
        fields = {"model": name.label, "total": plan.total, **asdict(plan)}
        print(json.dumps(fields | {"kernels": plan.kernels or LLAMA_CPP}, indent=2))
        return
    on_gpu = f" ({readable_size(plan.on_gpu)} of it on the GPU)" if plan.on_gpu else ""
    lines = {
        "model": name.label,
        "device": f"{plan.device}, {plan.threads} thread{'s' * (plan.threads > 1)}",
        "kernels": plan.kernels or LLAMA_CPP,
        "context": f"{plan.ctx:,} tokens",
        "weights": f"{readable_size(plan.weights)}, {'mapped' if plan.mmap else 'read'}",
        "KV pool": f"{readable_size(plan.kv_pool)}, for {plan.kv_tokens:,} tokens",
        "buffers": readable_size(plan.buffers),
        "total": f"{readable_size(plan.total)}{on_gpu}, of {readable_size(plan.free)} free",
        "parking": f"up to {readable_size(plan.host_budget)} more, when the pool is full",
    }
    for label, text in lines.items():
        print(printable(f"{label:9}{text}"))
