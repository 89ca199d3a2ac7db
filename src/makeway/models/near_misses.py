"""Decide whether another model may answer a request that names an unknown model.

Any model may answer to a placeholder or to the name of a hosted model. No other model may answer to
a misspelled name, or to the name of an open model that isn't on this machine.
"""

import re
from difflib import get_close_matches

_PLACEHOLDER = re.compile(r"(any|my|the|local|default|auto|test|dummy|none|model|llm|makeway)*")
_HOSTED = re.compile(
    r"(?<![a-z])(gpt-?[3-9]|chatgpt|o[1-9]\b|codex|davinci|babbage|text-embedding|ada-|claude|"
    r"opus|sonnet|haiku|gemini|grok|sonar|nova-|titan-|voyage|(embed|rerank)-(eng|multi|v\d)|"
    r"deepseek-(chat|reasoner|coder)$|qwen[\d.]*-(\w+-)?(max|plus|turbo|flash)|[a-z]+stral-.*latest)"
)
_SIZE_OR_FILE = re.compile(
    r"(?<![a-z\d])[ae]?(\d+x)?\d+(\.\d+)?[bm](?![a-z\d])|gguf|(?<![a-z])i?q\d_[k01x]"
)
_OPEN_FAMILY = re.compile(
    r"llama(?![-_.]?(cpp|server|index))(?<!ollama)|qwen|qwq|gemma|m[ia]stral|mixtral|codestral|devstral|"
    r"deepseek|granite|smol(lm|vlm)|olmo|gpt-?(oss|2)|starcoder|llava|minicpm|nemotron|minilm|"
    r"(?<![a-z])(phi|glm|lfm|bge|gte|e5|nomic|mxbai|falcon|hermes|vicuna|zephyr)(?![a-z])"
)


def why_not_answered(name: str, known: list[str]) -> str | None:
    """Say why no other model may answer to this unknown name, or return `None` if one may."""
    asked = name[:200].lower()
    short_names = {_short(known_name): known_name for known_name in known}
    short = _short(asked)
    if short in short_names:
        return f"Did you mean {short_names[short]}?"
    is_open = _SIZE_OR_FILE.search(asked)
    if _PLACEHOLDER.fullmatch(short) or (_HOSTED.search(asked) and not is_open):
        return None
    beginnings = [each for each in short_names if len(short) > 4 and each.startswith(short)]
    if close := get_close_matches(short, short_names, 1, cutoff=0.8) or beginnings:
        return f"Did you mean {short_names[close[0]]}?"
    return "The server's user can get it with `makeway pull`." if is_open_model(asked) else None


def is_open_model(name: str) -> bool:
    """Say whether a name has a model's size, a file's type, or the name of a family of models."""
    return bool(_SIZE_OR_FILE.search(name.lower()) or _OPEN_FAMILY.search(name.lower()))


def _short(name: str) -> str:
    """Strip what people write differently: the maker, `:latest`, `.gguf`, case and punctuation."""
    return re.sub(
        r"[\W_]", "", name.lower().rpartition("/")[2].removesuffix(":latest").removesuffix(".gguf")
    )
