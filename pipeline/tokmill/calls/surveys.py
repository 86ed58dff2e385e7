"""This module gives each row what its shape has learnt of it from the rest of its file.

A survey looks both ways. It is made of the rows that are built anyway, so the file is read a
second time only if the batch lacks a part of it, and the shape says that this part matters.
"""

import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.json_values import Object
from tokmill.calls.shape import MEMORY, Shape
from tokmill.inputs.batch import Batch, Origin


def rows_with_findings(shape: Shape, batch: Batch, is_wanted: np.ndarray) -> dict[int, Object]:
    """Return what `Fields.rows` does, with any finding of the survey under the key MEMORY."""
    rows = Fields(batch).rows(shape.columns(), is_wanted)
    # The rows that a condition has left out are surveyed too.
    whole, indices = batch.before_choosing()
    surveyed = rows if len(whole) == len(batch) else _rows_to_survey(shape, whole.aside())

    numbers = whole.rows.tolist()
    codes = whole.origin_codes.tolist()
    rows_by_file: dict[int, dict[int, Object]] = {}
    for index in sorted(surveyed):
        rows_by_file.setdefault(codes[index], {})[numbers[index]] = surveyed[index]
    findings_by_file = {}
    for code, (origin, span) in enumerate(whole.by_origin()):
        if code in rows_by_file:
            is_whole = origin.has_no_rows_but(span)
            findings_by_file[code] = _findings(shape, origin, rows_by_file[code], is_whole)

    indices_in_whole = indices.tolist()
    for index, row in rows.items():
        in_whole = indices_in_whole[index]
        if findings := findings_by_file.get(codes[in_whole]):
            row[MEMORY] = findings.get(numbers[in_whole])
    return rows


def _rows_to_survey(shape: Shape, batch: Batch) -> dict[int, Object]:
    fields = Fields(batch)
    is_surveyed = shape.candidate_rows(fields) & ~shape.rows_without_calls(fields)
    return fields.rows(shape.columns(), is_surveyed)


def _findings(
    shape: Shape, origin: Origin, rows: dict[int, Object], is_whole: bool
) -> dict[int, Any]:
    """`rows` are those of the file that are in the batch, by their numbers in the file."""
    if not (is_whole or origin.is_stream) and shape.needs_whole_file(rows.values()):
        survey: _SurveyOfFile = origin.notes.setdefault(shape, _SurveyOfFile())
        if findings := survey.findings(shape, origin):  # A batch that is of no file gets none.
            return findings
    return shape.survey(rows.items(), is_whole=is_whole)


class _SurveyOfFile:
    """This reads a whole file once, however many of its batches ask for it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._findings: dict[int, Any] | None = None

    def findings(self, shape: Shape, origin: Origin) -> dict[int, Any]:
        with self._lock:
            if self._findings is None:
                rows = _numbered_rows(shape, origin.whole_file(shape.columns()))
                self._findings = shape.survey(rows, is_whole=True)
            return self._findings


def _numbered_rows(shape: Shape, batches: Iterable[Batch]) -> Iterator[tuple[int, Object]]:
    for batch in batches:
        rows = _rows_to_survey(shape, batch)
        for index in sorted(rows):
            yield int(batch.rows[index]), rows[index]
