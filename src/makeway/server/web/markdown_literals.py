"""Parser rules that keep formulas, a path's backslashes and a table's cells as they were written.

Models write these without backticks, and CommonMark would take their punctuation for markup.
"""

import re
from itertools import groupby

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, table
from markdown_it.rules_inline import StateInline
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.texmath import texmath_plugin

_KEPT_BACKSLASHES = re.compile(
    r"""
    \\(?=\n)  # This continues a shell's command.
    | (?<=[^\W\d])\\(?=[.\#(]\w|\*\.|_\S{0,200}\\[^_])  # This is within a relative path.
    | \\\\(?=[\w.$?-]{1,60}\\)  # This begins a network path.
    | \\\[[^`]{1,500}?\\\]  # The plug-ins know this formula only as a block.
    """,
    re.VERBOSE,
)
_CELL = re.compile(r"(?:\\\||`[^`]{0,200}`|[^|])*+\|")
_IN_A_PATH = re.compile(r"(?:\b[A-Za-z]:|%\w+%|(?<!\S)[~.]{1,2})\\|\\\.?[A-Za-z]")
_LONGEST_PATH = 260
_FORMULA_ENDS = {"$$": "$$", "\\[": "\\]"}
_MOST_FORMULA_LINES = 50


def keep_literals(parser: MarkdownIt) -> None:
    block_rules = parser.block.ruler.get_active_rules()
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, double_inline=True)
    parser.use(texmath_plugin, delimiters="brackets")
    # The plug-ins' rules for blocks can't interrupt a paragraph, and drop text after a formula.
    parser.block.ruler.enableOnly(block_rules)
    parser.inline.ruler.before("escape", "backslash", _backslash)
    parser.block.ruler.before("fence", "formula", _formula, {"alt": ["paragraph"]})
    parser.block.ruler.at("table", _table, {"alt": ["paragraph"]})


def _backslash(state: StateInline, silent: bool) -> bool:
    text = _backslashes_at(state)
    if text and not silent:
        state.pending += text
    state.pos += len(text)
    return bool(text)


def _backslashes_at(state: StateInline) -> str:
    """Return the text from the parser's position that must stay literal, or an empty string."""
    source, position = state.src, state.pos
    if source[position] != "\\":
        return ""
    if found := _KEPT_BACKSLASHES.match(source, position, state.posMax):
        return found[0]
    if not position or source[position - 1].isspace():
        return ""
    start = max(0, position - _LONGEST_PATH)
    start = max(start, source.rfind("\n", start, position))
    return "\\" if _IN_A_PATH.search(source, start, position + 3) else ""


def _formula(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Keep a formula of several lines whole. A line may look like a list item or an underline."""
    if not (closing := _FORMULA_ENDS.get(_line(state, start))):
        return False
    for last in range(start + 1, min(end, start + _MOST_FORMULA_LINES)):
        if not _line(state, last) or state.sCount[last] < state.blkIndent:
            break
        if _line(state, last) == closing:
            if not silent:
                token = state.push("formula", "", 0)
                token.content = state.getLines(start, last + 1, state.blkIndent, False)
                token.map, state.line = [start, last + 1], last + 1
            return True
    return False


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse a table without losing text.

    The standard rule also splits cells at bars within code, and then drops the surplus cells.
    """
    first = len(state.tokens)
    if not table(state, start, end, silent):
        return False
    texts = [token for token in state.tokens[first:] if token.type == "inline"]
    for (number, _), group in groupby(texts, lambda token: token.map or [start, start]):
        line, row = _line(state, number).removeprefix("|"), list(group)
        line = line if line.endswith("|") and not line.endswith("\\|") else f"{line}|"
        if line.count("|") - line.count("\\|") > len(row):
            cells = _CELL.findall(line)
            cells[len(row) - 1 :] = ["".join(cells[len(row) - 1 :])]
            for token, cell in zip(row, cells + [""] * len(row), strict=False):
                token.content = cell[:-1].strip().replace("\\|", "|")
    return True


def _line(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].strip()
