"""The `fit` command: print the sizes that `serve` would choose, without loading the model."""

import json
from dataclasses import asdict
from typing import Annotated, Any

import typer

from makeway.cli import options
from makeway.cli.flags import engine_settings, with_engine_flags
from makeway.cli.output import printable, say
from makeway.models.starter import model_or_starter


@with_engine_flags(only_sizing=True)
def fit(
    model: Annotated[str | None, typer.Argument(help="It is pulled first, if need be.")] = None,
    as_json: options.AsJson = False,
    **engine_flags: Any,
) -> None:
    """Show how a model would fit this machine, without loading it."""
    settings = engine_settings(engine_flags)
    from makeway.engine.local import fit_here
    from makeway.machine import available_memory, readable_size
    from makeway.models.draft_models import with_draft_model
    from makeway.models.fit import LLAMA_CPP
    from makeway.models.model_file import ModelFile
    from makeway.models.resolve import resolve

    name = model_or_starter(model)
    file = with_draft_model(ModelFile(name.label, resolve(name), settings))
    plan = fit_here(file, available_memory())
    draft_model = file.draft_model.name if file.draft_model and plan.draft else None
    for warning in plan.warnings:
        say(warning)
    if as_json:
        fields = {
            "model": name.label,
            "draft_model": draft_model,
            "total": plan.total,
            **asdict(plan),
        }
        print(json.dumps(fields | {"kernels": plan.kernels or LLAMA_CPP}, indent=2))
        return
    total = f"{readable_size(plan.total)}, of {readable_size(plan.free)} free"
    if plan.gpu_layers:
        total = (
            f"{readable_size(plan.on_gpu)} on the GPU, of {readable_size(plan.free_on_gpu)} free; "
            f"{readable_size(plan.in_main_memory)} in main memory, of {readable_size(plan.free)}"
        )
    kv_pool = f"{readable_size(plan.kv_pool)}, for {plan.kv_tokens:,} tokens"
    if plan.small_window:
        kv_pool += f", with a small window for {plan.slots - 1} requests at once"
    lines = {
        "model": name.label,
        "device": f"{plan.device}, {plan.threads} thread{'s' if plan.threads > 1 else ''}",
        "kernels": plan.kernels or LLAMA_CPP,
        "context": f"{plan.ctx:,} tokens",
        "weights": f"{readable_size(plan.weights)}, {'mapped' if plan.mmap else 'read'}",
        "KV pool": kv_pool,
        "buffers": readable_size(plan.buffers),
        "draft": f"{readable_size(plan.draft)}, for {draft_model}" if draft_model else "no model",
        "total": total,
        "parking": f"up to {readable_size(plan.host_budget)} more, when the pool is full",
    }
    for label, text in lines.items():
        print(printable(f"{label:9}{text}"))
