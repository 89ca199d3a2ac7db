"""Make a command-line flag, with its environment variable, of each engine setting."""

from collections.abc import Callable
from dataclasses import fields
from inspect import Parameter, signature
from typing import Annotated, Any, TypeVar, get_type_hints

import typer

from makeway.protocol.settings import EngineSettings

Command = TypeVar("Command", bound=Callable[..., None])


def serve_flag(name: str, text: str, **more: Any) -> Any:
    variable = f"MAKEWAY_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, show_envvar=False, help=text, **more)


def with_engine_flags(*, only_sizing: bool = False) -> Callable[[Command], Command]:
    """Typer reads a command's signature, so the flags take the place of its `**engine`."""
    types = get_type_hints(EngineSettings) | {"lora": list[str] | None}  # Typer repeats only lists.
    flags = [
        Parameter(
            each.name,
            Parameter.KEYWORD_ONLY,
            default=None if each.default == () else each.default,
            annotation=Annotated[
                types[each.name], serve_flag(each.name.replace("_", "-"), each.metadata["help"])
            ],
        )
        for each in fields(EngineSettings)
        if each.metadata["flag"] and (each.metadata["sizing"] or not only_sizing)
    ]

    def decorate(command: Command) -> Command:
        *own, _ = signature(command).parameters.values()
        vars(command)["__signature__"] = signature(command).replace(parameters=[*own, *flags])
        command.__annotations__ = {each.name: each.annotation for each in [*own, *flags]}
        return command

    return decorate


def engine_settings(flags: dict[str, Any]) -> EngineSettings:
    from makeway.protocol.validation import validated

    return validated(EngineSettings, flags | {"lora": flags.get("lora") or ()})
