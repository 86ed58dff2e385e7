"""This module finds the logged responses of a batch, and reads their logprobs."""

import contextlib
import heapq
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tokmill.calls.call import Call
from tokmill.calls.reader import CallReader
from tokmill.inputs.batch import Batch
from tokmill.tasks.logprobs import responses
from tokmill.tasks.logprobs.responses import Logged
from tokmill.traffic.calls import Calls

RESPONSE_FIELDS = (*responses.FIELDS, *responses.OTHER_FIELDS)  # of a row that is a response


class LoggedCalls(NamedTuple):
    calls: Calls
    logprobs: dict[int, Logged]  # by the index of each answered call that has some


def read_logged(batch: Batch, reader: CallReader, column: str | None) -> LoggedCalls:
    """Read the responses in `column`, or else wherever each row's shape has them.

    A row of the user's own log may have logprobs and yet be no call that `chat` would know. It
    then has the index of a first call, and is taken to have been answered.
    """
    is_own_log = reader.is_own_log(batch)
    is_tools = ~is_own_log & (column is None)
    # Only a tool's record has to be readable as a call. Other rows are read as far as they can be.
    by_row = heapq.merge(
        reader.calls(batch, is_tools),
        reader.calls(batch.aside(), ~is_tools),
        key=operator.itemgetter(0),
    )
    calls = Calls(batch, reader, by_row=by_row)
    is_answered = ~calls.is_free[: len(batch)]
    if column:
        return LoggedCalls(calls, in_column(batch, reader, column, is_answered))

    found = _in_calls(calls, is_own_log)
    is_left = is_answered & is_own_log
    is_left[[index for index in found if index < len(batch)]] = False
    rows = reader.fields(batch).rows(RESPONSE_FIELDS, is_left)
    found |= _in_values(batch, reader, rows, "the row")
    is_left[list(rows.keys() & found.keys())] = False
    found |= in_column(
        batch, reader, reader.fields(batch).path("response"), is_left, "the response"
    )
    return LoggedCalls(calls, found)


def in_column(
    batch: Batch, reader: CallReader, name: str, only: np.ndarray | bool, subject: str = ""
) -> dict[int, Logged]:
    """Read the logprobs of the chosen rows from one column. `subject` starts a fault's message."""
    return _in_values(batch, reader, batch.by_row(name, only), subject or name)


def _in_calls(calls: Calls, is_own_log: np.ndarray) -> dict[int, Logged]:
    """Read the responses that `calls` has parsed already."""
    fields = calls.reader.fields(calls.batch)
    beside_response = fields.rows(responses.OTHER_FIELDS, is_own_log)
    found = {}
    for index, call in calls.answered():
        row = int(calls.rows[index])
        if is_own_log[row]:
            logged = _of_own_log(call, beside_response.get(row, {}))
        else:
            logged = None
            with _rejecting(calls.batch, row, "the response"):
                logged = responses.logged_in(call.response, call.body)
        if logged and any(logged.replies):
            found[index] = logged
    return found


def _of_own_log(call: Call, beside_response: dict[str, Any]) -> Logged | None:
    """Return None where the row's own columns have to be read again, which names any fault."""
    # A call has only the last piece of a stream from llama.cpp's own API.
    if not call.response or responses.OF_LLAMA_CPP in call.response:
        return None
    try:
        return responses.logged_in(beside_response | call.response, call.body)
    except ValueError:
        return None


def _in_values(
    batch: Batch, reader: CallReader, values: dict[int, Any], subject: str
) -> dict[int, Logged]:
    has_value = np.zeros(len(batch), bool)
    has_value[list(values)] = True
    requests = batch.by_row(reader.fields(batch).path("request"), has_value)
    found = {}
    for row, value in values.items():
        with _rejecting(batch, row, subject):
            logged = responses.logged_in(value, requests.get(row))
            if any(logged.replies):
                found[row] = logged
    return found


@contextlib.contextmanager
def _rejecting(batch: Batch, row: int, subject: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        batch.reject(row, f"{subject} {error}")
