"""Set the sentences that may state a field side by side, so that the model can choose among them.

A model that sees only one date in a piece is often sure of that date, though the piece is about
something else. Among the sentences of all rival findings, and those that name the field, the model
finds the right value more often.
"""

import heapq
import re
from bisect import bisect_right
from itertools import accumulate

from makeway.extraction.fields import Field
from makeway.extraction.pieces import size_of
from makeway.extraction.reply import Finding
from makeway.extraction.runs import Runs, Span, as_quoted

_BEFORE, _AFTER = 160, 120
"""The most characters of a sentence on each side of a finding or of a field's name."""
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[。！？])|\f|\n\s*\n")
_MOST_NAMING = 3
_MOST_MENTIONS = 200
_STEM = 6


class Rivals:
    def __init__(self, field: Field, findings: list[Finding], text: str, size: int) -> None:
        """Take the best sentences that have at most `size` bytes together."""
        self._findings = findings
        self._whole = text
        found = [_sentence(each.span, text) for each in findings]
        chosen: dict[Span, str] = {}
        for span in [found[0], *_naming(field, text), *found[1:]]:
            line = as_quoted(text[span.start : span.end]) + "\n"
            if size_of(line) <= size and not any(span.overlaps(other) for other in chosen):
                chosen[span], size = line, size - size_of(line)
        self.sentences = sorted(chosen)
        self._ends = list(accumulate(len(chosen[span]) for span in self.sentences))
        self.text = "".join(chosen[span] for span in self.sentences)

    def ranked_after(self, choice: Finding) -> list[Finding]:
        """Return the findings with the model's choice first, located in the whole text."""
        sentence = self.sentences[bisect_right(self._ends, choice.start)]
        places = Runs(self._whole, sentence).places(as_quoted(self.text[choice.start : choice.end]))
        if not places:
            return self._findings
        same = (place for place in places if any(place.overlaps(f.span) for f in self._findings))
        winner = Finding(*next(same, places[0]), choice.confidence)
        return [
            winner,
            *(finding for finding in self._findings if not finding.span.overlaps(winner.span)),
        ]


def _naming(field: Field, text: str) -> list[Span]:
    """Return the sentences that have the rarest words of the field's name."""
    scores: dict[Span, float] = {}
    for stem in dict.fromkeys(word[:_STEM] for word in re.findall(r"[^\W_]{3,}", field.name)):
        mentions = [Span(*each.span()) for each in re.finditer(rf"(?i)\b{stem}", text)]
        for sentence in {_sentence(each, text) for each in mentions[:_MOST_MENTIONS]}:
            scores[sentence] = scores.get(sentence, 0) + 1 / len(mentions)
    return heapq.nsmallest(_MOST_NAMING, scores, key=lambda each: (-scores[each], each))


def _sentence(around: Span, text: str) -> Span:
    """Return the sentence around a span. A long sentence is cut at spaces, never in a number."""
    start = max(0, around.start - _BEFORE)
    end = min(len(text), around.end + _AFTER)
    earlier = [each.end() for each in _SENTENCE_END.finditer(text, start, around.start)]
    later = _SENTENCE_END.search(text, around.end, end)
    if earlier or start:
        start = earlier[-1] if earlier else max(start, text.find(" ", start, around.start))
    if later or end < len(text):
        end = later.start() if later else max(around.end, text.rfind(" ", around.end, end))
    return Span(start, end)
