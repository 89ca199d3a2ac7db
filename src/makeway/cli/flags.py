"""Derive command-line flags from the engine's settings and from a job's options."""

from collections.abc import Callable
from dataclasses import Field, fields
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_type_hints

import typer

from makeway.protocol.settings import EngineSettings

Command = TypeVar("Command", bound=Callable[..., None])


def serve_flag(name: str, text: str, **more: Any) -> Any:
    """Return a flag that can also be set in the environment, as MAKEWAY_<NAME>."""
    variable = f"MAKEWAY_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, show_envvar=False, help=text, **more)


def with_engine_flags(*, only_sizing: bool = False) -> Callable[[Command], Command]:
    """Give a command a flag for each engine setting, or for each that affects memory and fit."""
    types = get_type_hints(EngineSettings) | {"lora": list[str] | None}  # Typer repeats only lists.
    return _with_flags(
        [
            (
                setting,
                types[setting.name],
                serve_flag(setting.name.replace("_", "-"), setting.metadata["help"]),
            )
            for setting in fields(EngineSettings)
            if setting.metadata.get("flag", True)
            and (setting.metadata.get("sizing") or not only_sizing)
        ]
    )


def with_option_flags(*kinds: type) -> Callable[[Command], Command]:
    """Give a command a flag for each option that these dataclasses declare."""
    flags = []
    options = [each for kind in kinds for each in fields(kind) if "help" in each.metadata]
    for option in options:
        about = option.metadata
        flag = typer.Option(
            f"--{option.name.replace('_', '-')}",
            help=about["help"],
            metavar=about["metavar"],
            min=about.get("ge"),
            max=about.get("le"),
        )
        flag_type = (Path | None) if about["metavar"] == "FILE" else option.type
        flags.append((option, flag_type, flag))
    return _with_flags(flags)


def _with_flags(flags: list[tuple[Field[Any], Any, Any]]) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's `**keywords` with these flags.

    Typer reads the command's signature, so the decorator rewrites that. Each flag is given as its
    dataclass field, its type and its `typer.Option`.
    """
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
        *declared, _ = signature(command).parameters.values()
        vars(command)["__signature__"] = signature(command).replace(parameters=[*declared, *added])
        command.__annotations__ = {each.name: each.annotation for each in [*declared, *added]}
        return command

    return decorate


def engine_settings(flags: dict[str, Any]) -> EngineSettings:
    from makeway.protocol.validation import validated

    return validated(EngineSettings, flags | {"lora": flags.get("lora") or ()})
