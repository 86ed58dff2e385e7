"""A row that was stored without a `--group-by` column is under null, and may be of any group.

So such rows have a tally of their own for each column, by which a budget can make room for them.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.metrics import OWN_TIME
from tokmill.runner.option_values import GroupBy
from tokmill.runner.reducing.placing import PlacedBundle
from tokmill.runner.restating.regrouping import source_of
from tokmill.runner.restating.stored_rows import knows_column
from tokmill.runner.totals import tally
from tokmill.runner.totals.tally import GROUPS, LACKING

_Tallies = Mapping[str, pa.Table]

_log = logging.getLogger(__name__)


def tallies_of(
    bound: BoundJob, placed: PlacedBundle, all_tallies: Sequence[_Tallies]
) -> Iterator[dict[str, pa.Table]]:
    """Yield what a bundle adds to those tallies. `all_tallies` are its own, by the run's groups."""
    tables = [tallies[GROUPS] for tallies in all_tallies if GROUPS in tallies]
    for group in bound.options.group_by:
        if _lacks(bound, placed, group, tables):
            for table in tables:
                is_null = columns.to_arrow(~_has_key(table, group.label))
                yield {LACKING + group.label: table.filter(is_null)}


def _lacks(bound: BoundJob, placed: PlacedBundle, group: GroupBy, tables: list[pa.Table]) -> bool:
    statement = placed.bundle.facts.statement
    if statement.can_be_restated:
        return group.column not in bound.metrics.groupable and not all(
            knows_column(bound, shard.file, statement, group.column, is_time=bool(group.period))
            for shard in placed.shards
        )
    if not statement.is_from_rows and source_of(group, statement, bound.options.timezone):
        return False
    return not any(_has_key(table, group.label).any() for table in tables)


def _has_key(table: pa.Table, label: str) -> np.ndarray:
    if not tally.has_any_key(table, [label]):
        return np.zeros(len(table), bool)
    return columns.present(tally.key_of(table, label))


def warn(bound: BoundJob, tallies: _Tallies) -> None:
    for group in bound.options.group_by:
        table = tallies.get(LACKING + group.label)
        if table and (rows := int(tally.numbers_of(table, "rows").sum())):
            has_own_time = OWN_TIME in bound.metrics.groupable and group.column != OWN_TIME
            advice = f" For each call's own time, give {OWN_TIME}:{group.period}."
            _log.warning(
                "Rows whose %s is not known from what was stored, and which are under null: %s.%s",
                group.label,
                f"{rows:,}",
                advice if group.period and has_own_time else "",
            )
