"""Count the answers of a field that is a list. Its items are compared as a set."""

from makeway.jobs.checks.comparisons import Names
from makeway.jobs.checks.lists import ListReader
from makeway.jobs.checks.tally import Tally
from makeway.tables.cells import Cell, label_text, plain_name
from makeway.tables.values import NULL, is_number


class ListTally(Tally):
    """The counts for a field that is a list. Null and the empty list are the same answer."""

    is_list = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._reader = ListReader(self.names.exact)
        self._has_items = self.is_closed

    def expect(self, items: list[Cell]) -> None:
        """Take note of likely items, so that an item with a comma is not read as two items."""
        self._reader = ListReader([each for each in items if isinstance(each, str)])
        self._has_items = True

    def knows(self, truth: Cell) -> bool:
        names = self._true(truth, None)
        return not self.is_closed or not names or any(map(self._is_label, names))

    def _given(self, answer: Cell) -> Names:
        name = label_text if self.is_closed else self._spelling
        return tuple(sorted(set(map(name, self._reader.items(answer)))))

    def _true(self, truth: Cell, answer: Cell) -> Names:
        if plain_name(label_text(truth)) == NULL and self.names.find(truth) is None:
            return ()
        given = answer if isinstance(answer, list) else self._reader.items(answer)
        # Without fixed labels, the answer's own items show which commas are part of an item.
        is_fixed = self._has_items or not isinstance(truth, str)
        items = (self._reader if is_fixed else ListReader(given)).items(truth)
        wants_numbers = any(map(is_number, given))
        return tuple(sorted({self._true_name(item, wants_numbers) for item in items}))
