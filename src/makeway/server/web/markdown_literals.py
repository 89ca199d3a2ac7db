"""Rules that keep formulas, paths and Python's names as they were written.

Models write these without backticks, and CommonMark alone would take their marks for its own.
"""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

_LITERAL = re.compile(
    r"""
    \$\$[^$`]{1,2000}\$\$
    | \$(?=\S)[^$`\n]{1,500}(?<=\S)\$(?!\w)  # Not two prices.
    | \\\([^`]{1,500}?\\\)
    | \\\[[^`]{1,500}?\\\]
    | \\(?=\n)  # As in a shell's command.
    | __[a-z0-9_]{1,60}?__
    | \\\\(?=[\w.$?-]{1,60}\\)  # A network path.
    """,
    re.VERBOSE,
)
_STARS = re.compile(r"(?<=[A-Za-z0-9α-ωΑ-Ω)\]²³])\*{1,2}(?=[-.]?[A-Za-z0-9α-ωΑ-Ω(\[√])")
_IN_A_PATH = re.compile(r"(?:\b[A-Za-z]:|%\w+%|(?<!\S)[~.]{1,2})\\|\\\.?[A-Za-z]")
_LONGEST_PATH = 260
_FORMULA_ENDS = {"$$": "$$", "\\[": "\\]"}
_MOST_FORMULA_LINES = 50


def keep_literals(parser: MarkdownIt) -> None:
    parser.inline.ruler.before("escape", "literal", _literal)
    parser.block.ruler.before("fence", "formula", _formula, {"alt": ["paragraph"]})


def _literal(state: StateInline, silent: bool) -> bool:
    text = _literal_at(state)
    if text and not silent:
        state.pending += text
    state.pos += len(text)
    return bool(text)


def _literal_at(state: StateInline) -> str:
    source, at = state.src, state.pos
    if source[at] not in "$\\_*":
        return ""
    if found := _LITERAL.match(source, at, state.posMax):
        return found[0]
    if stars := _STARS.match(source, at, state.posMax):
        last = state.delimiters[-1] if state.delimiters else None
        # Between two operands stars open nothing, but they may close: **bold**ness.
        closes = last and last.open and not last.close and last.length == len(stars[0])
        return "" if closes else stars[0]
    if source[at] == "\\" and at and not source[at - 1].isspace():
        start = max(0, at - _LONGEST_PATH)
        start = max(start, source.rfind("\n", start, at))
        return "\\" * bool(_IN_A_PATH.search(source, start, at + 3))
    return ""


def _formula(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Over several lines, of which one might look like a list's item or a heading's underline."""

    def line(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].strip()

    if not (closing := _FORMULA_ENDS.get(line(start))):
        return False
    for last in range(start + 1, min(end, start + _MOST_FORMULA_LINES)):
        if not line(last) or state.sCount[last] < state.blkIndent:
            break
        if line(last) == closing:
            if not silent:
                token = state.push("formula", "", 0)
                token.content = state.getLines(start, last + 1, state.blkIndent, False)
                token.map, state.line = [start, last + 1], last + 1
            return True
    return False
