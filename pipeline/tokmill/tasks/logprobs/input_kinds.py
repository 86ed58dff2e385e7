"""This module finds out whether the inputs hold logits or logged responses."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tokmill.base.errors import UsageError
from tokmill.calls.json_values import parsed_if_json
from tokmill.calls.streams import events_of
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import find_field
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Shard
from tokmill.inputs.reading import Reading
from tokmill.tasks.logprobs import LogprobsOptions
from tokmill.tasks.logprobs.logits_scorer import holds_logits
from tokmill.tasks.logprobs.summary import InputKind

if TYPE_CHECKING:
    from tokmill.tasks.logprobs.logged_calls import LogprobsReader

_MOST_BLOCKS_OF_A_STREAM = 32  # A stream keeps what was looked at in memory, until it is read.
_ROWS_TRIED_FIRST = 8  # of a batch. In most logs they have logprobs, and the rest are spared.


class InputProbe:
    """A probe reads the inputs up to the first row that has either logits or logprobs."""

    def __init__(self, options: LogprobsOptions) -> None:
        self._options = options
        self._has_seen_responses = False  # which had no logprobs

    def kind_of(self, files: Sequence[InputFile]) -> InputKind:
        """Return LOGITS or RESPONSES."""
        for file in files:
            schema, shards = file.format.layout(file, one_shard=True)
            if file.format.holds_arrays or self._declares_logits(schema):
                return InputKind.LOGITS
            for batch in _batches(file, shards):
                if kind := self._kind_of_batch(batch):
                    return kind
        if not self._has_seen_responses:  # The runner will name the column that is missing.
            return _kind_by_options(self._options)
        if self._options.is_ledger:  # Its logs may gain logprobs later, or have had them.
            return InputKind.RESPONSES
        with_shape = f" with --shape {self._options.shape}" if self._options.shape else ""
        raise UsageError(
            f"expected logits or logged logprobs, but there is no column {self._options.column}, "
            f"and no response has logprobs{with_shape}. Name the column that has either with "
            '--column, or make the requests with "logprobs": true.'
        )

    def _declares_logits(self, schema: pa.Schema | None) -> bool:
        path = None if schema is None else find_field(schema, self._options.column)
        if not path:
            return False
        column_type = path[-1].type
        return bool(column_type != pa.null()) and holds_logits(column_type)

    def _kind_of_batch(self, batch: Batch) -> InputKind | None:
        column = self._options.column
        is_present = batch.present(column)
        if is_present.any():
            is_first = np.arange(len(batch)) == is_present.argmax()
            (cell,) = batch.where(is_first).values(column)
            return self._kind_of_cell(cell)

        # Responses are looked for in other columns only if there is no sign of this one.
        if batch.has(column) or not self._options.is_default("column"):
            return None
        if not self._reader.can_read(batch):
            return None
        self._has_seen_responses = True
        rejected_before = len(batch.rejections)
        is_early = np.arange(len(batch)) < _ROWS_TRIED_FIRST
        for is_chosen in (is_early, ~is_early):
            has_logprobs = bool(self._reader.read(batch.where(is_chosen)).logprobs)
            has_faulty_responses = len(batch.rejections) > rejected_before
            if has_logprobs or has_faulty_responses:
                return InputKind.RESPONSES
        return None

    def _kind_of_cell(self, cell: Any) -> InputKind:
        """Tell the kind by the column's first value, or if that is neither, by the options."""
        content = parsed_if_json(cell)
        first = content[0] if isinstance(content, list) and content else content
        if isinstance(first, dict) or (isinstance(first, str) and events_of(content)):
            return InputKind.RESPONSES
        if isinstance(first, int | float):
            return InputKind.LOGITS
        return _kind_by_options(self._options)

    @functools.cached_property
    def _reader(self) -> "LogprobsReader":
        # A run on logits does not pay for importing the readers of calls.
        from tokmill.tasks.logprobs.logged_calls import LogprobsReader

        return LogprobsReader(self._options)


def _kind_by_options(options: LogprobsOptions) -> InputKind:
    """Return the kind to take the inputs for, if they themselves do not tell."""
    return InputKind.RESPONSES if options.shape or options.map else InputKind.LOGITS


def _batches(file: InputFile, shards: Sequence[Shard]) -> Iterator[Batch]:
    readings = (Reading(file, shard, (), is_peek=True) for shard in shards)
    most_blocks = _MOST_BLOCKS_OF_A_STREAM if file.is_stream else None
    for block in itertools.islice(itertools.chain.from_iterable(readings), most_blocks):
        yield block.decode()
