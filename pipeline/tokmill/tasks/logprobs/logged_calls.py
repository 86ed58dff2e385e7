"""This module finds the logged responses of a batch, and reads their logprobs.

Parsing a response costs about as much as scoring it, so each is parsed once, both for its call
and for its logprobs.
"""

import heapq
import operator
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tokmill.calls.by_column.callers import CALLER_COLUMNS
from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, is_given
from tokmill.calls.logprobs import (
    FIELDS_READ,
    LLAMA_CPP_FIELD,
    LOGPROB_FIELDS,
    ResponseLogprobs,
    as_response,
    logprobs_in,
)
from tokmill.calls.own_logs import ID, OwnLog
from tokmill.calls.reader import CallReader
from tokmill.inputs.batch import Batch
from tokmill.runner.required_columns import RequiredColumn
from tokmill.tasks.call_reading import columns_of_calls, is_any_type, mapped_columns
from tokmill.tasks.common_options import mapped_paths
from tokmill.tasks.logprobs import LogprobsOptions
from tokmill.traffic.calls import Calls

# A row is either a response itself, or has one in `response`.
_RESPONSE_FIELDS = (*FIELDS_READ, "response")


class LoggedCalls(NamedTuple):
    """A row may have logprobs and yet be no call that `chat` would know, for lack of a model, say.

    It then has the index that its first call would have, and is taken to have been answered.
    """

    calls: Calls
    logprobs: dict[int, ResponseLogprobs]  # by the index of each answered call that has some


class LogprobsReader:
    """This reads the responses in `--column`, or else wherever each row has them."""

    def __init__(self, options: LogprobsOptions) -> None:
        paths = mapped_paths(options.map)
        self._reader = CallReader(shape=options.shape, paths=paths)
        self._column = None if options.is_default("column") else options.column
        self._has_one_shape = bool(options.shape)
        self._response_column = paths.get("response", "response")
        self._request_column = paths.get("request", "request")
        self._mapped_callers = paths.keys() & CALLER_COLUMNS

        names: list[str | tuple[str, ...]] = [*LOGPROB_FIELDS, self._response_column]
        names += self._reader.required
        if self._column:
            names = [self._column]
        self.required_columns = (
            RequiredColumn(names, is_any_type, "responses"),
            *mapped_columns(paths),
        )
        self.optional_columns = (*FIELDS_READ, *columns_of_calls(self._reader))

    def can_read(self, batch: Batch) -> bool:
        """Say whether the batch has all the required columns."""
        return all(
            any(column.found(batch.has, batch.constants)) for column in self.required_columns
        )

    def read(self, batch: Batch) -> LoggedCalls:
        """Read a batch's calls and their logprobs, and reject the rows where those are faulty."""
        if self._column:
            return self._read_named_column(batch, self._column)
        return self._read_usual_columns(batch)

    def in_column(self, batch: Batch, column: str) -> dict[int, ResponseLogprobs]:
        """Return the logprobs in a column, by row, whatever became of the rows' calls."""
        return self._in_cells(batch, batch.by_row(column), column)

    def _read_usual_columns(self, batch: Batch) -> LoggedCalls:
        is_own_log = self._reader.is_own_log(batch)
        own_rows = self._response_fields(batch, is_own_log)
        calls = self._calls(
            batch,
            self._own_calls(batch, is_own_log, own_rows, _RESPONSE_FIELDS),
            self._reader.calls(batch, ~is_own_log),
        )
        by_call = _in_records(calls, ~is_own_log)

        # A row that looks like a tool's or a dataset's may still have logprobs in its own columns.
        # A response from llama.cpp has a `prompt`, for one.
        is_answered = _is_answered(calls)
        is_left = is_answered & ~is_own_log
        is_left[calls.rows[list(by_call)]] = False
        if self._has_one_shape:
            is_left &= calls.exists[: len(batch)]
        rows = {row: fields for row, fields in own_rows.items() if is_answered[row]}
        rows |= self._response_fields(batch, is_left)
        return LoggedCalls(calls, by_call | self._in_rows(calls, rows))

    def _read_named_column(self, batch: Batch, column: str) -> LoggedCalls:
        """Read the logprobs in `column`. The rest of a row is read only as far as it can be."""
        trial = batch.aside()
        is_own_log = self._reader.is_own_log(trial)
        cells = {row: as_response(cell) for row, cell in batch.by_row(column).items()}
        if column == self._response_column:
            parsed_rows = {row: {"response": cell} for row, cell in cells.items()}
            own_calls = self._own_calls(batch, is_own_log, parsed_rows, ["response"])
        else:
            own_calls = self._own_calls(batch, is_own_log, {}, [])
        calls = self._calls(batch, own_calls, self._reader.calls(trial, ~is_own_log))

        is_answered = _is_answered(calls)
        answered_cells = {row: cell for row, cell in cells.items() if is_answered[row]}
        return LoggedCalls(calls, self._in_cells(batch, answered_cells, column))

    def _calls(self, batch: Batch, *sources: Iterator[tuple[int, Call]]) -> Calls:
        in_row_order = heapq.merge(*sources, key=operator.itemgetter(0))
        return Calls(batch, self._reader, by_row=in_row_order)

    def _response_fields(self, batch: Batch, only: np.ndarray) -> dict[int, Object]:
        """Return the _RESPONSE_FIELDS of the chosen rows. A `response` becomes one object."""
        if not only.any():
            return {}
        rows = self._reader.fields(batch).rows(_RESPONSE_FIELDS, only)
        for fields in rows.values():
            if "response" in fields:
                fields["response"] = as_response(fields["response"])
        return rows

    def _own_calls(
        self,
        batch: Batch,
        is_own_log: np.ndarray,
        parsed_rows: Mapping[int, Object],
        parsed_names: Collection[str],
    ) -> Iterator[tuple[int, Call]]:
        """Yield what `CallReader.calls` would for the rows of the user's own log.

        The fields in `parsed_names` are taken from `parsed_rows`, and not parsed again.
        """
        own_log = self._reader.own_log
        fields = self._reader.fields(batch.aside())
        names = (*own_log.columns, *own_log.other_counts(fields))
        rows = fields.rows([name for name in names if name not in parsed_names], is_own_log)
        for row in np.flatnonzero(is_own_log).tolist():
            for call in _calls_of_own_row(own_log, rows.get(row, {}) | parsed_rows.get(row, {})):
                for field in self._mapped_callers:  # so that the mapped column is used
                    setattr(call, field, None)
                yield row, call

    def _in_rows(self, calls: Calls, rows: Mapping[int, Object]) -> dict[int, ResponseLogprobs]:
        """Read each row as a response itself, or else read its `response`."""
        requests = self._requests(calls, rows)
        found = {}
        for row, fields in rows.items():
            logprobs = None
            if not fields.keys().isdisjoint(LOGPROB_FIELDS):
                logprobs = _read(calls.batch, row, "the row", fields, requests.get(row))
            if not logprobs and "response" in fields:
                response = fields["response"]
                logprobs = _read(calls.batch, row, "the response", response, requests.get(row))
            if logprobs:
                found[row] = logprobs
        return found

    def _requests(self, calls: Calls, rows: Collection[int]) -> dict[int, Any]:
        """Return the requests of these rows, and parse only those that no call has."""
        requests = {row: calls.records[row].body for row in rows if row in calls.records}
        unread_rows = [row for row in rows if row not in requests]
        return requests | self._request_cells(calls.batch, unread_rows)

    def _request_cells(self, batch: Batch, rows: Collection[int]) -> dict[int, Any]:
        is_wanted = np.zeros(len(batch), bool)
        is_wanted[list(rows)] = True
        return batch.by_row(self._request_column, is_wanted)

    def _in_cells(
        self, batch: Batch, cells: Mapping[int, Any], column: str
    ) -> dict[int, ResponseLogprobs]:
        requests = self._request_cells(batch, cells)
        found = {}
        for row, cell in cells.items():
            if logprobs := _read(batch, row, column, cell, requests.get(row)):
                found[row] = logprobs
        return found


