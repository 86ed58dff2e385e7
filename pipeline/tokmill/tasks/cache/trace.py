"""Writing a stream in Mooncake's format."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from tokmill.base import columns
from tokmill.base.atomic_files import replacing
from tokmill.base.errors import DataError, first_line
from tokmill.tasks.cache.reading.columns import TRACE_BLOCK
from tokmill.tasks.cache.stream import Stream

_SLICE_BLOCKS = 1 << 18


def write_trace(stream: Stream, block_size: int | None, path: Path) -> None:
    try:
        with replacing(path) as file:
            file.writelines(_lines(stream, block_size or TRACE_BLOCK))
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror or first_line(error)}.") from None


def _lines(stream: Stream, block_size: int) -> Iterator[bytes]:
    """Blocks are numbered as they first appear. Requests that came from a trace keep their size."""
    is_traced = stream.trace_blocks > 0
    sizes = np.where(is_traced, stream.trace_blocks, block_size)
    steps = np.where(is_traced, 2, block_size)
    lengths = np.where(is_traced, stream.tokens, stream.depths)
    replies = stream.tree.lengths - stream.depths + stream.numbers("unseen_tokens")
    times = (stream.times - stream.times[:1]) // 1000
    offsets = columns.running_totals(-(-stream.depths // steps))
    numbers, count = np.zeros(stream.tree.size + 1, np.int32), 0  # by place, plus one
    for first, last in columns.slice_bounds(offsets, _SLICE_BLOCKS):
        requests = np.repeat(np.arange(first, last), np.diff(offsets[first : last + 1]))
        blocks = np.arange(offsets[first], offsets[last]) - offsets[requests] + 1
        depths = np.minimum(blocks * steps[requests], stream.depths[requests])
        places = stream.tree.places(requests, depths)
        new, firsts = np.unique(places[numbers[places] == 0], return_index=True)
        numbers[new[np.argsort(firsts)]] = count + 1 + np.arange(len(new))
        count, ids = count + len(new), (numbers[places] - 1).tolist()
        for request in range(first, last):
            start, end = offsets[request : request + 2] - offsets[first]
            line = {
                "timestamp": int(times[request]),
                "input_length": int(lengths[request]),
                "output_length": int(replies[request]),
                "hash_ids": ids[start:end],
            }
            if sizes[request] != TRACE_BLOCK:
                line["block_size"] = int(sizes[request])
            yield msgspec.json.encode(line) + b"\n"
