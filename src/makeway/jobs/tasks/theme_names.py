"""Have a chat model give each theme a description, and a name that no other theme has."""

import re
from collections import Counter
from itertools import chain, count
from math import log
from typing import NamedTuple

from makeway.jobs.tasks.preparation import Preparation
from makeway.protocol.answer import Answer
from makeway.protocol.constraint import Constraint
from makeway.protocol.conversation import Conversation, Message
from makeway.protocol.request import Request, Sampling
from makeway.tables.cells import plain_name

_SHOWN = 8
_LONGEST_SHOWN = 240
_KEYWORDS = 6
_ANSWER_TOKENS = 100
_WORD = re.compile(r"[^\W\d_]{3,20}")
_SYSTEM = (
    "You are given texts that share a topic. Name that topic in two to five words, and describe "
    "it in one short sentence. Be specific, and use the language of the texts."
)
_SOLVED_TEXTS = ["The soup was cold when it came.", "Lukewarm fries again.", "My tea wasn't hot."]
_SOLVED = "Name: Food served cold\nDescription: Dishes or drinks that arrived cold or lukewarm."
_FORM = (
    r'Name: [^\s\p{P}\p{S}][^\s:"]{0,29}( [^\s:"]{1,30}){0,5}\nDescription: [^\s\p{P}\p{S}][^\n]*'
)


class Theme(NamedTuple):
    examples: list[str]
    """Texts of the theme, the most typical first."""
    keywords: list[str]


def keywords_of(texts: list[str], members: list[int], themes: int) -> list[list[str]]:
    """For each theme, return the words that are common in its texts and rare in the others."""
    within = [Counter[str]() for _ in range(themes)]
    for text, theme in zip(texts, members, strict=True):
        within[theme].update(dict.fromkeys(_WORD.findall(text[: 4 * _LONGEST_SHOWN].casefold()), 1))
    overall, sizes = Counter[str](), Counter(members)
    for words in within:
        overall.update(words)

    def best(words: Counter[str], size: int) -> list[str]:
        scores = {w: n * log(n / size / (overall[w] / len(texts))) for w, n in words.items()}
        return sorted(scores, key=scores.__getitem__, reverse=True)[:_KEYWORDS]

    return [best(words, sizes[theme]) for theme, words in enumerate(within)]


def named(themes: list[Theme], work: Preparation) -> list[tuple[str, str]]:
    """Return a name and a description for each theme. A name that is taken gains a keyword."""
    ctx = work.run.backend.info.ctx
    answers = work.replies_to([_request(theme, ctx) for theme in themes])
    names, taken = [], set[str]()
    for theme, answer in zip(themes, answers, strict=True):
        name, description = _read(answer, theme)
        others = [word for word in theme.keywords if word not in name.casefold()]
        variants = [name, *(f"{name} ({word})" for word in others)]
        numbered = (f"{name} ({number})" for number in count(2))
        name = next(each for each in chain(variants, numbered) if plain_name(each) not in taken)
        taken.add(plain_name(name))
        names.append((name, description))
    return names


def _request(theme: Theme, ctx: int) -> Request:
    longest = min(_LONGEST_SHOWN, ctx // (2 * _SHOWN))  # Some scripts take a token for a letter.
    texts = [" ".join(text[:longest].split()) for text in theme.examples[:_SHOWN]]
    messages = [
        Message(role="system", content=_SYSTEM),
        Message(role="user", content=_shown(_SOLVED_TEXTS, ["cold", "lukewarm"])),
        Message(role="assistant", content=_SOLVED),
        Message(role="user", content=_shown(texts, theme.keywords)),
    ]
    sampling = Sampling(temperature=0, max_tokens=_ANSWER_TOKENS)
    chat = Conversation(messages, reasoning_effort="none")
    return Request(chat, sampling, "batch", constraint=Constraint("regex", _FORM), streamed=False)


def _shown(texts: list[str], keywords: list[str]) -> str:
    listed = "\n".join(f"- {text}" for text in texts)
    return f"Texts:\n{listed}\n\nFrequent words: {', '.join(keywords)}"


def _read(answer: Answer, theme: Theme) -> tuple[str, str]:
    """Return the name and the description. If the answer was cut off early, use the keywords."""
    if answer.done.error:
        raise answer.done.error
    name, _, description = answer.text.removeprefix("Name: ").partition("\nDescription: ")
    if not description:
        return " ".join(theme.keywords[:3]) or "Theme", ", ".join(theme.keywords)
    first_sentence = re.split(r"(?<=[.!?。])\s", description.strip(), maxsplit=1)[0]
    return name.rstrip(".,;"), first_sentence
