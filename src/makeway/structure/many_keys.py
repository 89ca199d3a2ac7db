"""Write the further grammars that keep a large object from repeating a key.

One grammar can remember only 64 keys. So each further grammar remembers one group of the keys and
leaves the others free, and the output must fit all of them.

If keys with the same beginning were in different groups, the model could start a key that each
grammar takes for a different unwritten key, and then be unable to finish it. So keys that begin
alike are in the same group. Where they are too many for one group, a grammar counts them.
"""

import json
from collections.abc import Iterable, Mapping
from itertools import groupby

MOST_TRACKED = 64
"""A rule's parameter has this many bits, one for each part that has been written."""
_MOST_COUNTED = 16
"""Keys that are nested prefixes of each other could otherwise ask for hundreds of grammars."""


def without_repeats(
    name: str, parts: Mapping[str, str], separator: str, repeatable: str | None
) -> list[str]:
    """Define the rule `name` once for each group. `parts` has the expression for each key."""
    definitions, part, rest = [], f"{name}_part", f"{name}_rest"
    for group in _groups(parts):
        inside, outside = [parts[key] for key in group], parts.keys() - group
        free = [*(parts[key] for key in parts if key in outside), *filter(None, [repeatable])]
        has_room = f"lt(_, {len(group)})"
        if len(group) > MOST_TRACKED:
            choices = [f"{each} {rest}::incr(_) %if {has_room}" for each in inside]
        else:
            choices = [
                f"{each} {rest}::set_bit({bit}) %if bit_clear({bit})"
                for bit, each in enumerate(inside)
            ]
        choices += [f"{name}_free {rest}::_"] if free else []
        rules = [
            f"{name}: {part}::0x0",
            f"{part}::_: {' | '.join(choices)}",
            f'{rest}::_: "" | {separator} {part}::_ %if {"true" if free else has_room}',
            f"{name}_free: {' | '.join(free)}" if free else "",
        ]
        definitions.append("\n".join(rules))
    return definitions


def _groups(keys: Iterable[str]) -> list[list[str]]:
    """Return small groups that partition the keys, and then the large groups that are counted."""
    by_json = {json.dumps(key, ensure_ascii=False).encode(): key for key in keys}
    large, small = [sorted(by_json)], list[list[bytes]]()
    for group in large:  # The list grows meanwhile.
        for branch in _branches(group):
            if len(branch) <= MOST_TRACKED:
                small.append(branch)
            else:
                large.append(branch)
    packed: list[list[bytes]] = []
    for branch in sorted(small, key=len, reverse=True):
        if roomy := [each for each in packed if len(each) + len(branch) <= MOST_TRACKED]:
            roomy[0].extend(branch)
        else:
            packed.append(branch)
    return [[by_json[each] for each in group] for group in packed + large[:_MOST_COUNTED]]


def _branches(ordered: list[bytes]) -> list[list[bytes]]:
    """Split sorted keys where they first differ. With its closing quote, no key begins another."""
    first, last = ordered[0], ordered[-1]
    fork = next(index for index, byte in enumerate(first) if byte != last[index])
    return [list(alike) for _, alike in groupby(ordered, lambda text: text[fork])]
