"""This module picks out of a summary the settings that the terminal and the report show."""

from collections.abc import Sequence

from tokmill.serving.drafters.shared.drafter import Setting
from tokmill.serving.figures import AdvisedSetting, SettingFigures
from tokmill.serving.specs import parse_specs
from tokmill.tasks.drafts.summary import DraftsGroup, DraftsSummary


def advised(summary_or_group: DraftsSummary | DraftsGroup) -> Sequence[AdvisedSetting]:
    """Return the advice for each engine, or if there is none, the best of the old drafters."""
    return summary_or_group.recommended or summary_or_group.best[:1]


def foremost(summary_or_group: DraftsSummary | DraftsGroup) -> AdvisedSetting | None:
    """Return the fastest of the advised settings, if there are any."""
    return next(iter(advised(summary_or_group)), None)


def figures_of_best(summary: DraftsSummary) -> list[SettingFigures]:
    """Return all the figures of each drafter's best setting, fastest first."""
    by_spec = {figures.drafter: figures for figures in summary.drafters}
    return [by_spec[best.drafter] for best in summary.best]


def by_rank(summary: DraftsSummary) -> list[SettingFigures]:
    """Return the figures of all settings. Those that have no rank come last."""
    last = len(summary.drafters) + 1
    return sorted(summary.drafters, key=lambda figures: figures.rank or last)


def setting_of(spec: str) -> Setting:
    """Return the one setting that a spec from a summary stands for."""
    (setting,) = parse_specs([spec])
    return setting
