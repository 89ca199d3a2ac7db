"""Show a number as a spreadsheet does with a number format, such as `0.0%` or `#,##0.00 "kg"`.

Fractions, exponents and conditions are not applied. Such a number is shown in full instead.
"""

import re
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

_PART = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|general|.', re.IGNORECASE | re.DOTALL)
_DIGITS = ("0", "#", "?")
_EXACT = Context(prec=800, rounding=ROUND_HALF_UP)


def shown(number: float, pattern: str) -> str:
    """Return the text that a spreadsheet shows for the number in this format."""
    sections = _sections(pattern)
    index = 2 if number == 0 else int(number < 0)
    has_section = index < len(sections) and "@" not in sections[index]
    parts = sections[index if has_section else 0]
    is_unsupported = {"/", "E", "e", "@"} & set(parts) or re.search(r"\[[<>=]", pattern)
    if is_unsupported or not parts:
        return str(number)
    value = Decimal(str(abs(number))).scaleb(2 * parts.count("%"))
    sign = "-" if number < 0 and not has_section else ""
    return sign + _filled(parts, value).strip()


@lru_cache(1024)
def _sections(pattern: str) -> list[list[str]]:
    """Split a format into its sections (for positive numbers, negative ones and zero) and parts."""
    sections: list[list[str]] = [[]]
    for part in _PART.findall(pattern):
        if part == ";":
            sections.append([])
        else:
            sections[-1].append(part)
    return sections


def _filled(parts: list[str], value: Decimal) -> str:
    """Return a section's text, with the value's digits in the section's digit placeholders."""
    places = [at for at, part in enumerate(parts) if part in _DIGITS]
    texts = [f"{value:f}" if part.lower() == "general" else _literal(part) for part in parts]
    if not places:
        return "".join(texts)
    point = parts.index(".") if "." in parts else len(parts)
    before = [at for at in places if at < point]
    after = [at for at in places if at > point]
    commas = [at for at, part in enumerate(parts) if part == "," and at > places[0]]
    # Each comma after the last digit divides the number by 1,000.
    thousands = sum(at > places[-1] for at in commas)
    rounded = value.scaleb(-3 * thousands).quantize(Decimal(1).scaleb(-len(after)), context=_EXACT)
    whole, _, fraction = f"{rounded:f}".partition(".")
    whole = whole.lstrip("0").zfill(sum(parts[at] == "0" for at in before))
    fraction = fraction.rstrip("0").ljust(sum(parts[at] == "0" for at in after), "0")
    for at in (*places, *commas):
        texts[at] = ""
    for at, digit in zip(after, fraction, strict=False):
        texts[at] = digit
    if len(commas) > thousands:
        whole = re.sub(r"\B(?=(\d{3})+$)", ",", whole)
    else:  # Other text may stand between the digits, as in a telephone number.
        for at in reversed(before[1:]):
            whole, texts[at] = whole[:-1], whole[-1:]
    if point < len(parts) and not fraction:
        texts[point] = ""
    first = before[0] if before else point
    texts[first] = whole + texts[first]
    return "".join(texts) or "0"


def _literal(part: str) -> str:
    if part.startswith("[$"):  # A currency's sign, and then its locale.
        return part[2:-1].partition("-")[0]
    if len(part) == 1:
        return part
    return {'"': part[1:-1], "\\": part[1]}.get(part[0], "")
