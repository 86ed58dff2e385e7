"""This module gathers small blocks, of one file or of many, so that they can share a batch.

A job pays some milliseconds for each batch, however few its rows.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tokmill.base.errors import TokmillError
from tokmill.inputs.batch import Batch
from tokmill.inputs.format import Block


class Gathered(NamedTuple):
    file_number: int  # among the files that are gathered from
    block: Block


def gathered(
    files: Iterable[Iterable[Block]], most_rows: int, most_bytes: int
) -> Iterator[list[Gathered]]:
    """Yield the files' blocks in order, as many at a time as the limits allow, or else one.

    The next block is cut before any are yielded, so it is known by then which files have ended.
    """
    pending: list[Gathered] = []
    rows = 0
    size = 0.0
    try:
        for number, blocks in enumerate(files):
            for block in blocks:
                block_size = _size_of(block)
                if pending and (rows + block.rows > most_rows or size + block_size >= most_bytes):
                    yield pending
                    pending = []
                    rows = 0
                    size = 0
                pending.append(Gathered(number, block))
                rows += block.rows
                size += block_size
    except TokmillError:
        if pending:
            yield pending  # They may have a fault that comes before this one.
        raise
    yield pending


def _size_of(block: Block) -> float:
    """A block whose size is not known shares no batch."""
    if block.spans:
        return int(block.spans.ends[-1] - block.spans.starts[0])
    return math.inf if block.size is None else block.size


def joinable_runs(batches: Sequence[Batch]) -> Iterator[slice]:
    """Cut the batches into runs that can each be joined."""
    first = 0
    for number in range(1, len(batches)):
        if not batches[number].can_be_joined_to(batches[first]):
            yield slice(first, number)
            first = number
    yield slice(first, len(batches))
