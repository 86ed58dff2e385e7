"""Two logs can have a line in common by chance. This module says when that is not so."""

import functools

import numpy as np

from tokmill.base.array_types import I64
from tokmill.inputs import contents
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Block, Shard
from tokmill.inputs.reading import Reading
from tokmill.runner.ledger.identity import Identities
from tokmill.runner.store.line_hashes import StoredLines


class LogToday:
    """This is one of today's logs, which is read only as far as a question needs."""

    def __init__(self, file: InputFile, identities: Identities) -> None:
        self.file = file
        self._identities = identities

    @functools.cached_property
    def lines(self) -> I64:
        return contents.line_hashes_of(self.file)

    @functools.cached_property
    def may_be_torn(self) -> bool:
        """Say whether its first row may be only the end of a line."""
        return self.file.format.name == "lines" or self._starts_badly  # Any text is a line.

    def starts_with_end_of(self, ending: list[int]) -> bool:
        """Say whether its first row is bad, and ends as the line with this ending does."""
        spans = self._first_block.spans
        own_ending = contents.ending_of(spans, 0) if spans and self._starts_badly else []
        return bool(own_ending) and own_ending == ending[: len(own_ending)]

    @functools.cached_property
    def _first_block(self) -> Block:
        first, *_ = Reading(self.file, Shard(0, self.file.size, rows=1, batch_rows=1), ())
        return first

    @functools.cached_property
    def _starts_badly(self) -> bool:
        return bool(self._first_block.decode().rejections)

    def telling_rows(self, counted: StoredLines) -> I64:
        """Return the rows whose lines are there just once, both here and among the counted ones."""
        hashes, rows, counts = np.unique(self.lines, return_index=True, return_counts=True)
        return np.sort(rows[(counts == 1) & np.isin(hashes, counted.telling)])

    def has_identified(self, rows: I64) -> bool:
        return self._identities.among(self.file, rows)

    def has_measured(self, rows: I64) -> bool:
        """Say whether any of these rows, which rise, adds to the job's figures."""
        return self.first_measured(rows) is not None

    def first_measured(self, rows: I64) -> int | None:
        return next(self._identities.measured_among(self.file, rows), None)

    def is_known_by(self, telling_rows: I64) -> bool:
        """Say whether these rows show that a log under a stored one's name is that very log."""
        return self.has_identified(telling_rows) or self.has_measured(telling_rows)
