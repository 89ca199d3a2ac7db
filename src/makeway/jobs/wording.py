"""Write the words that makeway adds to a job's prompts.

A job stores its wording, and makes its requests from the stored words. So these words can change
without changing a job that has begun, and an answer is reused only for the same words.
"""

import hashlib
import json
import random
from dataclasses import astuple, dataclass, field, replace
from math import inf
from typing import Any, TypeVar

from makeway.jobs.answer_form import AnswerForm
from makeway.jobs.options import BatchOptions, Options
from makeway.jobs.question_order import last_question, question_last
from makeway.jobs.rows import Layout
from makeway.tables.cells import label_text
from makeway.tables.template import RowTemplate

Item = TypeVar("Item")
_YES, _NO = ("yes", "true", "y"), ("no", "false", "n")
_MOST_BESIDE_YES_AND_NO = 2
_WHICH_LABEL = "Which label fits best?"
_PROBES = [
    *("N/A", "-", "...", "I have a question.", "Can you help me with this?", "There is a problem."),
    *("This is some text.", "The meeting was moved to the small room.", "ok sounds good"),
    *("How do I change my address?", "I love this, it works perfectly!", "Please call me back."),
    *("This is the worst service I have ever had.", "Rain is expected in the north."),
    *("Can you send me the report?", "My order has not arrived yet.", "Is there a blue version?"),
    *("She plays the violin in a local orchestra.", "What does this button do?"),
    *("The app closes when I open the settings.", "Prices rose by three percent last year."),
    *("I'm not sure what to think about it.", "We went hiking and saw a deer."),
]


@dataclass(frozen=True)
class Wording:
    instructions: list[str] = field(default_factory=list)
    """For each vote, the words on the answer's form that end the system message."""
    dropped_before: str = ""
    dropped_after: str = ""
    """The words that are taken from the two ends of a filled-in prompt."""
    before: str = ""
    after: str = ""
    """The words that are put at the two ends in their place."""
    choices: list[str] = field(default_factory=list)
    """If the answer is a single label: what the model writes for each label. Left alone, a model
    would begin a sentence of its own, whose first letters would pick the label."""
    probes: list[str] = field(default_factory=list)
    """Texts about nothing in particular, which show the labels that the model leans to."""

    @property
    def digest(self) -> str:
        return hashlib.blake2b(json.dumps(astuple(self)).encode(), digest_size=16).hexdigest()

    def reworded(self, asked: str) -> str:
        kept = asked.removeprefix(self.dropped_before).removesuffix(self.dropped_after)
        return f"{self.before}{kept}{self.after}"


def todays_wording(options: Options, layout: Layout) -> Wording:
    """The lines of a batch file get no words here, since the API's routes word each line."""
    if not isinstance(options, BatchOptions) or options.prompt is None:
        return Wording()
    form, has_image = AnswerForm(options), layout.image_column is not None
    prompt = RowTemplate(options.prompt, layout.columns, has_image=has_image)
    if _is_one_label(form):
        wording = _for_one_label(options, form, prompt)
    elif options.schema is not None:
        wording = _for_schema(options, form, prompt)
    else:
        return Wording()
    reads_text = prompt.used and (layout.has_documents or not has_image)
    thinks = options.reasoning_effort not in (None, "none")
    is_corrected = form.labels and reads_text and not (options.temperature or thinks)
    return replace(wording, probes=_PROBES) if is_corrected else wording


def yes_and_no(labels: list[Any]) -> tuple[int, int] | None:
    """Return the indexes of yes and of no, if these labels answer a yes/no question."""
    words = [label_text(label).casefold() for label in labels]
    yes, no = ([at for at, word in enumerate(words) if word in own] for own in (_YES, _NO))
    is_plain = len(yes) == len(no) == 1 and len(labels) <= 2 + _MOST_BESIDE_YES_AND_NO
    return (yes[0], no[0]) if is_plain else None


def is_binary(labels: list[Any]) -> bool:
    return bool(yes_and_no(labels)) or sum(label is not None for label in labels) == 2


def _is_one_label(form: AnswerForm) -> bool:
    """A schema of one label is asked as a choice, which small models answer better than JSON."""
    if len(form.names) != 1 or not (labels := form.labels_of(name := form.names[0])):
        return False
    are_distinct = len({label_text(label).casefold() for label in labels}) == len(labels)
    return not form.schema or (
        are_distinct and not (form.has_tied_fields or form.is_optional(name))
    )


