"""Parse an answer's Markdown into a tree, from which the page builds its nodes.

A node is a string, or a list of a tag, its attributes and its children. No HTML is ever made.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments import token as kinds
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from makeway.protocol import Json
from makeway.server.web.markdown_literals import keep_literals

Node = Any
_DEEPEST = 40
_MOST_COLOURED, _LONGEST_COLOURED_LINE = 40_000, 1000
"""Longer code stays uncoloured, because some lexers take quadratic time."""
_OPEN_BLOCKS = 2
"""The number of blocks at the end that more text may still change.

The last block may turn out to belong to the block before it, as a list's next item does.
"""
_FORMULA_ENDS = {"\\(": "\\)"}
_COLOURS = {
    "comment": (kinds.Comment,),
    "keyword": (kinds.Keyword, kinds.Operator.Word, kinds.Name.Tag, kinds.Generic.Deleted),
    "string": (kinds.String, kinds.Generic.Inserted),
    "number": (kinds.Number, kinds.Name.Constant),
    "name": (kinds.Name.Function, kinds.Name.Class, kinds.Name.Builtin, kinds.Name.Decorator),
}


class _TooDeep(Exception):
    pass


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:"))

    def normalizeLinkText(self, link: str) -> str:
        return link


def _parser() -> MarkdownIt:
    """Return a new parser. Each text needs a new one, because the link finder keeps state."""
    parser = _Parser("gfm-like", {"html": False, "maxNesting": 2 * _DEEPEST})
    parser.linkify.set({"fuzzy_link": False})  # type: ignore[union-attr]
    # A link definition would vanish from the answer, and change blocks that are far from it.
    # The rule for new lines would drop the indentation of code that has no fence.
    return parser.disable(["reference", "newline"]).use(keep_literals)


def parsed(text: str) -> Json:
    """Return the blocks of an answer that may still be growing.

    More text can't change the first `settled_blocks` blocks, which take `settled_lines` lines.
    """
    tokens = _parser().parse(text)
    root: Node = []
    try:
        _build(tokens, [root])
    except _TooDeep:  # The parser would drop what lies deeper.
        return {"blocks": [["p", {}, text]], "settled_blocks": 0, "settled_lines": 0}
    starts = [
        token.map[0] for token in tokens if token.map and not token.level and token.nesting >= 0
    ]
    settled = max(0, len(starts) - _OPEN_BLOCKS)
    settled_lines = starts[settled] if settled else 0
    return {"blocks": root, "settled_blocks": settled, "settled_lines": settled_lines}


def with_code_only(text: str) -> list[Node]:
    """Return a question's nodes. Apart from its code, every character stays as it was typed."""
    parser = MarkdownIt("zero").enable(["fence", "backticks"])
    nodes, taken = [], 0
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")

    def prose(prose_lines: list[str]) -> Iterator[Node]:
        for inline in parser.parseInline("\n".join(prose_lines)):
            yield from map(_leaf, inline.children or ())

    for token in parser.parse(text):
        if token.type == "fence" and token.map:
            nodes += [*prose(lines[taken : token.map[0]]), _leaf(token)]
            taken = token.map[1]
    return [*nodes, *prose(lines[taken:])]


def _build(tokens: list[Token], path: list[Node]) -> None:
    for token in tokens:
        if token.nesting > 0:
            node = [token.tag, _attributes(token)]
            path[-1].append(node)
            path.append(node)
            if len(path) > _DEEPEST:
                raise _TooDeep
        elif token.nesting < 0:
            path.pop()
        elif token.type == "inline":
            _build(token.children or [], path)
        else:
            path[-1].append(_leaf(token))


def _attributes(token: Token) -> Json:
    attributes: Json = {k: v for k, v in token.attrs.items() if k in ("href", "start")}
    # The page's content security policy allows no inline style.
    if style := token.attrs.get("style"):
        attributes["class"] = str(style).replace("text-align:", "align-")
    return attributes


def _leaf(token: Token) -> Node:
    match token.type:
        case "fence" | "code_block":
            language = next(iter(token.info.split()), "")
            code = token.content.removesuffix("\n")
            return ["pre", {"language": language}, *_coloured(code, language)]
        case "code_inline":
            return ["code", {}, token.content]
        case "formula":
            return ["p", {}, token.content]
        case "math_inline" | "math_inline_double":
            return token.markup + token.content + _FORMULA_ENDS.get(token.markup, token.markup)
        case "hr":
            return ["hr", {}]
        # An image becomes a link. Loading it would tell its host what the model put in the address.
        case "image":
            address = str(token.attrs["src"])
            return ["a", {"href": address}, token.content or address]
    return token.content


def _coloured(code: str, language: str) -> Iterator[Node]:
    lexer = _lexer(language.lower()[:40])
    longest = max(map(len, code.split("\n")))
    if not lexer or len(code) > _MOST_COLOURED or longest > _LONGEST_COLOURED_LINE:
        yield code
        return
    pieces = list(lexer.get_tokens(f"{code}\n"))
    if "".join(text for _, text in pieces) != f"{code}\n":  # Colour must not cost a character.
        yield code
        return
    left = len(code)
    for colour, run in groupby(pieces, lambda piece: _colour(piece[0])):
        if text := "".join(text for _, text in run)[:left]:
            left -= len(text)
            yield ["span", {"class": colour}, text] if colour else text


@lru_cache(1024)
def _colour(kind: Any) -> str | None:
    return next((name for name, group in _COLOURS.items() if any(kind in k for k in group)), None)


@lru_cache(256)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return None
