"""Tell whether the first argument of `run` is a model, as in `ollama run`, or the prompt."""

import os
import re
from contextlib import closing, suppress

from makeway.errors import ModelError, RequestError


def model_and_prompt(
    words: list[str], chosen: str | None, server: str | None
) -> tuple[str | None, str]:
    """Return the model that the first argument names, if it names one, and the prompt."""
    first, *rest = words or [""]
    may_be_a_name = not chosen and (first.split() == [first] or os.path.exists(first))
    if may_be_a_name and is_model_here(first, server):
        return first, " ".join(rest)
    if may_be_a_name and _looks_like_a_model(first):
        raise RequestError(
            f"{first} is no model on this machine. Get it with `makeway pull org/repo`, or see "
            "`makeway models`. To ask about it instead, write a longer prompt."
        )
    if rest:
        cause = "-m names the model" if chosen else f"{first!r} is no model on this machine"
        raise RequestError(f"{cause}, so give the prompt as one argument, in quotes.")
    return None, first


def is_model_here(name: str, server: str | None) -> bool:
    """Return whether the name means a model of the server or of this machine, with no download."""
    from makeway.models import library, store  # These are slow to import.
    from makeway.models.names import ModelName

    if set(library.spellings(name)) & set(model_names(server)):
        return True
    if server:
        return False
    with suppress(ModelError):
        parsed = ModelName.parse(name)
        if path := parsed.path:
            files = path.iterdir() if path.is_dir() else [path]
            return any(file.suffix in (".gguf", ".safetensors") for file in files)
        return bool(store.find(parsed.source, parsed.quant))
    return False


def model_names(server: str | None) -> list[str]:
    """Return the models of the running server and of this machine. No server is started."""
    from makeway.client.shared_server import model_folders, running_client
    from makeway.models import library

    names = [] if server else [entry.name for entry in library.entries(model_folders())]
    if client := running_client(server):
        with closing(client):
            names += [each["id"] for each in client.get("/v1/models")["data"]]
    return list(dict.fromkeys(names))


def _looks_like_a_model(word: str) -> bool:
    """Return true for words like `llama3.2` and `org/name-7B`, but not `hello`, `1/2` or a URL."""
    from makeway.models.near_misses import is_open_model

    is_one_name = re.fullmatch(r"[A-Za-z][\w.-]*(/[\w.-]+){0,2}(:[\w.-]+)?", word)
    return bool(is_one_name and re.search(r"[/:\d]", word) and is_open_model(word))
