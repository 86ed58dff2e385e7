"""A stream has all requests of a run, in the order in which a cache would have seen them.

A prefix has two lengths. Its *depth* is the number of its ids in the tree, and its *tokens* are
what a server or a provider counts. They differ for a trace, whose ids are hashes of blocks, and for
a hosted model, whose own ids are not public.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import DataError
from tokmill.serving import id_lists
from tokmill.serving.caches import tree
from tokmill.serving.caches.analysis.figures import InputRow, SpanPart
from tokmill.serving.caches.analysis.request_table import IDS_PER_TRACE_BLOCK, numbers_of
from tokmill.serving.caches.analysis.spans import ChosenSpans, spans_around
from tokmill.serving.caches.outline import Outline, Paths, paths_of
from tokmill.serving.caches.tree import Tree, TreeFullError

# Given the names of some columns, this reads them for all stored rows, in the order of the input.
ReadColumns = Callable[..., Iterator[pa.RecordBatch]]

_LARGE_COLUMNS = ("prompt", "reply", "spans")  # These are never in memory as a whole.


class Stream:
    """Requests are numbered in the order of the stream, and the public arrays go by request.

    The stored rows have columns of the table of requests, and four more: `partition`, `file`, `row`
    and the prompt's `depth`. A row with no depth has no known prompt, and is not in the stream.
    """

    def __init__(self, read_columns: ReadColumns, schema: pa.Schema, *, by_time: bool) -> None:
        self._read_columns = read_columns
        self._columns = _read_small_columns(read_columns, schema)
        self._is_request = columns.present(self._columns["depth"])  # by stored row
        self._rows = np.flatnonzero(self._is_request)  # the stored row of each request
        self.tree = self._build_tree()
        if by_time:
            self._sort_by_time()

        given_times = self.numbers("time")
        is_timed = columns.present(self.column("time"))
        self.times = _never_falling(given_times, is_timed)
        self.is_untimed = ~is_timed
        self.is_out_of_order = is_timed & (given_times < self.times)

        self.depths = self.numbers("depth")
        self.tokens = self.numbers("prompt_tokens")
        self.trace_blocks = self.numbers("trace_block")  # 0 unless it is from a trace
        self._marked_depths = self.numbers("marked_depth")
        self._marked_tokens = self.numbers("marked_tokens")

        self.outline, prompt_nodes, end_nodes = paths_of(self.tree, self.depths)
        self.paths = Paths(
            parents=self.outline.parents,
            tokens=self.tokens_of(self.outline),
            prompts=prompt_nodes,
            ends=end_nodes,
            partitions=self.tree.partitions,
            prompt_tokens=self.tokens,
        )
        self.reusable = self._reusable_tokens()

    def __len__(self) -> int:
        return len(self._rows)

    def column(self, name: str) -> pa.Array:
        """Return each request's value in a stored column."""
        return self._columns[name].take(columns.to_arrow(self._rows))

    def numbers(self, name: str) -> I64:
        """Return each request's value in a stored column of numbers, with 0 in place of null."""
        return numbers_of(self._columns[name])[self._rows]

    def cell(self, name: str, request: int) -> Any:
        return self._columns[name][int(self._rows[request])].as_py()

    def input_row(self, request: int) -> InputRow:
        return InputRow(file=self.cell("file", request), row=self.cell("row", request))

    def by_row(self, values: np.ndarray, is_known: np.ndarray | bool = True) -> pa.Array:
        """Turn a value for each request into a column for the stored rows, null in the others."""
        row_values = np.zeros(len(self._is_request), values.dtype)
        row_values[self._rows] = values
        is_present = self._is_request.copy()
        is_present[self._rows] = is_known
        return columns.to_arrow(row_values, is_present)

    def tokens_at(self, requests: I64, depths: I64) -> I64:
        """Return the tokens of these requests' prefixes of these depths.

        A prompt's tokens are spread evenly over its ids. If the log gives the tokens before its
        last breakpoint, the ids on each side of that mark are scaled on their own.
        """
        prompt_depths = self.depths[requests]
        prompt_tokens = self.tokens[requests]
        mark_depths = self._marked_depths[requests]  # Both are 0 where there is no mark.
        mark_tokens = self._marked_tokens[requests]

        before_mark = depths * mark_tokens // np.maximum(mark_depths, 1)
        tail_depths = np.maximum(prompt_depths - mark_depths, 1)
        tail_tokens = prompt_tokens - mark_tokens
        after_mark = mark_tokens + (depths - mark_depths) * tail_tokens // tail_depths
        scaled = np.where(depths < mark_depths, before_mark, after_mark)
        # An empty prompt gives no scale, so each id of its reply is one token.
        scaled = np.where(prompt_depths > 0, scaled, depths)

        block_sizes = self.trace_blocks[requests]
        in_trace = np.minimum(depths // IDS_PER_TRACE_BLOCK * block_sizes, prompt_tokens)
        return np.where(block_sizes > 0, in_trace, scaled)

    def tokens_of(self, outline: Outline) -> I64:
        """Return the tokens of each node's prefix.

        A prefix is scaled as in the first request that had it, whose whole prompt it often is.
        """
        below_root = self.tokens_at(outline.senders[1:], outline.depths[1:])
        return np.append(0, below_root)

    def spans_around(self, depths: I64, *, ignored: SpanPart) -> tuple[ChosenSpans, ChosenSpans]:
        """Find each request's last span that ends at or before its depth, and the span after it."""
        depths_by_row = np.zeros(len(self._is_request), np.int64)
        depths_by_row[self._rows] = depths
        before, after = spans_around(self._span_lists(), depths_by_row, ignored)
        return before.take(self._rows), after.take(self._rows)

    def _span_lists(self) -> Iterator[pa.Array]:
        # A request has spans only if it has a tool set, so that tells whether to read them at all.
        if columns.present(self._columns["tool_set"]).any():
            for batch in self._read_columns("spans"):
                yield batch["spans"]

    def _build_tree(self) -> Tree:
        """Return the tree of the requests in the order of the input."""
        partition_codes = self.column("partition").dictionary_encode().indices
        partitions = columns.to_numpy(partition_codes).astype(np.int64)
        requests_tree = Tree(len(self))
        first_request = 0
        for batch in self._ids_of_requests():
            prompts = id_lists.id_rows(batch["prompt"])
            replies = id_lists.id_rows(batch["reply"])
            end_request = first_request + len(batch)
            try:
                requests_tree.add(prompts, replies, partitions[first_request:end_request])
            except TreeFullError as error:
                raise self._too_many_tokens(error.request) from None
            first_request = end_request
        return requests_tree

    def _ids_of_requests(self) -> Iterator[pa.RecordBatch]:
        """Read the prompts and replies of the rows that are requests."""
        first_row = 0
        for batch in self._read_columns("prompt", "reply"):
            is_request = self._is_request[first_row : first_row + len(batch)]
            first_row += len(batch)
            yield batch if is_request.all() else batch.filter(columns.to_arrow(is_request))

    def _too_many_tokens(self, request: int) -> DataError:
        source = self.input_row(request)
        return DataError(
            f"{source.file}: row {source.row}: the requests are over the limit of "
            f"{tree.MOST_NEW_IDS:,} tokens that repeat no earlier prefix. Replay fewer at a time, "
            "with --since, --until, --where or --head."
        )

    def _sort_by_time(self) -> None:
        times = self.numbers("time")
        if (np.diff(times) < 0).any():
            order = np.argsort(times, kind="stable")
            self.tree = self.tree.in_order(order)
            self._rows = self._rows[order]

    def _reusable_tokens(self) -> I64:
        """Return the tokens of each prompt's longest prefix that an earlier request has too."""
        shared_depths = np.minimum(self.tree.branches.forks, self.depths)
        places = self.tree.places(np.arange(len(self)), shared_depths)
        first_senders, _ = self.tree.prefixes_at(places)
        return np.minimum(self.tokens_at(first_senders, shared_depths), self.tokens)


def _read_small_columns(read_columns: ReadColumns, schema: pa.Schema) -> dict[str, pa.Array]:
    names = [name for name in schema.names if name not in _LARGE_COLUMNS]
    # Unless it is copied, a column keeps the whole batch that it was read from in memory.
    memory = pa.default_cpu_memory_manager()
    copies = (batch.copy_to(memory) for batch in read_columns(*names))
    table = pa.Table.from_batches(copies, pa.schema([schema.field(name) for name in names]))
    return {name: table[name].combine_chunks() for name in names}


def _never_falling(times: I64, is_timed: np.ndarray) -> I64:
    """Give a request that has no time, or that is out of order, the latest time so far."""
    first_time = times[is_timed][0] if is_timed.any() else 0
    return np.maximum.accumulate(np.where(is_timed, times, first_time))
