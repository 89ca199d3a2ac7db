"""Generate support tickets from known answers, and the instruction to label them."""

from dataclasses import dataclass

from benchmarks.prompts import Prompts

_PRODUCTS = ["laptop", "phone", "printer", "camera"]
_CITIES = ["Paris", "London", "Berlin", "Madrid"]
_MOODS = {"positive": "I am very happy with it.", "negative": "I am very unhappy with it."}
_REFUNDS = {True: "Please give me a refund.", False: "I do not want a refund."}
_FIELDS = {
    "product": {"enum": _PRODUCTS},
    "city": {"enum": _CITIES},
    "quantity": {"type": "integer", "minimum": 1, "maximum": 9},
    "sentiment": {"enum": list(_MOODS)},
    "wants_refund": {"type": "boolean"},
}
LABEL_SCHEMA = {
    "type": "object",
    "properties": _FIELDS,
    "required": list(_FIELDS),
    "additionalProperties": False,
}


@dataclass(frozen=True)
class Record:
    text: str
    truth: dict[str, object]


def make_record(prompts: Prompts) -> Record:
    values = (_PRODUCTS, _CITIES, range(2, 10), list(_MOODS), list(_REFUNDS))
    product, city, quantity, mood, refund = truth = [prompts.random.choice(v) for v in values]
    text = f"I bought {quantity} {product}s in {city}. {_MOODS[mood]} {_REFUNDS[refund]}"
    return Record(text, dict(zip(_FIELDS, truth, strict=True)))


def label_instruction(prompts: Prompts) -> str:
    """Return a system prompt of about 750 tokens.

    The prompt names the fields itself, because both servers must get the same prompt.
    """
    return (
        f"Background notes: {prompts.prose(72)}\n\n"
        "Read the customer's message and answer in JSON with these fields: product (laptop, "
        "phone, printer or camera), city, quantity, sentiment (positive or negative) and "
        "wants_refund (true or false)."
    )
