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
"""Some lexers take time by the square of their input."""
_OPEN_BLOCKS = 2
"""The last may yet turn out to belong to the one before, as a list's next item does."""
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
    """One for each text, because the finder of addresses keeps state."""
    parser = _Parser("gfm-like", {"html": False, "maxNesting": 2 * _DEEPEST})
    parser.linkify.set({"fuzzy_link": False})  # type: ignore[union-attr]
    # A definition would vanish from the answer, and change blocks that are far from it.
    # The rule for new lines would drop the indentation of code that has no fence.
    return parser.disable(["reference", "newline"]).use(keep_literals)


def parsed(text: str) -> Json:
    """More text can't change the first `settled_blocks`, which take `settled_lines` lines."""
    tokens = _parser().parse(text)
    root: Node = []
    try:
        _build(tokens, [root])
    except _TooDeep:  # The parser would drop what lies deeper.
        return {"blocks": [["p", {}, text]], "settled_blocks": 0, "settled_lines": 0}
    starts = [each.map[0] for each in tokens if each.map and not each.level and each.nesting >= 0]
    settled = max(0, len(starts) - _OPEN_BLOCKS)
    return {"blocks": root, "settled_blocks": settled, "settled_lines": settled and starts[settled]}


def with_code_only(text: str) -> list[Node]:
    """Return a question's nodes. Apart from its code, every character stays as it was typed."""
    parser, nodes, taken = MarkdownIt("zero").enable(["fence", "backticks"]), [], 0
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")

    def prose(own: list[str]) -> Iterator[Node]:
        for inline in parser.parseInline("\n".join(own)):
            yield from map(_leaf, inline.children or ())

    for token in parser.parse(text):
        if token.type == "fence" and token.map:
            nodes += [*prose(lines[taken : token.map[0]]), _leaf(token)]
            taken = token.map[1]
    return [*nodes, *prose(lines[taken:])]


def _build(tokens: list[Token], path: list[Node]) -> None:
    for token in tokens:
        if token.nesting > 0:
            path[-1].append(node := [token.tag, _attributes(token)])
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
    if style := token.attrs.get("style"):  # The page's policy allows no style of an element's own.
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
        case "image":  # Loading it would tell its host what the model wrote in the address.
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
    return next((name for name, own in _COLOURS.items() if any(kind in k for k in own)), None)


@lru_cache(256)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return None
