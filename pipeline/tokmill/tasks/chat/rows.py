"""What a batch says of its calls, as arrays by place, and our counts of them.

A row's first call has the row's index as its place, and further calls come after all the rows.
After those come the entries for what is billed beside a call's usage, such as a compaction.
"""

import contextlib
import threading
from typing import Any

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls import own_logs
from tokmill.calls.by_column.usage_rows import TIMES, read_usage_rows
from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, dollars_in, first_of
from tokmill.calls.reader import CallReader
from tokmill.calls.times import times_in, times_of, why_unreadable
from tokmill.calls.usage import EXCESS_CACHE, UNKNOWN, Figures, Usages
from tokmill.calls.usage.figures import ITERATIONS, billed_iterations
from tokmill.calls.usage.keys import key_of
from tokmill.inputs.batch import Batch
from tokmill.inputs.timestamps import Clock, Times
from tokmill.prompts.plain import PlainConversations
from tokmill.tasks.chat import ChatOptions
from tokmill.tasks.chat.catalog import Catalog
from tokmill.tasks.chat.counts import Counts
from tokmill.tasks.chat.reasons import Reasons
from tokmill.tasks.chat.routes import Routes

_ADDED_ITERATIONS = ("compaction", "advisor_message", "message")
# Reading row by row is Python's work, and two threads at it mostly hand the GIL to and fro.
_ROW_BY_ROW = threading.Lock()


