"""This module says what a batch asks of a column, however its values are stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import quoted

# This is told a bad cell's index, and its fault without a subject, such as "is not text but 5".
Reject = Callable[[int, str], None]
# This builds a value from JSON text, or raises a ValueError whose message is such a fault.
Parse = Callable[[memoryview], Any]

# `Cells.counts` gives these in place of a count.
NO_COUNT = -1  # the cell is missing
NOT_A_COUNT = -2  # the cell is anything but plain digits

_FLOAT_LIMIT = 10**308  # a float64 holds any integer below this, if not exactly


class Cells(ABC):
    """Cells hold one value for each row.

    A batch's rows are cells too, whose fields are its columns. This class converts to numbers
    through Python objects, and a subclass overrides that where it has a quicker way.
    """

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def names(self) -> list[str]:
        """Return the fields that any cell has."""

    @abstractmethod
    def reach(self, name: str, reject: Reject) -> "Cells | None":
        """Return a field, or None if no cell has it. Dots reach into objects, lists and JSON."""

    @abstractmethod
    def items(self) -> "tuple[I64, Cells]":
        """Return the offsets of each cell's items, and the items. Only a list has any."""

    @abstractmethod
    def take(self, indices: I64) -> Self: ...

    @abstractmethod
    def can_be_joined_to(self, other: "Cells") -> bool:
        """Say whether both are stored in the same way, so that `followed_by` changes no cell."""

    @abstractmethod
    def followed_by(self, others: Sequence[Self]) -> Self:
        """Return these cells and then the others, all of which can be joined to these."""

    @abstractmethod
    def present(self) -> np.ndarray:
        """Say for each cell whether it is not null."""

    @abstractmethod
    def is_text(self) -> np.ndarray:
        """Say for each cell whether it is text."""

    @abstractmethod
    def values(self, reject: Reject) -> list[Any]:
        """Return the cells as Python objects."""

    @abstractmethod
    def column(self, reject: Reject) -> pa.Array:
        """Return the cells in one Arrow type, which loses no value."""

    @abstractmethod
    def text(self, reject: Reject) -> pa.Array:
        """Return the cells that are text, and reject the others that are not null."""

    @abstractmethod
    def counts(self) -> I64:
        """Return each cell's whole number from 0 up, or else NO_COUNT or NOT_A_COUNT."""

    def parsed_by(self, parse: Parse, reject: Reject) -> list[Any]:
        """Return the cells as Python objects, which `parse` builds if the cells are JSON."""
        return self.values(reject)

    def or_else(self, text: str) -> Self:
        """Put `text` in the cells of rows that lack the field, which only JSON's rows can."""
        return self

    def number_values(self, reject: Reject) -> list[Any]:
        """Return the cells as Python objects, for a caller that wants numbers or lists of them."""
        return self.values(reject)

    def integers(self, what: str, reject: Reject) -> pa.Array:
        return self._scalars(np.int64, what, reject)

    def numbers(self, reject: Reject) -> pa.Array:
        return self._scalars(np.float64, "a number", reject)

    def lists(self, dtype: type, what: str, reject: Reject) -> pa.Array:
        """Return the cells as lists of numbers. A rejection calls those numbers `what`."""
        empty: np.ndarray = np.zeros(0, dtype)
        rows = [empty] * len(self)
        is_present = np.zeros(len(self), bool)
        for index, value in enumerate(self.number_values(reject)):
            if value is None:
                continue
            try:
                rows[index] = _number_list(value, dtype, what)
            except ValueError as fault:
                reject(index, str(fault))
            else:
                is_present[index] = True
        sizes = np.fromiter(map(len, rows), np.int64, len(rows))
        items = columns.to_arrow(np.concatenate([empty, *rows]))
        return columns.to_arrow_lists(columns.running_totals(sizes), items, is_present)

    def _scalars(self, dtype: type, what: str, reject: Reject) -> pa.Array:
        numbers: np.ndarray = np.zeros(len(self), dtype)
        is_present = np.zeros(len(self), bool)
        for index, value in enumerate(self.number_values(reject)):
            # Only NaN differs from itself, and it is how pandas writes a missing number.
            if value is None or value != value:
                continue
            if type(value) in (int, float, Decimal) and _fits(value, dtype):
                numbers[index] = value
                is_present[index] = True
            else:
                reject(index, f"is not {what} but {quoted(value)}")
        return columns.to_arrow(numbers, is_present)

    def _reject_all_but_text(self, reject: Reject) -> None:
        others = np.flatnonzero(self.present() & ~self.is_text())
        if not len(others):
            return
        values = self.take(others).values(lambda index, fault: reject(int(others[index]), fault))
        for index, value in zip(others.tolist(), values, strict=True):
            reject(index, f"is not text but {quoted(value)}")


def _fits(number: Any, dtype: type) -> bool:
    if dtype is np.int64:
        return bool(-(2**63) <= number < 2**63 and number == int(number))
    return type(number) is not int or abs(number) < _FLOAT_LIMIT


def _number_list(value: Any, dtype: type, what: str) -> np.ndarray:
    """Return a list of numbers as an array, or raise a ValueError that names its fault."""
    if not isinstance(value, list):
        raise ValueError(f"is not a list of {what} but {quoted(value)}")
    allowed = {int} if dtype is np.int64 else {int, float}
    if not set(map(type, value)) <= allowed:
        wrong_item = next(item for item in value if type(item) not in allowed)
        shown = "a null" if wrong_item is None else quoted(wrong_item)
        raise ValueError(f"has {shown} among its {what}")
    try:
        return np.array(value, dtype)
    except OverflowError:
        raise ValueError(f"has a number that is too large among its {what}") from None
