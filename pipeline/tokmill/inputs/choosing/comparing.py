"""This module tests one condition against rows, and against the bounds of units."""

import contextlib
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import quoted
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells, storage_of
from tokmill.inputs.choosing.condition import Condition
from tokmill.inputs.timestamps import Clock

# A cell's *relation* to the condition's value is one of these. The first three are in order.
_LESS = 0
_EQUAL = 1
_GREATER = 2
_UNORDERED = 3  # it differs and is neither less nor greater, as "n/a" is to 3
_NULL = 4

_PASSING_RELATIONS = {
    "=": [_EQUAL],
    "!=": [_LESS, _GREATER, _UNORDERED],
    "<": [_LESS],
    "<=": [_LESS, _EQUAL],
    ">": [_GREATER],
    ">=": [_EQUAL, _GREATER],
}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.IGNORECASE)
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE | re.ASCII)
_ZERO_PADDED = re.compile(r"0\d")  # 007 is a name, and so is not equal to 7
_DATE = re.compile(r"\d{4}-\d\d?-\d|\d+[/.]\d+[/.]\d{4}|\d{4}/\d\d?/\d")


class RowFilter:
    """A comparison is a condition whose value has been read as a number, a time or text."""

    def __init__(self, condition: Condition, clock: Clock) -> None:
        """Raise a ValueError if the value must be a time, and is not one."""
        self.column = condition.column
        self._condition = condition
        self._clock = clock
        self._is_ordering = condition.operator not in ("=", "!=")
        self._passing = _PASSING_RELATIONS[condition.operator]

        # A value in quotes is text, whatever it looks like.
        self._word = "" if condition.is_quoted else condition.value.lower()
        self._is_null = self._word == "null"
        self._is_boolean = self._word in ("true", "false")
        self._number = None if condition.is_time else self._as_number(self._word)
        self._time = None
        if condition.is_time or (self._is_ordering and _DATE.match(condition.value)):
            self._time = clock.parse(condition.value)

    def passes(self, batch: Batch) -> np.ndarray:
        """Say for each row whether it meets the condition.

        A null passes only `= null`. A cell that cannot be compared rejects its row.
        """
        if self._is_null and not self._is_ordering:
            is_present = batch.present(self.column)
            return ~is_present if self._condition.operator == "=" else is_present
        return np.isin(self._relations(batch), self._passing)

    def may_pass(self, lows: pa.Array, highs: pa.Array) -> np.ndarray:
        """Say for each unit whether a cell between its two bounds could meet the condition."""
        if self._is_null:  # bounds say nothing of nulls
            return np.ones(len(lows), bool)
        low = self._relations_of_bounds(lows)
        high = self._relations_of_bounds(highs)
        is_bounded = (low != _NULL) & (high != _NULL) & self._bounds_apply(lows, highs)
        may_pass: np.ndarray = ~is_bounded
        for relation in self._passing:
            may_pass |= (low <= relation) & (relation <= high)
        return may_pass

    def _relations_of_bounds(self, bounds: pa.Array) -> np.ndarray:
        """Compare bounds as if they were cells. One that cannot be compared counts as null."""
        batch = Batch(ArrowCells(pa.RecordBatch.from_arrays([bounds], [self.column])))
        relations = self._relations(batch)
        relations[list(batch.rejections)] = _NULL
        return relations

    def _bounds_apply(self, lows: pa.Array, highs: pa.Array) -> np.ndarray | bool:
        """Say whether the order that the bounds were found in is the one that we compare in."""
        if columns.is_text(lows.type):
            if self._number is None and self._time is None and not self._is_boolean:
                return True
            # As text, "10" is less than "9". So only a unit with one value is bounded.
            pairs = zip(_text_rows(lows), _text_rows(highs), strict=True)
            return np.array([low == high for low, high in pairs], bool)
        if self._time is not None and not pa.types.is_temporal(lows.type):
            # Counts that lie this close cannot mix seconds with milliseconds, or the like.
            return np.asarray(columns.to_numpy(highs) / 2 < columns.to_numpy(lows))
        return True

    def _relations(self, batch: Batch) -> np.ndarray:
        """Return the relation of each row's cell to the value."""
        column = batch.column(self.column)
        kind = column.type
        if pa.types.is_nested(kind):
            return self._reject_all(batch, column)
        if self._time is not None or pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            with contextlib.suppress(ValueError):  # the value is no time, so see below
                time = self._clock.parse(self._condition.value)
                times = self._clock.times(batch, self.column)
                return _order_all(times.values, times.is_known, time)
        elif self._number is not None and pa.types.is_floating(kind):
            return _order_floats(column, self._number)
        elif self._number is not None and pa.types.is_integer(kind):
            return _order_integers(column, self._number)
        if pa.types.is_temporal(kind):
            return self._reject_all(batch, column)
        return self._relations_as_text(batch, column)

    def _reject_all(self, batch: Batch, column: pa.Array) -> np.ndarray:
        """Reject the rows that are not null, since their type cannot be compared with the value."""
        for index in np.flatnonzero(columns.present(column)).tolist():
            self._reject(batch, index, str(column.type))
        return np.full(len(column), _NULL)

    def _relations_as_text(self, batch: Batch, column: pa.Array) -> np.ndarray:
        """Compare each cell's text with the value, once for each distinct text."""
        text = _as_text(column)
        encoded = text.dictionary_encode(null_encoding="encode")
        rows = columns.text_rows(encoded.dictionary).rows()
        distinct = [row.decode(errors="replace") for row in rows]
        codes = columns.to_numpy(encoded.indices)
        relations = np.array([self._relation_of(cell) for cell in distinct], np.int64)[codes]
        relations[~columns.present(text)] = _NULL
        if self._is_ordering:
            for index in np.flatnonzero(relations == _UNORDERED).tolist():
                self._reject(batch, index, quoted(distinct[codes[index]]))
        return np.asarray(relations)

    def _relation_of(self, text: str) -> int:
        if self._is_boolean:
            return _EQUAL if text.strip().lower() == self._word else _UNORDERED
        if self._number is None:
            return _order(text, self._condition.value)
        cell = text.strip()
        number = self._as_number(cell)
        if number is not None:
            return _order(number, self._number)
        if self._is_ordering:  # these two are then what they are in a column of floats
            if _INFINITY.fullmatch(cell):
                return _order(Decimal(cell), self._number)
            if cell.lower() == "nan":
                return _NULL
        return _UNORDERED if cell else _NULL

    def _as_number(self, text: str) -> Decimal | None:
        if not _NUMBER.fullmatch(text):
            return None
        if _ZERO_PADDED.match(text) and not self._is_ordering:
            return None
        return Decimal(text)

    def _reject(self, batch: Batch, index: int, cell: str) -> None:
        value = quoted(self._condition.value)
        batch.reject(index, f"{self.column} is {cell}, which cannot be compared with {value}")


