"""This is what the terminal shows of a bill."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from rich.console import RenderableType
from rich.text import Text

from tokmill.runner.totals.summary import Distribution
from tokmill.tasks.chat.summary import (
    ChatGroup,
    ChatSummary,
    ChatTotals,
    ModelBill,
    ReasonCalls,
    calls_in_group,
)
from tokmill_jobs import terminal
from tokmill_jobs.chat import tables, trend_wording, wording
from tokmill_jobs.spelling import counted, figure, key_labels, label_of, largest, share

_MODELS_ON_A_SCREEN = 6
_ROWS_IN_DETAIL = 40
_LONGEST_MODEL_LABEL = 33
_LIST_WIDTH = 96


def blocks(summary: ChatSummary) -> Iterator[RenderableType]:
    lines = [*wording.advice(summary), *_splits(summary), *_remarks(summary), *_prices(summary)]
    yield Text.assemble((wording.answer(summary), "bold"), "\n", "\n".join(lines))
    if trend := list(trend_wording.sentences(summary)):
        yield Text("\n".join(trend))
    if not summary.groups:
        yield from _models(summary, _MODELS_ON_A_SCREEN)
    if summary.compared:
        yield terminal.table(tables.COMPARED_HEADERS, tables.compared_rows(summary))
    if summary.groups:
        yield from _groups(summary)


def details(summary: ChatSummary) -> Iterator[RenderableType]:
    if summary.groups or len(summary.models) > _MODELS_ON_A_SCREEN:
        yield from _models(summary, _ROWS_IN_DETAIL)
    if caveats := wording.caveats(summary.totals):
        rows = [[caveat, figure(calls)] for caveat, calls in caveats.items()]
        yield terminal.table(["calls", ""], rows)
    yield from _reasons("why the cost is an estimate", summary.cost_estimates)
    yield from _reasons("why the count or the cost is an estimate", summary.estimates)
    if summary.cost_differences:
        rows = tables.difference_rows(summary, _ROWS_IN_DETAIL)
        yield terminal.table(tables.DIFFERENCE_HEADERS, rows)
    agreement_rows, _ = tables.agreement_rows(summary)
    if agreement_rows:
        yield terminal.table(tables.AGREEMENT_HEADERS, agreement_rows)
    yield from terminal.distribution_tables(list(filter(_has_tokens, summary.distributions())))


def _has_tokens(distribution: Distribution) -> bool:
    return any(histogram_bin.sum for histogram_bin in distribution.bins)


def _splits(summary: ChatSummary) -> Iterator[str]:
    """Say how the cost, the prompts and the calls are divided."""
    if kinds := wording.parts_of(summary.cost_by_kind):
        yield from _listed("Cost", [f"{kind.name} {kind.share}" for kind in kinds])
    if parts := wording.parts_of(summary.breakdown):
        yield from _listed("Prompts", [f"{part.name} {part.share}" for part in parts])
    if summary.shapes:
        yield from _listed("Read as", [f"{calls.shape} {calls.rows:,}" for calls in summary.shapes])


def _listed(title: str, items: Sequence[str]) -> Iterator[str]:
    """Yield the lines of a sentence that lists these items. No item is broken across two."""
    line = f"{title}:"
    for number, item in enumerate(items, 1):
        if len(line) + len(item) > _LIST_WIDTH:
            yield line
            line = " "
        punctuation = "," if number < len(items) else "."
        line += f" {item}{punctuation}"
    yield line


def _remarks(summary: ChatSummary) -> Iterator[str]:
    totals = summary.totals
    if totals.free_rows:
        yield f"Free (failed, or cached by a gateway): {counted(totals.free_rows, 'call')}."
    only_count_estimated = totals.estimated - totals.estimated_cost_rows
    if only_count_estimated:
        calls = counted(only_count_estimated, "call")
        yield f"For {calls}, only our count of tokens is an estimate; --verbose says why."
    if summary.cost_differences:
        models = counted(len(summary.cost_differences), "model")
        yield f"The logged cost differs from the price table's for {models}; --verbose lists them."
    if totals.control_token_rows:
        yield f"Calls {wording.WITH_CONTROL_TOKEN}: {totals.control_token_rows:,}."


def _prices(summary: ChatSummary) -> Iterator[str]:
    prices = summary.prices
    when = f"each call's time, or else {prices.date}" if summary.days else prices.date
    yield f"Prices from {prices.source}, as of {when}."
    yield from wording.outdated_prices(summary)


def _groups(summary: ChatSummary) -> Iterator[RenderableType]:
    listed, notice = largest(summary.groups, _cost_of_group, most=terminal.GROUPS_ON_A_SCREEN)
    if notice:
        yield Text(notice)
    key_names = list(listed[0].key)
    headers = [*key_names, *_group_cells(listed[0], summary.totals)]
    rows = [[*key_labels(group), *_group_cells(group, summary.totals).values()] for group in listed]
    yield terminal.table(headers, rows, labels=len(key_names))


def _cost_of_group(group: ChatGroup) -> Decimal:
    return group.totals.cost_usd


def _group_cells(group: ChatGroup, whole: ChatTotals) -> dict[str, str]:
    """Return a group's cells by header. The whole's totals decide which columns there are."""
    calls = calls_in_group(group)
    tokens = wording.shown_tokens(group.totals, logged=wording.has_logged_tokens(whole))
    cells = {
        "calls": figure(calls),
        "cost": wording.cost_of(group.totals, calls),
        "share": share(group.share),
        "prompt": figure(tokens.prompt),
        "completion": figure(tokens.completion),
    }
    if whole.unpriced_rows:
        cells |= {"unpriced": figure(group.totals.unpriced_rows)}
    if whole.over_context:
        cells |= {"too long": figure(group.totals.over_context)}
    return cells


def _models(summary: ChatSummary, most: int) -> Iterator[RenderableType]:
    """Show the dearest models, and the others together in one row."""
    if not summary.models:
        return
    with_cached = wording.has_logged_tokens(summary.totals)
    headers = ["model", "calls", "cost", "prompt", "completion"]
    if with_cached:
        headers.append("cached")
    ranked = sorted(
        summary.models, key=lambda bill: (bill.totals.cost_usd, bill.rows), reverse=True
    )
    rows = [_model_row(bill, with_cached=with_cached) for bill in ranked[:most]]
    if len(ranked) > most:
        rows.append(_row_of_others(ranked[most:]))
    yield terminal.table(headers, rows)


def _model_row(bill: ModelBill, *, with_cached: bool) -> list[str]:
    totals = bill.totals
    tokens = [*wording.shown_tokens(totals, logged=wording.has_logged_tokens(totals))]
    if with_cached:
        tokens.append(totals.cached_tokens)
    return [
        label_of(bill.model, _LONGEST_MODEL_LABEL),
        figure(bill.rows),
        wording.cost_of(totals, bill.rows),
        *(figure(count or None) for count in tokens),
    ]


def _row_of_others(bills: Sequence[ModelBill]) -> list[str]:
    calls = sum(bill.rows for bill in bills)
    totals = ChatTotals()
    for bill in bills:
        totals.cost_usd += bill.totals.cost_usd
        totals.unpriced_rows += bill.totals.unpriced_rows
        totals.estimated_cost_rows += bill.totals.estimated_cost_rows
        totals.at_least_rows += bill.totals.at_least_rows
        totals.at_most_rows += bill.totals.at_most_rows
    return [f"({len(bills):,} more)", figure(calls), wording.cost_of(totals, calls)]


def _reasons(header: str, estimates: Sequence[ReasonCalls]) -> Iterator[RenderableType]:
    if estimates:
        listed = estimates[:_ROWS_IN_DETAIL]
        rows = [[label_of(estimate.reason), figure(estimate.rows)] for estimate in listed]
        yield terminal.table([header, "calls"], rows)
