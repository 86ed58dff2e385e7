"""This module applies the costs to what was replayed, and advises for the whole and each group."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from tokmill.base.errors import DataError
from tokmill.runner.totals.run_totals import RunTotals
from tokmill.runner.totals.summary import Group
from tokmill.serving import metrics
from tokmill.serving.advice import LEAST_PAYING_SPEEDUP, Adviser, ReplayedSetting
from tokmill.serving.drafters.shared.drafter import Setting
from tokmill.serving.engines import Engine
from tokmill.serving.figures import Advice
from tokmill.serving.step_cost import ASSUMED_VERIFY_COST, ReplayCosts
from tokmill.tasks.drafts import DraftsOptions
from tokmill.tasks.drafts.breakdowns import CountsByGroup, SettingCounts
from tokmill.tasks.drafts.summary import CostModel, DraftsGroup, DraftsTotals


class GroupAdviser:
    """This gives the whole, and each group, the advice that its own requests call for."""

    def __init__(
        self,
        settings: Sequence[Setting],
        costs: ReplayCosts,
        engine: Engine | None,
        totals: RunTotals,
    ) -> None:
        self._settings = settings
        self._specs = [setting.spec for setting in settings]  # spelt once for all groups
        self._costs = costs
        self._adviser = Adviser(settings, engine)
        self._counts_of_whole = CountsByGroup(totals.breakdowns, labels=())
        self._counts_of_groups = self._counts_of_whole
        if totals.group_labels:
            self._counts_of_groups = CountsByGroup(totals.breakdowns, totals.group_labels)

    def advice_on_whole(self) -> Advice:
        return self._advice(self._counts_of_whole, group_key={})

    def with_advice(self, group: Group[DraftsTotals]) -> DraftsGroup:
        advice = self._advice(self._counts_of_groups, group.key)
        return DraftsGroup(
            **group.common_fields(),
            requests=group.totals.requests,
            reply_tokens=group.totals.reply_tokens,
            served_requests=group.totals.served_requests,
            drafters=advice.drafters,
            best=advice.best,
            recommended=advice.recommended,
            pays=advice.pays,
        )

    def _advice(self, counts: CountsByGroup, group_key: Mapping[str, Any]) -> Advice:
        numbers = range(len(self._settings))
        replayed = [self._at_cost(number, counts.of(group_key, number)) for number in numbers]
        return self._adviser.advice(replayed)

    def _at_cost(self, number: int, counts: SettingCounts) -> ReplayedSetting:
        """Work out the figures of the setting with this number."""
        setting = self._settings[number]
        has_draft_model = setting.needs_draft_ids
        steps_by_size: collections.Counter[int] = collections.Counter()
        time_by_fold = {}
        for fold, steps_in_fold in counts.steps_by_fold_and_size.items():
            steps_by_size.update(steps_in_fold)
            time_by_fold[fold] = self._costs.time(steps_in_fold, has_draft_model=has_draft_model)

        longest_draft = max(steps_by_size, default=1) - 1
        figures = metrics.figures(
            self._specs[number],
            counts.sums,
            drafts_by_length=counts.drafts_by_length,
            steps_by_size=steps_by_size,
            time=self._time(counts.sums, steps_by_size, has_draft_model=has_draft_model),
            extrapolated=longest_draft > self._costs.longest_known_draft,
        )
        return ReplayedSetting(setting, figures, time_by_fold)

    def _time(
        self, sums: Mapping[str, Any], steps_by_size: Mapping[int, int], *, has_draft_model: bool
    ) -> float:
        """Return the time of all steps. Only a curve needs their sizes, which a folder may lack."""
        if not self._costs.is_curve:
            cost_of_a_token = self._costs.step.of(2) - 1
            if has_draft_model:
                cost_of_a_token += self._costs.draft_model
            return float(sums["steps"] + cost_of_a_token * sums["drafted"])
        if sum(steps_by_size.values()) != sums["steps"]:
            raise DataError(
                "--step-cost needs the size of each step. An earlier tokmill did not store those, "
                "and some of the input that it replayed is gone. Use --verify-cost, or give "
                "another folder to --out."
            )
        return self._costs.time(steps_by_size, has_draft_model=has_draft_model)


def cost_model_of(options: DraftsOptions) -> CostModel:
    curve = options.step_cost
    is_assumed = curve is None and options.verify_cost is None
    time = "the sum of each step's cost" if curve else "(steps + verify_cost * drafted)"
    return CostModel(
        estimated_speedup=f"tokens / {time}",
        verify_cost=ASSUMED_VERIFY_COST if is_assumed else options.verify_cost,
        step_cost=curve.points if curve else None,
        draft_cost=options.draft_cost,
        assumed=is_assumed,
        least_paying_speedup=LEAST_PAYING_SPEEDUP,
    )
