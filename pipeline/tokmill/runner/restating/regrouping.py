"""This module regroups the tallies of a bundle that cannot be restated, each time they are read.

Such a bundle is of an older format, or of a job that cannot measure stored rows. Its tallies know
the groups that it was made with, and its rows may know others. A key that neither knows is null,
and every total stays whole. The bundle itself is left as it is, so nothing is lost.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs import column_types
from tokmill.inputs.timestamps import Clock, Times
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.job import OWN_DAY, RestatingJob
from tokmill.runner.option_values import GroupBy
from tokmill.runner.reducing import deferred
from tokmill.runner.reducing.deferred import Verdict
from tokmill.runner.reducing.placing import PlacedBundle
from tokmill.runner.restating.restatement import Restatement
from tokmill.runner.store.statements import Statement
from tokmill.runner.store.store import Store
from tokmill.runner.totals import row_times, tally

_Tallies = dict[str, pa.Table]

# Each of these periods lies wholly within one of each of those.
_LONGER_PERIODS = {"hour": ("day", "week", "month"), "day": ("week", "month")}


def source_of(group: GroupBy, stored: Statement, timezone: str) -> GroupBy | None:
    """Return the stored group whose keys decide this one's, if there is one."""
    if group.period and stored.timezone != timezone:
        return None
    for earlier in stored.groups:
        is_within = group.period in _LONGER_PERIODS.get(earlier.period or "", ())
        if earlier == group or (earlier.column == group.column and is_within):
            return earlier
    return None


def regrouped(
    bound: BoundJob, store: Store, placed: PlacedBundle, stored: Sequence[_Tallies]
) -> list[_Tallies]:
    """Return a bundle's tallies under the run's groups. Their keys may repeat, or be missing."""
    statement = placed.bundle.facts.statement
    rekeyed = _joined(_rekeyed(bound, statement, tallies) for tallies in stored)
    zone = bound.options.timezone
    knows_all = all(source_of(group, statement, zone) for group in bound.options.group_by)
    if (knows_all and statement.timezone == zone) or not isinstance(bound.job, RestatingJob):
        return [rekeyed]

    of_rows = {}
    for name, table in _from_rows(bound, store, placed).items():
        has_totals = name == tally.GROUPS or tally.has_any_key(table, [OWN_DAY])
        if name.startswith(row_times.NEWEST):
            of_rows[name] = table
        elif has_totals and name in rekeyed and _knows_more(bound, table, rekeyed[name]):
            of_rows[name], rest = _split_sums(table, rekeyed.pop(name))
            if tally.sum_names(rest):
                rekeyed[name] = rest
    return [rekeyed, of_rows]


def _joined(all_tallies: Iterable[_Tallies]) -> _Tallies:
    tables: dict[str, list[pa.Table]] = {}
    for tallies in all_tallies:
        for name, table in tallies.items():
            tables.setdefault(name, []).append(table)
    return {name: column_types.concatenated(of_tally) for name, of_tally in tables.items()}


def _rekeyed(bound: BoundJob, statement: Statement, tallies: _Tallies) -> _Tallies:
    options = bound.options
    sources = {}
    for group in options.group_by:
        if source := source_of(group, statement, options.timezone):
            sources[group] = source
    stale_keys = [*statement.group_by]
    if statement.timezone != options.timezone:
        stale_keys.append(OWN_DAY)

    rekeyed = {}
    for name, table in tallies.items():
        keys = {
            group.label: _keys_of(group, source, table, bound.job.clock)
            for group, source in sources.items()
            if tally.has_any_key(table, [source.label])
        }
        rekeyed[name] = tally.with_keys(tally.without_keys(table, stale_keys), keys)
    for group, source in sources.items():
        for prefix in (row_times.NEWEST, row_times.UNDATED):
            if prefix + source.label in tallies:
                rekeyed[prefix + group.label] = tallies[prefix + source.label]
    return rekeyed


def _keys_of(group: GroupBy, source: GroupBy, table: pa.Table, clock: Clock) -> pa.Array:
    keys = tally.key_of(table, source.label)
    if group == source:
        return keys
    assert group.period
    assert source.period
    encoded = keys.cast(pa.string()).dictionary_encode()
    names = encoded.dictionary.to_pylist()
    starts = np.array([row_times.start_of(name, source.period, clock) for name in names], np.int64)
    longer = clock.periods(Times(starts, np.ones(len(starts), bool)), group.period)
    return longer.take(encoded.indices)


def _from_rows(bound: BoundJob, store: Store, placed: PlacedBundle) -> _Tallies:
    """Add a bundle's rows up under the verdict that it has, as far as they show their metrics."""
    bundle = placed.bundle
    verdict = Verdict.stored(bundle, store)
    total = tally.Tallies()
    for _, (settled, waiting), _, _ in Restatement(bound, store, placed).stretches():
        all_tallies = [settled]
        if verdict:
            all_tallies.append(deferred.added_up(waiting.items(), bundle, verdict, summed=()))
        for tallies in all_tallies:
            without_members = {name: tally.without_members(tallies[name])[0] for name in tallies}
            total.add(without_members, are_merged=False)
    return total.merged()


def _knows_more(bound: BoundJob, table: pa.Table, other: pa.Table) -> bool:
    """Say whether a tally has values in more keys. Where they are as many, times decide."""
    periods = [OWN_DAY, *(group.label for group in bound.options.group_by if group.period)]
    labels = {*periods, *(group.label for group in bound.options.group_by)}
    known = _known_keys(table, labels)
    other_known = _known_keys(other, labels)
    if len(known) != len(other_known):
        return len(known) > len(other_known)
    return len(known.intersection(periods)) > len(other_known.intersection(periods))


def _known_keys(table: pa.Table, labels: Iterable[str]) -> set[str]:
    present = (label for label in labels if tally.has_any_key(table, [label]))
    return {label for label in present if columns.present(tally.key_of(table, label)).any()}


def _split_sums(of_rows: pa.Table, stored: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Take each sum from the rows if they add up to its stored total, and else as it is stored."""
    rows_totals = _totals_of(of_rows)
    stored_totals = _totals_of(stored)
    agreeing = [name for name, total in stored_totals.items() if rows_totals.get(name) == total]
    others = [name for name, total in stored_totals.items() if total and name not in agreeing]
    return (
        of_rows.select([*tally.key_names(of_rows), *agreeing]),
        stored.select([*tally.key_names(stored), *others]),
    )


def _totals_of(table: pa.Table) -> Mapping[str, object]:
    ((_, totals),) = tally.rows_of(tally.merged_by(table, []))
    return totals
