import pytest

from makeway.jobs.checks.lists import items_of

LABELS = ["price", "quality", "fit, size", "fit", "a|b"]


@pytest.mark.parametrize(
    "cell",
    [
        ["price", "quality"],
        ["Price ", "quality", "price", ""],
        '["price", "quality"]',
        "['price', 'quality']",
        "['price' 'quality']",
        "[price, quality]",
        '"price", "quality"',
        "price,quality",
        " PRICE ; quality; ",
        "price|quality|price",
        "price\nquality",
    ],
)
def test_ways_to_write_a_list(cell):
    assert items_of(cell, LABELS) == ["price", "quality"]


@pytest.mark.parametrize("cell", [None, "", "  ", [], "[]", ","])
def test_no_labels(cell):
    assert items_of(cell, LABELS) == []


def test_labels_that_contain_separators():
    assert items_of("fit, size", LABELS) == ["fit, size"]
    assert items_of("price, Fit, size, fit; a|b", LABELS) == ["price", "fit, size", "fit", "a|b"]


def test_labels_keep_their_types_and_strays_are_kept():
    assert items_of("3; 1.0", [1, 2, 3]) == [3, 1]
    assert items_of("1,0", [0, 1]) == [1, 0]
    assert items_of(2.0, [1, 2, 3]) == [2]
    assert items_of("price, speed ", LABELS) == ["price", "speed"]