def _calls_of_own_row(own_log: OwnLog, fields: Object) -> list[Call]:
    """Read a row's calls. If it has none that can be read, its logprobs may still be good."""
    try:
        calls = own_log.calls(fields)
    except (ValueError, RecursionError):
        calls = []
    if not calls and is_given(fields.get(ID)):
        return [Call(identity=str(fields[ID]))]  # so that --map id finds its repeats too
    return calls


def _is_answered(calls: Calls) -> np.ndarray:
    """Say for each row whether its first call was answered. A row with no call counts as that."""
    return ~calls.is_free[: len(calls.batch)]


def _in_records(calls: Calls, is_record: np.ndarray) -> dict[int, ResponseLogprobs]:
    """Return the logprobs of the answered calls in the chosen rows, by call."""
    rows = calls.rows.tolist()
    found = {}
    for index, call in calls.answered():
        if not (is_record[rows[index]] and call.response):
            continue
        if LLAMA_CPP_FIELD in call.response and not call.is_exported:
            continue  # If that was a stream, the call has only its last piece. The row has all.
        if logprobs := _read(calls.batch, rows[index], "the response", call.response, call.body):
            found[index] = logprobs
    return found


def _read(
    batch: Batch, row: int, subject: str, response: Any, request: Any
) -> ResponseLogprobs | None:
    """Return a response's logprobs, if it has any. A fault rejects the row, naming `subject`."""
    try:
        logprobs = logprobs_in(response, request)
    except ValueError as error:
        batch.reject(row, f"{subject} {error}")
        return None
    return logprobs if any(logprobs.replies) else None
