"""Write the words that makeway adds to a job's prompts.

A job stores its wording, and makes its requests from the stored words. So these words can change
without changing a job that has begun, and an answer is reused only for the same words.
"""

import hashlib
import json
import random
from dataclasses import asdict, dataclass, field, replace
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar

from makeway.jobs.answer_form import AnswerForm, is_binary, yes_and_no
from makeway.jobs.options import (
    MOST_LABELS,
    MOST_SHARED_QUOTING,
    BatchOptions,
    ExtractOptions,
    Options,
)
from makeway.jobs.question_order import last_question, question_last
from makeway.jobs.rows import Layout
from makeway.protocol import Json
from makeway.tables.cells import label_text
from makeway.tables.template import RowTemplate

if TYPE_CHECKING:
    from makeway.extraction.fields import Field

Item = TypeVar("Item")
_WHICH_LABEL = "Which label fits best?"
PROBES = [
    *("N/A", "-", "...", "I have a question.", "Can you help me with this?", "There is a problem."),
    *("This is some text.", "The meeting was moved to the small room.", "ok sounds good"),
    *("How do I change my address?", "I love this, it works perfectly!", "Please call me back."),
    *("This is the worst service I have ever had.", "Rain is expected in the north."),
    *("Can you send me the report?", "My order has not arrived yet.", "Is there a blue version?"),
    *("She plays the violin in a local orchestra.", "What does this button do?"),
    *("The app closes when I open the settings.", "Prices rose by three percent last year."),
    *("I'm not sure what to think about it.", "We went hiking and saw a deer."),
]
"""Texts about nothing in particular, on which a model's bias among labels is measured."""


@dataclass(frozen=True)
class Wording:
    """The words that a job adds to, or moves within, the user's prompt."""

    instructions: list[str] = field(default_factory=list)
    """For each vote, the description of the answer's form that ends the system message."""
    dropped_before: str = ""
    dropped_after: str = ""
    """The words that are removed from the start and the end of a filled-in prompt."""
    before: str = ""
    after: str = ""
    """The words that are put at the start and the end in place of the dropped words."""
    choices: list[str] = field(default_factory=list)
    """The text that the model writes for each label, if the answer is a single label.

    Left alone, a model would begin a sentence, and its first letters would pick the label.
    """
    apart: dict[str, "Wording"] = field(default_factory=dict)
    """The wording of each field that is asked about in a separate request."""
    probes: list[str] = field(default_factory=list)
    """The texts on which the model's bias is measured. Without any, no bias is corrected."""
    converts: bool = False
    """Whether the model may write numbers and dates in any format, for code to convert."""

    @staticmethod
    def from_stored(values: Json) -> "Wording":
        apart = {name: Wording.from_stored(stored) for name, stored in values["apart"].items()}
        return replace(Wording(**values), apart=apart)

    @property
    def digest(self) -> str:
        return hashlib.blake2b(json.dumps(asdict(self)).encode(), digest_size=16).hexdigest()

    def reworded(self, asked: str) -> str:
        kept = asked.removeprefix(self.dropped_before).removesuffix(self.dropped_after)
        return f"{self.before}{kept}{self.after}"


def todays_wording(options: Options, layout: Layout) -> Wording:
    """Return the wording that this version of makeway gives a new job.

    The lines of a batch file get no words here, since the API's routes word each line.
    """
    if isinstance(options, ExtractOptions):
        return _for_extraction(options)
    if not isinstance(options, BatchOptions) or options.prompt is None:
        return Wording()
    form = AnswerForm(options)
    has_image = layout.image_column is not None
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
    return replace(wording, probes=PROBES) if is_corrected else wording


def _for_extraction(options: ExtractOptions) -> Wording:
    from makeway.extraction import instruction  # These are slow to import.
    from makeway.extraction.fields import fields_of

    fields = fields_of(options.schema or {})
    has_examples = bool(options.examples)
    are_shared = options.example_count <= MOST_SHARED_QUOTING
    # Examples teach an enum within the extraction, but never a yes/no question.
    judged = [
        wanted
        for wanted in fields
        if 1 < len(wanted.labels) <= MOST_LABELS and (yes_and_no(wanted.labels) or not has_examples)
    ]
    return Wording(
        [instruction.instruction_for(fields, has_examples=has_examples)],
        before=instruction.BEFORE_THE_TEXT,
        after=instruction.after_the_text(fields, has_examples=has_examples, are_shared=are_shared),
        apart={wanted.name: todays_wording(*labelling_of(wanted)) for wanted in judged},
    )


def labelling_of(label: "Field") -> tuple[BatchOptions, Layout]:
    """Return the options and layout of a job that asks only for this field of an extraction."""
    values = [*label.labels, None] if label.may_be_null else [*label.labels]
    properties = {label.name: {"enum": values, "description": label.description}}
    schema = {"type": "object", "properties": properties, "required": [label.name]}
    return BatchOptions(prompt="{text}", schema=schema), Layout(["text"])


