"""Work out a server's models and their settings, from its arguments and its file's tables."""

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

_ENGINE = {each.name for each in fields(EngineSettings) if "local" in each.metadata["runtimes"]}
_ENGINE -= {"backend"}  # That is the whole server's.


@dataclass(frozen=True)
class ModelConfig:
    source: ModelName
    settings: EngineSettings
    defaults: Defaults = field(default_factory=Defaults)
    idle_unload: float | None = None
    is_named: bool = True
    """Whether it may answer to any name."""


def config_of(model: ModelName, engine: EngineSettings, folders: list[Path]) -> ModelConfig:
    """One of Ollama's models has its system message, sampling and projector, by any name."""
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
    """Those of the command line come first. One that has a table in the file gets its settings."""
    first: list[str | None] = [*(arguments or list(tables)[:1])] or [None]
    configs: dict[str, ModelConfig] = {}
    for name, model in _named(first, tables, folders, attached=bool(engine.backend_url)).items():
        config = tables.get(name) or config_of(model, engine.for_others, folders)
        if not configs:
            own = config.settings
            own = replace(own, mmproj=engine.mmproj or own.mmproj, lora=engine.lora + own.lora)
            own = replace(own, draft=engine.named_draft_model or own.draft)
            config = replace(config, settings=own)
        configs[name] = replace(config, source=model, is_named=True)
    return configs | {name: table for name, table in tables.items() if name not in configs}


def folders_among(served: dict[str, ModelConfig]) -> list[Path]:
    """A MODEL that is a folder of several models is a --models-dir too."""
    paths = filter(None, (config.source.path for config in served.values()))
    return [path for path in paths if path.is_dir() and len(families(os.listdir(path))) > 1]


def _named(
    arguments: Sequence[str | None],
    tables: dict[str, ModelConfig],
    folders: list[Path],
    *,
    attached: bool,
) -> dict[str, ModelName]:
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
    known = {*_Table.model_fields, *_ENGINE, *Sampling.model_fields}
    if unknown := given.keys() - known:
        raise RequestError(f"There is no key {min(unknown)}. It takes: {', '.join(sorted(known))}.")
    settings = {key: given.pop(key) for key in given.keys() & _ENGINE}
    for key in settings.keys() & PATH_SETTINGS:
        settings[key] = folder / os.path.expanduser(str(settings[key]))
    if "lora" in settings:
        settings["lora"] = adapters_in(settings["lora"], folder)
    if "draft" in settings:
        settings["draft"] = draft_in(settings["draft"], folder)
    sampling = {key: given.pop(key) for key in given.keys() & Sampling.model_fields.keys()}
    own = validated(_Table, given)
    source = own.source or name
    is_beside = os.path.exists(folder / source) or (
        os.path.exists(folder / source.rpartition(":")[0]) and ":" in source
    )
    model = model_or_starter(folder / source if is_beside else source, folders=folders)
    plain = config_of(model, engine, folders)
    base = plain.defaults
    return ModelConfig(
        model,
        validated(EngineSettings, vars(plain.settings) | settings),
        Defaults(
            base.system if own.system is None else own.system,
            validated(Sampling, sampling).over(own.sampling).over(base.sampling),
        ),
        own.idle_unload,
        is_named=False,
    )
