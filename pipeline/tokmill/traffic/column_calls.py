"""Plain rows are read a column at a time, which is about ten times faster than row by row."""

from collections.abc import Callable

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.by_column.usage_rows import read_usage_rows
from tokmill.calls.call import Call
from tokmill.calls.reader import CallReader
from tokmill.calls.usage import Figures
from tokmill.inputs.batch import Batch
from tokmill.traffic.reasons import Reasons
from tokmill.traffic.routes import NO_ROUTE, Route, Routes


class ColumnCalls:
    """These are the calls of a batch that need no `Call` each. Each is the only one of its row.

    One `Call` stands for all the rows that have equal labels. `Calls` reads the other rows.
    """

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self.routes = Routes()
        self.route_codes = np.full(len(batch), NO_ROUTE, np.int64)  # by row
        self.figures = Figures(len(batch))  # of the usage
        self.reasons = Reasons()  # why costs are estimates

    @property
    def is_read(self) -> np.ndarray:
        """Say for each row whether its call is here."""
        return np.asarray(self.route_codes != NO_ROUTE)

    def route_of(self, call: Call) -> Route:
        return self.routes.listed[self.routes.code_of(call)]

    def add(self, call: Call, rows: I64) -> None:
        """Let one call stand for the call of each of these rows."""
        self.route_codes[rows] = self.routes.code_of(call)
        if call.outcome == "ok":
            for reason in call.reasons:
                self.reasons.add(reason, rows)

    def read_usage_rows(
        self, reader: CallReader, only: np.ndarray, check: Callable[[Route], object]
    ) -> None:
        """Of the rows that `only` marks, read those that have usage and no request.

        If `check` raises ValueError, the rows of that route are left to be read one by one.
        Their other columns may then show that nothing is wrong.
        """

        def add_if_good(call: Call, rows: I64) -> None:
            check(self.route_of(call))
            self.add(call, rows)

        fields = reader.fields(self._batch)
        read_usage_rows(fields, reader.own_log, only & ~self.is_read, self.figures, add_if_good)
