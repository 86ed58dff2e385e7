"""This module cuts files into the shards that a bound job reads."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.duplicate_keys import Role
from tokmill.base.threads import map_in_threads
from tokmill.inputs.batch import Batch
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Layout, Shard
from tokmill.inputs.reading import Reading
from tokmill.runner import grouping
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.ledger.identity import MeasuredBatch
from tokmill.runner.ledger.rules import rules_for
from tokmill.runner.measuring import columns_read
from tokmill.runner.option_values import GroupBy
from tokmill.runner.selection import Selection


def layout_of(bound: BoundJob, file: InputFile) -> Layout:
    layout = file.format.layout(file, one_shard=bound.spec.reads_files_whole)
    whole_lines = rules_for(bound.options).waits_for_whole_lines(file)
    shards = [shard._replace(whole_lines=whole_lines) for shard in layout.shards]
    return layout._replace(shards=shards)


def layouts_of(bound: BoundJob, files: Sequence[InputFile]) -> list[tuple[InputFile, Layout]]:
    """Return each file with its layout. With `--head`, return only as many as it takes."""
    options = bound.options
    if options.head is not None:
        return list(_first_rows(bound, files, options.head))
    threads = 1 if all(file.is_tiny for file in files) else options.workers
    layouts = map_in_threads(lambda file: layout_of(bound, file), files, threads)
    return list(zip(files, layouts, strict=True))


def _first_rows(
    bound: BoundJob, files: Sequence[InputFile], rows_left: int
) -> Iterator[tuple[InputFile, Layout]]:
    """Yield files with their layouts, which are cut to give only that many rows in all."""
    for file in files:
        layout = layout_of(bound, file)
        shards: list[Shard] = []
        for shard in layout.shards:
            rows = _rows_in(file, shard, most=rows_left)
            if rows or not shards:  # a layout has at least one shard
                shards.append(shard._replace(rows=rows))
            rows_left -= rows
        yield file, layout._replace(shards=shards)
        if not rows_left:
            return


def _rows_in(file: InputFile, shard: Shard, *, most: int) -> int:
    if shard.rows is not None:
        return min(most, shard.rows)
    blocks = Reading(file, shard._replace(rows=most), (), is_peek=True)
    return sum(block.rows for block in blocks)


def preview(bound: BoundJob, file: InputFile) -> Iterator[Batch]:
    """Yield a file's rows that meet the conditions, without using up a stream."""
    selection = Selection(bound.job, bound.metrics)
    names = columns_read(bound, selection)
    for shard in layout_of(bound, file).shards:
        wanted = shard._replace(batch_rows=bound.batch_rows, rows=bound.options.head or shard.rows)
        for block in Reading(file, wanted, names, is_peek=True):
            yield selection.choice.filtered(block.decode())


def texts_in(bound: BoundJob, file: InputFile, group: GroupBy) -> Iterator[tuple[I64, pa.Array]]:
    """Read only one column of a file, as text. Each stretch comes after the numbers of its rows."""
    for shard in layout_of(bound, file).shards:
        for block in Reading(file, shard, [group.column], is_peek=True):
            batch = block.decode()
            yield batch.rows, grouping.as_texts(batch, group, bound.job.clock)


def measured_rows(bound: BoundJob, file: InputFile) -> Iterator[MeasuredBatch]:
    """Measure a file as far as is asked."""
    job = bound.for_shard().job
    for batch in filter(len, preview(bound, file)):
        measured = job.measure(batch)
        is_ok = np.logical_not(measured.is_null)
        is_ok[list(batch.rejections)] = False
        has_key = np.full(len(batch), bool(bound.options.unique_by))
        sources = np.arange(len(batch)) if measured.sources is None else measured.sources
        for keys in measured.duplicate_keys:
            if keys.role == Role.SAME:
                has_key[sources[columns.to_numpy(keys.keys.is_valid())]] = True
        yield MeasuredBatch(int(batch.rows[-1]), batch.rows[is_ok], bool(has_key[is_ok].all()))
