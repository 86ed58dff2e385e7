"""The summary adds calls up by model, shape, day and reason. These are a batch's entries."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs.timestamps import Clock, Times
from tokmill.prices import pricing
from tokmill.runner.job import OWN_DAY, Breakdown
from tokmill.runner.metrics import OWN_TIME
from tokmill.tasks.chat import price_labels
from tokmill.tasks.chat.measures import Measures
from tokmill.tasks.chat.metrics import METRICS
from tokmill.traffic.billing import comparison
from tokmill.traffic.billing.bill import Basis, are_near
from tokmill.traffic.billing.catalog import CatalogModel
from tokmill.traffic.billing.money import money_column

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

_REASON_NOT_STORED = "reason that an earlier release did not store with the call"

Columns = Mapping[str, pa.Array]


def of_calls(
    measures: Measures, clock: Clock, compared_models: Mapping[str, CatalogModel]
) -> dict[str, Breakdown]:
    """Return the entries of every breakdown."""
    facts = measures.facts
    metrics = measures.metrics
    kinds = _kinds_and_parts(measures)
    prices = price_labels.labels_of(facts.quotes, facts.billable.times)
    calls = {"rows": _ones(facts.billable.size), "calls": metrics["calls"]}
    entries = {
        MODELS: _by_model(metrics, _agreement(measures)),
        SHAPES: _of_every_row({"#shape": facts.shapes, price_labels.LABEL: prices}, calls),
        KINDS: _of_every_row({}, kinds | _unlogged(measures)),
        DAYS: _by_day(metrics, clock, _of_days(metrics, kinds)),
        REASONS: _by_reason(measures),
        DIFFERENCES: _differences(measures),
    }
    for name, model in compared_models.items():
        entries[COMPARED + name] = _compared(measures, name, model)
    return entries


def of_bare_rows(
    metrics: Columns, clock: Clock, compared_models: Sequence[str]
) -> dict[str, Breakdown]:
    """Return the entries that follow from some metrics alone."""
    spent = {name: metrics[name] for name in ("cost_usd", "unpriced_rows")}
    estimates = np.flatnonzero(columns.with_zeros(metrics["estimated"]))
    reasons = {"#reason": columns.repeated(_REASON_NOT_STORED, len(estimates))}
    bears_on_cost = metrics["estimated_cost_rows"].take(columns.to_arrow(estimates))
    marked = {"rows": _ones(len(estimates)), "cost_rows": bears_on_cost}
    entries = {
        MODELS: _by_model(metrics, {}),
        DAYS: _by_day(metrics, clock, spent),
        REASONS: Breakdown(estimates, reasons, marked, by_output_row=True),
    }
    is_charged = columns.to_arrow(~columns.to_numpy(metrics["free_rows"]))
    for name in compared_models:
        unpriced = {"calls": is_charged, "unpriced_rows": is_charged}
        entries[COMPARED + name] = _of_every_row({}, unpriced)
    return entries


def _compared(measures: Measures, name: str, model: CatalogModel) -> Breakdown:
    billable = measures.facts.billable
    on_model = measures.facts.compared[name]
    own_counts = columns.with_zeros(measures.metrics["prompt_tokens"])
    compared = comparison.compared(model, billable, own_counts, on_model)
    sums = {name: columns.to_arrow(values) for name, values in compared._asdict().items()}
    sums["cost_usd"] = money_column(compared.cost_usd)
    prices = price_labels.labels_of(on_model.quotes, billable.times)
    return _of_every_row({price_labels.LABEL: prices}, sums)


def _of_every_row(keys: Columns, sums: Columns) -> Breakdown:
    rows = np.arange(len(next(iter(sums.values()))))
    return Breakdown(rows, keys, sums, by_output_row=True)


def _ones(size: int) -> pa.Array:
    return columns.to_arrow(np.ones(size, bool))


def _by_model(metrics: Columns, other_sums: Columns) -> Breakdown:
    models = metrics["model"]
    totals = {name: metrics[name] for name in METRICS.summed if name in metrics}
    return _of_every_row({"#model": models}, {**totals, "rows": _ones(len(models)), **other_sums})


def _by_day(metrics: Columns, clock: Clock, sums: Columns) -> Breakdown:
    times = metrics[OWN_TIME]
    days = clock.periods(Times(columns.with_zeros(times), columns.present(times)), "day")
    keys = {OWN_DAY: days, "#model": metrics["model"]}
    return _of_every_row(keys, {"rows": _ones(len(days)), **sums})


def _of_days(metrics: Columns, kinds: Columns) -> dict[str, pa.Array]:
    """Return the sums that tell what a day cost, and why that was more or less than usual."""
    names = ("cost_usd", "unpriced_rows", "estimated_cost_rows", "calls", "free_rows")
    sums = {name: metrics[name] for name in (*names, "unread_cost_usd")}
    sums |= {kind: kinds[kind] for kind in KINDS_BY_DAY}
    tokens = {
        PAID_PROMPT: _either(metrics["logged_prompt_tokens"], metrics["prompt_tokens"]),
        PAID_COMPLETION: _either(metrics["logged_completion_tokens"], metrics["completion_tokens"]),
        PAID_READS: metrics["cached_tokens"],
        PAID_WRITES: metrics["cache_write_tokens"],
    }
    is_paid = columns.present(metrics["cost_usd"]) & (columns.with_zeros(metrics["calls"]) > 0)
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


def _kinds_and_parts(measures: Measures) -> dict[str, pa.Array]:
    sums = {}
    for kind, costs in zip(pricing.KINDS, measures.bill.by_kind, strict=True):
        sums[kind] = money_column(costs)
    for part, tokens in measures.facts.prompt_parts.items():
        sums[part] = columns.to_arrow(tokens)
    return sums


def _unlogged(measures: Measures) -> dict[str, pa.Array]:
    """Return what a stated total must not be charged for again, although its parts log less."""
    tokens = measures.facts.tokens
    return {
        UNLOGGED_PROMPT: columns.to_arrow(tokens.unlogged_prompt),
        UNLOGGED_COMPLETION: columns.to_arrow(tokens.unlogged_completion),
    }


def _agreement(measures: Measures) -> dict[str, pa.Array]:
    """Return the sums that tell how far our counts are from the logged ones."""
    traits = measures.facts.billable.traits
    counted = columns.with_zeros(measures.metrics["prompt_tokens"])
    logged = measures.facts.tokens.own_logged_prompt
    has_both = traits.is_counted & traits.is_logged
    difference = np.where(has_both, counted - logged, 0)
    sums = {
        "rows": has_both,
        "exact_rows": has_both & (difference == 0),
        "logged_tokens": np.where(has_both, logged, 0),
        "difference": difference,
        "absolute_difference": np.abs(difference),
    }
    return {AGAINST_LOGGED + name: columns.to_arrow(values) for name, values in sums.items()}


def _by_reason(measures: Measures) -> Breakdown:
    """Make an entry for each reason of each call."""
    of_counts = list(measures.facts.billable.doubts.of_counts)
    reasons = [*of_counts, *measures.bill.reasons]
    calls_by_reason = [calls for _, calls in reasons]
    # For each entry, these have the index of its call, and the position of its reason in `reasons`.
    indices = np.concatenate([np.zeros(0, np.int64), *calls_by_reason])
    codes = np.repeat(np.arange(len(reasons)), list(map(len, calls_by_reason)))

    # A reason of the count bears on the cost only where that is from counted tokens.
    bases = measures.bill.bases[indices]
    is_of_bill = codes >= len(of_counts)
    bears_on_cost = (bases == Basis.COUNTED) | (is_of_bill & (bases != Basis.UNPRICED))
    names = columns.to_arrow_strings([reason for reason, _ in reasons])
    keys = {"#reason": names.take(columns.to_arrow(codes))}
    sums = {"rows": _ones(len(codes)), "cost_rows": columns.to_arrow(bears_on_cost)}
    return Breakdown(indices, keys, sums, by_output_row=True)


def _differences(measures: Measures) -> Breakdown:
    """Make an entry for each call whose logged cost is not the table's."""
    bill = measures.bill
    is_far = ~are_near(bill.logged_costs, bill.table_costs)
    differs = bill.has_logged_cost & bill.has_table_cost & is_far
    indices = np.flatnonzero(differs)
    keys = {"#model": measures.metrics["model"].take(columns.to_arrow(indices))}
    sums = {
        "rows": _ones(len(indices)),
        "logged_cost_usd": money_column(bill.logged_costs[indices]),
        "table_cost_usd": money_column(bill.table_costs[indices]),
    }
    return Breakdown(indices, keys, sums, by_output_row=True)
