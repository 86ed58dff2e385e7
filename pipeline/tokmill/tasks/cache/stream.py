"""All requests of a run as one stream, in the order in which a cache would have seen them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.columns import I64
from tokmill.base.errors import DataError
from tokmill.runner.job import Held
from tokmill.serving import id_lists
from tokmill.serving.caches import tree
from tokmill.serving.caches.outline import Outline, Paths, paths_of
from tokmill.serving.caches.tree import Tree, TreeFullError
from tokmill.tasks.cache.reading.requests import numbers

LARGE = ("prompt", "reply", "spans")  # the held columns that are never all in memory


class Stream:
    """Requests are numbered by their turn in it. Those whose prompt is not known are left out."""

    def __init__(self, held: Held, schema: pa.Schema, *, by_time: bool) -> None:
        self._held = held
        small = [name for name in schema.names if name not in LARGE]
        table = pa.Table.from_batches(held(*small), pa.schema(map(schema.field, small)))
        self._columns = {name: table[name].combine_chunks() for name in small}
        self._is_request = columns.present(self._columns["depth"])
        self.rows = np.flatnonzero(self._is_request)  # of each request, among the held ones
        self.tree = self._grown()
        times = self.numbers("time")
        if by_time and (np.diff(times) < 0).any():
            order = np.argsort(times, kind="stable")
            self.tree, self.rows, times = self.tree.in_order(order), self.rows[order], times[order]

        # A request with no time, or with one that is out of order, takes the latest so far.
        is_timed = columns.present(self.column("time"))
        first = times[is_timed][0] if is_timed.any() else 0
        self.times = np.maximum.accumulate(np.where(is_timed, times, first))
        self.untimed, self.unordered = ~is_timed, is_timed & (times < self.times)
        self.depths, self.tokens = self.numbers("depth"), self.numbers("prompt_tokens")
        self.trace_blocks = self.numbers("trace_block")

        outline, prompts, ends = paths_of(self.tree, self.depths)
        self.outline = outline
        self.paths = Paths(
            outline.parents,
            self.tokens_of(outline),
            prompts,
            ends,
            self.tree.partitions,
            self.tokens,
        )
        forks = np.minimum(self.tree.branches.forks, self.depths)
        senders, _ = self.tree.prefixes_at(self.tree.places(np.arange(len(self)), forks))
        self.reusable = np.minimum(self.tokens_at(senders, forks), self.tokens)

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str) -> pa.Array:
        return self._columns[name].take(columns.to_arrow(self.rows))

    def numbers(self, name: str) -> I64:
        """0 where there is none."""
        return numbers(self._columns[name])[self.rows]

    def cell(self, name: str, request: int) -> Any:
        return self._columns[name][int(self.rows[request])].as_py()

    def by_row(self, values: np.ndarray, is_known: np.ndarray | bool = True) -> pa.Array:
        """From a value for each request, to one for each held row."""
        spread, is_present = np.zeros(len(self._is_request), values.dtype), self._is_request.copy()
        spread[self.rows], is_present[self.rows] = values, is_known
        return columns.to_arrow(spread, is_present)

    def tokens_at(self, requests: I64, depths: I64) -> I64:
        """The tokens of these requests' prefixes, where an id need not be one token."""
        tokens, blocks = self.tokens[requests], self.trace_blocks[requests]
        ids = self.depths[requests]
        scaled = np.where(ids > 0, depths * tokens // np.maximum(ids, 1), depths)
        return np.where(blocks > 0, np.minimum(depths // 2 * blocks, tokens), scaled)

    def tokens_of(self, outline: Outline) -> I64:
        """A prefix is scaled as the first prompt that had it, of which it is often the whole."""
        return np.append(0, self.tokens_at(outline.senders[1:], outline.depths[1:]))

    def spans(self, requests: I64) -> Iterator[tuple[int, I64]]:
        """The spans of each of these distinct requests that has some, as rows of three."""
        by_row, first = np.full(len(self._is_request), -1), 0
        by_row[self.rows[requests]] = requests
        for batch in self._held("spans") if len(requests) else ():
            wanted, first = by_row[first : first + len(batch)], first + len(batch)
            values, offsets = id_lists.flattened(batch[0])
            spans = columns.to_numpy(values).reshape(-1, 3)
            for row in np.flatnonzero((wanted >= 0) & (np.diff(offsets) > 0)).tolist():
                yield int(wanted[row]), spans[offsets[row] // 3 : offsets[row + 1] // 3]

    def place(self, request: int) -> dict[str, Any]:
        return {"file": self.cell("file", request), "row": self.cell("row", request)}

    def _grown(self) -> Tree:
        codes = self.column("partition").dictionary_encode().indices
        partitions = columns.to_numpy(codes).astype(np.int64)
        grown, done, first = Tree(len(self)), 0, 0
        for batch in self._held("prompt", "reply"):
            is_request, first = self._is_request[first : first + len(batch)], first + len(batch)
            batch = batch if is_request.all() else batch.filter(columns.to_arrow(is_request))
            try:
                prompts, replies = map(id_lists.id_rows, batch.columns)
                grown.add(prompts, replies, partitions[done : done + len(batch)])
            except TreeFullError as full:
                raise DataError(
                    "{file}: row {row}: ".format(**self.place(full.request))
                    + f"the requests are over the limit of {tree.MOST_NEW_IDS:,} tokens that "
                    "repeat no earlier prefix. Replay fewer at a time, with --since, --until, "
                    "--where or --head."
                ) from None
            done += len(batch)
        return grown
