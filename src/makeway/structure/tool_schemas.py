"""Compile the schemas of tools' arguments.

Users can mend a schema that they wrote, but not a schema that their agent sends. So only a strict
tool's schema can fail a request. For any other tool, the grammar enforces what it can, and the rest
is logged.
"""

import json
import logging
from dataclasses import replace
from functools import lru_cache

from makeway.errors import RequestError
from makeway.protocol.constraint import ANY_OBJECT, Schema
from makeway.protocol.conversation import Function, Tools
from makeway.structure.schema import CompiledSchema, compiled

_NO_PARAMETERS: Schema = {"type": "object", "additionalProperties": False}

log = logging.getLogger("makeway.engine")


def argument_schemas(tools: Tools) -> dict[str, Schema]:
    return {function.name: arguments_of(function).simple for function in tools.callable}


def arguments_of(function: Function) -> CompiledSchema:
    try:
        arguments = _compiled_arguments(function)
    except RequestError as error:
        if function.strict:
            raise RequestError(str(error), "tools") from None
        _warn_once(f"{error} It is not strict, so its arguments may be any object.")
        return compiled(ANY_OBJECT)
    if arguments.unenforced and not function.strict:
        missed = "; ".join(arguments.unenforced[:10])
        _warn_once(f"Tool {function.name!r} is not strict, so this may not be enforced: {missed}.")
    return arguments


def loosened(tools: Tools | None, error: RequestError) -> Tools:
    """Return the tools with fewer constraints, after an error that a schema may have caused.

    A tool that isn't strict then takes any object, and has its schema in its description. If all
    tools are strict, `error` is raised again.
    """
    if tools is None or all(function.strict for function in tools.shown):
        raise error
    shown = {f.name: f if f.strict else _described(f) for f in tools.shown}
    _warn_once(f"The schemas of tools that are not strict are left unenforced, because: {error}")
    return replace(
        tools, shown=list(shown.values()), callable=[shown[f.name] for f in tools.callable]
    )


def _described(function: Function) -> Function:
    text = f"{function.description or ''} Its arguments: {json.dumps(function.parameters)}".strip()
    anything = {"type": "object", "properties": {}, "required": [], "additionalProperties": True}
    return function.model_copy(update={"description": text, "parameters": anything})


@lru_cache(1024)
def _warn_once(message: str) -> None:
    """Log a message only once, since agents send the same tools with every request."""
    log.warning("%s", message)


def _compiled_arguments(function: Function) -> CompiledSchema:
    what, schema = f"The schema of tool {function.name!r}", function.parameters or {}
    if schema.get("type", "object") != "object":
        raise RequestError(f"{what} must describe an object.", "tools")
    if schema.keys() <= {"type", "properties", "required"} and not any(
        schema.get(key) for key in ("properties", "required")
    ):
        schema = _NO_PARAMETERS
    whole = {**schema, "type": "object", "nullable": False}
    return compiled(whole, what, lenient=not function.strict)
