"""The Calls of a Batch, each row read by the shape that recognises it."""

from collections.abc import Iterator

import numpy as np

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, refusing_deep_nesting
from tokmill.calls.own_logs import OwnLog
from tokmill.calls.shape import Shape, all_shapes
from tokmill.inputs.batch import Batch


class CallReader:
    """`column` names the request's or the conversation's, and `usage_column` the usage's."""

    def __init__(self, column: str | None = None, usage_column: str | None = None) -> None:
        self.own_log = OwnLog(column, usage_column)
        self._signs = [(signs, s) for s in all_shapes() for signs in (s.signs, *s.also_signs)]
        of_shapes = (name for signs, shape in self._signs for name in (*signs, *shape.columns))
        # What a job must ask the runner for.
        self.columns = tuple(dict.fromkeys((*self.own_log.columns, *of_shapes)))

    def calls(self, batch: Batch, only: np.ndarray | bool = True) -> Iterator[tuple[int, Call]]:
        """Each call with the index of its row, in order. Bad rows are rejected in the batch."""
        rows: dict[int, Object] = {}
        for name in self.columns:
            for index, value in batch.by_row(name, only).items():
                rows.setdefault(index, {})[name] = value
        for index in sorted(rows.keys() - batch.rejections.keys()):
            try:
                with refusing_deep_nesting():
                    calls = self._calls_of(rows[index])
            except ValueError as error:
                batch.reject(index, str(error))
            else:
                yield from ((index, call) for call in calls)

    def _calls_of(self, row: Object) -> list[Call]:
        if not (shape := self._shape_of(row)):
            return self.own_log.calls(row)
        calls = list(shape.calls(row))
        for call in calls:
            call.shape = shape.name
        return calls

    def _shape_of(self, row: Object) -> Shape | None:
        offered = (shape for signs, shape in self._signs if all(name in row for name in signs))
        return next((shape for shape in offered if shape.recognises(row)), None)
