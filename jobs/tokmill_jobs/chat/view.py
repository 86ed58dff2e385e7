from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from tokmill_jobs import terminal
from tokmill_jobs.spelling import figure, label_of, largest

_TOKENS = ("prompt_tokens", "completion_tokens", "logged_prompt_tokens", "logged_completion_tokens")
NOTICES = {
    "over_context": "that do not fit their context window",
    "unpriced_rows": "with no known price, left out of the cost",
    "uncounted_rows": "with no public tokenizer or no request, left out of the counted tokens",
    "unchecked_rows": "not checked against a context window",
    "control_token_rows": "with a control token's text in a message, counted as that token",
    "estimated": "whose counts are estimates",
}


def blocks(summary: terminal.Summary) -> Iterator[RenderableType]:
    totals, prices = summary["totals"], summary["prices"]
    counted_rows = summary["rows"] - summary["null_rows"] - summary["rejected_rows"]
    tokens = [name for name in _TOKENS if totals[name] or name == "prompt_tokens"]
    listed = ", ".join(f"{totals[name]:,} {name.replace('_', ' ')}" for name in tokens)
    yield Text(f"{listed} in {summary['rows']:,} rows; cost {_cost(totals, counted_rows)}", "bold")
    when = f"as of {prices['date']}"
    if summary["options"]["time_column"]:
        when = f"as of each row's time, or else of {prices['date']}"
    notices = [f"Rows {what}: {totals[name]:,}" for name, what in NOTICES.items() if totals[name]]
    yield Text("\n".join([f"Prices from {prices['source']}, {when}.", *notices]))
    if estimates := summary["estimates"]:
        rows = ([entry["reason"], figure(entry["rows"])] for entry in estimates)
        yield terminal.table(["estimated because of", "rows"], rows)
    yield from _models(summary["models"])
    in_use = {name: bins for name, bins in summary["histograms"].items() if totals[name]}
    yield from terminal.spreads(summary | {"histograms": in_use})
    metrics = ["cost_usd", *(name for name in ("unpriced_rows", "over_context") if totals[name])]
    rounded = [
        group | {"totals": group["totals"] | {"cost_usd": _rounded(group["totals"]["cost_usd"])}}
        for group in summary["groups"]
    ]
    yield from terminal.groups(summary | {"groups": rounded}, metrics + tokens)


def _models(models: list[dict[str, Any]]) -> Iterator[RenderableType]:
    listed, notice = largest(models, lambda model: model["rows"], "model")
    models = list(listed)
    if notice:
        yield Text(notice)
    headers = ["model", "rows", "prompt", "completion", "cost", "over context"]
    rows = [_model_row(model) for model in models]
    if any(model["totals"]["logged_prompt_tokens"] for model in models):
        headers += ["logged prompt", "cached", "logged completion", "exact", "off by"]
        rows = [row + _logged_cells(model) for row, model in zip(rows, models, strict=True)]
    if rows:
        yield terminal.table(headers, rows)


def _model_row(model: dict[str, Any]) -> list[str]:
    totals, rows = model["totals"], model["rows"]

    def unless_all(gap: str, name: str) -> str:
        return figure(None if totals[gap] == rows else totals[name])

    return [
        label_of(model["model"]),
        figure(rows),
        unless_all("uncounted_rows", "prompt_tokens"),
        unless_all("uncounted_rows", "completion_tokens"),
        _cost(totals, rows),
        unless_all("unchecked_rows", "over_context"),
    ]


def _logged_cells(model: dict[str, Any]) -> list[str]:
    names = ("logged_prompt_tokens", "cached_tokens", "logged_completion_tokens")
    cells, compared = [figure(model["totals"][name]) for name in names], model["against_logged"]
    if not compared["logged_tokens"]:
        return [*cells, "-", "-"]
    exact = f"{compared['exact_rows']:,} of {compared['rows']:,}"
    return [*cells, exact, f"{compared['difference'] / compared['logged_tokens']:+.2%}"]


def cost_of(totals: dict[str, Any], rows: int, dollars: Callable[[Any], str]) -> str:
    if rows and totals["unpriced_rows"] == rows:
        return "unknown"
    return f"{'at least ' if totals['unpriced_rows'] else ''}{dollars(totals['cost_usd'])}"


def _cost(totals: dict[str, Any], rows: int) -> str:
    return cost_of(totals, rows, lambda amount: f"${_rounded(amount):,}")


def _rounded(amount: Decimal) -> Decimal:
    return round(Decimal(amount), 6)
