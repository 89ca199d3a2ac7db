import random
import re

import pytest

from makeway.server.web.markdown import parsed


def spelt(node):
    if isinstance(node, str):
        return node
    tag, attributes, *children = node
    opening = " ".join([tag, *(str(value) for value in attributes.values() if value)])
    return f"<{opening}>{''.join(map(spelt, children))}</>"


def shown(text):
    return "".join(map(spelt, parsed(text)["blocks"]))


@pytest.mark.parametrize(
    "text",
    [
        "a**3 + b**3",
        "2*3*4 and (a+b)*(c+d)*e",
        "x**-1 * y**-2, 2*π*r",
        "f(*args, **kwargs), *.txt",
        r"C:\Users\me\.ssh",
        r"C:\Program Files\_old\#1\ and \\server\share\$data",
        r"%APPDATA%\.cache, .\venv\_x or src\.env",
        r"$a_1 * b_1 * c$ and \(x^*_i \{y\}^*\) and \[a \\ b\]",
        "$$\na\n=\n- b * c *\n$$",
        "__init__.py and snake_case_name",
        "def f():\n    return 1",
        "curl \\\n  -v",
        "<b>x</b> <script>alert(1)</script> [a](JavaScript:alert(1)) [b](/etc)",
        "![c](data:image/png,)",
        "[Note]: important",
        "app.py or example.com",
        "def f(*args, **kwargs): return x**2 + a*b",
        "src/**/*.py and tests/**/*.py, or **/*.md and **/*.txt",
        "数量*单价*税率 and |a|*|b|*|c|",
        r"My Docs\_old\(1)",
        r"dir\*.txt",
        "__FILE__",
    ],
)
def test_what_is_no_markup_stays_as_it_was_written(text):
    assert shown(text) == f"<p>{text}</>"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**bold**ness, *a* ~~b~~", "<p><strong>bold</>ness, <em>a</> <s>b</></>"),
        ("**x = 2*3*4** 这是**重点**吗", "<p><strong>x = 2*3*4</> 这是<strong>重点</>吗</>"),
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
        ("**Cubes: a**3 + b**3** *so 2*3*", "<p><strong>Cubes: a**3 + b**3</> <em>so 2*3</></>"),
        ("|a|\n|-:|", "<table><thead><tr><th align-right>a</></></></>"),
    ],
)
def test_markup(text, expected):
    assert shown(text) == expected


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
