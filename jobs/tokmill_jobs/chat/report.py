from collections.abc import Callable, Iterator
from typing import Any

from tokmill_jobs.chat import wording
from tokmill_jobs.chat.wording import dollars
from tokmill_jobs.report import charts
from tokmill_jobs.report import sections as common
from tokmill_jobs.report.sections import Section, Table
from tokmill_jobs.report.stored import Stored
from tokmill_jobs.spelling import counted, figure, label_of, largest

_UNIT = "cost in USD"


def _cost(part: dict[str, Any]) -> str:
    return wording.cost_of(part["totals"], wording.calls_in(part))


def _size(part: dict[str, Any]) -> float:
    return float(part["totals"]["cost_usd"])


def answer(stored: Stored) -> str:
    return " ".join([wording.answer(stored.summary), *wording.main_costs(stored.summary)])


def sections(stored: Stored) -> Iterator[Section]:
    summary = stored.summary
    if advice := " ".join(wording.advice(summary)):
        yield Section("Before you rely on it", advice)
    if summary["totals"]["unpriced_rows"] < wording.calls_in(summary):
        if days := summary.get("days"):
            entries = ((day["day"], label_of(day["model"]), float(day["cost_usd"])) for day in days)
            yield common.timeline("Cost by day and model", entries, _UNIT, dollars)
        shown = ("Cost by model", "Cost by day" if days else "")
        by_group = common.by_group(stored, "Cost", _size, dollars, _UNIT)
        yield _by_model(summary)
        yield from _split("Cost by kind", summary.get("cost_by_kind", {}), dollars, _UNIT)
        yield from (section for section in by_group if section.title not in shown)
    else:
        yield _by_model(summary)
    if rows := wording.compared_rows(summary):
        note = "An estimate keeps the logged replies, and the share of the prompt that was cached."
        yield Section("On other models", note, table=Table(wording.COMPARED_HEADERS, rows))
    yield from _split(
        "What the prompts are made of", summary.get("breakdown", {}), figure, "tokens"
    )
    prompts = "logged_" * bool(summary["totals"]["logged_prompt_tokens"]) + "prompt_tokens"
    cells = {
        "calls": lambda group: figure(wording.calls_in(group)),
        prompts.replace("_", " "): lambda group: figure(group["totals"][prompts]),
        "cost": _cost,
    }
    yield from common.group_table(stored, _size, cells)
    yield from common.lengths(stored, "prompt_tokens", "Length of prompts")
    if summary["totals"].get("total_tokens", 0) > summary["totals"]["prompt_tokens"]:
        yield from common.lengths(stored, "total_tokens", "Length of prompts with their replies")
    yield _over_the_window(stored)
    headers, rows, notice = wording.agreement_table(summary)
    if rows:
        yield Section("Counted against logged prompt tokens", notice, table=Table(headers, rows))
    if rows := wording.difference_rows(summary, 20):
        note = "A provider's own charge is the bill. A logging tool's gives way to the table's."
        yield Section(
            "Logged against listed costs", note, table=Table(wording.DIFFERENCE_HEADERS, rows)
        )
    if shapes := [
        [one["shape"], figure(one["rows"]), figure(one["calls"])]
        for one in summary.get("shapes", ())
    ]:
        yield Section("What was read", table=Table(["shape", "calls", "charged"], shapes))
    yield _uncertain(summary)


def _split(
    title: str, amounts: dict[str, Any], shown: Callable[[Any], str], unit: str
) -> Iterator[Section]:
    if parts := wording.shares(amounts):
        names, values = [name for name, _, _ in parts], [float(amount) for _, amount, _ in parts]
        labels = [f"{shown(amount)} ({share})" for _, amount, share in parts]
        yield Section(title, chart=charts.ranking(names, values, labels, unit))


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
            _cost(m),
            *(figure(m["totals"][name] or None) for name in used),
        ]
        for m in models
    ]
    headers = ["model", "calls", "cost", *(name.replace("_", " ") for name in used)]
    note = f"Prices from {summary['prices']['source']}. {notice}"
    chart = None
    if len(models) > 1 and _size(summary):
        chart = charts.ranking(
            [row[0] for row in rows], list(map(_size, models)), list(map(_cost, models)), _UNIT
        )
    return Section("Cost by model", note, chart, Table(headers, rows))


def _over_the_window(stored: Stored) -> Section:
    totals, title = stored.summary["totals"], "Rows over the window"
    checked = wording.calls_in(stored.summary) - totals["unchecked_rows"]
    note = f"{totals['over_context']:,} of the {counted(checked, 'row')} that could be checked."
    if whole := totals.get("whole_over_context"):
        note += f" With the reply, the window is too small for {whole:,}."
    if not totals["over_context"]:
        return Section(title, note)
    metrics = ("model", "prompt_tokens", "remaining_tokens", "drop_turns")
    order, kept = [("remaining_tokens", "ascending")], stored.summary["options"]["keep"]
    rows = stored.first(min(common.LISTED_ROWS, totals["over_context"]), order, *metrics, *kept)
    note += " These are the furthest over; drop turns is how many old messages must go."
    return Section(title, note, table=common.row_table(stored, rows, *metrics))


def _uncertain(summary: dict[str, Any]) -> Section:
    totals = summary["totals"]
    rows = [
        [f"Rows {what}", figure(totals[name])]
        for name, what in wording.CAVEATS.items()
        if totals.get(name)
    ]
    rows += [
        [f"Estimated for: {label_of(e['reason'])}", figure(e["rows"])]
        for e in summary["estimates"][:40]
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
