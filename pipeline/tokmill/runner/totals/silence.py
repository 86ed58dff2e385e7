"""A total of no rows keeps every budget. This module warns when rows have stopped coming."""

import logging

from msgspec import UNSET

from tokmill.inputs.timestamps import DAY
from tokmill.runner.options import RunOptions
from tokmill.runner.totals import row_times
from tokmill.runner.totals.reported import Record
from tokmill.runner.totals.summary import Summary

_LONGEST_SILENCE = 2 * DAY

_log = logging.getLogger(__name__)


def warn_if_stale(
    summary: Summary, options: RunOptions, tallies: row_times.Tallies, now: int
) -> None:
    newest = row_times.newest_of(row_times.times_in(tallies, row_times.TIMES), now)
    if summary.dates is UNSET or newest is None or now - newest <= _LONGEST_SILENCE:
        return
    _log.warning(
        "The newest row in %s is of %s, %s days ago. If the logger has stopped, or writes "
        "elsewhere, the budgets see nothing.",
        options.out,
        summary.dates.last,
        f"{(now - newest) // DAY:,}",
    )


def warn_if_no_row_is_chosen(summary: Summary, options: RunOptions) -> None:
    if summary.filtered_rows and summary.rows == summary.rejected_rows:
        may_lack_times = (options.since or options.until) and not options.time_column
        advice = ". A row with no time meets no such condition, so check for --time-column."
        _log.warning(
            "No row meets %s. Rows that were left out: %s%s",
            _conditions(options),
            f"{summary.filtered_rows:,}",
            advice if may_lack_times else "",
        )


def warn_if_no_new_row_is_chosen(summary: Summary, options: RunOptions, earlier: Record) -> None:
    """A ledger's old rows would hide that a value is spelt otherwise in its new ones."""
    chosen_rows = summary.rows - summary.rejected_rows
    new_filtered_rows = summary.filtered_rows - earlier.filtered_rows
    if new_filtered_rows > 0 and 0 < chosen_rows <= earlier.chosen_rows:
        _log.warning(
            "No row that is new in %s meets %s. New rows that were left out: %s",
            options.out,
            _conditions(options),
            f"{new_filtered_rows:,}",
        )


def _conditions(options: RunOptions) -> str:
    conditions = [f"--where '{condition}'" for condition in options.where]
    if options.since:
        conditions.append(f"--since {options.since}")
    if options.until:
        conditions.append(f"--until {options.until}")
    return " and ".join(conditions)
