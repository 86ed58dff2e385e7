"""All requests of a run as one stream, in the order in which a cache would have seen them."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import DataError
from tokmill.runner.job import ReduceInput
from tokmill.serving import id_lists
from tokmill.serving.caches import tree
from tokmill.serving.caches.outline import ROOT, Outline, Paths, paths_of, shares_of
from tokmill.serving.caches.tree import Tree, TreeFullError
from tokmill.tasks.cache.reading.requests import PARTS, numbers

LARGE = ("prompt", "reply", "spans")  # the reduce inputs that are never all in memory


class Spans(NamedTuple):
    """One for each request. Where it has none, the end is 0 and the part is the bare prompt."""

    ends: I64
    parts: I64
    messages: I64


class Stream:
    """Requests are numbered by their turn in it. Those whose prompt is not known are left out."""

    def __init__(self, read_input: ReduceInput, schema: pa.Schema, *, by_time: bool) -> None:
        self._read_input = read_input
        small = [name for name in schema.names if name not in LARGE]
        # As it is read, a column keeps its whole batch in memory, ids and all.
        copies = (batch.copy_to(pa.default_cpu_memory_manager()) for batch in read_input(*small))
        table = pa.Table.from_batches(copies, pa.schema(map(schema.field, small)))
        self._columns = {name: table[name].combine_chunks() for name in small}
        self._is_request = columns.present(self._columns["depth"])
        self.rows = np.flatnonzero(self._is_request)  # of each request, among the output rows
        self._has_spans = bool(columns.present(self._columns["tool_set"]).any())  # all framed do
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
        self._marks = self.numbers("marked_depth"), self.numbers("marked_tokens")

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
        """From a value for each request, to one for each output row."""
        spread, is_present = np.zeros(len(self._is_request), values.dtype), self._is_request.copy()
        spread[self.rows], is_present[self.rows] = values, is_known
        return columns.to_arrow(spread, is_present)

    def tokens_at(self, requests: I64, depths: I64) -> I64:
        """The tokens of these requests' prefixes, where an id need not be one token.

        If a log gives the tokens before a request's last breakpoint, each side has its own scale.
        """
        tokens, blocks = self.tokens[requests], self.trace_blocks[requests]
        mark, marked = (known[requests] for known in self._marks)
        before = depths * marked // np.maximum(mark, 1)
        after = (depths - mark) * (tokens - marked) // np.maximum(self.depths[requests] - mark, 1)
        scaled = np.where(depths < mark, before, marked + after)
        scaled = np.where(self.depths[requests] > 0, scaled, depths)
        return np.where(blocks > 0, np.minimum(depths // 2 * blocks, tokens), scaled)

    def tokens_of(self, outline: Outline) -> I64:
        """A prefix is scaled as the first prompt that had it, of which it is often the whole."""
        return np.append(0, self.tokens_at(outline.senders[1:], outline.depths[1:]))

    def shared_with_prompts(self) -> I64:
        """By request, the node of the longest prefix that an earlier prompt has, replies aside."""
        shares = shares_of(self.paths.parents, self.paths.prompts)
        deepest = np.append(shares.nodes, ROOT)[shares.offsets[1:] - 1]
        return np.where(np.diff(shares.offsets) > 0, deepest, ROOT)

    def spans_around(self, depths: I64, *, but: str) -> tuple[Spans, Spans]:
        """By request, the last span that ends at or before that depth, and the next one."""
        found, first = np.tile([0, 0, -1], (2, len(self._is_request), 1)), 0
        wanted = np.zeros(len(self._is_request), np.int64)
        wanted[self.rows] = depths
        for batch in self._read_input("spans") if self._has_spans else ():
            values, offsets = id_lists.flattened(batch[0])
            spans = columns.to_numpy(values).reshape(-1, 3)
            rows = np.arange(first, first := first + len(batch))
            owners = np.repeat(rows, np.diff(offsets) // 3)
            owners, spans = (one[spans[:, 1] != PARTS.index(but)] for one in (owners, spans))
            after = np.searchsorted(owners << 32 | spans[:, 0], rows << 32 | wanted[rows], "right")
            for side, places in zip(found, (after - 1, after), strict=True):
                is_own = np.append(owners, -1)[places] == rows
                side[rows[is_own]] = spans[places[is_own]]
        return Spans(*found[0, self.rows].T), Spans(*found[1, self.rows].T)

    def place(self, request: int) -> dict[str, Any]:
        return {"file": self.cell("file", request), "row": self.cell("row", request)}

    def _grown(self) -> Tree:
        codes = self.column("partition").dictionary_encode().indices
        partitions = columns.to_numpy(codes).astype(np.int64)
        grown, done, first = Tree(len(self)), 0, 0
        for batch in self._read_input("prompt", "reply"):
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
