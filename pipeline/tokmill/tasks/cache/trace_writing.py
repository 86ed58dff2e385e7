"""This module writes a stream as a trace in Mooncake's format, for `--trace`."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.atomic_files import replacing
from tokmill.base.errors import DataError, first_line
from tokmill.serving.caches.analysis.request_table import IDS_PER_TRACE_BLOCK
from tokmill.serving.caches.analysis.stream import Stream
from tokmill.tasks.cache.reading.traces import USUAL_BLOCK_SIZE

_BLOCKS_AT_ONCE = 1 << 18
_MICROSECONDS_IN_A_MILLISECOND = 1000


def write_trace(stream: Stream, block_size: int | None, path: Path) -> None:
    try:
        with replacing(path) as file:
            file.writelines(_lines(stream, block_size or USUAL_BLOCK_SIZE))
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror or first_line(error)}.") from None


def _lines(stream: Stream, block_size: int) -> Iterator[bytes]:
    """Yield a line for each request. One that came from a trace keeps its own block size."""
    is_from_trace = stream.trace_blocks > 0
    block_sizes = np.where(is_from_trace, stream.trace_blocks, block_size)
    ids_per_block = np.where(is_from_trace, IDS_PER_TRACE_BLOCK, block_size)
    prompt_lengths = np.where(is_from_trace, stream.tokens, stream.depths)
    reply_lengths = stream.tree.lengths - stream.depths + stream.numbers("unseen_tokens")
    start_time = stream.times[0] if len(stream) else 0
    milliseconds = (stream.times - start_time) // _MICROSECONDS_IN_A_MILLISECOND

    for request, hash_ids in enumerate(_hash_ids(stream, ids_per_block)):
        line = {
            "timestamp": int(milliseconds[request]),
            "input_length": int(prompt_lengths[request]),
            "output_length": int(reply_lengths[request]),
            "hash_ids": hash_ids,
        }
        if block_sizes[request] != USUAL_BLOCK_SIZE:
            line["block_size"] = int(block_sizes[request])
        yield msgspec.json.encode(line) + b"\n"


def _hash_ids(stream: Stream, ids_per_block: I64) -> Iterator[list[int]]:
    """Yield the numbers of each prompt's blocks. A number stands for a block and all before it."""
    block_counts = (stream.depths + ids_per_block - 1) // ids_per_block  # rounded up
    offsets = columns.running_totals(block_counts)
    numbering = _PrefixNumbering(stream.tree.size)
    for first, last in columns.slice_bounds(offsets, _BLOCKS_AT_ONCE):
        # These arrays go by block.
        requests = np.repeat(np.arange(first, last), block_counts[first:last])
        indices_in_prompt = np.arange(offsets[first], offsets[last]) - offsets[requests]
        full_block_ends = (indices_in_prompt + 1) * ids_per_block[requests]
        depths = np.minimum(full_block_ends, stream.depths[requests])
        numbers = numbering.numbers_of(stream.tree.places(requests, depths))

        for request in range(first, last):
            start, end = offsets[request : request + 2] - offsets[first]
            yield numbers[start:end]


class _PrefixNumbering:
    """This numbers prefixes from 0, in the order in which they first appear."""

    def __init__(self, tree_size: int) -> None:
        # With 0 for a prefix that has no number yet, the pages that are never used take no memory.
        self._numbers_from_one = np.zeros(tree_size + 1, np.int32)
        self._count = 0

    def numbers_of(self, places: I64) -> list[int]:
        """Return the numbers of the prefixes at these places in the tree."""
        is_new = self._numbers_from_one[places] == 0
        new_places, first_indices = np.unique(places[is_new], return_index=True)
        in_order = new_places[np.argsort(first_indices)]
        self._numbers_from_one[in_order] = self._count + 1 + np.arange(len(in_order))
        self._count += len(in_order)
        numbers: list[int] = (self._numbers_from_one[places] - 1).tolist()
        return numbers
