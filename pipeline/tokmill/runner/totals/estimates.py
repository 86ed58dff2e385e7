"""From a sample to the totals of the whole, with intervals at 95%.

Every row had the same chance, so a total is the sample's over that share. Its variance has two
parts: rows that were drawn one by one, and units that were drawn whole. A unit's chance follows
its size, so the drawn units estimate much the same amount each, and their mean is used with the
number that was due. That takes out the luck in how many were drawn.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs.choosing import sampling
from tokmill.inputs.choosing.sampling import Draw
from tokmill.runner.totals import tally
from tokmill.runner.totals.summary import EstimatedTotal
from tokmill.runner.totals.tally import Entries

SAMPLE, DRAWS = "#sample", "#draws"

_Z = 1.959964
_POWERS = (1, 2, 3)


def entries(groups: Entries, file_rows: np.ndarray, draw: Draw | None) -> Entries:
    """The powers of each input row's sums, by its unit: 0 where that was sure to be read."""
    firsts = np.flatnonzero(tally.numbers_of(groups.table, "rows"))
    units = np.zeros(len(firsts), np.int64)
    if draw:
        own = np.searchsorted(draw.first_rows, file_rows[firsts], "right") - 1
        units = (draw.first_rows[own] + 1) * (draw.chances[own] < 1)
    sums = dict[str, np.ndarray]()
    for name in set(tally.sum_names(groups.table)) - set(tally.ROW_COUNTS[1:]):
        values = np.add.reduceat(tally.numbers_of(groups.table, name).astype(float), firsts)
        sums |= {f"{name}^{power}": values**power for power in _POWERS}
    keys = {"_file": columns.repeated("", len(units)), "unit": columns.to_arrow(units)}
    return Entries(firsts, tally.ungrouped(keys, dict(sorted(sums.items()))))


def of_draw(draw: Draw) -> pa.Table:
    chances = draw.chances[draw.chances < 1]
    return tally.of_numbers(due=draw.expected, drawn=len(chances), chances=float(chances.sum()))


def estimated_totals(
    tallies: Mapping[str, pa.Table], metrics: list[str], share: float
) -> dict[str, EstimatedTotal]:
    table, draws = tallies[SAMPLE], dict[str, Any](due=0.0, drawn=0, chances=0.0)
    if DRAWS in tallies:
        ((_, draws),) = tally.rows_of(tallies[DRAWS])
    is_unit = columns.to_numpy(tally.key_of(table, "unit")) > 0
    estimates: dict[str, EstimatedTotal] = {}
    for name in metrics:
        first, second, third = (tally.numbers_of(table, f"{name}^{power}") for power in _POWERS)
        rows = _of_rows(share, *(sums[~is_unit].sum() for sums in (first, second, third)))
        units = _of_units(first[is_unit] / share, second[is_unit].sum() / share**2, share, **draws)
        value, variance, skew = (float(a + b) for a, b in zip(rows, units, strict=True))
        low, high = _interval(value, variance, skew, draws["drawn"])
        if (first >= 0).all():  # the whole has at least what was seen
            low = max(low, float(first.sum()))
        estimates[name] = EstimatedTotal(value=value, low=min(low, value), high=high)
        if not first.any() and share < 1:  # nothing was seen, so nothing bounds it
            estimates[name].high = None
    return estimates


def _of_rows(share: float, first: float, second: float, third: float) -> tuple[float, float, float]:
    """An estimate, its variance and its third cumulant."""
    rest = 1 - share
    return first / share, rest * second / share**2, rest * (rest - share) * third / share**3


def _of_units(
    seen: np.ndarray, squares: float, share: float, due: float, drawn: int, chances: float
) -> tuple[float, float, float]:
    if drawn < 2:
        return seen.sum(), seen.sum() ** 2, 0
    amounts = np.zeros(max(drawn, len(seen)))  # a unit may have given no row
    amounts[: len(seen)] = seen
    spread, scale, chance = amounts - amounts.mean(), due / drawn, chances / drawn
    between = (1 - chance) * (spread**2).sum() * drawn / (drawn - 1)
    within = max(0, chance - share) * squares  # the part that `between` leaves out
    return scale * amounts.sum(), scale**2 * (between + within), scale**3 * (spread**3).sum()


def _interval(value: float, variance: float, skew: float, units: int) -> tuple[float, float]:
    """A sample that misses the rare large rows is low and looks sure too, so the side of the
    skew is widened, by the first term of Cornish and Fisher's expansion for a t statistic."""
    if variance <= 0:
        return value, value
    freedom = max(1, units - 1) if units else sampling.LEAST_UNITS * 100
    t = _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
    lean, error = skew / variance**1.5 * (2 * t * t + 1) / 6, math.sqrt(variance)
    # A sample shows about half of the skew that the whole has.
    return value - error * (t - 2 * min(lean, 0)), value + error * (t + 2 * max(lean, 0))
