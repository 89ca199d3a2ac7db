"""Turn subtitles into the words that were spoken, without cue numbers, times and markup."""

import html
import io
import re

import webvtt
from webvtt.errors import MalformedCaptionError, MalformedFileError

_STYLE = re.compile(r"\{\\[^{}]*\}")


def spoken_text(subtitles: str, kind: str) -> str:
    """A line that a rolling caption shows again counts once. A damaged file raises `ValueError`."""
    try:
        cues = webvtt.from_buffer(io.StringIO(subtitles.strip()), format=kind.lstrip(".")).captions
    except (MalformedFileError, MalformedCaptionError) as error:
        raise ValueError(f"it is not in the format of a {kind} file: {error}") from None
    if len(cues) < (timings := len(re.findall(r"(?m)^[ \d:.,]+-->.*\n *\S", subtitles))):
        raise ValueError(f"{timings - len(cues)} of its {timings} cues are malformed")
    lines, speaker, shown = [], None, list[str]()
    for cue in cues:
        own = [html.unescape(_STYLE.sub("", each)).strip() for each in cue.text.splitlines()]
        own = list(filter(None, own))
        new = own[1:] if own[:1] == shown[-1:] and cue.voice in (None, speaker) else own
        if new and cue.voice not in (None, speaker):
            new = [f"{(speaker := cue.voice)}: {new[0]}", *new[1:]]
        lines += new
        shown = own
    return "\n".join(lines)
