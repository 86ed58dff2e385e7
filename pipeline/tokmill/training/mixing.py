"""This module draws a mix from several sources, and interleaves it, in a fixed amount of memory.

A *copy* is one appearance of a sequence in the mix. Three sorts on disk do the work, and only the
last moves any ids.

1. Each sequence has a copy for each epoch of its source. A sort puts a source's copies in the
   order of drawing: epoch by epoch, and at random within each.
2. Copies are taken in that order until the source has its tokens. Its last copy may be wanted
   only in part, and those parts are rounded together. A copy's *position* is the part of the
   source's tokens that comes before it. A sort puts the copies back in input order.
3. Each copy gets its ids, and a sort by position interleaves the sources. So at any point of the
   mix, all sources have come equally far, to within one sequence.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.training import rounding
from tokmill.training.shuffle import splitmix64, state_from
from tokmill.training.sorting import KEY, sorted_by_key

# This is the most that the sorts keep on disk for a copy at one time, beside its ids.
SCRATCH_BYTES_PER_COPY = 48

_COPIES_AT_ONCE = 1 << 16
_TOKENS_AT_ONCE = 1 << 20
_LARGEST_KEY = np.uint64(2**64 - 1)
_LAST_POSITION = np.nextafter(1.0, 0.0)


class Quota(NamedTuple):
    """A quota says how much of one source a mix is to have."""

    seed: str  # decides the order in which the source is drawn
    tokens: Fraction  # exact, since many small sources would add up the error
    available_tokens: int  # in one epoch, and more than 0

    @property
    def epochs_begun(self) -> int:
        return math.ceil(self.tokens / self.available_tokens)


class Candidates(NamedTuple):
    """These are some of the sequences that may be drawn. None of them is empty."""

    rows: I64  # rising, and counted over all rows of the input
    sources: I64  # the index of each one's quota
    tokens: I64


class _LastCopy(NamedTuple):
    """This copy begins within its source's quota, and ends beyond it."""

    source: int
    row: int
    tokens: int
    tokens_before: int


