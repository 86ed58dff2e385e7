"""The groups of a summary. They stay in Arrow, since there can be millions."""

import heapq
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np
import pyarrow as pa

from tokmill.runner.totals import tally
from tokmill.runner.totals.tally import ROW_COUNTS

Group = dict[str, Any]

_FIELDS = ("key", *ROW_COUNTS, "totals")


def counts_and_totals(sums: dict[str, Any]) -> dict[str, Any]:
    return {name: sums.pop(name) for name in ROW_COUNTS} | {"totals": sums}


class Groups(Sequence[Group]):
    """Each is made when it is asked for, so a change to one is lost: see `add_figures`."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self._additions: list[Callable[[Group], object]] = []

    def add_figures(self, change: Callable[[Group], object]) -> None:
        self._additions.append(change)

    def largest(self, metric: str, most: int) -> list[Group]:
        """Those with the most of one of the totals. Of equals, the first."""
        if metric not in self._table.column_names:  # it is an added figure
            return heapq.nlargest(most, self, lambda group: group["totals"][metric])
        order = np.argsort(-tally.numbers_of(self._table, metric), kind="stable")
        return [self[index] for index in order[:most].tolist()]

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[Group]:
        return self._of(self._table)

    @overload
    def __getitem__(self, index: int) -> Group: ...
    @overload
    def __getitem__(self, index: slice) -> list[Group]: ...
    def __getitem__(self, index: int | slice) -> Group | list[Group]:
        if isinstance(index, slice):
            return list(self._of(self._table[index]))
        return next(self._of(self._table.slice(range(len(self))[index], 1)))

    def _of(self, table: pa.Table) -> Iterator[Group]:
        keys, sums = tally.key_names(table), tally.sum_names(table)
        totals = [name for name in sums if name not in ROW_COUNTS]
        for first in range(0, len(table), tally.ROWS_AT_ONCE):
            some = table.slice(first, tally.ROWS_AT_ONCE)
            counts = (some[name].to_pylist() for name in ROW_COUNTS)
            cells = zip(
                tally.dicts_of(some, keys), *counts, tally.dicts_of(some, totals), strict=True
            )
            groups = list(map(dict, map(zip, itertools.repeat(_FIELDS), cells)))
            for change, group in itertools.product(self._additions, groups):
                change(group)
            yield from groups


def flat(group: Mapping[str, Any]) -> dict[str, Any]:
    """Its keys, then every figure that is one number."""
    numbers = {name: group[name] for name in ROW_COUNTS if name in group} | group.get("totals", {})
    numbers |= {name: v for name, v in group.items() if not isinstance(v, dict | list)}
    key: dict[str, Any] = group["key"]  # it keeps its name, so a total of that name gives way
    return key | {f"totals.{name}" if name in key else name: v for name, v in numbers.items()}


def flat_whole(summary: Mapping[str, Any], labels: Sequence[str] = ()) -> dict[str, Any]:
    whole = {name: summary[name] for name in (*ROW_COUNTS, "totals") if name in summary}
    return flat(whole | {"key": dict.fromkeys(labels)})


def as_table(summary: Mapping[str, Any]) -> pa.Table:
    if summary["groups"]:
        return pa.Table.from_pylist(list(map(flat, summary["groups"])))
    return pa.Table.from_pylist([flat_whole(summary, summary["options"]["group_by"])]).slice(0, 0)
