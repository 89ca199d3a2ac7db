"""The ways in which models call tools, one module each."""

from makeway.structure.tools.base import ToolFormat
from makeway.structure.tools.generic import Generic
from makeway.structure.tools.hermes import Hermes
from makeway.structure.tools.llama3 import Llama3
from makeway.structure.tools.mistral import MistralList, MistralTagged
from makeway.structure.tools.qwen_xml import QwenXml

_FORMATS = (QwenXml(), Hermes(), MistralTagged(), MistralList(), Llama3())


def format_of(template: str) -> ToolFormat:
    return next((f for f in _FORMATS if all(sign in template for sign in f.signs)), Generic())
