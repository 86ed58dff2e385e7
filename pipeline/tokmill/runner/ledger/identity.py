"""A row is *identified* if it has a time or an id. Two equal ones are then one event, seen twice.

Rows that have neither can be equal by chance, as two calls with the same prompt are.
"""

import contextlib
import datetime as dt
import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.base.errors import DataError
from tokmill.inputs.batch import Batch
from tokmill.inputs.files import InputChanged, InputFile
from tokmill.inputs.reading import Reading
from tokmill.runner.options import RunOptions

ROWS_LOOKED_AT = 64

_BYTES_AT_ONCE = 1 << 16
_ITEMS_LOOKED_AT = 8  # of each list in a row
_DEEPEST = 10
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ID_WORDS = {"id", "uuid", "guid", "ulid"}
# The id of one of these is the row's own. Many rows may share that of anything else.
_ROW_WORDS = {
    *("row", "record", "entry", "event", "log", "doc", "document", "custom", "unique"),
    *("call", "request", "req", "response", "completion", "generation", "message", "msg"),
    *("span", "trace", "correlation", "invocation", "body", "result", "payload", "data"),
}
_OTHER_ROW_WORDS = {"tool", "parent", "previous"}
# What a prompt quotes says nothing of the call that sent it.
_QUOTING_FIELDS = {"content", "parts", "arguments", "tools", "tool_calls"}
_SESSION_FIELDS = ("thread_id", "session_id", "sessionId")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "day", "created", "at", "t", "when"}
_NO_TIME_WORDS = {
    *("id", "seed", "hash", "bytes", "size", "tokens", "count", "limit", "max", "version"),
    *("duration", "latency", "elapsed"),
}
_LEAST_COUNTED_TIME = 10**9  # seconds from 1970; a smaller number is a duration
_RECENT_COUNT = re.compile(r"(?:1[5-9]|20)\d{8}(?:\d{3}){0,3}(?:\.\d+)?")  # 2017 to 2036
_DATE = r"(?:\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/. ]\w{1,9}[-/. ]\d{2,4}|\w{3} +\d\d?(?:,? \d{4})?)"
_DATE_OR_COUNT = re.compile(rf"{_DATE}|\d{{8}}")
_MOMENT = re.compile(rf"(?:[A-Za-z]{{3,9}},? +)?{_DATE},?[T :]\d\d?:\d\d|\d{{8}}T\d{{6}}")
_LONGEST_MOMENT = 40  # characters
_CLOCK_TIME = re.compile(r"\d\d:\d\d:\d\d")
_START_OF_LINE = 80  # characters, within which a line of a plain log has its time


class MeasuredBatch(NamedTuple):
    last_row: int
    rows: I64  # those that the job finds something in
    has_keys: bool  # If so, each of them has a key by which the run finds its repeats.


MeasuredRows = Callable[[InputFile], Iterator[MeasuredBatch]]