def _as_text(column: pa.Array) -> pa.Array:
    if isinstance(column.type, pa.UuidType):
        uuids = column.to_pylist()
        column = pa.array([None if uuid is None else str(uuid) for uuid in uuids], pa.string())
    column = storage_of(column)
    if not columns.is_text(column.type):
        column = column.cast(pa.string())
    return columns.plain_text(column)


def _text_rows(column: pa.Array) -> list[bytes]:
    return list(columns.text_rows(columns.plain_text(column)).rows())


def _order(cell: Decimal | str, value: Decimal | str) -> int:
    if cell == value:
        return _EQUAL
    return _LESS if cell < value else _GREATER  # type: ignore[operator]


def _order_all(cells: np.ndarray, is_known: np.ndarray, value: object) -> np.ndarray:
    # Arithmetic takes no branch for each row: one step down from _EQUAL, or one step up.
    relations = _EQUAL - (cells < value) + (cells > value)
    return np.where(is_known, relations, _NULL)


def _order_floats(column: pa.Array, number: Decimal) -> np.ndarray:
    cells = columns.to_numpy(column)
    with np.errstate(over="ignore"):
        value = cells.dtype.type(float(number))  # 0.1 as a float32 is not the 0.1 of a float64
    return _order_all(cells, columns.present(column) & ~np.isnan(cells), value)


def _order_integers(column: pa.Array, number: Decimal) -> np.ndarray:
    """Compare exactly, which floats would not do for large integers."""
    rounded_down = int(number.to_integral("ROUND_FLOOR"))
    relations = _order_all(columns.to_numpy(column), columns.present(column), rounded_down)
    if rounded_down != number:  # 3 is less than 3.5
        relations[relations == _EQUAL] = _LESS
    return relations
