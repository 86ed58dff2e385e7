"""This module reads all that a bill needs of a batch: calls, models, usage, times and counts."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tokmill.base.array_types import F64
from tokmill.calls import own_logs
from tokmill.calls.call import Call
from tokmill.calls.reader import CallReader
from tokmill.calls.usage import UNKNOWN
from tokmill.calls.usage.keys import key_of
from tokmill.inputs.batch import Batch
from tokmill.inputs.timestamps import Clock
from tokmill.prompts.plain import PlainConversations
from tokmill.traffic import times
from tokmill.traffic.billing.catalog import Catalog, CatalogModel
from tokmill.traffic.billing.counts import TokenCounts
from tokmill.traffic.billing.unread import UnreadFigures
from tokmill.traffic.calls import Calls
from tokmill.traffic.column_calls import ColumnCalls
from tokmill.traffic.routes import NO_ROUTE
from tokmill.traffic.usage import CallUsage

# Reading row by row is Python's work, and two threads at it mostly hand the GIL to and fro.
_ROW_BY_ROW = threading.Lock()
_NO_MODEL = CatalogModel("")


class Needs(NamedTuple):
    """This says what a job needs beyond costs and counts."""

    time_column: str | None = None
    # This has the time of a call that neither `time_column` nor its own record gives one.
    other_time_column: str | None = None
    times: bool = False  # Rows are grouped or chosen by the calls' own times.
    prompt_parts: bool = False  # Each prompt's tokens are split by the part that they are in.
    records: bool = False  # Each conversation will be counted again, so it needs a `Call`.
    harmless: tuple[str, ...] = ()  # The figures at these paths are no spend.


class CountedCalls:
    """These are a batch's calls with their models, their logged usage, their times and our counts.

    Making one rejects the rows that are bad in any of those.
    """

    def __init__(
        self, batch: Batch, reader: CallReader, catalog: Catalog, clock: Clock, needs: Needs
    ) -> None:
        self.clock = clock
        self._model_of = functools.cache(catalog.model_of)
        self.counts = TokenCounts(len(batch), by_part=needs.prompt_parts)

        by_column = ColumnCalls(batch)
        is_own_log = reader.is_own_log(batch)
        if not (needs.prompt_parts or needs.records):
            self._count_plain_conversations(batch, reader, by_column, is_own_log)
        by_column.read_usage_rows(reader, is_own_log, self._model_of)

        # An open model's prompts are encoded whole, which is mostly a kernel's work.
        is_python_work = not (by_column.is_read.all() or catalog.encoding)
        with _ROW_BY_ROW if is_python_work else contextlib.nullcontext():
            self.calls = Calls(batch, reader, by_column=by_column)
            self.models = self._models()  # by route code
            self.usage = CallUsage(self.calls)
            # This has, by call, the most that the figures which nothing accounts for may add.
            self.unread_dollars = self._mark_unread_figures(needs.harmless)
            self.times = times.call_times(self.calls, clock, needs.time_column)
            if needs.other_time_column:
                column = needs.other_time_column
                self.times = times.or_else_from_column(self.calls, self.times, clock, column)
            if needs.times:
                times.reject_unreadable_times(self.calls, self.times, clock)
            else:
                times.mark_unreadable_times(self.calls, self.times, self.usage.reasons)
            self._count_records()

    def per_call(self, of_model: Callable[[CatalogModel], Any]) -> np.ndarray:
        """Work out a value once for each route's model, and give it to each of its calls."""
        values = np.array([of_model(model) for model in self.models])
        return np.asarray(values[self.calls.route_codes])

    def _mark_unread_figures(self, harmless: tuple[str, ...]) -> F64:
        """Mark the calls whose rows have such figures. Some rows gain a call for that."""
        calls = self.calls
        unread = UnreadFigures(calls, self.usage, harmless)
        if unread and (records := unread.records_with_stand_ins()):
            self.calls = Calls(calls.batch, calls.reader, by_column=calls.by_column, by_row=records)
            self.models = self._models()
            self.usage = CallUsage(self.calls)
        return unread.mark(self.calls, self.usage)

    def _models(self) -> list[CatalogModel]:
        """Find each route's model, and reject the calls whose model is not known."""
        calls = self.calls
        models = []
        faults = {}
        for code, route in enumerate(calls.routes):
            try:
                models.append(_NO_MODEL if code == NO_ROUTE else self._model_of(route))
            except ValueError as error:
                models.append(_NO_MODEL)
                faults[code] = str(error)
        if faults:
            for index in calls.records:
                if fault := faults.get(calls.route_codes[index]):
                    calls.reject(index, fault)
        return models

    def _count_records(self) -> None:
        """Count the calls that were read row by row, if they have a request."""
        calls = self.calls
        self.counts.grow(len(calls))
        has_logged_prompt = self.usage.amounts.prompt != UNKNOWN
        has_logged_reply = self.usage.amounts.completion != UNKNOWN
        for index, call in calls.records.items():
            if call.body is None:
                continue
            model = self.models[calls.route_codes[index]]
            is_free = calls.is_free[index]
            with_response = not (has_logged_reply[index] or is_free)
            try:
                self.counts.count(index, call, model, with_response=with_response)
            except ValueError as error:
                # A tool may have cut the request short. Else it is a bad row, unless the bill
                # does not need the count.
                is_billed_by_usage = has_logged_prompt[index] and call.response
                if not (call.is_exported or is_free or is_billed_by_usage):
                    calls.reject(index, str(error))

    def _count_plain_conversations(
        self, batch: Batch, reader: CallReader, by_column: ColumnCalls, is_own_log: np.ndarray
    ) -> None:
        """Count by column the rows that have nothing but a plain conversation, model and time."""
        fields = reader.fields(batch)
        log = reader.own_log
        for source in filter(fields.has, log.sources):
            declared = batch.declared(fields.path(source))
            has_no_reply = source.rpartition(".")[2] == own_logs.INPUT
            if declared is None or has_no_reply:
                continue
            plain = PlainConversations.of(declared)
            if not plain:
                continue

            usage_columns = [name for name in log.other_counts(fields) if key_of(name).meaning]
            other_columns = {*log.sources, *log.deciding_columns, *usage_columns} - {source}
            is_chosen = plain.is_plain & is_own_log & ~fields.has_any(other_columns)
            for labels, rows in fields.by_labels(["model"], is_chosen):
                call = Call(model=labels.get("model"), shape=own_logs.CONVERSATION)
                try:
                    model = self._model_of(by_column.route_of(call))
                except ValueError:
                    continue  # These rows are read one by one, and are rejected there.
                if self.counts.count_plain(plain, rows, model):
                    by_column.add(call, rows)
