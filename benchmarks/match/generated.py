"""Generate product names as two shops might write them, and tables of people of any size."""

import random
import string

_BRANDS = [
    "Altana",
    "Brevik",
    "Corvo",
    "Dyneo",
    "Elstar",
    "Fenwick",
    "Garnet",
    "Hokuto",
    "Ixion",
    "Juniper",
    "Kestrel",
    "Lumio",
]
_KINDS = [
    ("Digital Camera", "Point & Shoot Camera"),
    ("LCD Flat Panel HDTV", "LCD TV"),
    ("Over The Range Microwave Oven", "Microwave"),
    ("GPS Windshield Mount", "Suction Cup Mount"),
    ("Cordless Phone System", "DECT Telephone"),
    ("Ink Cartridge", "Ink Tank"),
    ("Canister Vacuum Cleaner", "Bagless Vacuum"),
    ("Home Theater Receiver", "A/V Receiver"),
    ("Bookshelf Speakers", "2-way Speaker"),
    ("Wireless Router", "Wi-Fi Broadband Router"),
]
_COLOURS = {"Black": "BK", "White": "WH", "Silver": "SL", "Red": "RD"}
_EXTRAS = ["New", "With Remote", "2 Pack", "Energy Star", "Refurbished", "Compact", "Series II"]


def products(count: int) -> tuple[list[dict[str, str]], list[dict[str, str]]]:
    """Return two shops' lists. Products come in families that differ in a digit or a colour."""
    rng, listed = random.Random(0), {}
    while len(listed) < count:
        brand, kind = rng.choice(_BRANDS), rng.choice(_KINDS)
        series, number = "".join(rng.choices(string.ascii_uppercase, k=3)), rng.randrange(1, 90)
        for step in range(rng.choice([1, 1, 1, 2, 3])):
            for colour in rng.sample(list(_COLOURS), rng.choice([1, 1, 1, 2])):
                code, suffix = f"{10 * (number + step)}", _COLOURS[colour]
                ours = f"{brand} {colour} {kind[0]} - {series}{code}{suffix}"
                model = series + rng.choice(["-", "", " "]) + code + rng.choice([suffix, ""])
                words = [brand, model, rng.choice(kind), *rng.sample(_EXTRAS, rng.randrange(3))]
                if rng.random() < 0.7:
                    words.append(f"- {colour}")
                item_number = rng.randrange(10**7)
                if rng.random() < 0.3:
                    words.append(f"- {item_number}")
                listed[ours] = " ".join(words)
    pairs = list(listed.items())[:count]
    return (
        [{"entity": ours, "name": theirs} for ours, theirs in pairs],
        [{"entity": ours, "name": ours} for ours, _ in pairs],
    )


def people(real: list[dict[str, str]], count: int) -> tuple[list[dict[str, str]], ...]:
    """Return mistyped records and their originals, whose fields are drawn from `real` records."""
    rng, fields = random.Random(0), [name for name in real[0] if name not in ("rec_id", "entity")]

    def mistyped(text: str) -> str:
        index, luck = rng.randrange(len(text) + 1), rng.random()
        wrong = text[:index] + rng.choice(string.ascii_lowercase) + text[index + 1 :]
        if luck < 0.05:
            return ""
        return wrong if luck < 0.3 else text

    master = [{name: rng.choice(real)[name] for name in fields} for _ in range(count)]
    rows = [{name: mistyped(text) for name, text in record.items()} for record in master]
    return tuple(
        [record | {"entity": str(number)} for number, record in enumerate(records)]
        for records in (rows, master)
    )
