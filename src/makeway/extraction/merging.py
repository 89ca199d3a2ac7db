"""Join the findings of a text's pieces, one piece after another, in bounded memory."""

from typing import Any, NamedTuple

from makeway.extraction.conversion import reading_of
from makeway.extraction.fields import Field
from makeway.extraction.reply import Finding, stated
from makeway.extraction.runs import Span, as_quoted
from makeway.protocol import Json

_MOST_KEPT = 16
"""The most findings that are kept for a field. Findings that agree count once."""


class _Meaning(NamedTuple):
    text: str
    """A key that is equal for findings that agree."""
    is_value: bool


def _rank(rival: tuple[Finding, _Meaning]) -> tuple[bool, float]:
    return rival[1].is_value, rival[0].confidence


class Merger:
    def __init__(self, fields: list[Field], text: str) -> None:
        self._root = Field("", "object", parts=fields)
        self._text = text
        self._piece = Span(0, 0)
        self._cuts = set[int]()
        self.findings: Json = {}

    def add(self, piece: Span, findings: Json) -> None:
        """Merge a piece's findings. Pieces must come in the order of the text."""
        piece_text = self._text[piece.start : piece.end]
        words = piece_text.strip()
        first = piece.start + piece_text.index(words[:1])
        self._piece = piece
        if piece.start:
            self._cuts.add(first)
        if piece.end < len(self._text):
            self._cuts.add(first + len(words))
        self.findings = (
            self._merged(self._root, self.findings, findings) if self.findings else findings
        )

    def without_repeats(self, name: str, ranked: list[Finding]) -> list[Finding]:
        """Return the findings without any that agrees with an earlier finding."""
        (field,) = (each for each in self._root.parts if each.name == name)
        first_of_each = {self._meaning(field, each).text: each for each in reversed(ranked)}
        return [each for each in ranked if each in first_of_each.values()]

    def _merged(self, field: Field, old: Any, new: Any) -> Any:
        if field.kind == "object":
            return {p.name: self._merged(p, old[p.name], new[p.name]) for p in field.parts}
        if field.kind == "list":
            return self._merged_items(field.parts[0], old, new)
        both = [Finding(*each) for each in (*old, *new)]
        if not (quoting := [each for each in both if each.end]):
            return [min(both, key=lambda each: each.confidence)]
        whole = (each for each in quoting if not self._is_cut_from(each, quoting))
        meanings = {finding: self._meaning(field, finding) for finding in whole}
        kept: dict[str, Finding] = {}
        for finding, meaning in sorted(meanings.items(), key=_rank, reverse=True):
            overlaps = field.kind != "label" and any(
                finding.span.overlaps(k.span) for k in kept.values()
            )
            if not overlaps:
                kept.setdefault(meaning.text, finding)
        return list(kept.values())[:_MOST_KEPT]

    def _is_cut_from(self, finding: Finding, others: list[Finding]) -> bool:
        """Whether a piece's edge ended a quote that another piece has in full."""
        return any(
            (other.start < finding.start and finding.start in self._cuts)
            or (other.end > finding.end and finding.end in self._cuts)
            for other in others
            if other.start <= finding.start and finding.end <= other.end
        )

    def _meaning(self, field: Field, finding: Finding) -> _Meaning:
        """Return what a finding means.

        A label of false counts as no value, because a piece says false of all that it doesn't
        mention.
        """
        if field.kind == "label":
            return _Meaning(repr(finding.label), finding.label is not False)
        reading = reading_of(field, self._text, finding.span)
        if reading and field.is_converted:
            return _Meaning(repr(reading.values), True)
        return _Meaning(
            as_quoted(self._text[finding.start : finding.end]).casefold(), bool(reading)
        )

    def _merged_items(self, field: Field, old: list[Any], new: list[Any]) -> list[Any]:
        """Append the new items of a list. An item in the overlap of two pieces counts once."""
        in_overlap = len(old)
        while in_overlap and _last_end(field, old[in_overlap - 1]) > self._piece.start:
            in_overlap -= 1
        unmatched = list(range(max(0, in_overlap - len(new)), len(old)))
        for item in new:
            twin = next(
                (index for index in unmatched if _are_one_item(field, old[index], item)), None
            )
            if twin is None:
                old.append(item)
            else:
                unmatched.remove(twin)
                old[twin] = self._merged(field, old[twin], item)
        return old


def _last_end(field: Field, item: Any) -> int:
    return max(finding.end for _, _, finding in stated(field, item))


def _are_one_item(field: Field, first: Any, second: Any) -> bool:
    """Whether most of the values that both items have stand in the same place in the text."""
    ours, theirs = ({p: f for p, _, f in stated(field, item)} for item in (first, second))
    votes = [
        1 if ours[path].span.overlaps(theirs[path].span) else -1
        for path in ours.keys() & theirs.keys()
    ]
    return sum(votes) > 0 if field.kind != "label" else bool(ours[""].label == theirs[""].label)
