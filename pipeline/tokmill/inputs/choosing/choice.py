"""The rows that a run wants, and the units that it need not read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.batch import PLACE_COLUMNS, Batch
from tokmill.inputs.cells.arrow import find_field
from tokmill.inputs.choosing import sampling
from tokmill.inputs.choosing.comparing import Comparison
from tokmill.inputs.choosing.sampling import Draw
from tokmill.inputs.files import InputFile, partitions_of, place_columns
from tokmill.inputs.format import Layout, Shard, Units


class Narrowed(NamedTuple):
    shard: Shard
    filtered_rows: int = 0  # in the units that were left out for their bounds
    draw: Draw | None = None


class Choice:
    def __init__(self, comparisons: Sequence[Comparison], share: float | None, seed: int) -> None:
        self.comparisons, self.share, self._seed = comparisons, share, seed
        self.columns = [comparison.column for comparison in comparisons]

    def narrowed(
        self, files: Sequence[tuple[InputFile, Layout]], *, draws_units: bool
    ) -> list[list[Narrowed]]:
        """The shards of each file, with only the units that must be read."""
        share = self.share if draws_units else None
        wanted = bool(self.comparisons or share)
        units = [file.format.units(file, self.columns) if wanted else None for file, _ in files]
        possible = [
            some and some._replace(rows=some.rows * self._may_pass(*pair, some))
            for pair, some in zip(files, units, strict=True)
        ]
        chances = iter(sampling.chances_of(list(filter(None, possible)), share or 1))
        return [
            self._narrow(file, layout.shards, whole, left, next(chances))
            if whole and left
            else list(map(Narrowed, layout.shards))
            for (file, layout), whole, left in zip(files, units, possible, strict=True)
        ]

    def _may_pass(self, file: InputFile, layout: Layout, units: Units) -> np.ndarray:
        could = np.ones(len(units.rows), bool)
        constants = partitions_of(file.location) | place_columns(file.name)
        for comparison in self.comparisons:
            name = comparison.column
            is_stored = name not in PLACE_COLUMNS and find_field(layout.schema, name)
            if is_stored and name in units.bounds:
                could &= comparison.may_pass(*units.bounds[name])
            elif not is_stored and (value := constants.get(name)) is not None:
                could &= comparison.may_pass(*[columns.to_arrow_strings([value])] * 2)
        return could

    def _narrow(
        self, file: InputFile, shards: list[Shard], whole: Units, left: Units, chances: np.ndarray
    ) -> list[Narrowed]:
        is_possible, first_rows = left.rows > 0, columns.running_totals(whole.rows)
        luck = sampling.uniform(np.arange(len(chances)), self._seed, file.name, "units")
        narrowed = []
        for shard in shards:
            own = np.array(shard.units, np.int64)
            filtered, own = int(whole.rows[own] @ ~is_possible[own]), own[is_possible[own]]
            drawn, draw = own[luck[own] < chances[own]], None
            if (chances[own] < 1).any():
                draw = Draw(
                    first_rows[drawn], chances[drawn], float(chances[own] @ (chances[own] < 1))
                )
            size = shard.stored_bytes * len(drawn) // max(1, len(shard.units))
            shard = shard._replace(units=drawn.tolist(), stored_bytes=size)
            narrowed.append(Narrowed(shard, filtered, draw))
        return narrowed

    def sampled(self, batch: Batch, draw: Draw | None, keys: I64 | None) -> Batch:
        """Rows with equal `keys`, which are hashes and 0 for none, are drawn together."""
        if not self.share:
            return batch
        luck = sampling.uniform(batch.rows, self._seed, batch.constants["_file"])
        if keys is not None:
            luck = np.where(keys, sampling.uniform(keys, self._seed), luck)
        if draw:
            luck *= draw.chances[np.searchsorted(draw.first_rows, batch.rows, "right") - 1]
        return batch.where(luck < self.share)

    def filtered(self, batch: Batch) -> Batch:
        """A row that cannot be told to fail stays, as a bad row."""
        if not self.comparisons:
            return batch
        is_left = np.ones(len(batch), bool)
        for comparison in self.comparisons:
            rows = np.flatnonzero(is_left)
            some = batch.where(is_left)
            passes = comparison.passes(some)
            passes[list(some.rejections)] = True
            is_left[rows] = passes
        return batch.where(is_left)
