"""The figures of each setting, overall and by group, and which settings are worth serving."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from tokmill.runner.totals import tally
from tokmill.serving import metrics
from tokmill.serving.specs import Setting

SUMS, LENGTHS = "drafters", "accepted_lengths"  # the breakdowns
SETTING, LENGTH = "#setting", "#length"  # their keys

# The cost model leaves out the time that drafting takes, which a smaller gain may not cover.
LEAST_PAYING_SPEEDUP = 1.02

_ONE_SERVER = (
    "Drafters that remember earlier requests ({names}) took each input file as one server's "
    "traffic: in order, as one shard, from an empty memory of bounded size."
)

Figures = dict[str, Any]


def add_figures(
    summary: Figures,
    breakdowns: Mapping[str, pa.Table],
    groups: Sequence[str],
    settings: Sequence[Setting],
    verify_cost: float,
) -> None:
    specs = [setting.spec for setting in settings]
    for labels, parts in (([], [summary]), (groups, summary["groups"])):
        sums, lengths = _by_group_and_setting(breakdowns, labels)
        for part in parts:
            group = tuple(part["key"][label] for label in labels)
            part |= part.pop("totals")
            part["drafters"] = [
                {"drafter": spec}
                | metrics.figures(sums[*group, number], lengths[*group, number], verify_cost)
                for number, spec in enumerate(specs)
            ]
            part["best"] = _rank(part["drafters"], settings)
            part["pays"] = part["best"][0]["pays"] if part["best"] else None
    summary["cost_model"] = {
        "estimated_speedup": "tokens / (steps + verify_cost * drafted)",
        "verify_cost": verify_cost,
        "least_paying_speedup": LEAST_PAYING_SPEEDUP,
    }
    names = dict.fromkeys(setting.drafter.name for setting in settings if setting.remembers)
    summary["notes"] = [_ONE_SERVER.format(names=", ".join(names))] if names else []


def _by_group_and_setting(
    breakdowns: Mapping[str, pa.Table], labels: Sequence[str]
) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Both give zeros for a group that has no request."""
    sums: dict[Any, Any] = collections.defaultdict(collections.Counter)
    lengths: dict[Any, Any] = collections.defaultdict(dict)
    for key, row in tally.rows_of(tally.regrouped(breakdowns[SUMS], [*labels, SETTING])):
        sums[tuple(key.values())] = row
    for key, row in tally.rows_of(tally.regrouped(breakdowns[LENGTHS], [*labels, SETTING, LENGTH])):
        *place, length = key.values()
        lengths[tuple(place)][length] = row["drafts"]
    return sums, lengths


def _rank(entries: list[Figures], settings: Sequence[Setting]) -> list[Figures]:
    """Give each entry its rank, and list each drafter's best. A bound is not ranked."""
    served = []
    for entry, setting in zip(entries, settings, strict=True):
        entry["rank"] = None
        if setting.drafter.engine and entry["steps"]:
            served.append((entry, setting))
    served.sort(key=lambda pair: -pair[0]["estimated_speedup"])
    best: dict[str, Figures] = {}
    for rank, (entry, (drafter, values)) in enumerate(served, 1):
        entry["rank"] = rank
        if drafter.name not in best:
            best[drafter.name] = {
                "drafter": entry["drafter"],
                "engine": drafter.engine,
                "settings": drafter.engine_settings(values),
                "estimated_speedup": entry["estimated_speedup"],
                "pays": entry["estimated_speedup"] >= LEAST_PAYING_SPEEDUP,
            }
    return list(best.values())
