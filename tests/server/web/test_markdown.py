import random
import re

import pytest
from markdown_it import MarkdownIt

from makeway.server.web.markdown import parsed, with_code_only


def serialized(node):
    if isinstance(node, str):
        return node
    tag, attributes, *children = node
    opening = " ".join([tag, *(str(value) for value in attributes.values() if value)])
    return f"<{opening}>{''.join(map(serialized, children))}</>"


def shown(text):
    return "".join(map(serialized, parsed(text)["blocks"]))


@pytest.mark.parametrize(
    "text",
    [
        "$a**3 + b**3$ and $$2*3*4$$ and 2 * 3 * 4",
        "$$ a*b*c $$ follows",
        r"\[ a \] is followed by text",
        r"C:\Users\me\.ssh",
        r"C:\Program Files\_old\#1\ and \\server\share\$data",
        r"%APPDATA%\.cache, .\venv\_x or src\.env",
        r"$a_1 * b_1 * c$ and \(x^*_i \{y\}^*\) and \[a \\ b\]",
        "$$\na\n=\n- b * c *\n$$",
        "snake_case_name",
        "def f():\n    return 1",
        "curl \\\n  -v",
        "<b>x</b> <script>alert(1)</script> [a](JavaScript:alert(1)) [b](/etc)",
        "![c](data:image/png,)",
        "[Note]: important",
        "app.py or example.com",
        r"My Docs\_old\(1)",
        r"dir\*.txt",
    ],
)
def test_what_is_no_markup_stays_as_it_was_written(text):
    assert shown(text) == f"<p>{text}</>"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**bold**ness, *a* ~~b~~", "<p><strong>bold</>ness, <em>a</> <s>b</></>"),
        ("这是**重点**吗", "<p>这是<strong>重点</>吗</>"),
        ("Yes, **Paris, France** is (*it*)", "<p>Yes, <strong>Paris, France</> is (<em>it</>)</>"),
        ("**$5** or **$10**, 1\\. \\*a\\*", "<p><strong>$5</> or <strong>$10</>, 1. *a*</>"),
        ("**C:\\Users\\**", "<p><strong>C:\\Users\\</></>"),
        ("Code:\n\n    if a:\n        b", "<p>Code:</><pre>if a:\n    b</>"),
        ("- a\n\t- b\n- c", "<ul><li><p>a</><ul><li><p>b</></></></><li><p>c</></></>"),
        ("See http://a.org/b_(c).", "<p>See <a http://a.org/b_(c)>http://a.org/b_(c)</>.</>"),
        (
            "[x](http://a.org/(b)) ![y](http://a.org)",
            "<p><a http://a.org/(b)>x</> <a http://a.org>y</></>",
        ),
        ("```py\n\nif 'a':\n```", "<pre py>\n<span keyword>if</> <span string>'a'</>:</>"),
        ("```nonsense\nif", "<pre nonsense>if</>"),
        ("**Cubes: $a**3$** __so__", "<p><strong>Cubes: $a**3$</> <strong>so</></>"),
        ("|a|\n|-:|", "<table><thead><tr><th align-right>a</></></></>"),
    ],
)
def test_markup(text, expected):
    assert shown(text) == expected


@pytest.mark.parametrize("seed", range(5))
def test_emphasis_is_commonmarks(seed):
    draw = random.Random(seed)
    for _ in range(200):
        text = (
            "x "
            + "".join(draw.choices(["*", "**", "_", "__", "a", "2", ", ", "(", ")"], k=12))
            + "."
        )
        assert shown(text) == re.sub(r"</\w+>", "</>", MarkdownIt().render(text).strip())


def test_a_question_keeps_all_but_the_marks_of_its_code():
    text = "  # Why **not** `a*b`?\n\n\n- C:\\_x &amp;\n```py\nx\n```\n  1. [a](http://b.org)"
    assert "".join(map(serialized, with_code_only(text))) == (
        "  # Why **not** <code>a*b</>?\n\n\n- C:\\_x &amp;<pre py>x</>  1. [a](http://b.org)"
    )


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        ("| `a | b` | or |", "<td><code>a | b</></><td>or</>"),
        ("abs | |x| is the size", "<td>abs</><td>|x| is the size</>"),
        ("| `a|b|c` |", "<td><code>a|b|c</></><td></>"),
    ],
)
def test_a_table_drops_no_text(row, cells):
    assert f"<tr>{cells}</>" in shown(f"> |a|b|\n> |-|-|\n> {row}")


@pytest.mark.parametrize("tangle", ["> " * 3000, "- " * 3000, "*a " * 3000 + "b* " * 3000], ids=len)
def test_what_is_nested_too_deeply_is_plain(tangle):
    assert shown(f"{tangle}end") == f"<p>{tangle}end</>"


@pytest.mark.parametrize("seed", range(20))
def test_settled_blocks_never_change(seed):
    lines = [
        "",
        "",
        "",
        "text",
        "# h",
        "1. a",
        "2. b",
        "   c",
        "- d",
        "```",
        "> q",
        "|a|",
        "|-|",
        "    e",
    ]
    draw = random.Random(seed)
    text = "One\n\nTwo\n\n" + "\n".join(draw.choice(lines) for _ in range(40))
    blocks, start = [], 0
    for end in [*range(0, len(text), 3), len(text)]:
        part = parsed(text[start:end])
        whole = blocks + part["blocks"]
        blocks += part["blocks"][: part["settled_blocks"]]
        start += len("".join(re.findall(r".*\n", text[start:end])[: part["settled_lines"]]))
    assert start
    assert whole == parsed(text)["blocks"]
