"""The rows that a correction has left alone are still the same rows, under other numbers."""

import collections

import numpy as np

from tokmill.base.array_types import I64
from tokmill.inputs.contents import line_hashes_of
from tokmill.inputs.files import InputFile
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.job import RestatingJob
from tokmill.runner.restating.stored_rows import stretches_of
from tokmill.runner.store.line_hashes import LineStore
from tokmill.runner.store.manifest import StoredFile
from tokmill.runner.store.store import Store
from tokmill.runner.totals.tally import numbers_of

_LOST = -1


def carry_over(bound: BoundJob, store: Store, old: StoredFile, file: InputFile) -> None:
    """Show the job those stored rows of a log that its corrected version still has."""
    job = bound.job
    if not (isinstance(job, RestatingJob) and job.carries_over):
        return
    counted = LineStore(store).own_lines(old)
    if counted is None or not len(counted.hashes):
        return
    new_rows = _new_rows(counted.hashes, line_hashes_of(file))
    if old.overlap and old.overlap.follows:  # The file before it has the hashes of those rows.
        new_rows = np.concatenate([np.full(old.overlap.rows, _LOST), new_rows])
    for shard in old.shards.values():
        for stretch in stretches_of(bound, store, shard.bundle):
            own = stretch.where(shard.bundle.members_of(stretch.rows) == shard.member)
            kept = own.where(new_rows[numbers_of(own.table, "_row")] != _LOST)
            if len(kept.rows):
                rows = kept.for_job(bound)
                job.carry_over(file.name, rows._replace(file_rows=new_rows[rows.file_rows]))


def _new_rows(counted: I64, lines: I64) -> I64:
    """Return the row that each counted line is in now. Those that are not lost must rise."""
    rows_by_line: dict[int, collections.deque[int]] = collections.defaultdict(collections.deque)
    for row, line in enumerate(lines.tolist()):
        rows_by_line[line].append(row)
    found = [
        rows_by_line[line].popleft() if rows_by_line[line] else _LOST for line in counted.tolist()
    ]
    rows = np.array(found, np.int64)
    return np.where(rows == np.maximum.accumulate(rows), rows, _LOST)
