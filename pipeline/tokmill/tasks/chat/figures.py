"""What the summary says beyond its totals: models, reasons for estimates, and prices."""

import logging
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.columns import I64
from tokmill.base.errors import some_of
from tokmill.prices.price_book import PriceBook
from tokmill.runner.job import Breakdown
from tokmill.runner.totals import tally

MODELS, REASONS, DAYS = "models", "reasons", "days"

_COMPARED = "compared:"
_log = logging.getLogger(__name__)


def agreement(counted: I64, logged: I64, has_both: np.ndarray) -> dict[str, pa.Array]:
    """Sums that tell how far our counts are from the logged ones, and the number of rows."""
    difference = (counted - logged) * has_both
    sums = {
        "rows": has_both,
        "exact_rows": has_both & (difference == 0),
        "logged_tokens": logged * has_both,
        "difference": difference,
        "absolute_difference": np.abs(difference),
    }
    named = {_COMPARED + name: columns.to_arrow(values) for name, values in sums.items()}
    return named | {"rows": columns.to_arrow(np.ones(len(counted), bool))}


def by_reason(reasons: Mapping[str, np.ndarray]) -> Breakdown:
    found = [np.flatnonzero(flags) for flags in reasons.values()]
    rows = np.concatenate([np.zeros(0, np.int64), *found])
    codes = np.repeat(np.arange(len(found)), [len(some) for some in found])
    keys = {"#reason": columns.to_arrow_strings(list(reasons)).take(columns.to_arrow(codes))}
    return Breakdown(rows, keys, {"rows": columns.to_arrow(np.ones(len(rows), bool))})


def add_to(summary: dict[str, Any], breakdowns: Mapping[str, pa.Table], book: PriceBook) -> None:
    models = [_model(name, sums) for name, sums in _entries(breakdowns[MODELS], "#model")]
    reasons = [{"reason": name, **sums} for name, sums in _entries(breakdowns[REASONS], "#reason")]
    outdated = book.outdated(model["model"] for model in models)
    summary["models"] = models
    summary["days"] = _days(breakdowns[DAYS]) if DAYS in breakdowns else []
    summary["estimates"] = sorted(reasons, key=lambda entry: -entry["rows"])
    summary["prices"] = {"source": book.source, "date": book.date, "outdated": outdated}
    for part in (summary, *summary["groups"], *models):
        part["totals"]["cost_usd"] = _trimmed(part["totals"]["cost_usd"])
    for over in summary["over_budget"]:
        over["value"] = _trimmed(over["value"]) if over["metric"] == "cost_usd" else over["value"]
    if outdated:
        _log.warning(
            "The stored prices of %s differ from the present ones, and still hold. "
            "Run with --reprice to change them.",
            some_of(outdated),
        )


def _entries(table: pa.Table, key: str) -> list[tuple[Any, dict[str, Any]]]:
    return [(keys[key], sums) for keys, sums in tally.rows_of(tally.regrouped(table, [key]))]


def _days(table: pa.Table) -> list[dict[str, Any]]:
    rows: list[Any] = tally.rows_of(tally.regrouped(table, ["#day", "#model"]))
    return [
        {"day": key["#day"], "model": key["#model"], **sums, "cost_usd": _trimmed(sums["cost_usd"])}
        for key, sums in rows
    ]


def _model(name: str, sums: dict[str, Any]) -> dict[str, Any]:
    compared = {
        key.removeprefix(_COMPARED): sums.pop(key) for key in list(sums) if _COMPARED in key
    }
    return {"model": name, "rows": sums.pop("rows"), "totals": sums, "against_logged": compared}


def _trimmed(amount: Decimal) -> Decimal:
    """The same amount, without the zeros after its last digit."""
    return Decimal(f"{amount:f}".rstrip("0"))
