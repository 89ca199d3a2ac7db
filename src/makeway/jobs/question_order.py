"""Move a prompt's question behind the row.

A small model answers a yes/no question at chance, or worse, unless it has read the row first. Only
the last question is moved. Whatever comes before that question stays in front, where all rows
share it in the cache.
"""

import re

_WIDE_QUESTION_MARK = "\N{FULLWIDTH QUESTION MARK}"
_QUESTION_MARKS = f"?\N{ARABIC QUESTION MARK}{_WIDE_QUESTION_MARK}"
_SENTENCE_END = re.compile(
    rf"[{_QUESTION_MARKS}]\s+|[.!]\s+(?![\sa-z])|[。{_WIDE_QUESTION_MARK}]\s*|\n\s*"
)
_CAPTION = re.compile(r"([\w-]+ )?[\w-]+ ?:\s*")
"""The words that introduce a row, as in `Customer review: `."""
_OPENING = re.compile(r"""(["'`“„«「(\[]{1,3}|<\w{1,40}>)\n?\Z""")
_CLOSING = re.compile(r"""\n?(["'`”“»」)\]]{1,3}|</\w{1,40}>)""")


def question_last(lead: str, tail: str, unasked: str) -> tuple[str, str]:
    """Return new words for before and after the row.

    `unasked` is the question to add if neither `lead` nor `tail` has any.
    """
    opening, closing, words_before, words_after = '"', '"', lead, tail
    if (opened := _OPENING.search(lead)) and (closed := _CLOSING.match(tail)):
        opening, closing = opened[0], closed[0]
        words_before, words_after = lead[: opened.start()], tail[closed.end() :]
    asks_after = any(map(str.isalnum, words_after)) and (_asks(tail) or not _asks(lead))
    if asks_after and (words_before.strip() or not words_after[0].isspace()):
        return lead, tail
    sentences = _sentences(words_before.lstrip())
    caption = sentences.pop() if sentences and _CAPTION.fullmatch(sentences[-1]) else "Text:"
    asking = [at for at, sentence in enumerate(sentences) if _asks(sentence)]
    start = asking[-1] if asking else len(sentences) - (not unasked)
    kept, moved = "".join(sentences[:start]).rstrip(), "".join(sentences[start:]).strip()
    if moved.endswith(":"):
        moved = moved[:-1].rstrip()
        moved += "" if _asks(moved + words_after) else "."
    question = words_after if asks_after else (moved or unasked) + re.sub(r"^\s+", " ", words_after)
    before = f"{kept}\n\n" * bool(kept) + f"{caption.rstrip()} {opening}"
    if not (question := question.strip()):
        return before, closing
    question = re.sub(r"^[A-Z](?=[a-z]+\b)", lambda initial: initial[0].lower(), question)
    return before, f"{closing}\n\nBased on the text, {question}"


def last_question(text: str) -> str:
    return next((each.strip() for each in reversed(_sentences(text)) if _asks(each)), "")


def _asks(text: str) -> bool:
    return any(mark in text for mark in _QUESTION_MARKS)


def _sentences(text: str) -> list[str]:
    """Joined again, the sentences are the whole text."""
    starts = [0, *(match.end() for match in _SENTENCE_END.finditer(text))]
    ends = [*starts[1:], len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True) if start < end]
