"""Say what a model can do, from its file alone and without loading it."""

from gguf import LlamaFileType

from makeway.errors import MakewayError
from makeway.models.header import Header, read_header
from makeway.models.model_file import ModelFile
from makeway.prompt.template import ChatTemplate
from makeway.prompt.traits import Traits
from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo


def describe(file: ModelFile, info: ModelInfo) -> Json:
    header = read_header(file.path)
    facts: Json = {
        "name": info.name,
        "kind": info.kind,
        "architecture": header.architecture,
        "parameters": header.parameters,
        "quantization": quantization(header),
        "bytes": file.footprint.weights,
        "context": info.ctx,
        "trained_context": file.footprint.trained_ctx,
        **info.repeatability,
    }
    if info.kind != "chat":
        size = {"dimensions": info.dimensions} if info.kind == "embedding" else {}
        return facts | size | {"capabilities": [info.kind]}
    source = file.template or header.metadata.get("tokenizer.chat_template") or ""
    tools, reasoning = _formats(source)
    abilities = ["chat", "completion", "structured output", "tools"]
    if reasoning:
        abilities.append("reasoning")
    if header.has_infill:
        abilities.append("infill")
    if info.projector:
        abilities.append("vision")
    formats = {"tool_format": tools, "reasoning": reasoning}
    return facts | formats | {"capabilities": abilities, "template": source}


def quantization(header: Header) -> str:
    names = {kind.value: kind.name.partition("_")[2] for kind in LlamaFileType}
    return names.get(header.metadata.get("general.file_type", -1)) or "unknown"


def _formats(source: str) -> tuple[str, str | None]:
    try:
        traits = Traits(ChatTemplate(source, bos_token="<s>", eos_token="</s>"))
        style = traits.styles[0]
        return traits.tool_format.name, style.name if style.opening else None
    except MakewayError:
        return "none: its template is broken", None
