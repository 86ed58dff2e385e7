"""A row is *identified* if it has a time or an id. Two equal ones are then one event, seen twice.

Rows that have neither can be equal by chance, as two calls with the same prompt are.
"""

import contextlib
import datetime as dt
import json
import re
from collections.abc import Iterator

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
_ID_WORDS = {"id", "uuid", "guid", "uid", "ulid"}
# Many rows share the id of one of these, so it tells no row from another.
_OWNERS = {
    *("user", "customer", "account", "team", "org", "organization", "tenant", "project"),
    *("workspace", "app", "key", "model", "deployment", "token", "label", "class", "category"),
}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "day", "created", "at", "t", "when"}
_LEAST_COUNTED_TIME = 10**9  # seconds from 1970; a smaller number is a duration
_DATE = r"(?:\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/. ]\w{1,9}[-/. ]\d{2,4})"
_DATE_OR_COUNT = re.compile(rf"{_DATE}|\d{{8}}")
_MOMENT = re.compile(rf"{_DATE}[T :]\d\d?:\d\d")
_LONGEST_MOMENT = 40  # characters
_CLOCK_TIME = re.compile(r"\d\d:\d\d:\d\d")
_START_OF_LINE = 80  # characters, within which a line of a plain log has its time


class Identities:
    """This looks into files for identified rows."""

    def __init__(self, options: RunOptions) -> None:
        periods = [group.column for group in options.group_by if group.period]
        names = [options.time_column, *options.unique_by, *periods]
        self._named_columns = [name for name in names if name]

    def in_first_rows(self, file: InputFile) -> bool:
        return self.among(file, np.arange(ROWS_LOOKED_AT))

    def among(self, file: InputFile, rows: I64) -> bool:
        """Say whether any of these rows is identified. They rise, and only the first few count."""
        if file.format.holds_arrays or not len(rows):
            return False
        try:
            for batch in _batches_of(file, rows[:ROWS_LOOKED_AT]):
                if self._has_identified_row(batch, file):
                    return True
        except InputChanged:
            raise
        except DataError:
            pass  # Computing the file reports what is wrong with it.
        return False

    def _has_identified_row(self, batch: Batch, file: InputFile) -> bool:
        if any(batch.has(name) and batch.present(name).any() for name in self._named_columns):
            return True
        if file.format.name == "lines":
            lines = filter(None, batch.values("text"))
            return any(_CLOCK_TIME.search(line[:_START_OF_LINE]) for line in lines)
        return any(_identifies("", record, depth=0) for record in batch.records())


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


def _identifies(name: str, value: object, depth: int) -> bool:
    """Say whether a field is a time or an id, or has one within it."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    if depth > _DEEPEST or value is None or value == "" or isinstance(value, bool):
        return False
    if isinstance(value, dict):
        return any(_identifies(str(key), field, depth + 1) for key, field in value.items())
    if isinstance(value, list):
        return any(_identifies("", item, depth + 1) for item in value[:_ITEMS_LOOKED_AT])
    words = [word.lower() for word in _WORD.findall(name)]
    return _is_id(words) or _is_time(words, value)


def _is_id(words: list[str]) -> bool:
    return bool(words) and words[-1] in _ID_WORDS and _OWNERS.isdisjoint(words[-2:])


def _is_time(words: list[str], value: object) -> bool:
    if isinstance(value, dt.date):
        return True
    is_named_so = not _TIME_WORDS.isdisjoint(words)
    if isinstance(value, int | float):
        return is_named_so and value >= _LEAST_COUNTED_TIME
    if not isinstance(value, str) or len(value) > _LONGEST_MOMENT:
        return False
    return bool(_MOMENT.match(value) or (is_named_so and _DATE_OR_COUNT.match(value)))
