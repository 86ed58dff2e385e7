"""This module finds the columns of a dataset whose text is in no sequence, whatever their names.

They are tallied, so that a resumed run names them too.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.calls.call import Call
from tokmill.calls.content.masks import is_mask
from tokmill.calls.content.requests import SETTINGS
from tokmill.calls.text_columns.beside import OTHER_TOOLS
from tokmill.calls.text_columns.cells import is_number
from tokmill.calls.text_columns.unread import texts_in
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Breakdown
from tokmill.runner.totals import tally

# Output folders store the tally under these names.
_BREAKDOWN = "unread_columns"
_NAME_KEY = "#column"

_MOST_IN_A_SUMMARY = 100

# The check of the chat template answers for these.
_READ_SETTINGS = (*SETTINGS, *OTHER_TOOLS, "rejected_tools")
_INNER_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")
# A column of such a name only tells rows apart, or says when and by which model they were made.
_IDENTIFIER = re.compile(
    r"(?:.*[_ .-])?(?:ids?|[ug]?uids?|idx|index|hash|md5|sha\d*|timestamp|model)"
    r"|(?:created|updated)(?:_at)?|time|date|model_name|schema_version"
)
_WORDS_FOR_NO_TEXT = ("", "true", "false", "none", "null", "nan")
_LONGEST_WORD_FOR_NO_TEXT = 32


class WrittenRow(NamedTuple):
    """This is what became of one row of a dataset."""

    read_columns: Collection[str]  # see `Call.read_columns`
    texts: list[str]  # of its sequences


def is_of_dataset(call: Call) -> bool:
    """Tell a dataset's row from a log's, whose other columns describe the call."""
    if call.is_exported or call.usage:
        return False
    return call.is_conversation or not call.response


class UnreadColumns:
    """This looks for such columns. It passes over those that are `named`, and their fields."""

    def __init__(self, named: Iterable[str]) -> None:
        self._passed_over = set(_READ_SETTINGS)
        for path in named:
            self._passed_over.update((path, path.partition(".")[0]))

    def breakdowns(self, batch: Batch, written: Mapping[int, WrittenRow]) -> dict[str, Breakdown]:
        """Return the entry of `Measured.breakdowns`, given the dataset's rows by their indices."""
        if not written:
            return {}
        rows: list[int] = []
        names: list[str] = []
        for name in filter(self._may_have_text, batch.names()):
            unread = _rows_with_unread_text(batch, name, written)
            rows += unread
            names += [name] * len(unread)
        if not rows:
            return {}
        breakdown = Breakdown(
            sources=np.array(rows, np.int64),
            keys={_NAME_KEY: columns.to_arrow_strings(names)},
            sums={"rows": columns.to_arrow(np.ones(len(rows), np.int64))},
        )
        return {_BREAKDOWN: breakdown}

    def _may_have_text(self, name: str) -> bool:
        if name in self._passed_over or is_mask(name):
            return False
        return not _IDENTIFIER.fullmatch(_INNER_CAPITAL.sub("_", name).lower())


def counted(run_breakdowns: Mapping[str, pa.Table], but: str | None) -> dict[str, int]:
    """Return the number of rows for each unread column `but` one, from the most rows down."""
    if _BREAKDOWN not in run_breakdowns:
        return {}
    by_name = tally.rows_of(tally.regrouped(run_breakdowns[_BREAKDOWN], [_NAME_KEY]))
    counts = {key[_NAME_KEY]: sums["rows"] for key, sums in by_name if sums["rows"]}
    if but:
        counts.pop(but, None)
        counts.pop(but.partition(".")[0], None)
    names = sorted(counts, key=lambda name: -counts[name])
    return {name: counts[name] for name in names[:_MOST_IN_A_SUMMARY]}


def _rows_with_unread_text(batch: Batch, name: str, written: Mapping[int, WrittenRow]) -> list[int]:
    is_left = np.zeros(len(batch), bool)
    present = np.flatnonzero(batch.present(name)).tolist()
    is_left[
        [row for row in present if row in written and name not in written[row].read_columns]
    ] = 1
    if not is_left.any():
        return []
    declared = batch.declared(name)
    if declared is not None and not _can_hold_text(declared.type):
        return []
    cells = batch.aside().by_row(name, is_left)
    return [row for row, cell in cells.items() if _has_other_text(cell, written[row].texts)]


def _can_hold_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _can_hold_text(kind.value_type)
    inner_kinds = (kind.field(index).type for index in range(kind.num_fields))
    return columns.is_text(kind) or any(map(_can_hold_text, inner_kinds))


def _has_other_text(cell: Any, sequences: Sequence[str]) -> bool:
    if isinstance(cell, int | float):
        return False
    return any(_is_text(text) and not _is_in(text, sequences) for text in texts_in(cell))


def _is_text(text: str) -> bool:
    """A CSV file has numbers and truth values as text."""
    if len(text) <= _LONGEST_WORD_FOR_NO_TEXT and text.strip().lower() in _WORDS_FOR_NO_TEXT:
        return False
    return not is_number(text)


def _is_in(text: str, sequences: Sequence[str]) -> bool:
    """Tell whether a sequence has the text, apart from the spaces in it."""
    for sequence in sequences:
        if text in sequence:
            return True
    words = text.split()
    for sequence in sequences:
        # Most texts that are missing fail the first test, which is far quicker than the second.
        if all(word in sequence for word in words) and "".join(words) in "".join(sequence.split()):
            return True
    return False
