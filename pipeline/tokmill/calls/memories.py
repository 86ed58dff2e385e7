"""This module replays a file for a shape whose calls depend on earlier rows."""

import bisect
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.shape import Shape
from tokmill.inputs.batch import Batch


class Memories:
    """This holds what a shape remembers at each row of one file. See `Shape.remember`."""

    def __init__(self, shape: Shape, batches: Iterable[Batch]) -> None:
        self._changing_rows: list[int] = []  # the rows of the file that changed the memory
        self._memories: list[Any] = [None]  # at the start, and after each of those rows
        for batch in batches:
            fields = Fields(batch)
            rows = fields.rows(shape.columns(), shape.candidate_rows(fields))
            for index in sorted(rows):
                memory = shape.remember(rows[index], self._memories[-1])
                if memory is not self._memories[-1]:
                    self._changing_rows.append(int(batch.rows[index]))
                    self._memories.append(memory)

    def before(self, file_row: int) -> Any:
        return self._memories[bisect.bisect_left(self._changing_rows, file_row)]


def memories_in(shape: Shape, batch: Batch) -> Memories:
    """Return the memories of the batch's file, which is read again unless the batch will do."""
    has_all_earlier_rows = batch.rows[-1] == len(batch) - 1
    if has_all_earlier_rows:
        return Memories(shape, [batch])
    return _memories_of_file(shape, batch.whole_file)


@functools.lru_cache(maxsize=16)  # the batches of one reading share its `whole_file`
def _memories_of_file(
    shape: Shape, whole_file: Callable[[Sequence[str]], Iterator[Batch]]
) -> Memories:
    return Memories(shape, whole_file(shape.columns()))