def _for_one_label(options: BatchOptions, form: AnswerForm, prompt: RowTemplate) -> Wording:
    name = form.names[0]
    labels, about = form.labels_of(name), _description(form, name) if form.schema else ""
    texts = list(map(label_text, labels))
    votes = range(max(options.votes, 2))  # A second order shows how steady the model is.
    descriptions = list(options.choices.values()) if options.choices else [""] * len(labels)
    if positions := yes_and_no(labels):
        words = ["Unknown" if x is None else text for x, text in zip(labels, texts, strict=True)]
        words[positions[0]], words[positions[1]] = "Yes", "No"
        unasked = last_question(options.system or "") or last_question(about)
        if form.schema and not (unasked or options.system):
            unasked = f'Is "{name.replace("_", " ")}" true of this text?'
        ordered = sorted(zip(words, descriptions, strict=True), key=lambda each: each[0] != "Yes")
        instructions = [_for_yes_or_no(in_order(ordered, vote), about) for vote in votes]
        return _with_question_last(Wording(instructions, choices=words), prompt, unasked)
    head = "Choose the one label that fits best"
    head += f' as the "{name}". {about}'.rstrip() if form.schema else "."
    described = list(zip(texts, descriptions, strict=True))
    wording = Wording(
        [f"{head}\n\nLabels:\n{_listed(in_order(described, vote))}" for vote in votes],
        choices=[f'The best label is "{text}".' for text in texts],
    )
    if is_binary(labels) and last_question(prompt.frame[0]):
        wording = _with_question_last(wording, prompt, "")
    return replace(wording, after=f"{wording.after}\n\n{_WHICH_LABEL}")


def _for_schema(options: BatchOptions, form: AnswerForm, prompt: RowTemplate) -> Wording:
    from makeway.structure.instruction import outline_of  # Slow to import.

    schemas = (with_enums_in_order(options.schema, vote) for vote in range(options.votes))
    instructions = [outline_of(schema, most_options=inf) for schema in schemas]
    yes_or_no = [name for name in form.labelled if yes_and_no(form.labels_of(name))]
    if yes_or_no == form.names:  # The words "Answer in JSON" make a small model's answers worse.
        fields = [each.partition("\n")[2] for each in instructions]
        about = _description(form, None)
        instruction = _for_yes_or_no([("Yes", ""), ("No", "")], "")
        instructions = [f"{about}\nFields:\n{each}\n\n{instruction}".lstrip() for each in fields]
    wording = Wording(instructions)
    if not yes_or_no:
        return wording
    return _with_question_last(wording, prompt, last_question(options.system or ""))


def _description(form: AnswerForm, name: str | None) -> str:
    """Join the descriptions of the whole answer and of one of its fields."""
    from makeway.structure.instruction import description_of  # Slow to import.

    parts = [form.schema, *([form.root["properties"][name]] if name else [])]
    return " ".join(filter(None, (description_of(part, form.schema) for part in parts)))


def _with_question_last(wording: Wording, prompt: RowTemplate, unasked: str) -> Wording:
    if not prompt.used:
        return wording
    lead, tail = prompt.frame
    before, after = question_last(lead, tail, unasked)
    return replace(wording, dropped_before=lead, dropped_after=tail, before=before, after=after)


def _for_yes_or_no(described: list[tuple[str, str]], about: str) -> str:
    *others, last = (word for word, _ in described)
    lines = [about, f"Read the text, and answer the question with {', '.join(others)} or {last}."]
    lines += [f"- {word}: {description}" for word, description in described if description]
    return "\n".join(filter(None, lines))


def _listed(described: list[tuple[str, str]]) -> str:
    """Small models understand card_arrival better once it is written as words."""
    meanings = ((label, text or label.replace("_", " ")) for label, text in described)
    return "\n".join(f"- {x}" if meaning == x else f"- {x}: {meaning}" for x, meaning in meanings)


def in_order(items: list[Item], vote: int) -> list[Item]:
    """Every second order is the one before reversed, so an item is early as often as late."""
    items = items[:]
    if vote > 1:
        draw = random.Random(vote // 2).random  # Unlike `shuffle`, the same in every Python.
        items.sort(key=lambda _: draw())
    return items[::-1] if vote % 2 else items


def with_enums_in_order(schema: Any, vote: int) -> Any:
    def reordered(key: str, value: Any) -> Any:
        if key == "enum" and isinstance(value, list):
            return in_order(value, vote)
        return value if key == "const" else with_enums_in_order(value, vote)

    if isinstance(schema, list):
        return [with_enums_in_order(each, vote) for each in schema]
    if isinstance(schema, dict):
        return {key: reordered(key, value) for key, value in schema.items()}
    return schema
