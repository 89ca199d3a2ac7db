"""Work out a server's models and their settings, from the arguments and the configuration file.

A "table" here is a `[models.NAME]` table of that TOML file.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from makeway.errors import MakewayError, RequestError
from makeway.models.gguf_files import families
from makeway.models.library import check_name, find_in_folders
from makeway.models.names import ModelName
from makeway.models.starter import model_or_starter
from makeway.protocol.request import Sampling
from makeway.protocol.settings import PATH_SETTINGS, EngineSettings, adapters_in, draft_in
from makeway.protocol.validation import validated
from makeway.server.defaults import Defaults

_ENGINE_KEYS = {
    spec.name for spec in fields(EngineSettings) if "local" in spec.metadata["runtimes"]
}
_ENGINE_KEYS -= {"backend"}  # The back end is chosen for the whole server, not for each model.


@dataclass(frozen=True)
class ModelConfig:
    source: ModelName
    settings: EngineSettings
    defaults: Defaults = field(default_factory=Defaults)
    idle_unload: float | None = None
    is_named: bool = True
    """Whether the model may stand in when a request names a model that the server lacks."""


def config_of(model: ModelName, engine: EngineSettings, folders: list[Path]) -> ModelConfig:
    """Return the configuration of a model that has no table.

    A model from Ollama's folder brings its system message, sampling and projector, whatever name it
    is served under.
    """
    entry = find_in_folders(model.alias, folders) if model.alias else None
    if not (entry and entry.path == model.path):
        return ModelConfig(model, engine)
    return ModelConfig(model, replace(engine, mmproj=entry.projector), Defaults.of(entry))


def served_models(
    arguments: list[str],
    tables: dict[str, ModelConfig],
    engine: EngineSettings,
    folders: list[Path],
) -> dict[str, ModelConfig]:
    """Return the models to serve by name, with those of the command line first.

    A model that has a table gets the table's settings. The flags that name a projector, adapters or
    a draft model apply only to the first model.
    """
    first: list[str | None] = [*(arguments or list(tables)[:1])] or [None]
    configs: dict[str, ModelConfig] = {}
    for name, model in _named(first, tables, folders, attached=bool(engine.backend_url)).items():
        config = tables.get(name) or config_of(model, engine.for_others, folders)
        if not configs:
            settings = config.settings
            settings = replace(
                settings, mmproj=engine.mmproj or settings.mmproj, lora=engine.lora + settings.lora
            )
            settings = replace(settings, draft=engine.named_draft_model or settings.draft)
            config = replace(config, settings=settings)
        configs[name] = replace(config, source=model, is_named=True)
    return configs | {name: table for name, table in tables.items() if name not in configs}


def folders_among(served: dict[str, ModelConfig]) -> list[Path]:
    """Return each MODEL argument that is a folder of several models, to use as a --models-dir."""
    paths = filter(None, (config.source.path for config in served.values()))
    return [path for path in paths if path.is_dir() and len(families(os.listdir(path))) > 1]


def _named(
    arguments: Sequence[str | None],
    tables: dict[str, ModelConfig],
    folders: list[Path],
    *,
    attached: bool,
) -> dict[str, ModelName]:
    """Resolve arguments of the form MODEL or NAME=MODEL. `None` stands for no argument."""
    models: dict[str, ModelName] = {}
    for argument in arguments:
        alias = None
        if argument and not os.path.exists(argument) and re.match(r"[\w.:/-]+=.", argument):
            alias, argument = argument.split("=", 1)
        if argument in tables and not alias:
            alias, model = argument, tables[argument].source
        else:
            model = model_or_starter(argument, attached=attached and not models, folders=folders)
        if (name := alias or model.label) in models:
            raise RequestError(f"Two models are called {name}. Tell them apart with NAME=MODEL.")
        models[name] = model
    return models


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    source: str | None = None
    system: str | None = None
    idle_unload: float | None = Field(None, ge=0)
    sampling: Sampling = Sampling()


def model_configs(
    tables: dict[str, Any], file: Path, engine: EngineSettings, folders: list[Path]
) -> dict[str, ModelConfig]:
    """Validate the tables of the configuration file, and return their models by name."""
    configs = {}
    for name, table in tables.items():
        try:
            configs[name] = _config(name, table, file.parent, engine, folders)
        except MakewayError as error:
            raise RequestError(f"{file}, [models.{name}]: {error}") from None
    return configs


def _config(
    name: str, table: Any, folder: Path, engine: EngineSettings, folders: list[Path]
) -> ModelConfig:
    check_name(name)
    if not isinstance(table, dict):
        raise RequestError('It should be a table, with source = "MODEL".')
    given = {key.replace("-", "_"): value for key, value in table.items()}
    known = {*_Table.model_fields, *_ENGINE_KEYS, *Sampling.model_fields}
    if unknown := given.keys() - known:
        raise RequestError(f"There is no key {min(unknown)}. It takes: {', '.join(sorted(known))}.")
    settings = {key: given.pop(key) for key in given.keys() & _ENGINE_KEYS}
    for key in settings.keys() & PATH_SETTINGS:
        settings[key] = folder / os.path.expanduser(str(settings[key]))
    if "lora" in settings:
        settings["lora"] = adapters_in(settings["lora"], folder)
    if "draft" in settings:
        settings["draft"] = draft_in(settings["draft"], folder)
    sampling = {key: given.pop(key) for key in given.keys() & Sampling.model_fields.keys()}
    parsed = validated(_Table, given)
    source = parsed.source or name
    is_beside_file = os.path.exists(folder / source) or (
        os.path.exists(folder / source.rpartition(":")[0]) and ":" in source
    )
    model = model_or_starter(folder / source if is_beside_file else source, folders=folders)
    plain = config_of(model, engine, folders)
    base = plain.defaults
    return ModelConfig(
        model,
        validated(EngineSettings, vars(plain.settings) | settings),
        Defaults(
            base.system if parsed.system is None else parsed.system,
            validated(Sampling, sampling).over(parsed.sampling).over(base.sampling),
        ),
        parsed.idle_unload,
        is_named=False,
    )
