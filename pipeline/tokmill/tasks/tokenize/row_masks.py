"""This module gathers what may be the masks of a whole row, from wherever in the row they stand."""

from collections.abc import Collection

import numpy as np

from tokmill.calls.call import Call
from tokmill.calls.content.masks import METADATA_KEYS, is_mask, mask_of, may_be_mask
from tokmill.calls.json_values import Object, parsed_if_cell
from tokmill.inputs.batch import Batch


class RowMasks:
    """`named_columns` hold conversations or their fields, and `ignored` is --ignore-key."""

    def __init__(
        self, batch: Batch, named_columns: Collection[str], ignored: Collection[str]
    ) -> None:
        self._batch = batch
        self._ignored = ignored
        unwanted = (*named_columns, *ignored)
        # Masks stand at the top of the row, or beside a nested column of conversations.
        self._columns = [self._cells("", batch.names(), unwanted)]
        for parent in dict.fromkeys(column.rpartition(".")[0] for column in named_columns):
            if parent and batch.has(parent):
                self._columns.append(self._cells(f"{parent}.", batch.fields(parent), unwanted))
        self._metadata_names = [name for name in METADATA_KEYS if name not in unwanted]
        self._metadata: list[dict[int, object]] | None = None  # until a row needs it

    def _cells(self, prefix: str, names: list[str], unwanted: Collection[str]) -> dict[int, Object]:
        paths = {}
        for name in filter(may_be_mask, names):
            if name not in unwanted and prefix + name not in unwanted:
                paths[name] = prefix + name
        return self._batch.objects(paths, np.ones(len(self._batch), bool)) if paths else {}

    def of(self, call: Call, row: int) -> Object:
        """Return the fields that may be masks for a call in that row."""
        # A tool's own columns are no masks, whatever they are called. A Batch's request is the
        # user's own.
        if call.is_exported and not call.asks:
            return {}
        masks: Object = {}
        for cells in self._columns:
            if row in cells:
                _add(masks, cells[row])
        for metadata in self._metadata_columns():
            if row in metadata:
                _add(masks, self._switches_in(metadata[row]))
        if call.body and not call.is_conversation:
            # Only known names count here, since a body has settings such as `ignore_eos`.
            _add(masks, self._known_in(call.body))
            for name in self._metadata_names:
                _add(masks, self._switches_in(call.body.get(name)))
        return masks

    def _metadata_columns(self) -> list[dict[int, object]]:
        if self._metadata is None:
            names = filter(self._batch.has, self._metadata_names)
            self._metadata = [self._batch.aside().by_row(name) for name in names]
        return self._metadata

    def _known_in(self, fields: Object) -> Object:
        keys = (key for key in fields if is_mask(str(key)) and key not in self._ignored)
        return {key: fields[key] for key in keys}

    def _switches_in(self, metadata: object) -> Object:
        """Metadata has many numbers and classes of such names, so only true and false count."""
        fields = parsed_if_cell(metadata)
        if not isinstance(fields, dict):
            return {}
        return {key: value for key, value in self._known_in(fields).items() if type(value) is bool}


def _add(masks: Object, more: Object) -> None:
    """Add masks. Of two with one name, the stricter holds."""
    for key, value in more.items():
        if key not in masks or _is_stricter(key, value, masks[key]):
            masks[key] = value


def _is_stricter(key: str, value: object, other: object) -> bool:
    if value == other:
        return False
    return mask_of({key: value}, "the row") > mask_of({key: other}, "the row")
