"""Extract the text that a web page shows. Only the child process may import this module."""

from collections.abc import Iterator
from pathlib import Path

from bs4.dammit import UnicodeDammit
from inscriptis import get_text
from inscriptis.css_profiles import CSS_PROFILES
from inscriptis.model.config import ParserConfig

_LAYOUT = ParserConfig(css=CSS_PROFILES["strict"], table_cell_separator="\t")


def texts(path: Path) -> Iterator[str]:
    """A web page names its own encoding."""
    yield text_of_markup(UnicodeDammit(path.read_bytes(), is_html=True).unicode_markup or "")


def text_of_markup(markup: str) -> str:
    """The spaces that would align a table's columns are left out."""
    lines = get_text(markup, _LAYOUT).splitlines()
    return "\n".join("\t".join(cell.strip() for cell in line.split("\t")) for line in lines)
