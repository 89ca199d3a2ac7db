"""Draw an SVG chart of a chat's latency and speed beside batch work."""

from xml.sax.saxutils import escape

from benchmarks.workloads import FIRST_TOKEN_BUSY, PATIENCE, SPEED_KEPT, Figures

_CONTENDERS = [
    ("makeway", "#0f766e"),
    ("llama-server, best settings", "#94a3b8"),
    ("llama-server, defaults", "#94a3b8"),
]
_ROW, _BAR, _WAIT_X, _SPEED_X = 26, 210, 210, 510


def draw(models: dict[str, list[Figures]]) -> str:
    """Return the SVG text. Each model has a list of figures in the order of `_CONTENDERS`."""
    longest = max(figures[FIRST_TOKEN_BUSY] for rows in models.values() for figures in rows)
    parts = [
        _text(16, 28, "A chat beside 16 batch clients", bold=True),
        _text(_WAIT_X, 56, "Wait for the first token (p95)"),
        _text(_SPEED_X, 56, "Speed, against an idle server"),
    ]
    y = 58
    for model, rows in models.items():
        y += _ROW
        parts.append(_text(16, y, model.rpartition("/")[2], bold=True))
        for (name, colour), figures in zip(_CONTENDERS, rows, strict=True):
            y += _ROW
            wait, speed = figures[FIRST_TOKEN_BUSY], figures[SPEED_KEPT]
            parts += [
                _text(16, y, name),
                _bar(_WAIT_X, y, wait / longest, colour, _seconds(wait)),
                _bar(_SPEED_X, y, speed / 100, colour, f"{speed:.0f}%"),
            ]
        y += 8
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{y + 12}" '
        'font-family="sans-serif" font-size="13" fill="#1e293b">\n'
        '<rect width="100%" height="100%" rx="8" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _seconds(wait: float) -> str:
    return f"over {PATIENCE} s" if wait >= 1000 * PATIENCE else f"{wait / 1000:.2f} s"


def _bar(x: int, y: int, share: float, colour: str, label: str) -> str:
    width = max(2, round(share * _BAR))
    bar = f'<rect x="{x}" y="{y - 13}" width="{width}" height="17" fill="{colour}"/>'
    return bar + _text(x + width + 6, y, label)


def _text(x: int, y: int, text: str, bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x}" y="{y}"{weight}>{escape(text)}</text>'
