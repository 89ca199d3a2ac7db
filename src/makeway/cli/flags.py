"""Make command-line flags of the engine's settings and of a job's options."""

from collections.abc import Callable
from dataclasses import Field, fields
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_type_hints

import typer

from makeway.protocol.settings import EngineSettings

Command = TypeVar("Command", bound=Callable[..., None])


def serve_flag(name: str, text: str, **more: Any) -> Any:
    variable = f"MAKEWAY_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, show_envvar=False, help=text, **more)


def with_engine_flags(*, only_sizing: bool = False) -> Callable[[Command], Command]:
    types = get_type_hints(EngineSettings) | {"lora": list[str] | None}  # Typer repeats only lists.
    return _with_flags(
        [
            (each, types[each.name], serve_flag(each.name.replace("_", "-"), each.metadata["help"]))
            for each in fields(EngineSettings)
            if each.metadata.get("flag", True) and (each.metadata.get("sizing") or not only_sizing)
        ]
    )


def with_option_flags(*kinds: type) -> Callable[[Command], Command]:
    """Give a command a flag for each option that these dataclasses declare."""
    flags = []
    for each in (each for kind in kinds for each in fields(kind) if "help" in each.metadata):
        about = each.metadata
        flag = typer.Option(
            f"--{each.name.replace('_', '-')}",
            help=about["help"],
            metavar=about["metavar"],
            min=about.get("ge"),
            max=about.get("le"),
        )
        flags.append((each, Path | None if about["metavar"] == "FILE" else each.type, flag))
    return _with_flags(flags)


def _with_flags(flags: list[tuple[Field[Any], Any, Any]]) -> Callable[[Command], Command]:
    """Typer reads a command's signature, so the flags take the place of its `**keywords`."""
    added = [
        Parameter(
            each.name,
            Parameter.KEYWORD_ONLY,
            default=None if each.default == () else each.default,
            annotation=Annotated[kind, flag],
        )
        for each, kind, flag in flags
    ]

    def decorate(command: Command) -> Command:
        *own, _ = signature(command).parameters.values()
        vars(command)["__signature__"] = signature(command).replace(parameters=[*own, *added])
        command.__annotations__ = {each.name: each.annotation for each in [*own, *added]}
        return command

    return decorate


def engine_settings(flags: dict[str, Any]) -> EngineSettings:
    from makeway.protocol.validation import validated

    return validated(EngineSettings, flags | {"lora": flags.get("lora") or ()})