def _is_one_label(form: AnswerForm) -> bool:
    """Whether the answer can be asked as a choice, which small models answer better than JSON."""
    if len(form.names) != 1:
        return False
    name = form.names[0]
    if not (labels := form.labels_of(name)):
        return False
    are_distinct = len({label_text(label).casefold() for label in labels}) == len(labels)
    return not form.schema or (
        are_distinct and not (form.has_tied_fields or form.is_optional(name))
    )


def _for_one_label(options: BatchOptions, form: AnswerForm, prompt: RowTemplate) -> Wording:
    name = form.names[0]
    labels = form.labels_of(name)
    if yes_and_no(labels):
        return _for_yes_or_no(options, form, prompt, name)
    head = "Choose the one label that fits best"
    about = _description(form, name)
    head += f' as the "{name}". {about}'.rstrip() if form.fields else f". {about}".rstrip()
    texts = list(map(label_text, labels))
    described = [(text, (options.choices or {}).get(text, "")) for text in texts]
    votes = range(max(options.votes, 2))  # A second order shows how steady the model is.
    wording = Wording(
        [f"{head}\n\nLabels:\n{_listed(in_order(described, vote))}" for vote in votes],
        choices=[f'The best label is "{text}".' for text in texts],
    )
    if is_binary(labels) and last_question(prompt.frame[0]):
        wording = _with_question_last(wording, prompt, "")
    return replace(wording, after=f"{wording.after}\n\n{_WHICH_LABEL}")


def _for_schema(options: BatchOptions, form: AnswerForm, prompt: RowTemplate) -> Wording:
    """Return the wording for an answer in JSON.

    Leading yes/no fields are asked apart, since small models answer them far worse within JSON.
    """
    from makeway.extraction.fields import lenient_field_of  # These are slow to import.
    from makeway.structure.instruction import outline_of

    schemas = (with_enums_in_order(options.schema, vote) for vote in range(options.votes))
    apart = {
        name: _for_yes_or_no(options, form, prompt, name)
        for name in form.leading_labelled
        if form.fields
        and yes_and_no(form.labels_of(name))
        and not (form.is_optional(name) or form.has_tied_fields)
    }
    outlines = [outline_of(schema, most_options=inf) for schema in schemas]
    return Wording(outlines, apart=apart, converts=lenient_field_of(form.schema).has_converted)


def _for_yes_or_no(
    options: BatchOptions, form: AnswerForm, prompt: RowTemplate, name: str
) -> Wording:
    labels = form.labels_of(name)
    about = _description(form, name)
    for_null = "Not stated" if "Unknown" in labels else "Unknown"
    words = [for_null if label is None else label_text(label) for label in labels]
    for index, word in zip(yes_and_no(labels) or (), ("Yes", "No"), strict=True):
        words[index] = word
    descriptions = options.choices.values() if options.choices else [""] * len(words)
    described = sorted(zip(words, descriptions, strict=True), key=lambda pair: pair[0] != "Yes")
    votes = range(max(options.votes, 2))
    wording = Wording([_asking_for(in_order(described, v), about) for v in votes], choices=words)
    by_name = f'Is "{name.replace("_", " ")}" true of this text?' if form.fields else ""
    of_field = last_question(about) or by_name
    is_alone = sum(bool(yes_and_no(values)) for values in form.labels.values()) == 1
    of_system = last_question(options.system or "") if is_alone else ""
    wording = _with_question_last(wording, prompt, of_system or of_field)
    if (is_alone and prompt.used) or of_field[1:] in wording.after:
        return wording
    return replace(wording, after=f"{wording.after}\n{of_field}")


def _description(form: AnswerForm, name: str) -> str:
    """Join the descriptions of the whole answer and of one of its fields."""
    if not form.schema:
        return ""
    from makeway.structure.instruction import description_of  # Slow to import.

    parts = [form.schema, *([form.root["properties"][name]] if form.fields else [])]
    return " ".join(filter(None, (description_of(part, form.schema) for part in parts)))


def _with_question_last(wording: Wording, prompt: RowTemplate, unasked: str) -> Wording:
    if not prompt.used:
        return wording
    lead, tail = prompt.frame
    before, after = question_last(lead, tail, unasked, is_one_cell=prompt.is_one_cell)
    return replace(wording, dropped_before=lead, dropped_after=tail, before=before, after=after)


def _asking_for(described: list[tuple[str, str]], about: str) -> str:
    *others, last = (word for word, _ in described)
    lines = [about, f"Read the text, and answer the question with {', '.join(others)} or {last}."]
    lines += [f"- {word}: {description}" for word, description in described if description]
    return "\n".join(filter(None, lines))


def _listed(described: list[tuple[str, str]]) -> str:
    """List the labels. Small models understand card_arrival better if it is also given as words."""
    meanings = ((label, text or label.replace("_", " ")) for label, text in described)
    return "\n".join(f"- {x}" if meaning == x else f"- {x}: {meaning}" for x, meaning in meanings)


def in_order(items: list[Item], vote: int) -> list[Item]:
    """Return the items in the order for this vote.

    Each odd vote reverses the vote before it, so that an item is early as often as late.
    """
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
        return [with_enums_in_order(part, vote) for part in schema]
    if isinstance(schema, dict):
        return {key: reordered(key, value) for key, value in schema.items()}
    return schema
