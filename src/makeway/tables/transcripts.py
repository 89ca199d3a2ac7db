"""Turn subtitles into the words that were spoken, without cue numbers, times and markup."""

import html
import io
import re
from collections.abc import Iterator
from typing import Any

import webvtt
from webvtt.errors import MalformedCaptionError, MalformedFileError

_MARKUP = re.compile(r"\{\\[^{}]*\}|</?[A-Za-z][^<>]*>|<\d[\d:.]+>")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]+)>")
_CUE_WITH_WORDS = re.compile(r"(?m)^[ \d:.,]+-->.*\n *\S")


def spoken_text(subtitles: str, kind: str) -> str:
    """A speaker is named where the speaker changes. A damaged file raises `ValueError`."""
    try:
        cues = webvtt.from_buffer(io.StringIO(subtitles.strip()), format=kind.lstrip(".")).captions
    except (MalformedFileError, MalformedCaptionError) as error:
        raise ValueError(f"it is not in the format of a {kind} file: {error}") from None
    if len(cues) < (wanted := len(_CUE_WITH_WORDS.findall(subtitles))):
        raise ValueError(f"{wanted - len(cues)} of its {wanted} cues are malformed")
    lines, speaker = [], None
    for voice, words in _lines_of(cues):
        lines.append(words if voice in (None, speaker) else f"{voice}: {words}")
        speaker = voice or speaker
    return "\n".join(lines)


def _lines_of(cues: list[Any]) -> Iterator[tuple[str | None, str]]:
    """A rolling caption begins, without a pause, with the line that the cue before ended with."""
    last_words, last_end = "", ""
    for cue in cues:
        voices = (match and match[1] for match in map(_VOICE.search, cue.lines))
        texts = (html.unescape(_MARKUP.sub("", each)).strip() for each in cue.lines)
        own = [(voice, words) for voice, words in zip(voices, texts, strict=True) if words]
        is_rolling = (
            own[:1] == [(None, last_words)] and cue.start == last_end and len(cue.lines) > 1
        )
        yield from own[1:] if is_rolling else own
        last_words, last_end = own[-1][1] if own else "", cue.end
