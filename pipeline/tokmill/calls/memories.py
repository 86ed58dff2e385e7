"""This module gives each row what its shape remembers of the earlier rows of its file.

The memory goes on from the end of the file's previous batch. If that is not to be had, as when
another thread is still at it, the file is read a second time.
"""

import bisect
from collections.abc import Sequence
from typing import Any

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.json_values import Object
from tokmill.calls.shape import MEMORY, Shape
from tokmill.inputs.batch import Batch, Origin


def rows_with_memories(
    shape: Shape, batch: Batch, names: Sequence[str], is_wanted: np.ndarray
) -> dict[int, Object]:
    """Return what `Fields.rows` does, with each row's memory under the key MEMORY."""
    # The rows that a condition has left out are remembered too.
    whole, indices = batch.before_choosing()
    if len(whole) == len(batch):
        is_remembered = _is_remembered(shape, batch)
        rows = Fields(batch).rows(names, is_wanted | is_remembered)
        memories = _memories_of_rows(shape, batch, rows, is_remembered)
    else:
        whole = whole.aside()
        is_remembered = _is_remembered(shape, whole)
        remembered = Fields(whole).rows(shape.columns(), is_remembered)
        rows = Fields(batch).rows(names, is_wanted)
        memories = _memories_of_rows(shape, whole, remembered, is_remembered)[indices]
    wanted = {index: rows[index] for index in np.flatnonzero(is_wanted).tolist() if index in rows}
    for index, row in wanted.items():
        row[MEMORY] = memories[index]
    return wanted


def _is_remembered(shape: Shape, batch: Batch) -> np.ndarray:
    fields = Fields(batch)
    is_candidate = shape.candidate_rows(fields)
    return is_candidate & shape.rows_to_remember(fields) if is_candidate.any() else is_candidate


def _memories_of_rows(
    shape: Shape, batch: Batch, rows: dict[int, Object], is_remembered: np.ndarray
) -> np.ndarray:
    """Return the memory for each row of a batch from which no row has been left out."""
    memories = np.full(len(batch), None)
    is_candidate = shape.candidate_rows(Fields(batch.aside()))
    for origin, span in batch.by_origin():
        if not is_candidate[span].any():
            continue
        of_file = origin.notes.setdefault(shape, _FileMemories(shape))
        indices = (span.start + np.flatnonzero(is_candidate[span])).tolist()
        first_row = int(batch.rows[span.start])
        if shape.looks_ahead and first_row:  # The replay has taken in these rows too.
            for index in indices:
                memories[index] = of_file.before(int(batch.rows[index]) + 1, origin)
            continue
        memory = of_file.before(first_row, origin)
        for index in indices:
            earlier = memory
            if is_remembered[index] and index in rows:
                memory = shape.remember(rows[index], memory)
            memories[index] = memory if shape.looks_ahead else earlier
        # A stream cannot be read again, and its refusal must not depend on the threads' timing.
        if not (origin.is_stream or shape.looks_ahead):
            of_file.after_batches[int(batch.rows[span.stop - 1]) + 1] = memory
    return memories


class _FileMemories:
    """This gives what a shape remembers where a batch of one file starts."""

    def __init__(self, shape: Shape) -> None:
        self.after_batches: dict[int, Any] = {}  # by the row that follows the batch
        self._shape = shape
        self._replay: _Replay | None = None

    def before(self, file_row: int, origin: Origin) -> Any:
        if file_row == 0:
            return None
        if file_row in self.after_batches:
            return self.after_batches.pop(file_row)
        self._replay = self._replay or _Replay(self._shape, origin)
        return self._replay.before(file_row)


class _Replay:
    """A replay reads a whole file, and holds what a shape remembers at each of its rows."""

    def __init__(self, shape: Shape, origin: Origin) -> None:
        self._changing_rows: list[int] = []  # the rows of the file that changed the memory
        self._memories: list[Any] = [None]  # at the start, and after each of those rows
        for batch in origin.whole_file(shape.columns()):
            rows = Fields(batch).rows(shape.columns(), _is_remembered(shape, batch))
            for index in sorted(rows):
                memory = shape.remember(rows[index], self._memories[-1])
                if memory is not self._memories[-1]:
                    self._changing_rows.append(int(batch.rows[index]))
                    self._memories.append(memory)

    def before(self, file_row: int) -> Any:
        return self._memories[bisect.bisect_left(self._changing_rows, file_row)]
