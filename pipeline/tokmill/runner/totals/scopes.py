"""This module sorts a run's budgets by the `--group-by` columns whose groups they apply to."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from tokmill.inputs.column_types import as_text
from tokmill.runner.option_values import Budget, GroupBy
from tokmill.runner.options import RunOptions
from tokmill.runner.totals.summary import Limit


class GroupLimit(NamedTuple):
    """This is a `--budget-for`, with the `--group-by` column that it names."""

    group: GroupBy
    value: str
    budget: Budget


class Scope(NamedTuple):
    """These budgets are checked against the same groups."""

    per: Sequence[GroupBy]  # empty for the whole
    common: Sequence[Budget]
    group_limits: Sequence[GroupLimit]

    @property
    def labels(self) -> list[str]:
        return [group.label for group in self.per]

    @property
    def budgets(self) -> list[Budget]:
        return [*self.common, *(limit.budget for limit in self.group_limits)]

    @property
    def description(self) -> str:
        """This is the same for the same budgets, in whichever order they were given."""
        own = [f"{group}={value} {budget}" for group, value, budget in self.group_limits]
        return json.dumps([sorted(self.labels), sorted(map(str, self.common)), sorted(own)])

    def applying_to(self, key: Mapping[str, Any]) -> list[Budget]:
        """Return a group's budgets. Its own replace the common ones that have the same target."""
        own = [
            limit.budget
            for limit in self.group_limits
            if as_given(key[limit.group.label]) == limit.value
        ]
        replaced = {budget.target for budget in own}
        return [budget for budget in self.common if budget.target not in replaced] + own


def of_totals(options: RunOptions, gauges: Collection[str]) -> list[Scope]:
    """Return the scopes of the budgets on all figures but these."""
    common = [budget for budget in options.budget if budget.name not in gauges]
    limits = [limit for limit in group_limits(options) if limit.budget.name not in gauges]
    return _scopes(options.budget_groups(), common, limits)


def of_gauge(name: str, options: RunOptions) -> list[Scope]:
    """Return the scopes of the budgets on a gauge. It is of the present, so it has no periods."""
    common = [budget for budget in options.budget if budget.name == name]
    limits = [limit for limit in group_limits(options) if limit.budget.name == name]
    per = [group for group in options.budget_groups() if not group.period]
    return _scopes(per, common, limits)


def labels_for(gauge: str, options: RunOptions) -> list[list[str]]:
    """Return each list of `--group-by` columns by which a budget needs this gauge."""
    return [scope.labels for scope in of_gauge(gauge, options)]


def all_budgets(options: RunOptions) -> list[Budget]:
    return list(dict.fromkeys([*options.budget, *(given.budget for given in options.budget_for)]))


def listed_limits(options: RunOptions, gauges: Collection[str]) -> list[Limit]:
    """Return the budgets as the summary lists them."""
    all_scopes = of_totals(options, gauges)
    for gauge in gauges:
        all_scopes += of_gauge(gauge, options)
    listed = []
    for scope in all_scopes:
        listed += [_limit(budget, scope, {}) for budget in scope.common]
        for group, value, budget in scope.group_limits:
            listed.append(_limit(budget, scope, {group.label: value}))
    return listed


def _limit(budget: Budget, scope: Scope, key: dict[str, str]) -> Limit:
    name, limit, is_least = budget
    return Limit(metric=name, limit=limit, is_least=is_least, per=scope.labels, key=key)


def group_limits(options: RunOptions) -> list[GroupLimit]:
    return [
        GroupLimit(options.group(given.column, "--budget-for"), given.value, given.budget)
        for given in options.budget_for
    ]


def _scopes(
    per: Sequence[GroupBy], common: Sequence[Budget], limits: Sequence[GroupLimit]
) -> list[Scope]:
    scopes = [
        Scope(per, list(dict.fromkeys(common)), [limit for limit in limits if limit.group in per])
    ]
    # A `--budget-for` on another column is checked against the totals by that column too.
    for group in dict.fromkeys(limit.group for limit in limits):
        if group not in per:
            of_group = [limit for limit in limits if limit.group == group]
            scopes.append(Scope([*per, group], (), of_group))
    return [scope for scope in scopes if scope.budgets]


def as_given(key: Any) -> str:
    """Return a group's key as `--budget-for` would spell it."""
    return key if isinstance(key, str) else as_text(key).strip('"')
