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
    """Return the spoken lines, with a name where the speaker changes.

    A damaged file raises `ValueError`.
    """
    try:
        cues = webvtt.from_buffer(io.StringIO(subtitles.strip()), format=kind.lstrip(".")).captions
    except (MalformedFileError, MalformedCaptionError) as error:
        raise ValueError(f"it is not in the format of a {kind} file: {error}") from None
    expected = len(_CUE_WITH_WORDS.findall(subtitles))
    if len(cues) < expected:
        raise ValueError(f"{expected - len(cues)} of its {expected} cues are malformed")
    lines, speaker = [], None
    for voice, words in _lines_of(cues):
        lines.append(words if voice in (None, speaker) else f"{voice}: {words}")
        speaker = voice or speaker
    return "\n".join(lines)


def _lines_of(cues: list[Any]) -> Iterator[tuple[str | None, str]]:
    """Yield each line's speaker, if named, and its words, without the repeats of rolling captions.

    A rolling caption begins, without a pause, with the line that the cue before it ended with.
    """
    last_words, last_end = "", ""
    for cue in cues:
        voices = (match[1] if match else None for match in map(_VOICE.search, cue.lines))
        texts = (html.unescape(_MARKUP.sub("", each)).strip() for each in cue.lines)
        lines = [(voice, words) for voice, words in zip(voices, texts, strict=True) if words]
        repeats_last_line = bool(lines) and lines[0] == (None, last_words)
        is_rolling = repeats_last_line and cue.start == last_end and len(cue.lines) > 1
        yield from lines[1:] if is_rolling else lines
        last_words = lines[-1][1] if lines else ""
        last_end = cue.end
