"""This module reads the columns of a batch by the names of the fields that they stand for."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.calls.by_column.groups import groups_of
from tokmill.calls.content.shared_parts import parse_request
from tokmill.calls.json_values import Object
from tokmill.inputs.batch import Batch

_NULL_CODE = 0
_NOT_A_LABEL = -1  # the code of a cell that is neither valid text nor a count


class _CodedColumn(NamedTuple):
    codes: I64  # for each row, the index of its value, or _NOT_A_LABEL
    values: list[Any]  # the distinct ones, starting with None


class Fields:
    """A field is read from the column of its own name, unless `paths` gives another.

    `named_columns` are those that the user named in an option. `ignored_columns`, which are in
    lower case, are taken to be absent.
    """

    def __init__(
        self,
        batch: Batch,
        paths: Mapping[str, str] = {},
        named_columns: Collection[str | None] = (),
        ignored_columns: Collection[str] = (),
    ) -> None:
        self.batch = batch
        self._paths = paths
        self._named_columns = named_columns
        self._ignored_columns = ignored_columns

    def path(self, field: str) -> str:
        """Return the column of a field, which may be a dotted path into another field."""
        start, dot, rest = field.partition(".")
        return self._paths.get(start, start) + dot + rest

    def has(self, field: str) -> bool:
        """Tell whether the batch has the field's column."""
        batch = self.batch
        path = self.path(field)
        column, dot, _ = path.partition(".")
        if self._ignored_columns and column.lower() in self._ignored_columns:
            return False
        # Reaching into text rejects the rows that are not JSON, so only the user may ask for that.
        if dot and path not in self._named_columns and batch.has(column):
            declared = batch.declared(column)
            if declared is not None and columns.is_text(declared.type):
                return False
        return batch.has(path) or path in batch.constants

    def has_all(self, fields: Collection[str]) -> np.ndarray:
        """Return for each row whether none of these fields is null."""
        if not all(map(self.has, fields)):
            return np.zeros(len(self.batch), bool)
        has_all = np.ones(len(self.batch), bool)
        for field in fields:
            has_all &= self.batch.present(self.path(field))
        return has_all

    def has_any(self, fields: Iterable[str]) -> np.ndarray:
        """Return for each row whether any of these fields is not null."""
        has_any = np.zeros(len(self.batch), bool)
        for field in filter(self.has, fields):
            has_any |= self.batch.present(self.path(field))
        return has_any

    def rows(
        self, fields: Iterable[str], only: np.ndarray, requests: Collection[str] = ()
    ) -> dict[int, Object]:
        """Return the chosen rows by their indices, each with those fields that are not null.

        The fields in `requests` may share their parts with other rows; see `parse_request`.
        """
        names = {field: self.path(field) for field in filter(self.has, dict.fromkeys(fields))}
        return self.batch.objects(names, only, dict.fromkeys(requests, parse_request))

    def by_labels(self, fields: Iterable[str], only: np.ndarray) -> Iterator[tuple[Object, I64]]:
        """Yield each combination of values that these fields have, with the rows that have it.

        A row is left out if one of its values is neither valid text nor a count.
        """
        if not only.any():
            return
        coded = {field: self._coded(self.path(field)) for field in filter(self.has, fields)}
        joint_codes = np.zeros(len(self.batch), np.int64)
        for codes, values in coded.values():
            only = only & (codes != _NOT_A_LABEL)
            joint_codes = joint_codes * len(values) + codes
            if joint_codes.max() > len(joint_codes):  # renumber them before they can overflow
                _, joint_codes = np.unique(joint_codes, return_inverse=True)
        for rows in groups_of(joint_codes, only):
            labels = {}
            for field, (codes, values) in coded.items():
                if codes[rows[0]] != _NULL_CODE:
                    labels[field] = values[codes[rows[0]]]
            yield labels, rows

    def _coded(self, path: str) -> _CodedColumn:
        """Many shapes ask for the same column, such as `type`, so it is coded once."""
        key = (_CodedColumn, path)
        if key not in self.batch.notes:
            self.batch.notes[key] = self._code(path)
        coded: _CodedColumn = self.batch.notes[key]
        return coded

    def _code(self, path: str) -> _CodedColumn:
        is_text = self.batch.is_text(path)
        is_present = self.batch.present(path)
        codes = np.where(is_present, _NOT_A_LABEL, _NULL_CODE)
        values: list[Any] = [None]
        if is_text.any():
            encoded = self.batch.where(is_text).text(path).dictionary_encode()
            indices = columns.to_numpy(encoded.indices)
            is_valid = columns.present(encoded.indices)
            is_valid &= ~np.isin(indices, list(columns.rows_not_utf8(encoded.dictionary)))
            codes[is_text] = np.where(is_valid, indices + len(values), _NOT_A_LABEL)
            texts = columns.text_rows(encoded.dictionary).rows()
            values += (text.decode(errors="replace") for text in texts)
        if (is_present & ~is_text).any():
            counts = self.batch.counts(path)
            is_count = (counts >= 0) & ~is_text
            distinct, indices = np.unique(counts[is_count], return_inverse=True)
            codes[is_count] = indices + len(values)
            values += distinct.tolist()
        return _CodedColumn(codes, values)
