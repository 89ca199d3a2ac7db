"""Move a prompt's question so that it follows the row's text.

A small model answers a yes/no question at chance, or worse, unless it has read the row first. Only
the last question is moved. Whatever precedes that question stays at the start of the prompt, where
all rows share it in the prefix cache.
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
    """Return new words for before and after the row's part of a prompt.

    The row's part reaches from the first placeholder to the last, and `lead` and `tail` are the
    words around it. `unasked` is the question to add if neither `lead` nor `tail` has a question.
    Nothing is moved if the question comes last already, or if a placeholder is part of a sentence.
    """
    opening = closing = '"' if is_one_cell else ""
    words_before, words_after = lead, tail
    if is_one_cell and (opened := _OPENING.search(lead)) and (closed := _CLOSING.match(tail)):
        opening, closing = opened[0], closed[0]
        words_before = lead[: opened.start()]
        words_after = tail[closed.end() :]
    asks_after = any(map(str.isalnum, words_after)) and (_asks(tail) or not _asks(lead))
    is_bare = is_one_cell and not words_before.strip() and words_after[:1].isspace()
    is_within_sentence = words_before.rstrip(" ")[-1:].isalnum()
    is_clear = is_one_cell or (_asks(lead) and not _asks(tail))
    if (asks_after and not is_bare) or is_within_sentence or not is_clear:
        return lead, tail if _asks(lead + tail) or not unasked else f"{tail}\n\n{unasked}"
    sentences = _sentences(words_before.lstrip())
    caption = "Text: " if is_one_cell else ""
    if sentences and _CAPTION.fullmatch(sentences[-1]):
        caption = f"{sentences.pop().rstrip()} "
    asking = [index for index, sentence in enumerate(sentences) if _asks(sentence)]
    if asking:
        start = asking[-1]
    elif unasked:
        start = len(sentences)
    else:  # Without any question, the last sentence is taken to be the request.
        start = len(sentences) - 1
    kept, moved = "".join(sentences[:start]).rstrip(), "".join(sentences[start:]).strip()
    if moved.endswith(":"):
        moved = moved[:-1].rstrip()
        moved += "" if _asks(moved + words_after) else "."
    question = words_after if asks_after else (moved or unasked) + re.sub(r"^\s+", " ", words_after)
    before = (f"{kept}\n\n" if kept else "") + caption + opening
    question = question.strip()
    if not any(map(str.isalnum, question)):
        return before, closing + question
    question = re.sub(r"^[A-Z](?=[a-z]+\b)", lambda initial: initial[0].lower(), question)
    return before, f"{closing}\n\nBased on the text, {question}"


def last_question(text: str) -> str:
    return next(
        (sentence.strip() for sentence in reversed(_sentences(text)) if _asks(sentence)), ""
    )


def _asks(text: str) -> bool:
    return any(mark in text for mark in _QUESTION_MARKS)


def _sentences(text: str) -> list[str]:
    """Split a text into sentences that, joined again, are the whole text."""
    starts = [0, *(match.end() for match in _SENTENCE_END.finditer(text))]
    ends = [*starts[1:], len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True) if start < end]
