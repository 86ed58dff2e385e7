"""What a batch asks of a column. Numbers go through Python unless a subclass can do better."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import quoted

Reject = Callable[[int, str], None]  # is told a cell's index, and a fault that lacks its subject
Parse = Callable[[memoryview], Any]
NO_COUNT, NOT_A_COUNT = -1, -2  # a cell that is missing; one that is anything but plain digits


class Cells(ABC):
    """One value for each row. A batch's rows are cells too, whose fields are its columns."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def names(self) -> list[str]:
        """The fields that any cell has."""

    @abstractmethod
    def reach(self, name: str, reject: Reject) -> "Cells | None":
        """A field, or None if no cell has it. Dots reach into objects, lists and JSON text."""

    @abstractmethod
    def items(self) -> "tuple[I64, Cells]":
        """The items of the cells that are lists, and where each cell's items start."""

    @abstractmethod
    def take(self, indices: I64) -> Self: ...

    @abstractmethod
    def present(self) -> np.ndarray: ...

    @abstractmethod
    def is_text(self) -> np.ndarray: ...

    @abstractmethod
    def values(self, reject: Reject) -> list[Any]: ...

    def parsed_by(self, parse: Parse, reject: Reject) -> list[Any]:
        """The values. Cells that are JSON go through `parse`, whose ValueError names a fault."""
        return self.values(reject)

    @abstractmethod
    def column(self, reject: Reject) -> pa.Array:
        """In one Arrow type, which loses no value."""

    @abstractmethod
    def text(self, reject: Reject) -> pa.Array: ...

    @abstractmethod
    def counts(self) -> I64: ...

    def or_else(self, text: str) -> Self:
        """With that text in the cells of rows that lack the field."""
        return self

    def number_values(self, reject: Reject) -> list[Any]:
        """The values, for a caller that wants numbers or lists of them."""
        return self.values(reject)

    def integers(self, what: str, reject: Reject) -> pa.Array:
        return self._scalars(np.int64, what, reject)

    def numbers(self, reject: Reject) -> pa.Array:
        return self._scalars(np.float64, "a number", reject)

    def _scalars(self, dtype: type, what: str, reject: Reject) -> pa.Array:
        numbers: np.ndarray = np.zeros(len(self), dtype)
        is_present = np.zeros(len(self), bool)
        for index, value in enumerate(self.number_values(reject)):
            if value is None or value != value:  # NaN is how pandas writes a missing number
                continue
            is_present[index] = type(value) in (int, float, Decimal) and _fits(value, dtype)
            if is_present[index]:
                numbers[index] = value
            else:
                reject(index, f"is not {what} but {quoted(value)}")
        return columns.to_arrow(numbers, is_present)

    def lists(self, dtype: type, what: str, reject: Reject) -> pa.Array:
        rows: list[np.ndarray] = [np.zeros(0, dtype)] * len(self)
        is_present = np.zeros(len(self), bool)
        for index, value in enumerate(self.number_values(reject)):
            if value is not None:
                try:
                    rows[index], is_present[index] = _number_list(value, dtype, what), True
                except ValueError as fault:
                    reject(index, str(fault))
        offsets = columns.running_totals(np.fromiter(map(len, rows), np.int64, len(rows)))
        flat = columns.to_arrow(np.concatenate([np.zeros(0, dtype), *rows]))
        return columns.to_arrow_lists(offsets, flat, is_present)

    def _reject_all_but_text(self, reject: Reject) -> None:
        if not len(others := np.flatnonzero(self.present() & ~self.is_text())):
            return
        values = self.take(others).values(lambda index, fault: reject(int(others[index]), fault))
        for index, value in zip(others.tolist(), values, strict=True):
            reject(index, f"is not text but {quoted(value)}")


def _fits(number: Any, dtype: type) -> bool:
    if dtype is np.int64:
        return bool(-(2**63) <= number < 2**63 and number == int(number))
    return type(number) is not int or abs(number) < 10**308


def _number_list(value: Any, dtype: type, what: str) -> np.ndarray:
    if not isinstance(value, list):
        raise ValueError(f"is not a list of {what} but {quoted(value)}")
    allowed = {int} if dtype is np.int64 else {int, float}
    if not set(map(type, value)) <= allowed:
        odd = next(item for item in value if type(item) not in allowed)
        raise ValueError(f"has {'a null' if odd is None else quoted(odd)} among its {what}")
    try:
        return np.array(value, dtype)
    except OverflowError:
        raise ValueError(f"has a number that is too large among its {what}") from None
