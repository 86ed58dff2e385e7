"""The columns of a batch by the fields that they stand for."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.calls.by_column.groups import groups_of
from tokmill.calls.content.shared_parts import parse_request
from tokmill.calls.json_values import Object
from tokmill.inputs.batch import Batch


class Fields:
    """`paths` has the column to read in place of a field's own. The user named `named_columns`."""

    def __init__(
        self,
        batch: Batch,
        paths: Mapping[str, str] = {},
        named_columns: Collection[str | None] = (),
    ) -> None:
        self.batch, self._paths, self._named_columns = batch, paths, named_columns

    def path(self, field: str) -> str:
        start, dot, rest = field.partition(".")
        return self._paths.get(start, start) + dot + rest

    def has(self, field: str) -> bool:
        """Reaching into text rejects the rows that are not JSON, so a guess must not do that."""
        batch, path = self.batch, self.path(field)
        column, dot, _ = path.partition(".")
        if dot and path not in self._named_columns and batch.has(column):
            declared = batch.declared(column)
            if declared is not None and columns.is_text(declared.type):
                return False
        return batch.has(path) or path in batch.constants

    def has_all(self, fields: Collection[str]) -> np.ndarray:
        """For each row."""
        if not all(map(self.has, fields)):
            return np.zeros(len(self.batch), bool)
        return np.asarray(np.all([self.batch.present(self.path(f)) for f in fields], axis=0))

    def has_any(self, fields: Iterable[str]) -> np.ndarray:
        """For each row."""
        found = np.zeros(len(self.batch), bool)
        for field in filter(self.has, fields):
            found |= self.batch.present(self.path(field))
        return found

    def rows(
        self, fields: Iterable[str], only: np.ndarray, requests: Collection[str] = ()
    ) -> dict[int, Object]:
        """By index. A row lacks the fields that are null. Those in `requests` may share parts."""
        rows: dict[int, Object] = {}
        for field in filter(self.has, dict.fromkeys(fields)):
            parse = parse_request if field in requests else None
            for index, value in self.batch.by_row(self.path(field), only, parse).items():
                rows.setdefault(index, {})[field] = value
        return rows

    def by_labels(self, fields: Iterable[str], only: np.ndarray) -> Iterator[tuple[Object, I64]]:
        """The values that these fields have together, each with its rows. It leaves out the rows
        in which one is neither valid text nor a count.
        """
        if not only.any():
            return
        found = {field: self._coded(self.path(field)) for field in filter(self.has, fields)}
        joint = np.zeros(len(self.batch), np.int64)
        for codes, values in found.values():
            only, joint = only & (codes >= 0), joint * len(values) + codes
            if joint.max() > len(joint):
                joint = np.unique(joint, return_inverse=True)[1]
        for rows in groups_of(joint, only):
            labels = {field: values[codes[rows[0]]] for field, (codes, values) in found.items()}
            yield {field: value for field, value in labels.items() if value is not None}, rows

    def _coded(self, path: str) -> tuple[I64, list[Any]]:
        """Each row's place in a list of the values, which starts with None. -1 for an odd value."""
        is_text, is_present = self.batch.is_text(path), self.batch.present(path)
        codes, values = -is_present.astype(np.int64), list[Any]([None])
        if is_text.any():
            encoded = self.batch.where(is_text).text(path).dictionary_encode()
            numbers = columns.to_numpy(encoded.indices)
            is_valid = columns.present(encoded.indices)
            is_valid &= ~np.isin(numbers, list(columns.rows_not_utf8(encoded.dictionary)))
            codes[is_text] = np.where(is_valid, numbers + 1, -1)
            values += (
                t.decode(errors="replace") for t in columns.text_rows(encoded.dictionary).rows()
            )
        if (is_present & ~is_text).any():
            counts = self.batch.counts(path)
            is_count = (counts >= 0) & ~is_text
            distinct, numbers = np.unique(counts[is_count], return_inverse=True)
            codes[is_count] = numbers + len(values)
            values += distinct.tolist()
        return codes, values
