"""Every job that reads a log starts from `Calls`, so that all of them find the same calls."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.call import Call
from tokmill.calls.reader import CallReader, RowShapes
from tokmill.inputs.batch import Batch
from tokmill.traffic.column_calls import ColumnCalls
from tokmill.traffic.routes import NO_ROUTE, Route


def was_answered(call: Call) -> bool:
    """Say whether a model answered. If none did, the call is free, and no job replays it."""
    return call.outcome == "ok"


class Calls:
    """These are the calls of a batch. An array *by call* has an element at each call's *index*.

    A row's first call has the row's own index, so that an array by row is the start of one by
    call. Further calls of a row come after all the rows. If a row has no call, its index has the
    route code NO_ROUTE.

    Plain rows are read by column, and have only a route. Each call of the other rows has a
    *record* too, which is its `Call`.

    A bad row is rejected in the batch, and what the arrays hold for its calls is arbitrary.

    A job that needs more makes it from this object: see `CallUsage`, `call_times`, `read_turns`
    and `OutputRows`.
    """

    def __init__(
        self,
        batch: Batch,
        reader: CallReader,
        *,
        by_column: ColumnCalls | None = None,
        by_row: Iterable[tuple[int, Call]] | None = None,
    ) -> None:
        """Read the rows that `by_column` has left.

        A job that reads only some rows as calls gives `by_row`: each call with its row, in order.
        """
        self.batch = batch
        self.reader = reader
        self.by_column = by_column or ColumnCalls(batch)
        self.is_by_column = self.by_column.is_read  # by row
        self.row_shapes = RowShapes(len(batch))
        if by_row is None:
            by_row = reader.calls(batch, ~self.is_by_column, self.row_shapes)

        self.records: dict[int, Call] = {}  # by index, in the order of the input
        self.rows = self._add_records(by_row)  # the row of each call

        routes = self.by_column.routes
        further_calls = len(self) - len(batch)
        self.route_codes = np.pad(self.by_column.route_codes, (0, further_calls))  # by call
        self.route_codes[list(self.records)] = list(map(routes.code_of, self.records.values()))
        self.routes = routes.listed  # by route code

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def exists(self) -> np.ndarray:
        """Say for each index whether it has a call."""
        return np.asarray(self.route_codes != NO_ROUTE)

    @functools.cached_property
    def is_free(self) -> np.ndarray:
        """Say for each call whether it failed, or never reached a model."""
        return self.per_call(lambda route: route.is_free)

    def per_call(self, of_route: Callable[[Route], Any]) -> np.ndarray:
        """Work out a value once for each route, and give it to each of the route's calls."""
        values = np.array([of_route(route) for route in self.routes])
        return np.asarray(values[self.route_codes])

    def answered(self) -> Iterator[tuple[int, Call]]:
        """Yield the records of the calls that a model answered, each with its index."""
        for index, call in self.records.items():
            if call.outcome == "ok":
                yield index, call

    def reject(self, index: int, reason: str) -> None:
        """Mark a call's row as bad. All the calls of that row go with it."""
        self.batch.reject(int(self.rows[index]), reason)

    def _add_records(self, by_row: Iterable[tuple[int, Call]]) -> I64:
        """Store each call under its index, and return the row of every index."""
        row_count = len(self.batch)
        rows_of_further_calls: list[int] = []
        for row, call in by_row:
            if row in self.records:
                self.records[row_count + len(rows_of_further_calls)] = call
                rows_of_further_calls.append(row)
            else:
                self.records[row] = call
        return np.concatenate([np.arange(row_count), np.array(rows_of_further_calls, np.int64)])
