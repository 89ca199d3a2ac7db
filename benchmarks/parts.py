"""Let the command line choose among the parts of a benchmark that reads public data."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from makeway.models.starter import STARTER

Part = Callable[..., None]


def chosen_parts(
    parser: argparse.ArgumentParser, parts: Sequence[Part]
) -> Iterator[tuple[Part, argparse.Namespace]]:
    """Parse the command line. Print each chosen part's name, and yield the part and options."""
    by_name = {part.__name__.replace("_", "-"): part for part in parts}
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(by_name))
    parser.add_argument("--model", default=STARTER)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(by_name):
        parser.error(f"There is no part {unknown.pop()}.")
    for name in options.parts or by_name:
        print(f"\n{name}")
        yield by_name[name], options
