from collections.abc import Iterator
from typing import Any

from tokmill_jobs.chat.view import NOTICES, cost_of
from tokmill_jobs.report import charts
from tokmill_jobs.report import sections as common
from tokmill_jobs.report.sections import Section, Table
from tokmill_jobs.report.stored import Stored
from tokmill_jobs.spelling import counted, figure, label_of, largest, share

_UNIT = "cost in USD"


def _dollars(amount: float) -> str:
    return (
        f"${amount:,.2f}"
        if amount >= 1 or not amount
        else f"${amount:.4f}"
        if amount >= 0.001
        else f"${amount:.6f}"
    )


def _cost(part: dict[str, Any]) -> str:
    rows = part["rows"] - part.get("null_rows", 0) - part.get("rejected_rows", 0)
    return cost_of(part["totals"], rows, _dollars)


def _size(part: dict[str, Any]) -> float:
    return float(part["totals"]["cost_usd"])


def answer(stored: Stored) -> str:
    totals, cost = stored.summary["totals"], _cost(stored.summary)
    start = f"{counted(stored.ok_rows, 'request')} cost {cost}"
    if cost == "unknown":
        start = f"{counted(stored.ok_rows, 'request')} of no known price"
    if totals["uncounted_rows"] < stored.ok_rows:
        start += f", with {counted(totals['prompt_tokens'], 'counted prompt token')}"
    if totals["unchecked_rows"] == stored.ok_rows:
        return f"{start}."
    if over := totals["over_context"]:
        return f"{start}; {over:,} did not fit the context window."
    return f"{start}, and none was found to be over its context window."


def sections(stored: Stored) -> Iterator[Section]:
    summary = stored.summary
    if summary["totals"]["unpriced_rows"] < stored.ok_rows:
        if days := summary.get("days"):
            entries = ((day["day"], label_of(day["model"]), float(day["cost_usd"])) for day in days)
            yield common.timeline("Cost by day and model", entries, _UNIT, _dollars)
        shown = ("Cost by model", "Cost by day" if days else "")
        by_group = common.by_group(stored, "Cost", _size, _dollars, _UNIT)
        yield _by_model(summary)
        yield from (section for section in by_group if section.title not in shown)
    else:
        yield _by_model(summary)
    cells = {
        "rows": lambda group: figure(group["rows"]),
        "counted prompt tokens": lambda group: figure(group["totals"]["prompt_tokens"]),
        "cost": _cost,
    }
    yield from common.group_table(stored, _size, cells)
    yield from common.lengths(stored, "prompt_tokens", "Length of prompts")
    yield _over_the_window(stored)
    yield from _against_logged(summary)
    yield _uncertain(summary)


def _by_model(summary: dict[str, Any]) -> Section:
    models, notice = largest(sorted(summary["models"], key=_size, reverse=True), _size, "model", 20)
    names = (
        "prompt_tokens",
        "completion_tokens",
        "logged_prompt_tokens",
        "cached_tokens",
        "logged_completion_tokens",
    )
    used = [name for name in names if summary["totals"][name]]
    rows = [
        [
            label_of(m["model"]),
            figure(m["rows"]),
            *(figure(m["totals"][name] or None) for name in used),
            _cost(m),
        ]
        for m in models
    ]
    headers = ["model", "rows", *(name.replace("_", " ") for name in used), "cost"]
    note = f"Prices from {summary['prices']['source']}. {notice}"
    chart = None
    if len(models) > 1 and _size(summary):
        chart = charts.ranking(
            [row[0] for row in rows], list(map(_size, models)), list(map(_cost, models)), _UNIT
        )
    return Section("Cost by model", note, chart, Table(headers, rows))


def _over_the_window(stored: Stored) -> Section:
    totals, title = stored.summary["totals"], "Rows over the window"
    checked = stored.ok_rows - totals["unchecked_rows"]
    note = f"{totals['over_context']:,} of the {counted(checked, 'row')} that could be checked."
    if not totals["over_context"]:
        return Section(title, note)
    metrics = ("model", "prompt_tokens", "remaining_tokens", "drop_turns")
    order, kept = [("remaining_tokens", "ascending")], stored.summary["options"]["keep"]
    rows = stored.first(min(common.LISTED_ROWS, totals["over_context"]), order, *metrics, *kept)
    note += " These are the furthest over; drop turns is how many old messages must go."
    return Section(title, note, table=common.row_table(stored, rows, *metrics))


def _against_logged(summary: dict[str, Any]) -> Iterator[Section]:
    compared = [model for model in summary["models"] if model["against_logged"]["logged_tokens"]]
    models, notice = largest(compared, lambda model: model["rows"], "model", 20)
    rows = []
    for model in models:
        found = model["against_logged"]
        logged, difference = found["logged_tokens"], found["difference"]
        exact = share(found["exact_rows"] / found["rows"])
        figures = map(figure, (logged + difference, logged))
        rows.append(
            [
                label_of(model["model"]),
                figure(found["rows"]),
                exact,
                *figures,
                f"{difference / logged:+.2%}",
            ]
        )
    if rows:
        headers = ["model", "rows with both", "exact", "counted", "logged", "off by"]
        yield Section("Counted against logged prompt tokens", notice, table=Table(headers, rows))


def _uncertain(summary: dict[str, Any]) -> Section:
    totals = summary["totals"]
    rows = [
        [f"Rows {what}", figure(totals[name])]
        for name, what in NOTICES.items()
        if totals[name] and name != "over_context"
    ]
    rows += [
        [f"Estimated for: {label_of(e['reason'])}", figure(e["rows"])] for e in summary["estimates"]
    ]
    unpriced = [model for model in summary["models"] if model["totals"]["unpriced_rows"]]
    for model in largest(unpriced, lambda model: model["rows"], most=10)[0]:
        rows.append(
            [f"Unpriced: {label_of(model['model'])}", figure(model["totals"]["unpriced_rows"])]
        )
    title = "Estimated or unpriced"
    if not rows:
        return Section(title, "Nothing: every row was counted, checked and priced.")
    return Section(title, table=Table(["", "rows"], rows))
