"""From merged tallies to the figures of `summary.json`."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.runner.job import Job
from tokmill.runner.measuring import GROUPS, ROW_COUNTS, value_counts_name
from tokmill.runner.totals import budgets, tally

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


def figures(job: Job, tallies: Mapping[str, pa.Table]) -> dict[str, Any]:
    options = job.options

    def counts_and_totals(sums: dict[str, Any]) -> dict[str, Any]:
        return {name: sums.pop(name) for name in ROW_COUNTS} | {"totals": sums}

    groups, labels = tallies[GROUPS], [group.label for group in options.group_by]
    ((_, overall),) = tally.rows_of(tally.regrouped(groups, []))
    by_key = tally.rows_of(tally.regrouped(groups, labels)) if labels else []
    spreads = {name: _spread(tallies[value_counts_name(name)], name) for name in job.ranked}
    per = options.budget_groups()
    over = budgets.exceeded(groups, options.budget, per, job.unknown_rows) if options.budget else []
    summary = {
        **counts_and_totals(overall),
        "percentiles": {name: percentiles(*spread) for name, spread in spreads.items()},
        "histograms": {name: histogram(*spread) for name, spread in spreads.items()},
        "groups": [{"key": key, **counts_and_totals(sums)} for key, sums in by_key],
        "over_budget": over,
    }
    job.summarise(summary, tallies, labels)
    return summary


def groups_table(summary: Mapping[str, Any]) -> pa.Table:
    """The groups, flat: the keys, then every figure that is one number."""

    def flat(group: Mapping[str, Any]) -> dict[str, Any]:
        numbers = {name: group[name] for name in ROW_COUNTS} | group.get("totals", {})
        numbers |= {n: v for n, v in group.items() if not isinstance(v, dict | list)}
        # A key keeps its name, so a total of the same name gives way.
        key: dict[str, Any] = group["key"]
        return key | {f"totals.{n}" if n in key else n: value for n, value in numbers.items()}

    if summary["groups"]:
        return pa.Table.from_pylist(list(map(flat, summary["groups"])))
    whole = {name: summary[name] for name in (*ROW_COUNTS, "totals") if name in summary}
    keys = dict.fromkeys(summary["options"]["group_by"])
    return pa.Table.from_pylist([flat(whole | {"key": keys})]).slice(0, 0)


def _spread(value_counts: pa.Table, metric: str) -> tuple[np.ndarray, np.ndarray]:
    table = tally.regrouped(value_counts, [metric])
    values, rows = tally.key_of(table, metric), table["rows"].combine_chunks()
    return columns.to_numpy(values), columns.to_numpy(rows)


def percentiles(values: np.ndarray, rows: np.ndarray) -> dict[str, int | None]:
    """Nearest rank: the least value that has at least that share of the rows at or below it."""
    if not len(values):
        return dict.fromkeys(_PERCENTILES)
    through = np.cumsum(rows)
    ranks = [-(-share * int(through[-1]) // 100) for share in _PERCENTILES.values()]
    return dict(zip(_PERCENTILES, values[np.searchsorted(through, ranks)].tolist(), strict=True))


def histogram(values: np.ndarray, rows: np.ndarray) -> list[dict[str, int]]:
    """Bins that end at powers of two, as context sizes do, from the first in use to the last."""
    bins: list[dict[str, int]] = []
    low = high = 0
    while len(values) and low <= values[-1]:
        inside = (values >= low) & (values <= high)
        if bins or inside.any():
            total = int(values[inside] @ rows[inside])
            bins.append({"from": low, "to": high, "rows": int(rows[inside].sum()), "sum": total})
        low, high = high + 1, max(1, 2 * high)
    return bins


def to_json(summary: Any) -> bytes:
    """Decimals keep all their digits, and a float that is not finite becomes null."""
    encoded = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode(summary)
    return msgspec.json.format(encoded, indent=2) + b"\n"
