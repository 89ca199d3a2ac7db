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


def question_last(lead: str, tail: str, unasked: str, *, is_one_cell: bool) -> tuple[str, str]:
    """Return new words for before and after the row, which is all from the first placeholder to
    the last.

    `unasked` is the question to add if neither `lead` nor `tail` has any. A prompt stays as it is
    if its question comes last already, or if a placeholder is a part of a sentence.
    """
    opening = closing = '"' * is_one_cell
    words_before, words_after = lead, tail
    if is_one_cell and (opened := _OPENING.search(lead)) and (closed := _CLOSING.match(tail)):
        opening, closing = opened[0], closed[0]
        words_before, words_after = lead[: opened.start()], tail[closed.end() :]
    asks_after = any(map(str.isalnum, words_after)) and (_asks(tail) or not _asks(lead))
    is_bare = is_one_cell and not words_before.strip() and words_after[:1].isspace()
    is_within_sentence = words_before.rstrip(" ")[-1:].isalnum()
    is_clear = is_one_cell or (_asks(lead) and not _asks(tail))
    if (asks_after and not is_bare) or is_within_sentence or not is_clear:
        return lead, tail if _asks(lead + tail) or not unasked else f"{tail}\n\n{unasked}"
    sentences, caption = _sentences(words_before.lstrip()), "Text: " * is_one_cell
    if sentences and _CAPTION.fullmatch(sentences[-1]):
        caption = f"{sentences.pop().rstrip()} "
    asking = [at for at, sentence in enumerate(sentences) if _asks(sentence)]
    start = asking[-1] if asking else len(sentences) - (not unasked)
    kept, moved = "".join(sentences[:start]).rstrip(), "".join(sentences[start:]).strip()
    if moved.endswith(":"):
        moved = moved[:-1].rstrip()
        moved += "" if _asks(moved + words_after) else "."
    question = words_after if asks_after else (moved or unasked) + re.sub(r"^\s+", " ", words_after)
    before = f"{kept}\n\n" * bool(kept) + caption + opening
    if not any(map(str.isalnum, question := question.strip())):
        return before, closing + question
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