class Identities:
    """This looks into files for identified rows."""

    def __init__(self, options: RunOptions, measured: MeasuredRows) -> None:
        periods = [group.column for group in options.group_by if group.period]
        names = [options.time_column, *options.unique_by, *periods]
        self._named_columns = [name for name in names if name]
        self._measured = measured

    def in_first_rows(self, file: InputFile) -> bool:
        return self.among(file, np.arange(ROWS_LOOKED_AT))

    def among(self, file: InputFile, rows: I64) -> bool:
        """Say whether these rows are identified. They rise, and only the first few count.

        If some have something to measure, one of those must be, since logs may share a banner.
        """
        if file.format.holds_arrays or not len(rows):
            return False
        rows = rows[:ROWS_LOOKED_AT]
        verdicts: dict[int, bool] = {}  # by row
        try:
            for batch in _batches_of(file, rows):
                if _names_a_session(batch):
                    return True
                verdicts |= zip(batch.rows.tolist(), self._are_identified(batch, file), strict=True)
            if len(set(verdicts.values())) > 1:
                measured = list(self.measured_among(file, rows))
                return not measured or any(map(verdicts.get, measured))
        except InputChanged:
            raise
        except DataError:
            pass  # Computing the file reports what is wrong with it.
        return any(verdicts.values())

    def measured_among(self, file: InputFile, rows: I64) -> Iterator[int]:
        """Yield those of these rows, which rise, that add to the job's figures."""
        for batch in self._measured(file) if len(rows) else ():
            yield from rows[np.isin(rows, batch.rows)].tolist()
            if batch.last_row >= rows[-1]:
                return

    def has_keys(self, file: InputFile) -> bool:
        """Say whether the run counts each of a file's rows once, however often it is stored."""
        return all(batch.has_keys for batch in self._measured(file))

    def _are_identified(self, batch: Batch, file: InputFile) -> list[bool]:
        if file.format.name == "lines":
            starts = [(line or "")[:_START_OF_LINE] for line in batch.values("text")]
            found = np.array([bool(_CLOCK_TIME.search(start)) for start in starts])
        else:
            found = np.array([_identifies((), record) for record in batch.records()])
        for name in filter(batch.has, self._named_columns):
            found |= batch.present(name)
        return list(map(bool, found))


def _batches_of(file: InputFile, rows: I64) -> Iterator[Batch]:
    """Yield these rows of a file, as far as its first shard has them."""
    shard = file.format.layout(file, one_shard=False).shards[0]
    wanted = int(rows[-1]) + 1
    shard = shard._replace(
        rows=wanted if shard.rows is None else min(wanted, shard.rows),
        batch_rows=min(wanted, shard.batch_rows),
        batch_bytes=_BYTES_AT_ONCE,
    )
    first_row = 0
    for block in Reading(file, shard, ()):
        is_wanted = np.isin(first_row + np.arange(block.rows), rows)
        first_row += block.rows
        if is_wanted.any():
            yield block.decode().where(is_wanted)


def _names_a_session(batch: Batch) -> bool:
    """Some agents log no times, but open each log with the random id of its session."""
    if batch.rows[0]:
        return False
    values = (batch.values(name)[0] for name in _SESSION_FIELDS if batch.has(name))
    return any(_UUID.fullmatch(str(value)) for value in values)


def _identifies(path: tuple[str, ...], value: object) -> bool:
    """Say whether a field is a time or an id, or has one within it. A list's items are named ""."""
    if len(path) > _DEEPEST or not _QUOTING_FIELDS.isdisjoint(path):
        return False
    if isinstance(value, str) and value.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    if value is None or value == "" or isinstance(value, bool):
        return False
    if isinstance(value, dict):
        return any(_identifies((*path, str(key)), field) for key, field in value.items())
    if isinstance(value, list):
        return any(_identifies((*path, ""), item) for item in value[:_ITEMS_LOOKED_AT])
    return bool(path) and (_is_own_id(path) or _is_time(_words_of(path[-1]), value))


def _words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _is_own_id(path: tuple[str, ...]) -> bool:
    """An id within a list is that of an item, such as a tool call in a prompt."""
    words = _words_of(" ".join(path))
    if "" in path or not words or words[-1] not in _ID_WORDS:
        return False
    return len(words) == 1 or (words[-2] in _ROW_WORDS and _OTHER_ROW_WORDS.isdisjoint(words))


def _is_time(words: list[str], value: object) -> bool:
    if isinstance(value, dt.date):
        return True
    if not isinstance(value, int | float | str) or len(str(value)) > _LONGEST_MOMENT:
        return False
    if words and _NO_TIME_WORDS.isdisjoint(words) and _RECENT_COUNT.fullmatch(str(value)):
        return True
    is_named_so = not _TIME_WORDS.isdisjoint(words)
    if isinstance(value, str):
        return bool(_MOMENT.match(value) or (is_named_so and _DATE_OR_COUNT.match(value)))
    return is_named_so and value >= _LEAST_COUNTED_TIME
