"""A run of input rows as a job sees it, whatever format they came from."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns

BATCH_BYTES = 1 << 22
BATCH_ROWS = 1 << 15
MAX_ROW_BYTES = 128 << 20
TOO_LARGE = f"is over the limit of {MAX_ROW_BYTES >> 20} MiB for one row"


class Batch(ABC):
    def __init__(self, first_row: int, size: int, stored_bytes: int) -> None:
        self.first_row = first_row
        self.stored_bytes = stored_bytes  # its share of the file, for progress
        self.constants: dict[str, str | None] = {}  # `_file` and the partition keys
        self.rejections: dict[int, str] = {}
        self._size = size

    def __len__(self) -> int:
        return self._size

    @abstractmethod
    def stored_column(self, name: str) -> pa.Array | None:
        """The column as the file has it; None if it does not."""

    def reject(self, index: int, reason: str) -> None:
        """Mark a row as bad. The first reason given stands."""
        self.rejections.setdefault(index, reason)

    def column(self, name: str) -> pa.Array:
        """A column of the file or of its path. All null if there is none."""
        if name != "_file" and (stored := self.stored_column(name)) is not None:
            return stored
        if (constant := self.constants.get(name)) is None:
            return pa.nulls(len(self))
        everywhere = columns.to_arrow(np.zeros(len(self), np.int32))
        return columns.to_arrow_strings([constant]).take(everywhere)

    def values(self, name: str) -> list[Any]:
        """The column as Python objects."""
        column = self.column(name)
        try:
            return column.to_pylist(maps_as_pydicts="lossy")  # type: ignore[no-any-return]
        except (UnicodeDecodeError, OverflowError, ValueError):
            return [self._value(name, index, scalar) for index, scalar in enumerate(column)]

    def _value(self, name: str, index: int, scalar: pa.Scalar) -> Any:
        try:
            return scalar.as_py(maps_as_pydicts="lossy")
        except UnicodeDecodeError:
            self.reject(index, f"{name} is not valid UTF-8")
        except (OverflowError, ValueError) as error:
            self.reject(index, f"{name} cannot be read: {error}")
        return None

    def text(self, name: str) -> pa.Array:
        """A text column, which may not be valid UTF-8. Rows that are rejected here are null."""
        text = columns.plain_text(self.column(name))
        if text.nbytes <= MAX_ROW_BYTES:
            return text
        is_too_large = np.diff(columns.text_rows(text).offsets) > MAX_ROW_BYTES
        return self.without(text, np.flatnonzero(is_too_large).tolist(), f"{name} {TOO_LARGE}")

    def valid_text(self, name: str, text: pa.Array) -> pa.Array:
        return self.without(text, list(columns.rows_not_utf8(text)), f"{name} is not valid UTF-8")

    def without(self, column: pa.Array, bad_rows: list[int], reason: str) -> pa.Array:
        """Reject those rows, and make them null."""
        is_kept = np.ones(len(self), bool)
        is_kept[bad_rows] = False
        for index in bad_rows:
            self.reject(index, reason)
        return columns.null_unless(column, is_kept)
