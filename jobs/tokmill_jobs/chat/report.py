"""This is what the HTML report shows of a bill."""

from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal

from tokmill.tasks.chat.summary import ChatGroup, ChatSummary, ChatTotals, ModelBill, calls_in_group
from tokmill_jobs.chat import day_sections, tables, wording
from tokmill_jobs.chat.day_sections import COST_UNIT
from tokmill_jobs.report import charts
from tokmill_jobs.report import sections as common
from tokmill_jobs.report.sections import Section, Table
from tokmill_jobs.report.stored import StoredRun
from tokmill_jobs.spelling import Number, counted, dollars, figure, label_of, largest

SUMMARY_CLASS = ChatSummary

_COST_BY_MODEL = "Cost by model"
_LISTED_MODELS = 20
_LISTED_UNPRICED_MODELS = 10
_LISTED_REASONS = 40
_TOKEN_COLUMNS: dict[str, Callable[[ChatTotals], int]] = {
    "prompt tokens": lambda totals: totals.prompt_tokens,
    "completion tokens": lambda totals: totals.completion_tokens,
    "logged prompt tokens": lambda totals: totals.logged_prompt_tokens,
    "cached tokens": lambda totals: totals.cached_tokens,
    "logged completion tokens": lambda totals: totals.logged_completion_tokens,
}


def answer(run: StoredRun[ChatSummary]) -> str:
    return " ".join([wording.answer(run.summary), *wording.main_costs(run.summary)])


def sections(run: StoredRun[ChatSummary]) -> Iterator[Section]:
    summary = run.summary
    if advice := " ".join(wording.advice(summary)):
        yield Section("Before you rely on it", advice)
    yield from _costs(summary)
    yield from _on_other_models(summary)
    yield from _split("What the prompts are made of", summary.breakdown, figure, "tokens")
    yield from _groups(summary)
    yield from _lengths(summary)
    yield _over_the_window(run)
    yield from _against_the_log(summary)
    yield from _shapes(summary)
    yield _uncertain(summary)


def _cost_of(part: ChatGroup | ModelBill) -> float:
    return float(part.totals.cost_usd)


def _costs(summary: ChatSummary) -> Iterator[Section]:
    """Show the cost by day, model, kind and group. If no call has a price, only list the models."""
    if summary.totals.unpriced_rows >= summary.all_calls:
        yield _by_model(summary)
        return

    already_shown = {_COST_BY_MODEL}
    if summary.days:
        already_shown.add("Cost by day")
    yield from day_sections.trend(summary)
    yield from day_sections.costs(summary)
    yield from day_sections.cached_share(summary)
    yield _by_model(summary)
    yield from _split("Cost by kind", summary.cost_by_kind, dollars, COST_UNIT)
    for section in common.group_charts(summary.groups, "Cost", _cost_of, dollars, COST_UNIT):
        if section.title not in already_shown:
            yield section


def _by_model(summary: ChatSummary) -> Section:
    ranked = sorted(summary.models, key=_cost_of, reverse=True)
    bills, notice = largest(ranked, _cost_of, "model", _LISTED_MODELS)
    names = [label_of(bill.model) for bill in bills]
    costs = [wording.cost_of(bill.totals, bill.rows) for bill in bills]

    token_columns = {
        header: tokens_of
        for header, tokens_of in _TOKEN_COLUMNS.items()
        if tokens_of(summary.totals)
    }
    rows = []
    for bill, name, cost in zip(bills, names, costs, strict=True):
        tokens = [figure(tokens_of(bill.totals) or None) for tokens_of in token_columns.values()]
        rows.append([name, figure(bill.rows), cost, *tokens])
    table = Table(["model", "calls", "cost", *token_columns], rows)

    chart = None
    if len(bills) > 1 and summary.totals.cost_usd:
        chart = charts.ranking(names, [_cost_of(bill) for bill in bills], costs, COST_UNIT)
    notes = [f"Prices from {summary.prices.source}.", *wording.outdated_prices(summary), notice]
    return Section(_COST_BY_MODEL, " ".join(notes), chart, table)


