"""What the summary says beyond its totals: models, shapes, kinds of cost, estimates and prices."""

import logging
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from tokmill.base.errors import some_of
from tokmill.prices import pricing
from tokmill.prices.price_book import PriceBook
from tokmill.prompts.renderer import PROMPT_PARTS
from tokmill.runner.totals import tally
from tokmill.tasks.chat import ChatOptions
from tokmill.traffic.reasons import UNREAD_KEY

# The names of the breakdowns. Stored results whose input is gone may lack any but the first two.
MODELS, REASONS, DAYS, SHAPES, KINDS, DIFFERENCES = (
    *("models", "reasons", "days", "shapes", "kinds", "differences"),
)
COMPARED = "on:"  # starts the name of the one for each model of --compare
AGAINST_LOGGED = "compared:"  # starts the names of some of a model's sums

_log = logging.getLogger(__name__)


def add_to(
    summary: dict[str, Any],
    breakdowns: Mapping[str, pa.Table],
    book: PriceBook,
    options: ChatOptions,
) -> None:
    def entries(name: str, *keys: str) -> list[dict[str, Any]]:
        return _entries(breakdowns[name], keys) if name in breakdowns else []

    (whole,) = entries(KINDS) or [{}]
    by_kind = {kind: whole.get(kind, Decimal(0)) for kind in pricing.KINDS}
    by_kind["unsplit"] = summary["totals"]["cost_usd"] - sum(by_kind.values())
    days, models = entries(DAYS, "day", "model"), list(map(_model, entries(MODELS, "model")))
    sold = [(one["model"], one["seller"]) for one in entries(SHAPES, "model", "seller")]
    names = {model for model, _ in sold}
    sold += [(one["model"], "") for one in models if one["model"] not in names]
    sold += [(name, "") for name in options.compare]
    summary |= {
        "shapes": _most_rows_first(entries(SHAPES, "shape")),
        "cost_by_kind": {kind: _trimmed(cost) for kind, cost in by_kind.items()},
        "models": models,
        "days": days if options.time_column or any(day["day"] for day in days) else [],
        "estimates": _reasons(entries(REASONS, "reason"), "rows"),
        "cost_estimates": _reasons(entries(REASONS, "reason"), "cost_rows"),
        "cost_differences": entries(DIFFERENCES, "model"),
        "breakdown": {part: whole.get(part, 0) for part in PROMPT_PARTS * options.breakdown},
        "compared": [{"model": m, "totals": entries(COMPARED + m)[0]} for m in options.compare],
        "prices": {
            "source": book.source,
            "date": book.date,
            "outdated": book.outdated((model, seller or "") for model, seller in sold if model),
        },
    }
    _trim_totals(summary)
    summary["groups"].add_figures(_trim_totals)
    for over in summary["over_budget"]:
        over["value"] = _trimmed(over["value"])
    _warn(summary)


def _warn(summary: Mapping[str, Any]) -> None:
    if outdated := summary["prices"]["outdated"]:
        _log.warning(
            "The stored prices of %s differ from the present ones, and still hold. "
            "Run with --reprice to change them.",
            some_of(outdated),
        )
    reasons = (entry["reason"] for entry in summary["estimates"])
    if keys := [one.removeprefix(UNREAD_KEY) for one in reasons if one.startswith(UNREAD_KEY)]:
        _log.warning(
            "The usage has figures whose meaning is not known: %s. They are left out of the cost, "
            "and their rows are marked as estimates. Check whether your provider bills them.",
            some_of(keys),
        )
    if summary["rows"] and summary["rows"] == summary["null_rows"]:
        _log.warning("No row has a call. If these rows are calls, name their columns with --map.")


def _entries(table: pa.Table, keys: Sequence[str]) -> list[dict[str, Any]]:
    rows = tally.rows_of(tally.regrouped(table, [f"#{key}" for key in keys]))
    return [
        {key[1:]: value for key, value in own.items()} | {n: _trimmed(v) for n, v in sums.items()}
        for own, sums in rows
    ]


def _most_rows_first(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(entries, key=lambda entry: -entry["rows"])


def _reasons(entries: list[dict[str, Any]], rows: str) -> list[dict[str, Any]]:
    return _most_rows_first(
        [{"reason": e["reason"], "rows": e[rows]} for e in entries if e.get(rows)]
    )


def _model(sums: dict[str, Any]) -> dict[str, Any]:
    against = {
        name.removeprefix(AGAINST_LOGGED): sums.pop(name)
        for name in list(sums)
        if name.startswith(AGAINST_LOGGED)
    }
    own = {name: sums.pop(name) for name in ("model", "rows")}
    return own | {"totals": sums, "against_logged": against}


def _trim_totals(part: dict[str, Any]) -> None:
    part["totals"] = {name: _trimmed(total) for name, total in part["totals"].items()}


def _trimmed(amount: Any) -> Any:
    """The same amount of money, without the zeros after its last digit."""
    if not isinstance(amount, Decimal) or "." not in (spelt := f"{amount:f}"):
        return amount
    return Decimal(spelt.rstrip("0"))
