"""One condition, held against rows and against the bounds of units."""

import contextlib
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import quoted
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.choosing.spelling import Condition
from tokmill.inputs.timestamps import Clock

# How a cell stands to the value.
_LESS, _EQUAL, _GREATER, _OTHER, _NULL = range(5)
_PASSING = {
    "=": [_EQUAL],
    "!=": [_LESS, _GREATER, _OTHER],
    "<": [_LESS],
    "<=": [_LESS, _EQUAL],
    ">": [_GREATER],
    ">=": [_EQUAL, _GREATER],
}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.IGNORECASE)
_PADDED = re.compile(r"0\d")  # 007 is a name, and so is not equal to 7
_DATE = re.compile(r"\d{4}-\d\d?-\d|\d+[/.]\d+[/.]\d{4}|\d{4}/\d\d?/\d")


class Comparison:
    def __init__(self, condition: Condition, clock: Clock) -> None:
        """ValueError if the value must be a time, and is not one."""
        self.column, self._condition, self._clock = condition.column, condition, clock
        self._is_ordering = condition.operator not in ("=", "!=")
        self._word = "" if condition.is_quoted else condition.value.lower()
        self._number = None if condition.is_time else self._as_number(self._word)
        self._time = None
        if condition.is_time or (self._is_ordering and _DATE.match(condition.value)):
            self._time = clock.parse(condition.value)

    def passes(self, batch: Batch) -> np.ndarray:
        """A null passes only `= null`. A cell that cannot be compared rejects its row."""
        if self._word == "null" and not self._is_ordering:
            return np.asarray(batch.present(self.column) == (self._condition.operator == "!="))
        return np.isin(self._standing(batch), _PASSING[self._condition.operator])

    def may_pass(self, lows: pa.Array, highs: pa.Array) -> np.ndarray:
        """For each unit, whether a cell between its two bounds could."""
        batches = [
            Batch(ArrowCells(pa.RecordBatch.from_arrays([bound], [self.column])))
            for bound in (lows, highs)
        ]
        low, high = map(self._standing, batches)
        is_sure = (low != _NULL) & (high != _NULL) & self._is_in_order(lows, highs)
        is_sure[[index for batch in batches for index in batch.rejections]] = False
        passing = _PASSING[self._condition.operator]
        could = np.any([(low <= one) & (one <= high) for one in passing], axis=0)
        return np.asarray(could | ~is_sure | (self._word == "null"))

    def _is_in_order(self, lows: pa.Array, highs: pa.Array) -> np.ndarray | bool:
        """Whether the order of the bounds is the order in which cells are compared."""
        if columns.is_text(lows.type):
            is_as_text = self._number is None and self._time is None
            if is_as_text and self._word not in ("true", "false"):
                return True
            rows = (columns.text_rows(columns.plain_text(one)).rows() for one in (lows, highs))
            return np.array([low == high for low, high in zip(*rows, strict=True)], bool)
        if self._time is not None and not pa.types.is_temporal(lows.type):  # of one unit of time
            return np.asarray(columns.to_numpy(highs) / 2 < columns.to_numpy(lows))
        return True

    def _standing(self, batch: Batch) -> np.ndarray:
        column = batch.column(self.column)
        kind = column.type
        if self._time is not None or pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            with contextlib.suppress(ValueError):
                time = self._clock.parse(self._condition.value)
                return _signs(*self._clock.times(batch, self.column), time)
        elif self._number is not None and pa.types.is_floating(kind):
            values = columns.to_numpy(column)
            with np.errstate(over="ignore"):  # 0.1 as a float32 is not the 0.1 of a float64
                number = values.dtype.type(float(self._number))
            return _signs(values, columns.present(column) & ~np.isnan(values), number)
        elif self._number is not None and pa.types.is_integer(kind):
            values, floor = columns.to_numpy(column), int(self._number.to_integral("ROUND_FLOOR"))
            signs = _signs(values, columns.present(column), floor)
            return signs if floor == self._number else np.where(signs == _EQUAL, _LESS, signs)
        return self._by_spelling(batch, column)

    def _by_spelling(self, batch: Batch, column: pa.Array) -> np.ndarray:
        kind = column.type
        if pa.types.is_nested(kind) or pa.types.is_temporal(kind):
            for index in np.flatnonzero(columns.present(column)).tolist():
                batch.reject(index, f"{self.column} is {kind}, which {self._cannot()}")
            return np.full(len(column), _NULL)
        if isinstance(kind, pa.UuidType):
            column = pa.array([one and str(one) for one in column.to_pylist()], pa.string())
        column = getattr(column, "storage", column)
        text = columns.plain_text(column if columns.is_text(column.type) else column.cast("string"))
        encoded = text.dictionary_encode(null_encoding="encode")
        distinct = [
            row.decode(errors="replace") for row in columns.text_rows(encoded.dictionary).rows()
        ]
        codes = columns.to_numpy(encoded.indices)
        standing = np.array(list(map(self._of_text, distinct)), np.int64)[codes]
        standing[~columns.present(text)] = _NULL
        for index in np.flatnonzero(standing == _OTHER).tolist() if self._is_ordering else ():
            cell = quoted(distinct[codes[index]])
            batch.reject(index, f"{self.column} is {cell}, which {self._cannot()}")
        return np.asarray(standing)

    def _of_text(self, text: str) -> int:
        if self._word in ("true", "false"):
            return _EQUAL if text.strip().lower() == self._word else _OTHER
        if self._number is None:
            return _sign(text, self._condition.value)
        if (number := self._as_number(text.strip())) is not None:
            return _sign(number, self._number)
        return _OTHER if text.strip() else _NULL

    def _as_number(self, text: str) -> Decimal | None:
        is_number = _NUMBER.fullmatch(text) and (self._is_ordering or not _PADDED.match(text))
        return Decimal(text) if is_number else None

    def _cannot(self) -> str:
        return f"cannot be compared with {quoted(self._condition.value)}"


def _sign(cell: Decimal | str, value: Decimal | str) -> int:
    return _EQUAL if cell == value else _LESS if cell < value else _GREATER  # type: ignore[operator]


def _signs(cells: np.ndarray, is_known: np.ndarray, value: object) -> np.ndarray:
    return np.where(is_known, _EQUAL - (cells < value) + (cells > value), _NULL)
