"""The summary adds calls up by model, shape, day and reason. These are a batch's entries."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.calls.usage import UNKNOWN
from tokmill.inputs.timestamps import Clock, Times
from tokmill.prices.listings import seller_at
from tokmill.prices.pricing import KINDS
from tokmill.prompts.renderer import PROMPT_PARTS
from tokmill.runner.job import Breakdown
from tokmill.tasks.chat import figures
from tokmill.tasks.chat.measures import Measures
from tokmill.traffic.billing.bill import Basis
from tokmill.traffic.billing.comparison import ComparedCalls
from tokmill.traffic.billing.money import money_column
from tokmill.traffic.texts import route_texts

_DIFFERS_FROM = 0.01  # A logged cost that is nearer than this to the table's is only rounded.

Columns = Mapping[str, pa.Array]


def breakdowns(measures: Measures, summed: Sequence[str], clock: Clock) -> dict[str, Breakdown]:
    metrics = measures.metrics
    rows = {"rows": _ones(len(measures.output))}
    model = {"#model": metrics["model"]}
    totals = {name: metrics[name] for name in summed}

    times = measures.counted.times
    own_times = Times(measures.in_order(times.values), measures.in_order(times.is_known))
    day = {"#day": clock.periods(own_times, "day")}
    spent = {name: metrics[name] for name in ("cost_usd", "unpriced_rows")}
    calls = {"calls": metrics["calls"]}
    return {
        figures.MODELS: _of_every_row(measures, model, totals | rows | _agreement(measures)),
        figures.SHAPES: _of_every_row(measures, model | _shape_and_seller(measures), rows | calls),
        figures.KINDS: _of_every_row(measures, {}, _kinds_and_parts(measures)),
        figures.DAYS: _of_every_row(measures, day | model, rows | spent),
        figures.REASONS: _by_reason(measures),
        figures.DIFFERENCES: _differences(measures),
    }


def compared(measures: Measures, comparison: ComparedCalls) -> Breakdown:
    sums = {name: measures.column(values) for name, values in comparison._asdict().items()}
    sums["cost_usd"] = measures.money(comparison.cost_usd)
    return _of_every_row(measures, {}, sums)


def _of_every_row(measures: Measures, keys: Columns, sums: Columns) -> Breakdown:
    return Breakdown(np.arange(len(measures.output)), keys, sums, by_output_row=True)


def _ones(size: int) -> pa.Array:
    return columns.to_arrow(np.ones(size, bool))


def _shape_and_seller(measures: Measures) -> dict[str, pa.Array]:
    calls = measures.counted.calls
    hosts = [model.billed.host.lower() for model in measures.counted.models]
    sellers = [seller_at(host) if host else "" for host in hosts]
    return {
        "#shape": route_texts(calls, measures.output, [route.shape for route in calls.routes]),
        "#seller": route_texts(calls, measures.output, sellers),
    }


def _kinds_and_parts(measures: Measures) -> dict[str, pa.Array]:
    sums = {}
    for kind, costs in zip(KINDS, measures.bill.by_kind, strict=True):
        sums[kind] = measures.money(costs)
    counts = measures.counted.counts
    if counts.by_part:
        for part, tokens in zip(PROMPT_PARTS, counts.parts.T, strict=True):
            sums[part] = measures.column(tokens)
    return sums


def _agreement(measures: Measures) -> dict[str, pa.Array]:
    """Return the sums that tell how far our counts are from the logged ones."""
    usage = measures.counted.usage
    counted = measures.counted.counts.prompt
    logged = usage.own(usage.amounts.prompt)
    has_both = (counted != UNKNOWN) & (logged != UNKNOWN)
    difference = np.where(has_both, counted - logged, 0)
    sums = {
        "rows": has_both,
        "exact_rows": has_both & (difference == 0),
        "logged_tokens": np.where(has_both, logged, 0),
        "difference": difference,
        "absolute_difference": np.abs(difference),
    }
    return {figures.AGAINST_LOGGED + name: measures.column(some) for name, some in sums.items()}


def _by_reason(measures: Measures) -> Breakdown:
    """Make an entry for each reason of each call."""
    of_counts = list(measures.counted.counts.reasons)
    reasons = [*of_counts, *measures.bill.reasons]
    indices = np.concatenate([np.zeros(0, np.int64), *(calls for _, calls in reasons)])
    codes = np.repeat(np.arange(len(reasons)), [len(calls) for _, calls in reasons])

    output_row_of_call = np.full(len(measures.counted.calls), -1)
    output_row_of_call[measures.output.calls] = np.arange(len(measures.output))
    has_output_row = output_row_of_call[indices] >= 0
    indices = indices[has_output_row]
    codes = codes[has_output_row]

    # A reason of the count bears on the cost only where that is from counted tokens.
    bases = measures.bill.bases[indices]
    is_of_bill = codes >= len(of_counts)
    bears_on_cost = (bases == Basis.COUNTED) | (is_of_bill & (bases == Basis.LOGGED))
    names = columns.to_arrow_strings([reason for reason, _ in reasons])
    keys = {"#reason": names.take(columns.to_arrow(codes))}
    sums = {"rows": _ones(len(codes)), "cost_rows": columns.to_arrow(bears_on_cost)}
    return Breakdown(output_row_of_call[indices], keys, sums, by_output_row=True)


def _differences(measures: Measures) -> Breakdown:
    """Make an entry for each call whose logged cost is not the table's."""
    bill = measures.bill
    is_far = np.abs(bill.logged_costs - bill.table_costs) > _DIFFERS_FROM * bill.table_costs
    differs = bill.has_logged_cost & bill.has_table_cost & is_far
    output_rows = np.flatnonzero(measures.in_order(differs))
    indices = measures.output.calls[output_rows]
    keys = {"#model": measures.metrics["model"].take(columns.to_arrow(output_rows))}
    sums = {
        "rows": _ones(len(indices)),
        "logged_cost_usd": money_column(bill.logged_costs[indices]),
        "table_cost_usd": money_column(bill.table_costs[indices]),
    }
    return Breakdown(output_rows, keys, sums, by_output_row=True)