class Rows:
    """Bad rows are rejected in the batch, and what they hold here is arbitrary."""

    def __init__(
        self, batch: Batch, reader: CallReader, catalog: Catalog, options: ChatOptions, clock: Clock
    ) -> None:
        self._batch, self._reader, self._fields = batch, reader, reader.fields(batch)
        self.routes, self.reasons = Routes(catalog), Reasons()  # why costs are estimates
        self.counts = Counts(len(batch), by_part=options.breakdown)
        self.codes = np.zeros(len(batch), np.int64)  # of each entry's route
        is_own = reader.is_own_log(batch)
        if not (options.breakdown or options.compare):
            self._count_by_column(is_own)
        figures = Figures(len(batch))
        read_usage_rows(
            self._fields, reader.own_log, is_own & (self.codes == 0), figures, self._take
        )
        is_by_column = self.codes > 0
        # An open model's prompts are encoded whole, which is mostly a kernel's work.
        takes_turns = not (is_by_column.all() or catalog.encoding)
        with _ROW_BY_ROW if takes_turns else contextlib.nullcontext():
            self._read_the_rest(is_by_column, figures)
            self.times = self._times(is_by_column, options.time_column, clock)
            self._check_times(is_by_column, clock, are_needed=options.uses_own_times())
            self._count_calls()

    def _read_the_rest(self, is_by_column: np.ndarray, figures: Figures) -> None:
        batch = self._batch
        self.calls, self.places = list[Call](), list[int]()
        self.sources = self._place_calls(~is_by_column)  # the row of each place
        self.size = size = len(self.sources)
        self.counts.grow(size)
        self.codes = np.pad(self.codes, (0, size - len(batch)))
        self.is_sum, self.long_context = np.zeros((2, size), bool)
        self.tool_costs = np.zeros(size)
        for row, cells in self._fields.rows(own_logs.COSTS, is_by_column).items():
            self.tool_costs[row] = dollars_in(first_of(cells, *own_logs.COSTS))
        figures.size, beside = size, list[tuple[int, int]]()
        for place, call in zip(self.places, self.calls, strict=True):
            try:
                self._read(place, call, figures, beside)
            except ValueError as error:
                self._reject(place, str(error))
        self.is_null = self.codes[: len(batch)] == 0
        owners, codes = np.array(beside, np.int64).reshape(-1, 2).T
        self.owners = np.concatenate([np.arange(size), owners])  # the place of each entry
        self.codes = np.concatenate([self.codes, codes])
        self.usages = Usages(figures)
        for entry, fault in self.usages.faults.items():
            self._reject(int(self.owners[entry]), fault)
        self._judge_excess_cache()
        self.is_free = self.routes.column(self.codes[:size], lambda route: route.is_free)

    def order(self) -> I64:
        """The place of each output row. A rejected row has only one."""
        is_shown = ~np.isin(self.sources, list(self._batch.rejections))
        is_shown[: len(self._batch)] = True
        return np.flatnonzero(is_shown)[np.argsort(self.sources[is_shown], kind="stable")]

    def added_up(self, by_entry: I64) -> I64:
        """By place."""
        sums = by_entry[: self.size].copy()
        np.add.at(sums, self.owners[self.size :], np.maximum(by_entry[self.size :], 0))
        return sums

    def _reject(self, place: int, reason: str) -> None:
        self._batch.reject(int(self.sources[place]), reason)

    def _judge_excess_cache(self) -> None:
        """A provider's own usage has to be taken as it comes. In any other it is a slip."""
        for entry in np.flatnonzero(self.usages.has_excess_cache).tolist():
            if self.routes.listed[self.codes[entry]].host:
                self.reasons.add_to_one(self.owners[entry], ["more cached tokens than prompt"])
            else:
                self._reject(int(self.owners[entry]), EXCESS_CACHE)

    def _take(self, call: Call, rows: I64) -> None:
        self.codes[rows] = self.routes.code(call)
        for reason in call.reasons if call.outcome == "ok" else ():
            self.reasons.add(reason, rows)

    def _place_calls(self, only: np.ndarray) -> I64:
        further, last = list[int](), -1
        for row, call in self._reader.calls(self._batch, only):
            self.calls.append(call)
            self.places.append(row if row != last else len(self._batch) + len(further))
            further += [row] * (row == last)
            last = row
        return np.concatenate([np.arange(len(self._batch)), np.array(further, np.int64)])

    def _read(
        self, place: int, call: Call, figures: Figures, beside: list[tuple[int, int]]
    ) -> None:
        self.codes[place] = code = self.routes.code(call)
        if call.outcome != "ok":
            return
        figures.add(place, call.usage)
        if call.is_sum:
            self.is_sum[place], self.long_context[place] = True, call.long_context
        if call.tool_cost is not None:
            self.tool_costs[place] = dollars_in(call.tool_cost)
        self.reasons.add_to_one(place, call.reasons)
        for model, usage in (*call.more_usage, *self._iterations(place, call.usage)):
            beside.append((place, self.routes.code_beside(code, model)))
            figures.size += 1
            figures.add(figures.size - 1, usage)

    def _iterations(self, place: int, usage: Any) -> list[tuple[Any, Object]]:
        if type(usage) is not dict or ITERATIONS not in usage:
            return []
        steps = list(billed_iterations(usage))
        others = {kind for kind, _, _ in steps if kind not in _ADDED_ITERATIONS}
        self.reasons.add_to_one(place, (f"iteration of type {kind[:60]}" for kind in others))
        return [(model, step) for kind, model, step in steps if kind not in others]

    def _times(self, is_by_column: np.ndarray, time_column: str | None, clock: Clock) -> Times:
        values = np.zeros(self.size, np.int64)
        if is_by_column.any():
            values[: len(self._batch)] = times_in(self._fields, TIMES, clock).values * is_by_column
        values[self.places] = times_of(self.calls, clock).values
        if not time_column:
            return Times(values, values != 0)
        given, is_given = (one[self.sources] for one in clock.times(self._batch, time_column))
        return Times(np.where(is_given, given, values), is_given | (values != 0))

    def _check_times(self, is_by_column: np.ndarray, clock: Clock, *, are_needed: bool) -> None:
        """A call whose time is lost would be in no period, and so under no period's budget."""
        is_undated = ~self.times.is_known
        rows = self._fields.rows(TIMES, is_by_column & is_undated[: len(self._batch)] & are_needed)
        lost = {row: time for row, cells in rows.items() if (time := first_of(cells, *TIMES))}
        for place, call in zip(self.places, self.calls, strict=True):
            if is_undated[place] and call.time and (are_needed or call.is_exported):
                lost[place] = call.time
        for place, time in lost.items():
            if are_needed:
                self._reject(place, why_unreadable(time, clock))
            elif not self.is_free[place]:
                self.reasons.add_to_one(place, ["time that cannot be read"])

    def _count_calls(self) -> None:
        is_logged, has_reply = (u != UNKNOWN for u in (self.usages.prompt, self.usages.completion))
        for place, call in zip(self.places, self.calls, strict=True):
            if call.body is None:
                continue
            model, is_free = self.routes.listed[self.codes[place]].model, self.is_free[place]
            try:
                self.counts.count(
                    place, call, model, with_replies=not (has_reply[place] or is_free)
                )
            except ValueError as error:
                # The bill does not need the count where the provider has answered.
                if not (call.is_exported or is_free or (is_logged[place] and call.response)):
                    self._reject(place, str(error))

    def _count_by_column(self, is_own: np.ndarray) -> None:
        """The rows with a plain conversation, and nothing else but its model and its time."""
        fields, log = self._fields, self._reader.own_log
        for source in filter(fields.has, log.sources):
            declared = self._batch.declared(fields.path(source))
            is_input = source.rpartition(".")[2] == "input"  # which has no reply
            if declared is None or is_input or not (plain := PlainConversations.of(declared)):
                continue
            counts = (name for name in log.other_counts(fields) if key_of(name).meaning)
            others = {*log.sources, *log.deciding_columns, *counts} - {source}
            for labels, rows in fields.by_labels(
                ["model"], plain.is_plain & is_own & ~fields.has_any(others)
            ):
                call = Call(model=labels.get("model"), shape=own_logs.CONVERSATION)
                try:
                    code = self.routes.code(call)
                except ValueError:
                    continue
                if self.counts.count_plain(plain, rows, self.routes.listed[code].model):
                    self.codes[rows] = code
