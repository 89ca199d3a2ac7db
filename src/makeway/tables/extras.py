"""Say which extra to install when a heavy reader or writer is missing."""

from importlib.util import find_spec

from makeway.errors import RequestError

_NEEDS = {
    ".parquet": ("pyarrow", "parquet"),
    ".pdf": ("pypdfium2", "documents"),
    ".docx": ("docx", "documents"),
    **dict.fromkeys([".html", ".htm", ".xhtml", ".eml"], ("w3lib", "documents")),
    **dict.fromkeys([".vtt", ".srt"], ("webvtt", "documents")),
}


def require_extra(kind: str, needed_by: str = "") -> None:
    if kind in _NEEDS and not find_spec(_NEEDS[kind][0]):
        extra = _NEEDS[kind][1]
        raise RequestError(
            f"{needed_by or f'{kind} files'} need the extra makeway[{extra}]. "
            f"In makeway's folder: .venv/bin/pip install -e '.[{extra}]'"
        )
