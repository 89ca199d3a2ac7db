"""Read a model's config and template, to choose vLLM's tool and reasoning parsers."""

import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from makeway.errors import MakewayError
from makeway.models.chat_template import CONFIG_FILE, JINJA_FILE, JSON_FILE, chat_template
from makeway.models.names import ModelName
from makeway.prompt.template import ChatTemplate
from makeway.prompt.traits import Traits

_FILES = ("config.json", "modules.json", JINJA_FILE, JSON_FILE, CONFIG_FILE)
_WRITERS = ("CausalLM", "ConditionalGeneration", "LMHeadModel")


class ModelFacts:
    def __init__(self, model: ModelName, template: str | None) -> None:
        files, self.commit = _small_files(model)
        config, template_json, tokenizer = (
            _parsed(files.get(name)) for name in ("config.json", JSON_FILE, CONFIG_FILE)
        )
        self._template = (
            template or chat_template(files.get(JINJA_FILE), template_json, tokenizer) or ""
        )
        architectures = [str(name) for name in config.get("architectures") or _WRITERS]
        embeds = "modules.json" in files
        self.writes = not embeds and any(a.endswith(_WRITERS) for a in architectures)
        self.ctx: int | None = config.get("max_position_embeddings")

    @cached_property
    def _traits(self) -> Traits:
        with suppress(MakewayError):
            return Traits(ChatTemplate(self._template, bos_token="", eos_token=""))
        return Traits(ChatTemplate("", bos_token="", eos_token=""))

    @property
    def tool_parser(self) -> str:
        """Name vLLM's tool parser.

        If the template shows no tools, makeway explains Hermes' format.
        """
        return (self._traits.shows_tools and self._traits.tool_format.vllm_parser) or "hermes"

    @property
    def reasoning_parser(self) -> str | None:
        """Name vLLM's reasoning parser, but only if the model surely reasons.

        With a parser, the whole answer of a model that doesn't reason would count as thinking.
        """
        style = self._traits.styles[0]
        if style.opening != "<think>":
            return style.vllm_parser
        if "enable_thinking" in self._template:
            return "qwen3"
        return "deepseek_r1" if self._traits.begins_in_thought else None


def _small_files(model: ModelName) -> tuple[dict[str, str], str | None]:
    """Return the texts of the model's settings files, and the commit if the model is a repo.

    If the model can't be fetched, return no texts, and leave it to vLLM to say why.
    """
    from makeway.models import hub

    with suppress(MakewayError, OSError, ValueError, IndexError):
        folder, commit = model.path, None
        if folder is None:
            repo = hub.look_up(model.source)
            folder = repo.download([name for name in _FILES if name in repo.files])
            commit = repo.revision
        paths = filter(Path.is_file, (folder / name for name in _FILES))
        return {path.name: path.read_text(encoding="utf-8") for path in paths}, commit
    return {}, None


def _parsed(text: str | None) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(text or "{}"))
    return {}
