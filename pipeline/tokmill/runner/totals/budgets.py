"""This module says which figures can have a budget, and refuses a budget on any other."""

import logging

from tokmill.base.errors import UsageError
from tokmill.runner.metrics import IDLE_HOURS, OWN_TIME, Gauge, Metrics
from tokmill.runner.options import RunOptions
from tokmill.runner.totals import scopes, tally
from tokmill.runner.totals.idleness import IDLENESS

# Before a metric's name, this names the sum of the rows that were stored before it existed.
OUTDATED = "#outdated:"

_log = logging.getLogger(__name__)


def gauges_of(metrics: Metrics) -> dict[str, Gauge]:
    """Return the job's own gauges, and the one that every job has."""
    return metrics.gauges | {IDLE_HOURS: IDLENESS}


def check_metrics(options: RunOptions, metrics: Metrics) -> None:
    """Refuse a budget on what the job has no figure for."""
    totals = (*metrics.summed, *tally.ROW_COUNTS)
    gauges = gauges_of(metrics)
    for budget in scopes.all_budgets(options):
        if budget.name not in (*totals, *metrics.means, *gauges):
            means = f" The means are {', '.join(metrics.means)}." if metrics.means else ""
            raise UsageError(
                f"--budget {budget.name}: this job has no such figure; the totals are "
                f"{', '.join(totals)}.{means} It also takes {' and '.join(gauges)}."
            )
        if budget.name == IDLE_HOURS and not _reads_times(options, metrics):
            raise UsageError(
                f"--budget {IDLE_HOURS} needs the column with each row's time. Give --time-column."
            )
        mean = f"mean_{budget.name}"
        if mean in metrics.means:
            _log.warning(
                "--budget %s tests the sum over all rows, which grows with their number. For the "
                "mean, give --budget %s.",
                budget.name,
                mean,
            )
    for group, _, budget in scopes.group_limits(options):
        if group.period and budget.name in gauges:
            raise UsageError(
                f"--budget-for {group.label}: {budget.name} is a figure of the present, and has no "
                "value for a period. Give it to --budget."
            )


def _reads_times(options: RunOptions, metrics: Metrics) -> bool:
    has_periods = any(group.period for group in options.group_by)
    return bool(options.time_column) or has_periods or OWN_TIME in metrics.groupable
