"""This module finds the logged responses of a batch, and reads their logprobs.

Parsing a response costs as much as scoring it. So a row of the user's own log is parsed once, for
both its call and its logprobs, and is freed before the next is parsed. Its objects then stay in the
CPU's cache, which they do not if a whole batch is parsed first, as `CallReader.calls` does it.
"""

import heapq
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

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
from tokmill.calls.own_logs import ID
from tokmill.calls.reader import CallReader
from tokmill.inputs.batch import Batch
from tokmill.inputs.json_text import parse_json
from tokmill.tasks.call_reading import columns_of_calls, mapped_columns, required_calls
from tokmill.tasks.common_options import mapped_paths
from tokmill.tasks.logprobs import LogprobsOptions
from tokmill.traffic.calls import Calls, was_answered

# A row is either a response itself, or has one in `response`.
_RESPONSE_FIELDS = (*FIELDS_READ, "response")
_NAMED_FIELD = "--column"  # stands for the column that an option names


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

        response_column = paths.get("response", "response")
        # If --column names the call's own response, the two are one field, and are parsed once.
        self._named_field = "response" if self._column == response_column else _NAMED_FIELD
        names: list[str | tuple[str, ...]] = [*LOGPROB_FIELDS, response_column]
        names += self._reader.required
        if self._column:
            names = [self._column]
        self.required_columns = (
            required_calls(names, "responses"),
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
        is_own_log = self._reader.is_own_log(batch)
        own_calls, found = self._read_own_rows(batch, is_own_log)
        # With --column, a tool's record need not be readable as a call.
        other_calls = self._reader.calls(batch.aside() if self._column else batch, ~is_own_log)
        in_row_order = heapq.merge(own_calls, other_calls, key=operator.itemgetter(0))
        calls = Calls(batch, self._reader, by_row=in_row_order)
        if not is_own_log.all():
            found |= self._in_other_rows(calls, ~is_own_log)
        return LoggedCalls(calls, found)

    def in_column(self, batch: Batch, column: str) -> dict[int, ResponseLogprobs]:
        """Return the logprobs in a column, by row, whatever became of the rows' calls."""
        has_value = batch.present(column)
        found = {}
        for row, fields in self._parsed_rows(batch, has_value, {_NAMED_FIELD: column}, ["request"]):
            logprobs = _read(batch, row, column, fields.get(_NAMED_FIELD), fields.get("request"))
            if logprobs:
                found[row] = logprobs
        return found

    def _read_own_rows(
        self, batch: Batch, is_own_log: np.ndarray
    ) -> tuple[list[tuple[int, Call]], dict[int, ResponseLogprobs]]:
        """Return the calls that `CallReader.calls` would find in these rows, and their logprobs."""
        own_log = self._reader.own_log
        call_fields = (*own_log.columns, *own_log.other_counts(self._reader.fields(batch)))
        rows = self._parsed_rows(batch, is_own_log, self._response_columns(batch), call_fields)
        own_calls = []
        found = {}
        for row, fields in rows:
            calls = _calls_of_own_row(self._reader, fields)
            if all(map(was_answered, calls)):
                logprobs = self._in_row(batch, row, fields)
                if logprobs:
                    found[row] = logprobs
            for call in calls:
                call.body = None  # Nothing reads the two bodies again, so they can be freed.
                call.response = None
                own_calls.append((row, call))
        return own_calls, found

    def _in_other_rows(self, calls: Calls, is_other: np.ndarray) -> dict[int, ResponseLogprobs]:
        """Return the logprobs of the rows that look like a tool's or a dataset's, by call.

        If such a row's calls have none, its own columns may. A response from llama.cpp looks like
        a dataset's row, for one, since it has a `prompt`.
        """
        batch = calls.batch
        is_left = is_other & ~calls.is_free[: len(batch)]
        found = {}
        if not self._column:
            found = _in_calls(calls)
            is_left[calls.rows[list(found)]] = False
            if self._has_one_shape:
                is_left &= calls.exists[: len(batch)]
        rows = self._parsed_rows(batch, is_left, self._response_columns(batch), ["request"])
        for row, fields in rows:
            logprobs = self._in_row(batch, row, fields)
            if logprobs:
                found[row] = logprobs
        return found

    def _in_row(self, batch: Batch, row: int, fields: Object) -> ResponseLogprobs | None:
        """Read `--column`. Without it, read the row as a response, or else read its `response`."""
        request = fields.get("request")
        if self._column:
            return _read(batch, row, self._column, fields.get(self._named_field), request)
        logprobs = None
        if not fields.keys().isdisjoint(LOGPROB_FIELDS):
            response = {name: fields[name] for name in FIELDS_READ if name in fields}
            logprobs = _read(batch, row, "the row", response, request)
        if not logprobs and "response" in fields:
            logprobs = _read(batch, row, "the response", fields["response"], request)
        return logprobs

    def _response_columns(self, batch: Batch) -> dict[str, str]:
        """Return the batch's columns that may hold logprobs, by field."""
        if self._column:
            return {self._named_field: self._column}
        fields = self._reader.fields(batch)
        return {name: fields.path(name) for name in _RESPONSE_FIELDS if fields.has(name)}

    def _parsed_rows(
        self,
        batch: Batch,
        only: np.ndarray,
        response_columns: Mapping[str, str],
        other_fields: Iterable[str],
    ) -> Iterator[tuple[int, Object]]:
        """Yield the chosen rows in order, and parse each only then. `response` is one object.

        A cell of `other_fields` that cannot be read is left out, and does not reject its row.
        """
        if not only.any():
            return
        trial = self._reader.fields(batch.aside())
        cells = {name: _unparsed(batch, path, only) for name, path in response_columns.items()}
        for name in other_fields:
            if name not in cells and trial.has(name):
                cells[name] = _unparsed(trial.batch, trial.path(name), only)

        for row in np.flatnonzero(only).tolist():
            try:
                fields = _parsed_row(cells, row)
            except ValueError as error:
                batch.reject(row, f"the row {error}")
                continue
            if "response" in fields:
                fields["response"] = as_response(fields["response"])
            yield row, fields


def _unparsed(batch: Batch, column: str, only: np.ndarray) -> dict[int, Any]:
    """Return a column's values by row. Those of a JSON file stay as memoryviews of their text."""
    return batch.by_row(column, only, parse=memoryview)


def _parsed_row(cells: Mapping[str, Mapping[int, Any]], row: int) -> Object:
    fields = {}
    for name, by_row in cells.items():
        if row in by_row:
            cell = by_row[row]
            fields[name] = parse_json(cell) if type(cell) is memoryview else cell
    return fields


def _calls_of_own_row(reader: CallReader, fields: Object) -> list[Call]:
    """Read a row's calls. If it has none that can be read, its logprobs may still be good."""
    try:
        calls = reader.calls_of(fields)
    except (ValueError, RecursionError):
        calls = []
    if not calls and is_given(fields.get(ID)):
        return [Call(identity=str(fields[ID]))]  # so that --map id finds its repeats too
    return calls


def _in_calls(calls: Calls) -> dict[int, ResponseLogprobs]:
    """Return the logprobs of the answered calls that still have their responses."""
    rows = calls.rows.tolist()
    found = {}
    for index, call in calls.answered():
        if not call.response:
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
