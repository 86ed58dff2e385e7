"""This module merges the figures of usage blocks that mean the same, and checks them."""

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.json_values import shown
from tokmill.calls.usage.figures import FigureColumn, Figures
from tokmill.calls.usage.keys import key_of

UNKNOWN = -1  # a count that was not logged
LARGEST_FIGURE = 10**13  # a block may be a month's sum

# A block with one of these is understood even if it is zero.
_TOTALS = ("prompt", "input", "completion", "total", "billed_input", "unbilled_input")


class ByMeaning:
    """This has an array for each meaning in keys.toml, with a number for each block.

    The arrays that its methods return may be shared, and must not be changed.
    """

    def __init__(self, figures: Figures) -> None:
        self.faults = dict(figures.faults)
        self.unread: list[FigureColumn] = []  # the figures above zero that have no meaning
        self._size = figures.size
        self._zeros = np.zeros(figures.size, np.int64)
        self._numbers: dict[str, np.ndarray] = {}
        self._is_logged: dict[str, np.ndarray] = {}
        self._is_understood = np.zeros(figures.size, bool)

        for column in figures.columns():
            self._add_column(column)
        self._refuse_blocks_not_understood()
        self._add_up_summands()

    def number(self, meaning: str) -> np.ndarray:
        """Return each block's figure, or 0 if it has none."""
        return self._numbers.get(meaning, self._zeros)

    def count(self, meaning: str) -> I64:
        """Return each block's figure as a whole number, or 0 if it has none."""
        return self._numbers[meaning].astype(np.int64) if meaning in self._numbers else self._zeros

    def is_logged(self, meaning: str) -> np.ndarray:
        if meaning in self._is_logged:
            return self._is_logged[meaning]
        return np.zeros(self._size, bool)

    def first_logged(self, *meanings: str) -> I64:
        """Return the first of these counts that each block has, or UNKNOWN."""
        counts = np.full(self._size, UNKNOWN, np.int64)
        for meaning in reversed(meanings):
            if meaning in self._is_logged:
                counts = np.where(self._is_logged[meaning], self.count(meaning), counts)
        return counts

    def _add_column(self, column: FigureColumn) -> None:
        path, indices, numbers = column
        key = key_of(path)
        is_positive = numbers > 0
        if not key.meaning:
            if not key.is_harmless and is_positive.any():
                self.unread.append(FigureColumn(path, indices[is_positive], numbers[is_positive]))
            return

        is_bad = (numbers < 0) | (numbers > LARGEST_FIGURE)
        if key.is_whole:
            is_bad |= numbers != np.floor(numbers)
        for index, number in zip(indices[is_bad].tolist(), numbers[is_bad], strict=True):
            self.faults.setdefault(index, _fault(path, number))

        self._keep_largest(key.meaning, indices, np.where(is_bad, 0, numbers))
        if key.cache_is:  # a position is kept like a meaning, as 1 where a key says so
            self._keep_largest(key.cache_is, indices, is_positive)
        self._is_understood[indices] |= is_positive | (key.meaning in _TOTALS)

    def _keep_largest(self, meaning: str, indices: I64, numbers: np.ndarray) -> None:
        """The keys of one meaning repeat each other, so the largest figure counts."""
        if meaning not in self._numbers:
            self._numbers[meaning] = np.zeros(self._size)
            self._is_logged[meaning] = np.zeros(self._size, bool)
        self._numbers[meaning][indices] = np.maximum(self._numbers[meaning][indices], numbers)
        self._is_logged[meaning][indices] = True

    def _refuse_blocks_not_understood(self) -> None:
        for path, indices, _ in self.unread:
            for index in indices[~self._is_understood[indices]].tolist():
                fault = (
                    "usage has no prompt_tokens or input_tokens, "
                    f"and its key {shown(path)} is not known"
                )
                self.faults.setdefault(index, fault)

    def _add_up_summands(self) -> None:
        """Add the meanings `a:x` and `a:y` to `a`."""
        summands = [meaning for meaning in self._numbers if ":" in meaning]
        for summand in summands:
            total = summand.partition(":")[0]
            self._numbers[total] = self._numbers.get(total, 0) + self._numbers.pop(summand)


def _fault(path: str, number: float) -> str:
    if number > LARGEST_FIGURE:
        return f"usage's {path} is over the limit of {LARGEST_FIGURE:,}"
    return f"usage's {path} is {number:g}, not a whole number from 0 up"
