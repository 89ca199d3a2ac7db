"""Read llama.cpp's collection of chat templates, and the traits that makeway finds in each."""

import re
from functools import cache

from makeway.prompt.template import ChatTemplate
from makeway.prompt.traits import Traits
from tests.support import sdists

_NO_CHAT = re.compile("-tts$|-ASR$|translategemma")


def source(name):
    return (sdists.templates() / f"{name}.jinja").read_text()


def names():
    found = (path.stem for path in sorted(sdists.templates().glob("*.jinja")))
    return [name for name in found if not _NO_CHAT.search(name)]


def names_with_tools():
    return [name for name in names() if "tool" in source(name).lower()]


@cache
def traits_of(name):
    return Traits(ChatTemplate(source(name), bos_token="", eos_token="<|endoftext|>"))


def families_table():
    """Return the table of tool formats and templates, as docs/model-families.md must show it."""
    families = {}
    for name in names_with_tools():
        traits = traits_of(name)
        templates, styles = families.setdefault(traits.tool_format.name, ([], {}))
        templates.append(name)
        styles[traits.styles[0].name] = None
    rows = ["| tool format | reasoning | templates |", "|---|---|---|"]
    for form, (templates, styles) in sorted(families.items(), key=lambda item: item[0].lower()):
        marks = (f"`{s}`" if s[0] in "<[" else s for s in styles if s != "none")
        rows.append(
            f"| {form} | {', '.join(marks).replace('|', chr(92) + '|')} | {', '.join(templates)} |"
        )
    return "\n".join(rows) + "\n"
