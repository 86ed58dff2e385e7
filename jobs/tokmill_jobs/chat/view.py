from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from tokmill_jobs import terminal
from tokmill_jobs.chat import wording
from tokmill_jobs.spelling import counted, figure, label_of, labels_of, largest, share

_MODELS_ON_A_SCREEN = 6
_LISTED = 40
_IF_ANY = {"unpriced": "unpriced_rows", "too long": "over_context"}


def blocks(summary: terminal.Summary) -> Iterator[RenderableType]:
    lines = Text("\n".join([*wording.advice(summary), *_facts(summary)]))
    yield Text.assemble((wording.answer(summary), "bold"), "\n", lines)
    if not summary["groups"]:
        yield from _models(summary, _MODELS_ON_A_SCREEN)
    if rows := wording.compared_rows(summary):
        yield terminal.table(wording.COMPARED_HEADERS, rows)
    yield from _groups(summary)


def _groups(summary: terminal.Summary) -> Iterator[RenderableType]:
    totals, most = summary["totals"], terminal.GROUPS_ON_A_SCREEN
    listed, notice = largest(summary["groups"], lambda g: g["totals"]["cost_usd"], most=most)
    if notice:
        yield Text(notice)
    start = "logged_" * bool(totals["logged_prompt_tokens"])
    shown = {"prompt": f"{start}prompt_tokens", "completion": f"{start}completion_tokens"}
    shown |= {head: name for head, name in _IF_ANY.items() if totals[name]}
    rows = [
        [
            *labels_of(group),
            figure(calls := wording.calls_in(group)),
            wording.cost_of(group["totals"], calls),
            share(group["share"]) if "share" in group else "-",
            *(figure(group["totals"][name]) for name in shown.values()),
        ]
        for group in listed
    ]
    if rows:
        keys = listed[0]["key"]
        yield terminal.table([*keys, "calls", "cost", "share", *shown], rows, labels=len(keys))


def details(summary: terminal.Summary) -> Iterator[RenderableType]:
    totals = summary["totals"]
    if summary["groups"] or len(summary["models"]) > _MODELS_ON_A_SCREEN:
        yield from _models(summary, _LISTED)
    if caveats := [
        [what, figure(totals[name])] for name, what in wording.CAVEATS.items() if totals[name]
    ]:
        yield terminal.table(["calls", ""], caveats)
    for name, what in (("cost_estimates", "cost"), ("estimates", "count or cost")):
        if rows := [[label_of(e["reason"]), figure(e["rows"])] for e in summary[name][:_LISTED]]:
            yield terminal.table([f"{what} estimated because of", "calls"], rows)
    if rows := wording.difference_rows(summary, _LISTED):
        yield terminal.table(wording.DIFFERENCE_HEADERS, rows)
    headers, rows, _ = wording.agreement_table(summary)
    if rows:
        yield terminal.table(headers, rows)
    in_use = {name: bins for name, bins in summary["histograms"].items() if totals[name]}
    yield from terminal.spreads(summary | {"histograms": in_use})


def _facts(summary: terminal.Summary) -> Iterator[str]:
    totals, prices = summary["totals"], summary["prices"]
    for title, amounts in (("Cost", summary["cost_by_kind"]), ("Prompts", summary["breakdown"])):
        if parts := wording.shares(amounts):
            yield from _wrapped(title, [f"{name} {share}" for name, _, share in parts])
    if shapes := summary["shapes"]:
        yield from _wrapped("Read as", [f"{one['shape']} {one['rows']:,}" for one in shapes])
    if totals["free_rows"]:
        yield f"Free (failed, or cached by a gateway): {counted(totals['free_rows'], 'call')}."
    if rough := totals["estimated"] - totals["estimated_cost_rows"]:
        yield f"Our own count of {counted(rough, 'other call')} is an estimate; --verbose says why."
    if differences := summary["cost_differences"]:
        models = counted(len(differences), "model")
        yield f"The logged cost differs from the table's for {models}; --verbose lists them."
    if totals["control_token_rows"]:
        yield f"Calls {wording.CAVEATS['control_token_rows']}: {totals['control_token_rows']:,}."
    when = "each call's time, or else " * bool(summary["days"])
    yield f"Prices from {prices['source']}, as of {when}{prices['date']}."


def _wrapped(title: str, items: list[str]) -> Iterator[str]:
    line = f"{title}:"
    for number, item in enumerate(items, 1):
        if len(line) + len(item) > 96:
            yield line
            line = " "
        line += f" {item}{',' if number < len(items) else '.'}"
    yield line


def _models(summary: terminal.Summary, most: int) -> Iterator[RenderableType]:
    ranked = sorted(summary["models"], key=lambda m: (-m["totals"]["cost_usd"], -m["rows"]))
    is_logged = bool(summary["totals"]["logged_prompt_tokens"])
    rows = [_model_row(model, is_logged) for model in ranked[:most]]
    if rest := ranked[most:]:
        names = ("cost_usd", "unpriced_rows", "estimated_cost_rows")
        totals = {name: sum(model["totals"][name] for model in rest) for name in names}
        calls = sum(model["rows"] for model in rest)
        rows.append([f"({len(rest):,} more)", figure(calls), wording.cost_of(totals, calls)])
    if rows:
        yield terminal.table(
            ["model", "calls", "cost", "prompt", "completion", *["cached"] * is_logged], rows
        )


def _model_row(model: dict[str, Any], is_logged: bool) -> list[str]:
    totals = model["totals"]
    start = "logged_" if totals["logged_prompt_tokens"] else ""
    names = (f"{start}prompt_tokens", f"{start}completion_tokens", *["cached_tokens"] * is_logged)
    cells = [figure(totals[name] or None) for name in names]
    cost = wording.cost_of(totals, model["rows"])
    return [label_of(model["model"], 33), figure(model["rows"]), cost, *cells]
