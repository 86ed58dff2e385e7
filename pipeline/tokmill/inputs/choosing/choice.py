"""This module chooses the rows that a run wants, and the units that it need not read.

A *unit* is a run of rows that can be read alone, as a Parquet row group can.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.batch import FILE_COLUMNS, Batch
from tokmill.inputs.cells.arrow import find_field
from tokmill.inputs.choosing import sampling
from tokmill.inputs.choosing.comparing import RowFilter
from tokmill.inputs.choosing.sampling import Draw
from tokmill.inputs.files import InputFile, path_columns
from tokmill.inputs.format import Layout, Shard, Units


class Narrowed(NamedTuple):
    """This is a shard that keeps only the units that must be read."""

    shard: Shard
    filtered_rows: int = 0  # the rows of the units that were left out because none could pass
    draw: Draw | None = None  # None unless some of its units were left to chance


class RowChoice:
    """A choice applies a run's conditions and its sample, first to units and then to rows."""

    def __init__(self, comparisons: Sequence[RowFilter], share: float | None, seed: int) -> None:
        """`share` is the share of rows to sample, or None for all of them."""
        self.comparisons = comparisons
        self.share = share
        self.columns = [comparison.column for comparison in comparisons]
        self._seed = seed

    def narrowed(
        self, files: Sequence[tuple[InputFile, Layout]], *, draws_units: bool
    ) -> list[list[Narrowed]]:
        """Return the shards of each file, with only the units that must be read."""
        shards = [[Narrowed(shard) for shard in layout.shards] for _, layout in files]
        share = self.share if draws_units else None
        if not (self.comparisons or share):
            return shards

        # These are keyed by a file's index, and have only the files whose format has units.
        all_units: dict[int, Units] = {}
        wanted_units: dict[int, Units] = {}  # here, a unit in which no row can pass has no rows
        for index, (file, layout) in enumerate(files):
            if units := file.format.units(file, self.columns):
                may_pass = self._may_pass(file, layout, units)
                all_units[index] = units
                wanted_units[index] = units._replace(rows=np.where(may_pass, units.rows, 0))

        all_chances = sampling.chances_of(list(wanted_units.values()), share or 1)
        for index, chances in zip(all_units, all_chances, strict=True):
            file, layout = files[index]
            is_wanted = wanted_units[index].rows > 0
            shards[index] = self._narrow(file, layout, all_units[index], is_wanted, chances)
        return shards

    def _may_pass(self, file: InputFile, layout: Layout, units: Units) -> np.ndarray:
        """Say for each unit whether any row could pass, going by its bounds and the file's path."""
        may_pass = np.ones(len(units.rows), bool)
        constants = path_columns(file)
        for comparison in self.comparisons:
            name = comparison.column
            is_stored = name not in FILE_COLUMNS and find_field(layout.schema, name)
            constant = constants.get(name)
            if is_stored and name in units.bounds:
                may_pass &= comparison.may_pass(*units.bounds[name])
            elif not is_stored and constant is not None:
                bound = columns.to_arrow_strings([constant])
                may_pass &= comparison.may_pass(bound, bound)
        return may_pass

    def _narrow(
        self,
        file: InputFile,
        layout: Layout,
        units: Units,
        is_wanted: np.ndarray,
        chances: np.ndarray,
    ) -> list[Narrowed]:
        """Leave each of a file's shards with the units that are both wanted and drawn."""
        first_rows = columns.running_totals(units.rows)
        rolls = sampling.uniform(np.arange(len(chances)), self._seed, file.name, "units")
        narrowed = []
        for shard in layout.shards:
            numbers = np.array(shard.units, np.int64)
            wanted = numbers[is_wanted[numbers]]
            filtered = numbers[~is_wanted[numbers]]
            drawn = wanted[rolls[wanted] < chances[wanted]]

            draw = None
            is_uncertain = chances[wanted] < 1
            if is_uncertain.any():
                expected = float(np.dot(chances[wanted], is_uncertain))  # the sum of those chances
                draw = Draw(first_rows[drawn], chances[drawn], expected)

            stored_bytes = shard.stored_bytes * len(drawn) // max(1, len(shard.units))
            smaller = shard._replace(units=drawn.tolist(), stored_bytes=stored_bytes)
            narrowed.append(Narrowed(smaller, int(units.rows[filtered].sum()), draw))
        return narrowed

    def sampled(self, batch: Batch, draw: Draw | None, keys: I64 | None) -> Batch:
        """Return the rows that are in the sample.

        `keys` has the hash of each row's key, or 0 if it has none. Rows with equal keys are drawn
        together.
        """
        if not self.share:
            return batch
        rolls = sampling.uniform(batch.rows, self._seed, batch.constants["_file"])
        if keys is not None:
            rolls = np.where(keys != 0, sampling.uniform(keys, self._seed), rolls)
        if draw:  # a row's unit has used up part of the row's chance
            unit_of_row = np.searchsorted(draw.first_rows, batch.rows, "right") - 1
            rolls *= draw.chances[unit_of_row]
        return batch.where(rolls < self.share)

    def filtered(self, batch: Batch) -> Batch:
        """Return the rows that meet every condition. One that cannot be compared stays, as bad."""
        if not self.comparisons:
            return batch
        is_kept = np.ones(len(batch), bool)
        for comparison in self.comparisons:
            indices = np.flatnonzero(is_kept)
            remaining = batch.where(is_kept)
            passes = comparison.passes(remaining)
            passes[list(remaining.rejections)] = True
            is_kept[indices] = passes
        return batch.where(is_kept)
