"""This module makes the summary from a run's totals and breakdowns, and warns of what it shows."""

import logging
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from msgspec import UNSET

from tokmill.base.errors import some_of
from tokmill.bpe.encoding import Encoding
from tokmill.prices import pricing
from tokmill.prompts.renderer import PROMPT_PARTS
from tokmill.runner import present
from tokmill.runner.totals import tally
from tokmill.runner.totals.findings import trimmed
from tokmill.runner.totals.run_totals import RunTotals
from tokmill.tasks.chat import ChatOptions, breakdowns
from tokmill.tasks.chat.forecast import Window
from tokmill.tasks.chat.summary import (
    ChatSummary,
    ChatTotals,
    ComparedBill,
    ComparedTotals,
    CostDifference,
    CountAgreement,
    DayCost,
    ModelBill,
    PricesUsed,
    ReasonCalls,
    ShapeCalls,
    Trend,
)
from tokmill.tasks.chat.trend import trend_of
from tokmill.tasks.tokenizer_description import TokenizerDescription

_log = logging.getLogger(__name__)


def summary_of(
    totals: RunTotals, options: ChatOptions, prices: PricesUsed, encoding: Encoding | None
) -> ChatSummary:
    whole = totals.whole(_chat_totals)
    models = [_model_bill(entry) for entry in _added_up(totals, breakdowns.MODELS, "model")]
    differences = _added_up(totals, breakdowns.DIFFERENCES, "model")
    days = _days(totals, options)
    return ChatSummary(
        **totals.common_fields(),
        totals=whole,
        groups=totals.groups(_chat_totals),
        shapes=_shapes(totals),
        cost_by_kind=_cost_by_kind(totals, whole.cost_usd),
        models=models,
        days=days,
        trend=_trend(totals, days, options),
        estimates=_reasons(totals, "rows"),
        cost_estimates=_reasons(totals, "cost_rows"),
        cost_differences=[CostDifference(**entry) for entry in differences],
        breakdown=_prompt_parts(totals) if options.breakdown else {},
        compared=[_compared_bill(totals, model) for model in options.compare],
        prices=prices,
        tokenizer=TokenizerDescription.of(encoding) if encoding else UNSET,
    )


def warn(summary: ChatSummary) -> None:
    if summary.unread_paths:
        _log.warning(
            "The log has figures whose meaning is not known: %s. They are left out of the cost, "
            "and their rows are marked. If they are usage, name them with --map or --usage-column. "
            "If they are no spend, name them with --harmless.",
            some_of(summary.unread_paths),
        )
    if summary.rows and summary.rows == summary.null_rows:
        _log.warning("No row has a call. If these rows are calls, name their columns with --map.")


def _chat_totals(**sums: Any) -> ChatTotals:
    totals = ChatTotals(**sums)
    totals.cost_usd = trimmed(totals.cost_usd)
    totals.logged_cost_usd = trimmed(totals.logged_cost_usd)
    totals.unread_cost_usd = trimmed(totals.unread_cost_usd)
    return totals


def _model_bill(entry: dict[str, Any]) -> ModelBill:
    sums = {name: entry[name] for name in ChatTotals.__struct_fields__ if name in entry}
    agreement = {
        name: entry[breakdowns.AGAINST_LOGGED + name] for name in CountAgreement.__struct_fields__
    }
    return ModelBill(
        model=entry["model"],
        rows=entry["rows"],
        totals=ChatTotals(**sums),
        against_logged=CountAgreement(**agreement),
    )


def _shapes(totals: RunTotals) -> list[ShapeCalls]:
    shapes = [ShapeCalls(**entry) for entry in _added_up(totals, breakdowns.SHAPES, "shape")]
    return sorted(shapes, key=lambda shape: shape.rows, reverse=True)


def _cost_by_kind(totals: RunTotals, whole_cost: Decimal) -> dict[str, Decimal]:
    sums = _grand_total(totals, breakdowns.KINDS)
    by_kind = {kind: sums.get(kind, Decimal(0)) for kind in pricing.KINDS}
    by_kind["unsplit"] = trimmed(whole_cost - sum(by_kind.values()))
    return by_kind


def _prompt_parts(totals: RunTotals) -> dict[str, int]:
    sums = _grand_total(totals, breakdowns.KINDS)
    return {part: sums.get(part, 0) for part in PROMPT_PARTS}


def _days(totals: RunTotals, options: ChatOptions) -> list[DayCost]:
    costs = [_day_cost(entry) for entry in _added_up(totals, breakdowns.DAYS, "day", "model")]
    has_times = options.time_column or any(cost.day for cost in costs)
    return costs if has_times else []


def _day_cost(entry: dict[str, Any]) -> DayCost:
    cost = DayCost(
        day=entry["day"],
        model=entry["model"],
        rows=entry["rows"],
        cost_usd=entry["cost_usd"],
        unpriced_rows=entry["unpriced_rows"],
    )
    # Rows that were stored before the other sums existed are neither charged nor free.
    if entry.get("calls", 0) + entry.get("free_rows", 0) == cost.rows:
        cost.estimated_cost_rows = entry["estimated_cost_rows"]
        cost.paid_prompt_tokens = entry[breakdowns.PAID_PROMPT]
        cost.cached_tokens = entry[breakdowns.PAID_READS]
    return cost


def _trend(totals: RunTotals, days: Sequence[DayCost], options: ChatOptions) -> Trend | None:
    trend = trend_of(totals, days, Window.of(options, totals.breakdowns, present.now()))
    if trend:
        trend.cost_usd = trimmed(trend.cost_usd)
        trend.usual_usd = trimmed(trend.usual_usd)
        trend.month_usd = trimmed(trend.month_usd)
        trend.forecast_usd = trimmed(trend.forecast_usd)
        for cause in trend.causes:
            cause.usd = trimmed(cause.usd)
    return trend


def _reasons(totals: RunTotals, sum_name: str) -> list[ReasonCalls]:
    """Return the reasons for which this sum counts any calls, the commonest first."""
    reasons = [
        ReasonCalls(reason=entry["reason"], rows=entry[sum_name])
        for entry in _added_up(totals, breakdowns.REASONS, "reason")
        if entry.get(sum_name)
    ]
    return sorted(reasons, key=lambda reason: reason.rows, reverse=True)


def _compared_bill(totals: RunTotals, model: str) -> ComparedBill:
    sums = _grand_total(totals, breakdowns.COMPARED + model)
    return ComparedBill(model=model, totals=ComparedTotals(**sums))


def _added_up(totals: RunTotals, breakdown: str, *keys: str) -> list[dict[str, Any]]:
    """Add up a breakdown by these of its keys. Each entry has those keys and the sums, by name.

    A breakdown is absent, or lacks some sums, if all the results were stored before they existed.
    """
    if breakdown not in totals.breakdowns:
        return []
    table = tally.regrouped(totals.breakdowns[breakdown], [f"#{key}" for key in keys])
    entries = []
    for key_values, sums in tally.rows_of(table):
        entry = {key: key_values[f"#{key}"] for key in keys}
        for name, total in sums.items():
            entry[name] = trimmed(total)
        entries.append(entry)
    return entries


def _grand_total(totals: RunTotals, breakdown: str) -> dict[str, Any]:
    entries = _added_up(totals, breakdown)
    return entries[0] if entries else {}
