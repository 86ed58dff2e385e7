"""The figures of each setting, overall and by group, and what they rest on."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tokmill.base.errors import DataError
from tokmill.runner.totals import tally
from tokmill.serving import metrics
from tokmill.serving.advice import LEAST_PAYING_SPEEDUP, Adviser, Figures, Replayed, engines_for
from tokmill.serving.drafters.shared.chain import LLAMA_CPP_ORDER
from tokmill.serving.drafters.shared.drafter import Setting
from tokmill.serving.step_cost import ASSUMED_VERIFY_COST, ReplayCosts
from tokmill.tasks.drafts import DraftsOptions

SUMS, LENGTHS, SIZES = "drafters", "accepted_lengths", "step_sizes"  # the breakdowns
SETTING, LENGTH, FOLD = "#setting", "#length", "#fold"  # their keys
FOLDS = 16  # two settings are compared on so many parts of the requests, to tell a gap from noise

_ONE_SERVER = (
    "Drafters that remember earlier requests ({names}) took each input file as one server's "
    "traffic: in order, as one shard, from an empty memory of bounded size."
)


def add_figures(
    summary: Figures,
    breakdowns: Mapping[str, pa.Table],
    groups: Sequence[str],
    settings: Sequence[Setting],
    costs: ReplayCosts,
    options: DraftsOptions,
) -> None:
    adviser = Adviser(settings, options.engine)
    _GroupFigures(breakdowns, [], settings, costs, adviser).add_to(summary)
    if groups:
        summary["groups"].add_figures(
            _GroupFigures(breakdowns, groups, settings, costs, adviser).add_to
        )
    summary["engine"] = options.engine.title if options.engine else None
    summary["cost_model"] = _cost_model(options)
    members = (member for setting in settings for member in setting.members)
    names = dict.fromkeys(member.name for member in members if member.remembers)
    summary["notes"] = [_ONE_SERVER.format(names=", ".join(names))] if names else []
    summary["caveats"] = list(dict.fromkeys(_caveats(summary, settings, options)))


def _cost_model(options: DraftsOptions) -> Figures:
    curve, verify_cost = options.step_cost, options.verify_cost
    is_assumed = not curve and verify_cost is None
    time = "the sum of each step's cost" if curve else "(steps + verify_cost * drafted)"
    return {
        "estimated_speedup": f"tokens / {time}",
        "verify_cost": ASSUMED_VERIFY_COST if is_assumed else verify_cost,
        "step_cost": curve and curve.points,
        "draft_cost": options.draft_cost,
        "assumed": is_assumed,
        "least_paying_speedup": LEAST_PAYING_SPEEDUP,
    }


def _caveats(
    summary: Figures, settings: Sequence[Setting], options: DraftsOptions
) -> Iterator[str]:
    by_spec = {setting.spec: setting for setting in settings}
    for choice in summary["recommended"]:
        setting = by_spec[choice["drafter"]]
        if choice["pays"]:
            yield from filter(None, (member.drafter.caveat for member in setting.members))
        if setting.needs_draft_ids and options.draft_cost is None:
            yield "The draft model's own time is left out. Give it with --draft-cost."
    if options.sample and any(setting.remembers for setting in settings):
        yield "Drafters that remember earlier requests saw only the sample, and may do better."
    for entry in summary["drafters"]:
        if entry["rank"] and (setting := by_spec[entry["drafter"]]).replay_is_optimistic:
            advised = [choice["estimated_speedup"] for choice in summary["recommended"]]
            if entry["estimated_speedup"] > max(advised, default=0):
                yield from (m.drafter.caveat for m in setting.members if m.replay_is_optimistic)
    for setting in settings:
        if len(setting.members) > 1 and not engines_for(setting, None):
            order = ", ".join(name.removeprefix("llamacpp-") for name in LLAMA_CPP_ORDER)
            yield f"Only llama.cpp runs chains, in the order {order}. Others are not ranked."


class _GroupFigures:
    """The breakdowns by some of the groups. A group that has no request has zeros."""

    def __init__(
        self,
        breakdowns: Mapping[str, pa.Table],
        labels: Sequence[str],
        settings: Sequence[Setting],
        costs: ReplayCosts,
        adviser: Adviser,
    ) -> None:
        self._labels, self._settings, self._costs, self._adviser = labels, settings, costs, adviser
        self._specs = [setting.spec for setting in settings]
        self._sums: dict[Any, Any] = collections.defaultdict(collections.Counter)
        self._lengths: dict[Any, Any] = collections.defaultdict(dict)
        self._sizes: dict[Any, Any] = collections.defaultdict(dict)

        def rows(name: str, *keys: str) -> Iterator[tuple[tuple[Any, ...], Any]]:
            if name in breakdowns:
                table = tally.regrouped(breakdowns[name], [*labels, SETTING, *keys])
                yield from ((tuple(key.values()), sums) for key, sums in tally.each_row(table))

        self._sums.update(rows(SUMS))
        for key, sums in rows(LENGTHS, LENGTH):
            self._lengths[key[:-1]][key[-1]] = sums["drafts"]
        for key, sums in rows(SIZES, FOLD, LENGTH):
            self._sizes[key[:-2]].setdefault(key[-2], {})[key[-1]] = sums["steps"]

    def add_to(self, part: Figures) -> None:
        group = tuple(part["key"][label] for label in self._labels)
        replayed = [self._replayed(group, number) for number in range(len(self._settings))]
        part |= part.pop("totals")
        part["drafters"] = [one.figures for one in replayed]
        part |= self._adviser.advice(replayed)

    def _replayed(self, group: tuple[Any, ...], number: int) -> Replayed:
        setting, place, costs = self._settings[number], (*group, number), self._costs
        sums, by_fold, sizes = self._sums[place], self._sizes[place], collections.Counter[int]()
        for steps_by_size in by_fold.values():
            sizes.update(steps_by_size)
        has_model = setting.needs_draft_ids
        times = {fold: costs.time(own, has_draft_model=has_model) for fold, own in by_fold.items()}
        if not costs.is_curve:
            per_token = costs.step.of(2) - 1 + costs.draft_model * has_model
            time = sums["steps"] + per_token * sums["drafted"]
        elif sizes.total() == sums["steps"]:
            time = costs.time(sizes, has_draft_model=has_model)
        else:
            raise DataError(
                "--step-cost needs the sizes of steps, which were not stored for input that is "
                "now gone. Use --verify-cost, or give another folder to --out."
            )
        figures = {"drafter": self._specs[number]} | metrics.figures(
            sums, self._lengths[place], time
        )
        figures["steps_by_size"] = {str(size): sizes[size] for size in sorted(sizes)}
        figures["extrapolated"] = max(sizes, default=1) - 1 > costs.longest_known_draft
        return Replayed(setting, figures, times)
