"""This module estimates the totals of the whole input from a sample, with intervals at 95%.

Every row had the same chance, so a total is the sample's divided by that share. Its variance has
two parts: rows that were drawn one by one, and units, such as row groups, that were drawn whole.
A unit's chance follows its size, so each drawn unit estimates much the same amount. Their mean is
multiplied by the number of units that was due, which takes out the luck in how many were drawn.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs.choosing import sampling
from tokmill.inputs.choosing.sampling import Draw
from tokmill.runner.totals import tally
from tokmill.runner.totals.summary import EstimatedTotal
from tokmill.runner.totals.tally import Entries

# These name two tallies: the one that `entries` adds to, and the one that `of_draw` adds to.
SAMPLE = "#sample"
DRAWS = "#draws"

_Z = 1.959964  # the normal distribution's quantile at 97.5%
_POWERS = (1, 2, 3)
_NO_UNIT = 0  # the unit of a row that was drawn by itself, as its own unit was sure to be read
_NOT_ESTIMATED = ("null_rows", "rejected_rows", "duplicate_rows")
_FREEDOM_WITHOUT_UNITS = 100 * sampling.LEAST_UNITS  # so many that t is as good as normal


class _Draws(NamedTuple):
    """These are the sums of the tally `DRAWS`, over the units that were not sure to be read."""

    due: float = 0.0  # how many would be drawn, on average
    drawn: int = 0
    chances: float = 0.0  # the sum of the drawn units' chances


class _Cumulants(NamedTuple):
    """These describe an estimate. Those of independent estimates add up."""

    value: float
    variance: float
    third: float  # the third cumulant, which says how skewed it is


def entries(groups: Entries, file_rows: np.ndarray, draw: Draw | None) -> Entries:
    """Return an entry for each input row, keyed by its unit, with the powers of its sums."""
    # Of an input row's output rows, only the first counts in `rows`.
    first_output_rows = np.flatnonzero(tally.numbers_of(groups.table, "rows"))
    units = _units_of(file_rows[first_output_rows], draw)
    sums: dict[str, np.ndarray] = {}
    for name in tally.sum_names(groups.table):
        if name not in _NOT_ESTIMATED:
            by_output_row = tally.numbers_of(groups.table, name).astype(float)
            by_input_row = np.add.reduceat(by_output_row, first_output_rows)
            for power in _POWERS:
                sums[f"{name}^{power}"] = by_input_row**power
    # The file's name is filled in when the shards' tallies are merged.
    keys = {"_file": columns.repeated("", len(units)), "unit": columns.to_arrow(units)}
    return Entries(first_output_rows, tally.ungrouped(keys, dict(sorted(sums.items()))))


def _units_of(rows: np.ndarray, draw: Draw | None) -> np.ndarray:
    """Name the unit of each of a file's rows by its first row, counted from 1."""
    if not draw:
        return np.full(len(rows), _NO_UNIT, np.int64)
    indices = np.searchsorted(draw.first_rows, rows, "right") - 1
    return np.where(draw.chances[indices] < 1, draw.first_rows[indices] + 1, _NO_UNIT)


def of_draw(draw: Draw) -> pa.Table:
    """Return a shard's part of the tally `DRAWS`."""
    chances = draw.chances[draw.chances < 1]
    return tally.of_numbers(due=draw.expected, drawn=len(chances), chances=float(chances.sum()))


def estimated_totals(
    tallies: Mapping[str, pa.Table], metrics: Sequence[str], share: float
) -> dict[str, EstimatedTotal]:
    """Estimate each metric's total, from a sample that gave each row the chance `share`."""
    draws = _Draws()
    if DRAWS in tallies:
        ((_, sums),) = tally.rows_of(tallies[DRAWS])
        draws = _Draws(**sums)
    return {metric: _estimate(tallies[SAMPLE], metric, share, draws) for metric in metrics}


def _estimate(sample: pa.Table, metric: str, share: float, draws: _Draws) -> EstimatedTotal:
    sums, squares, cubes = (tally.numbers_of(sample, f"{metric}^{power}") for power in _POWERS)
    is_unit = columns.to_numpy(tally.key_of(sample, "unit")) != _NO_UNIT
    of_rows = _of_single_rows(
        sums[~is_unit].sum(), squares[~is_unit].sum(), cubes[~is_unit].sum(), share
    )
    of_units = _of_units(sums[is_unit] / share, squares[is_unit].sum() / share**2, share, draws)
    total = _Cumulants(
        float(of_rows.value + of_units.value),
        float(of_rows.variance + of_units.variance),
        float(of_rows.third + of_units.third),
    )

    low, high = _interval(total, draws.drawn)
    if (sums >= 0).all():  # the whole has at least what was seen
        low = max(low, float(sums.sum()))
    is_unbounded = share < 1 and not sums.any()  # nothing was seen, so nothing bounds it
    return EstimatedTotal(
        value=total.value, low=min(low, total.value), high=None if is_unbounded else high
    )


def _of_single_rows(total: float, squares: float, cubes: float, share: float) -> _Cumulants:
    """Estimate from rows that were each drawn with the chance `share`, given their powers' sums."""
    rest = 1 - share
    return _Cumulants(
        value=total / share,
        variance=rest * squares / share**2,
        third=rest * (rest - share) * cubes / share**3,
    )


def _of_units(amounts: np.ndarray, squares: float, share: float, draws: _Draws) -> _Cumulants:
    """Estimate from drawn units, given the amount that each stands for and their rows' squares."""
    if draws.drawn < 2:  # there is no spread to go by, so the error is taken to be the estimate
        return _Cumulants(value=amounts.sum(), variance=amounts.sum() ** 2, third=0)
    units_without_rows = max(0, draws.drawn - len(amounts))
    amounts = np.append(amounts, np.zeros(units_without_rows))
    deviations = amounts - amounts.mean()
    scale = draws.due / draws.drawn
    mean_chance = draws.chances / draws.drawn

    between_units = (1 - mean_chance) * (deviations**2).sum() * draws.drawn / (draws.drawn - 1)
    within_units = max(0, mean_chance - share) * squares  # what the line above leaves out
    return _Cumulants(
        value=scale * amounts.sum(),
        variance=scale**2 * (between_units + within_units),
        third=scale**3 * (deviations**3).sum(),
    )


def _interval(estimate: _Cumulants, units: int) -> tuple[float, float]:
    """Return the ends of an estimate's interval at 95%.

    A sample that misses the rare large rows is low, and looks sure too. So the side of the skew
    is widened, by the first term of Cornish and Fisher's expansion for a t statistic.
    """
    value, variance, third = estimate
    if variance <= 0:
        return value, value
    freedom = max(1, units - 1) if units else _FREEDOM_WITHOUT_UNITS
    t = _t_quantile(freedom)
    skewness = third / variance**1.5
    correction = skewness * (2 * t * t + 1) / 6
    correction *= 2  # a sample shows about half of the skew that the whole has
    error = math.sqrt(variance)
    return value - error * (t - min(correction, 0)), value + error * (t + max(correction, 0))


def _t_quantile(freedom: int) -> float:
    """Approximate the quantile at 97.5% of Student's t, with so many degrees of freedom."""
    first_term = (_Z**3 + _Z) / (4 * freedom)
    second_term = (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
    return _Z + first_term + second_term