def _split(
    title: str, amounts: Mapping[str, Decimal | int], shown: Callable[[Number], str], unit: str
) -> Iterator[Section]:
    """Chart the parts of a whole. `shown` spells an amount."""
    if parts := wording.parts_of(amounts):
        names = [part.name for part in parts]
        values = [float(part.amount) for part in parts]
        labels = [f"{shown(part.amount)} ({part.share})" for part in parts]
        yield Section(title, chart=charts.ranking(names, values, labels, unit))


def _on_other_models(summary: ChatSummary) -> Iterator[Section]:
    if summary.compared:
        note = (
            "These costs assume that each logged reply keeps its length, and that the same share "
            "of each prompt is cached."
        )
        table = Table(tables.COMPARED_HEADERS, tables.compared_rows(summary))
        yield Section("On other models", note, table=table)


def _groups(summary: ChatSummary) -> Iterator[Section]:
    is_logged = wording.has_logged_tokens(summary.totals)
    prompt_header = "logged prompt tokens" if is_logged else "prompt tokens"
    cells: dict[str, Callable[[ChatGroup], str]] = {
        "calls": lambda group: figure(calls_in_group(group)),
        prompt_header: lambda group: figure(_TOKEN_COLUMNS[prompt_header](group.totals)),
        "cost": lambda group: wording.cost_of(group.totals, calls_in_group(group)),
    }
    return common.largest_groups(summary.groups, _cost_of, cells)


def _lengths(summary: ChatSummary) -> Iterator[Section]:
    yield from common.length_histogram(summary.prompt_lengths, "Length of prompts")
    if summary.totals.total_tokens > summary.totals.prompt_tokens:
        title = "Length of prompts with their replies"
        yield from common.length_histogram(summary.whole_lengths, title)


def _over_the_window(run: StoredRun[ChatSummary]) -> Section:
    title = "Rows over the window"
    totals = run.summary.totals
    checked = counted(run.summary.all_calls - totals.unchecked_rows, "row")
    note = f"Of the {checked} that could be checked, {totals.over_context:,} did not fit."
    if totals.whole_over_context:
        note += f" Counting the reply too, {totals.whole_over_context:,} did not."
    if not totals.over_context:
        return Section(title, note)

    note += " These are the furthest over. The last column is how many old messages must go."
    table = common.extreme_rows(
        run,
        order=("remaining_tokens", "ascending"),
        metrics=("model", "prompt_tokens", "remaining_tokens", "drop_turns"),
        most=min(common.LISTED_ROWS, totals.over_context),
    )
    return Section(title, note, table=table)


def _against_the_log(summary: ChatSummary) -> Iterator[Section]:
    """Compare our counts and the table's costs with those that were logged."""
    rows, notice = tables.agreement_rows(summary)
    if rows:
        table = Table(tables.AGREEMENT_HEADERS, rows)
        yield Section("Counted against logged prompt tokens", notice, table=table)
    if summary.cost_differences:
        note = (
            "Where the provider itself stated a cost, the bill has that. Where a logging tool "
            "worked one out, the bill has the price table's."
        )
        table = Table(tables.DIFFERENCE_HEADERS, tables.difference_rows(summary, _LISTED_MODELS))
        yield Section("Logged against listed costs", note, table=table)


def _shapes(summary: ChatSummary) -> Iterator[Section]:
    if summary.shapes:
        rows = [[read.shape, figure(read.rows), figure(read.calls)] for read in summary.shapes]
        yield Section("What was read", table=Table(["shape", "calls", "charged"], rows))


def _uncertain(summary: ChatSummary) -> Section:
    rows = []
    for caveat, calls in wording.caveats(summary.totals).items():
        rows.append([f"Rows {caveat}", figure(calls)])
    for estimate in summary.estimates[:_LISTED_REASONS]:
        rows.append([f"Estimated because of: {label_of(estimate.reason)}", figure(estimate.rows)])
    unpriced = wording.unpriced_models(summary)
    listed, _ = largest(unpriced, lambda bill: bill.rows, most=_LISTED_UNPRICED_MODELS)
    for bill in listed:
        rows.append([f"Unpriced: {label_of(bill.model)}", figure(bill.totals.unpriced_rows)])

    title = "Estimated or unpriced"
    if not rows:
        return Section(title, "Nothing: every row was counted, checked and priced.")
    return Section(title, table=Table(["", "rows"], rows))