class Mixer:
    """A mixer makes one mix. Once that has been read to its end, it knows what it has drawn."""

    def __init__(self, quotas: Sequence[Quota], scratch: Path) -> None:
        # All these arrays go by source.
        self.drawn_tokens = np.zeros(len(quotas), np.int64)
        self._wanted_tokens = [quota.tokens for quota in quotas]
        self._epochs = np.array([quota.epochs_begun for quota in quotas], np.int64)
        self._states = np.concatenate([state_from(quota.seed) for quota in quotas])
        self._scratch = scratch

    def mixed(
        self, candidates: Iterable[Candidates], all_rows: Iterable[pa.RecordBatch], row_count: int
    ) -> Iterator[pa.RecordBatch]:
        """Yield the rows of the mix. `all_rows` has the `row_count` rows of the input, in order."""
        in_drawing_order = sorted_by_key(self._all_copies(candidates), self._scratch)
        drawn = self._drawn_copies(in_drawing_order)
        in_input_order = sorted_by_key(drawn, self._scratch, key_bits=row_count.bit_length())
        for batch in sorted_by_key(_with_ids(in_input_order, all_rows), self._scratch):
            yield batch.drop_columns([KEY])

    def _all_copies(self, all_candidates: Iterable[Candidates]) -> Iterator[pa.RecordBatch]:
        """Yield a copy of each sequence for each epoch, keyed by when it is drawn."""
        sequences_so_far = np.zeros(len(self._epochs), np.int64)
        for rows, sources, tokens in all_candidates:
            numbers = _sums_before(np.ones(len(rows), np.int64), sources, sequences_so_far)
            first_copies = columns.running_totals(self._epochs[sources])
            copy_count = int(first_copies[-1])
            for start in range(0, copy_count, _COPIES_AT_ONCE):
                copies = np.arange(start, min(start + _COPIES_AT_ONCE, copy_count))
                owners = np.searchsorted(first_copies, copies, "right") - 1
                epochs = copies - first_copies[owners]
                yield _batch_of(
                    self._drawing_keys(sources[owners], numbers[owners], epochs),
                    row=rows[owners],
                    source=sources[owners].astype(np.int32),
                    tokens=tokens[owners].astype(np.int32),
                )

    def _drawing_keys(self, sources: I64, numbers: I64, epochs: I64) -> np.ndarray:
        """Return the keys that order each source's copies. `numbers` count within a source.

        Each epoch has an order of its own, but a sequence stays in the same half of all of them.
        So its copies are at least half an epoch apart. Of each two neighbours in the source, chance
        puts one in each half, so neither half is empty.
        """
        states = self._states[sources]
        coin_tosses = (splitmix64(states, numbers // 2) >> 63).astype(np.int64)
        halves = (numbers + coin_tosses) % 2
        states_of_epochs = splitmix64(~states, epochs)
        random_keys = splitmix64(states_of_epochs, numbers)

        # The range of the keys is cut into a slot for each half of each epoch.
        slot_counts = (2 * self._epochs[sources]).astype(np.uint64)
        slot_sizes = _LARGEST_KEY // slot_counts
        slots = (2 * epochs + halves).astype(np.uint64)
        keys_in_slots = np.minimum(random_keys // slot_counts, slot_sizes - 1)
        return np.asarray(slots * slot_sizes + keys_in_slots)

    def _drawn_copies(self, in_drawing_order: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Yield the copies that fill the quotas, keyed by their rows."""
        floors = np.array([math.floor(tokens) for tokens in self._wanted_tokens], np.int64)
        ceilings = np.array([math.ceil(tokens) for tokens in self._wanted_tokens], np.int64)
        wanted_tokens = np.array(self._wanted_tokens, np.float64)
        # Each source has its positions at a point of its own within its copies. Otherwise, all
        # sources with one sequence would meet in the middle of the mix.
        phases = self._chances("phase")

        tokens_so_far = np.zeros(len(self._epochs), np.int64)
        last_copies: list[_LastCopy] = []
        for copies in in_drawing_order:
            sources = columns.to_numpy(copies["source"])
            rows = columns.to_numpy(copies["row"])
            tokens = columns.to_numpy(copies["tokens"]).astype(np.int64)
            before = _sums_before(tokens, sources, tokens_so_far)
            fits = before + tokens <= floors[sources]
            is_last = ~fits & (before < ceilings[sources])
            fields = np.stack([sources, rows, tokens, before], axis=1)
            last_copies += map(_LastCopy._make, fields[is_last].tolist())
            positions = (before + phases[sources] * tokens) / wanted_tokens[sources]
            yield self._take(sources[fits], rows[fits], tokens[fits], positions[fits])

        if rounded_up := self._rounded_up(last_copies):
            sources, rows, tokens, before = np.array(rounded_up, np.int64).T
            wanted_parts = wanted_tokens[sources] - before
            positions = (before + phases[sources] * wanted_parts) / wanted_tokens[sources]
            yield self._take(sources, rows, tokens, positions)

    def _rounded_up(self, last_copies: list[_LastCopy]) -> list[_LastCopy]:
        """Choose among the sources' last copies, so that the whole mix has its tokens too."""
        if not last_copies:
            return []
        turns = self._chances("turn")  # So the order of the quotas decides nothing.
        in_turn = sorted(last_copies, key=lambda copy: turns[copy.source])
        chances = self._chances("rounding").tolist()
        parts = []
        for copy in in_turn:
            wanted = self._wanted_tokens[copy.source] - copy.tokens_before
            parts.append(rounding.Part(wanted, copy.tokens, chances[copy.source]))
        last_chance = float(self._chances("last rounding")[in_turn[0].source])
        is_taken = rounding.rounded_up(parts, last_chance)
        if not (any(is_taken) or self.drawn_tokens.any()):  # A mix is never empty.
            return [min(in_turn, key=lambda copy: copy.tokens)]
        return list(itertools.compress(in_turn, is_taken))

    def _chances(self, purpose: str) -> np.ndarray:
        """Return a random number from 0 up to 1 for each source, which its seed decides."""
        bits = splitmix64(self._states ^ state_from(purpose), np.zeros(1, np.int64))
        return np.asarray((bits >> 11) / 2.0**53)

    def _take(
        self, sources: np.ndarray, rows: I64, tokens: I64, positions: np.ndarray
    ) -> pa.RecordBatch:
        """Count some copies as drawn, and return them keyed by their rows."""
        np.add.at(self.drawn_tokens, sources, tokens)
        return _batch_of(
            rows.astype(np.uint64),
            position=np.minimum(positions, _LAST_POSITION),
            tokens=tokens.astype(np.int32),
        )


def _sums_before(amounts: I64, sources: np.ndarray, sums_so_far: I64) -> I64:
    """Return for each amount the sum of the earlier ones of its source.

    `sums_so_far` goes by source. It has the sums of earlier calls, and gains these amounts.
    """
    order = np.argsort(sources, kind="stable")
    sorted_sources = sources[order]
    running = columns.running_totals(amounts[order])
    first_of_source = np.searchsorted(sorted_sources, sorted_sources)
    sums = np.empty_like(amounts)
    sums[order] = running[:-1] - running[first_of_source] + sums_so_far[sorted_sources]
    np.add.at(sums_so_far, sources, amounts)
    return sums


def _with_ids(
    in_input_order: Iterable[pa.RecordBatch], all_rows: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Yield the row of each copy, keyed by the copy's position."""
    row_batches = iter(all_rows)
    row_batch = pa.RecordBatch.from_arrays([], [])
    first_row = 0  # of that batch
    for copies in in_input_order:
        rows = columns.to_numpy(copies[KEY]).view(np.int64)
        keys = (columns.to_numpy(copies["position"]) * 2.0**64).astype(np.uint64)
        offsets = columns.running_totals(columns.to_numpy(copies["tokens"]))
        start = 0
        while start < len(rows):
            while rows[start] >= first_row + len(row_batch):
                first_row += len(row_batch)
                row_batch = next(row_batches)
            end_of_batch = np.searchsorted(rows, first_row + len(row_batch))
            end_of_room = np.searchsorted(offsets, offsets[start] + _TOKENS_AT_ONCE)
            end = int(min(end_of_batch, end_of_room))
            taken = row_batch.take(columns.to_arrow(rows[start:end] - first_row))
            is_whole = len(taken[0].flatten()) == offsets[end] - offsets[start]
            assert is_whole, "a row's ids must be as many as its tokens"
            yield taken.append_column(KEY, columns.to_arrow(keys[start:end]))
            start = end


def _batch_of(keys: np.ndarray, **others: np.ndarray) -> pa.RecordBatch:
    arrays = [columns.to_arrow(values) for values in (keys, *others.values())]
    return pa.RecordBatch.from_arrays(arrays, [KEY, *others])
