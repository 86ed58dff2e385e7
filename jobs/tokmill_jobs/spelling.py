"""This module spells figures and labels, in the same way for the terminal and for the report."""

import decimal
import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import UNSET

from tokmill_jobs.messages import printable

if TYPE_CHECKING:
    from msgspec import UnsetType

    from tokmill.runner.totals.summary import Group, Overrun, Summary

Item = TypeVar("Item")
Number = int | float | decimal.Decimal

_LONGEST_LABEL = 60
_ELLIPSIS = "..."
_NO_VALUE = "-"
_KIND_OF_BUDGET = {"sum": ", a sum over the rows,", "mean": ", a mean,"}


def figure(value: object) -> str:
    """Spell a number with commas between its thousands. What is not a number becomes a dash."""
    if isinstance(value, float):
        is_shown_whole = 1000 <= abs(value) < 1e15
        return f"{value:,.0f}" if is_shown_whole else f"{value:,.4g}"
    if isinstance(value, int | decimal.Decimal):
        return f"{value:,}"
    return _NO_VALUE


def share(value: "Number | UnsetType | None") -> str:
    """Spell a share as a percentage, such as 12.5%."""
    if value is None or value is UNSET:
        return _NO_VALUE
    return f"{value:.1%}"


def times(value: float | None) -> str:
    """Spell a ratio, such as a speed-up, with two decimal places."""
    return _NO_VALUE if value is None else f"{value:.2f}"


def dollars(amount: Number) -> str:
    """Spell an amount in cents, or if it is below a dollar, with up to six decimal places."""
    if amount >= 1 or not amount:
        places = 2
    elif amount >= 0.01:
        places = 4
    else:
        places = 6
    return f"${amount:,.{places}f}"


def counted(number: int, noun: str) -> str:
    """Spell a number of things, such as "1 row" or "2,000 rows"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def label_of(value: object, longest: int = _LONGEST_LABEL) -> str:
    """Spell a value from the data. A long one keeps both ends, where labels tend to differ."""
    text = "(null)" if value is None else printable(value)
    if not text:
        text = "(empty)"
    if len(text) <= longest:
        return text
    half = (longest - len(_ELLIPSIS)) // 2
    return text[:half] + _ELLIPSIS + text[-half:]


def key_labels(group: "Group[Any]") -> list[str]:
    """Spell the group's value in each `--group-by` column."""
    return [label_of(value) for value in group.key.values()]


def largest(
    items: Sequence[Item], size: Callable[[Item], Any], noun: str = "group", most: int = 40
) -> tuple[Sequence[Item], str]:
    """Return the items to show, and a sentence to show with them if some are left out.

    A few items keep their order. Of too many, the largest are returned, from the largest down.
    """
    if len(items) <= most:
        return items, ""
    return heapq.nlargest(most, items, size), only_the_largest(most, len(items), noun)


def only_the_largest(shown: int, total: int, noun: str = "group") -> str:
    return f"The {shown} largest of {counted(total, noun)}; --csv and --json have them all."


def dates_covered(summary: "Summary") -> str:
    """Say in a sentence which days the rows cover. Without times, there is no sentence."""
    dates = summary.dates
    if dates is UNSET:
        return ""
    if dates.first is None:
        span = f"up to {dates.last}"
    elif dates.first == dates.last:
        span = f"of {dates.last}"
    else:
        span = f"from {dates.first} to {dates.last}"
    if dates.ahead_to and dates.ahead_to != dates.last:
        return f"The rows are {span}, but some are dated in the future, up to {dates.ahead_to}."
    return f"The rows are {span}."


def budget_remarks(summary: "Summary") -> Iterator[str]:
    """Say which periods the budgets were checked for, and which overruns do not fail the run."""
    for periods in summary.checked_periods or ():
        span = periods.first
        if periods.last != periods.first:
            span += f" to {periods.last}"
        yield f"Budgets were checked for {printable(periods.column)} {span}."
    earlier = summary.earlier_overruns
    if earlier is UNSET:
        return
    overruns = counted(earlier.count, "overrun")
    if earlier.were_reported:
        passed_over = f"Reported by an earlier run, and so not failing this one: {overruns}."
    else:
        passed_over = f"In earlier periods, which fail a run only with --out: {overruns}."
    which = "The furthest over" if earlier.count > 1 else "It is"
    furthest = earlier.furthest[0]
    yield printable(f"{passed_over} {which}{_group_of(furthest)}: {_fault_of(furthest)}.")


def over_budget(overrun: "Overrun") -> str:
    """Say in a sentence which figure broke which budget."""
    return f"Over budget{_group_of(overrun)}: {_fault_of(overrun)}."


def _group_of(overrun: "Overrun") -> str:
    return "".join(
        f" for rows with no {name}" if value is None else f" for {name} {value}"
        for name, value in overrun.key.items()
    )


def _fault_of(overrun: "Overrun") -> str:
    metric = overrun.metric
    if overrun.kind is not UNSET:
        metric += _KIND_OF_BUDGET.get(overrun.kind, "")
    if overrun.is_input_gone is True:
        value = "not known, since all of the ledger's inputs are gone"
    elif overrun.value is None:
        value = "not finite" if overrun.kind is not UNSET else "not known, for lack of a dated row"
    else:
        value = f"{overrun.value:,}"
    if overrun.unknown_rows:
        value += f" and unknown for {overrun.unknown_rows:,} rows"
    if overrun.may_reach is not UNSET:
        value += f", and up to {overrun.may_reach:,} with what else may belong to it"
    bound = "the least allowed" if overrun.is_least is True else "the limit"
    return f"{metric} is {value}; {bound} is {overrun.limit:,f}"
