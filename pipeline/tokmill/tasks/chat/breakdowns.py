"""The summary adds calls up by model, shape, day and reason. These are a batch's entries."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.calls.usage import UNKNOWN
from tokmill.inputs.timestamps import Clock, Times
from tokmill.prices import pricing
from tokmill.prices.listings import seller_at
from tokmill.prompts.renderer import PROMPT_PARTS
from tokmill.runner.job import Breakdown
from tokmill.tasks.chat.measures import Measures
from tokmill.tasks.chat.metrics import METRICS
from tokmill.traffic.billing.bill import Basis, are_near
from tokmill.traffic.billing.comparison import ComparedCalls
from tokmill.traffic.billing.money import money_column
from tokmill.traffic.texts import route_texts

# Output folders store the breakdowns under these names.
MODELS = "models"
REASONS = "reasons"
DAYS = "days"
SHAPES = "shapes"
KINDS = "kinds"  # the kinds of cost, and the parts of prompts
DIFFERENCES = "differences"
COMPARED = "on:"  # The name of a model of --compare follows.

AGAINST_LOGGED = "compared:"  # In MODELS, this starts the name of each sum of `CountAgreement`.
# In KINDS, these are the tokens that were charged beyond the logged ones, since we counted them.
UNLOGGED_PROMPT = "unlogged:prompt"
UNLOGGED_COMPLETION = "unlogged:completion"
# In DAYS, these are the tokens that were paid for: the logged ones, or else our own count.
PAID_PROMPT = "paid:prompt"
PAID_COMPLETION = "paid:completion"
PAID_READS = "paid:cache_reads"
PAID_WRITES = "paid:cache_writes"
# DAYS has these kinds of cost. The rest of a cost is that of the output, or has no kind.
KINDS_BY_DAY = ("input", "cache_reads", "cache_writes", "fees")

Columns = Mapping[str, pa.Array]


def of_batch(measures: Measures, clock: Clock) -> dict[str, Breakdown]:
    """Return the entries of every breakdown but those of --compare."""
    metrics = measures.metrics
    rows = {"rows": _ones(len(measures.output))}
    model = {"#model": metrics["model"]}
    totals = {name: metrics[name] for name in METRICS.summed}
    day = {"#day": _days(measures, clock)}
    kinds = _kinds_and_parts(measures)
    calls = {"calls": metrics["calls"]}
    return {
        MODELS: _of_every_row(measures, model, totals | rows | _agreement(measures)),
        SHAPES: _of_every_row(measures, model | _shape_and_seller(measures), rows | calls),
        KINDS: _of_every_row(measures, {}, kinds | _unlogged(measures)),
        DAYS: _of_every_row(measures, day | model, rows | _of_days(metrics, kinds)),
        REASONS: _by_reason(measures),
        DIFFERENCES: _differences(measures),
    }


def compared(measures: Measures, comparison: ComparedCalls) -> Breakdown:
    sums = {name: measures.column(values) for name, values in comparison._asdict().items()}
    sums["cost_usd"] = measures.money(comparison.cost_usd)
    return _of_every_row(measures, {}, sums)


def _of_every_row(measures: Measures, keys: Columns, sums: Columns) -> Breakdown:
    return Breakdown(np.arange(len(measures.output)), keys, sums, by_output_row=True)


def _ones(size: int) -> pa.Array:
    return columns.to_arrow(np.ones(size, bool))


def _days(measures: Measures, clock: Clock) -> pa.Array:
    by_call = measures.counted.times
    times = Times(measures.in_order(by_call.values), measures.in_order(by_call.is_known))
    return clock.periods(times, "day")


def _of_days(metrics: Columns, kinds: Columns) -> dict[str, pa.Array]:
    """Return the sums that tell what a day cost, and why that was more or less than usual."""
    names = ("cost_usd", "unpriced_rows", "estimated_cost_rows", "calls", "free_rows")
    sums = {name: metrics[name] for name in names}
    sums |= {kind: kinds[kind] for kind in KINDS_BY_DAY}
    tokens = {
        PAID_PROMPT: _either(metrics["logged_prompt_tokens"], metrics["prompt_tokens"]),
        PAID_COMPLETION: _either(metrics["logged_completion_tokens"], metrics["completion_tokens"]),
        PAID_READS: metrics["cached_tokens"],
        PAID_WRITES: metrics["cache_write_tokens"],
    }
    is_paid = columns.present(metrics["cost_usd"]) & (columns.to_numpy(metrics["calls"]) > 0)
    for name, amounts in tokens.items():
        sums[name] = columns.null_unless(amounts, is_paid)
    return sums


def _either(logged: pa.Array, counted: pa.Array) -> pa.Array:
    """Return the logged tokens of each call, or our count where there are none."""
    if not logged.null_count:
        return logged
    is_logged = columns.present(logged)
    tokens = np.where(is_logged, columns.to_numpy(logged), columns.to_numpy(counted))
    return columns.to_arrow(tokens, is_logged | columns.present(counted))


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
    for kind, costs in zip(pricing.KINDS, measures.bill.by_kind, strict=True):
        sums[kind] = measures.money(costs)
    counts = measures.counted.counts
    if counts.by_part:
        for part, tokens in zip(PROMPT_PARTS, counts.parts.T, strict=True):
            sums[part] = measures.column(tokens)
    return sums


def _unlogged(measures: Measures) -> dict[str, pa.Array]:
    """Return what a stated total must not be charged for again, although its parts log less."""
    usage = measures.counted.usage
    charged = measures.bill.charges.usage.amounts
    prompt = charged["prompt"] - np.maximum(usage.amounts.prompt, 0)
    completion = charged["completion"] - np.maximum(usage.amounts.completion, 0)
    return {
        UNLOGGED_PROMPT: measures.column(usage.added_up(prompt)),
        UNLOGGED_COMPLETION: measures.column(usage.added_up(completion)),
    }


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
    return {AGAINST_LOGGED + name: measures.column(values) for name, values in sums.items()}


def _by_reason(measures: Measures) -> Breakdown:
    """Make an entry for each reason of each call."""
    of_counts = list(measures.counted.counts.reasons)
    reasons = [*of_counts, *measures.bill.reasons]
    calls_by_reason = [calls for _, calls in reasons]
    # For each entry, these have the index of its call, and the position of its reason in `reasons`.
    indices = np.concatenate([np.zeros(0, np.int64), *calls_by_reason])
    codes = np.repeat(np.arange(len(reasons)), list(map(len, calls_by_reason)))

    output_row_of_call = np.full(len(measures.counted.calls), -1)
    output_row_of_call[measures.output.calls] = np.arange(len(measures.output))
    has_output_row = output_row_of_call[indices] >= 0
    indices = indices[has_output_row]
    codes = codes[has_output_row]

    # A reason of the count bears on the cost only where that is from counted tokens.
    bases = measures.bill.bases[indices]
    is_of_bill = codes >= len(of_counts)
    bears_on_cost = (bases == Basis.COUNTED) | (is_of_bill & (bases != Basis.UNPRICED))
    names = columns.to_arrow_strings([reason for reason, _ in reasons])
    keys = {"#reason": names.take(columns.to_arrow(codes))}
    sums = {"rows": _ones(len(codes)), "cost_rows": columns.to_arrow(bears_on_cost)}
    return Breakdown(output_row_of_call[indices], keys, sums, by_output_row=True)


def _differences(measures: Measures) -> Breakdown:
    """Make an entry for each call whose logged cost is not the table's."""
    bill = measures.bill
    is_far = ~are_near(bill.logged_costs, bill.table_costs)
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
