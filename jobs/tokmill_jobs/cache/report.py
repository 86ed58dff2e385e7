"""This is what the HTML report shows of a replay."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import UNSET

from tokmill.serving.caches.analysis.figures import CapacityFigures
from tokmill.tasks.cache.summary import CacheGroup, CacheSummary, HostedTotals
from tokmill_jobs.cache import advice, tables, wording
from tokmill_jobs.report import charts
from tokmill_jobs.report import sections as common
from tokmill_jobs.report.sections import Section, Table
from tokmill_jobs.report.stored import StoredRun
from tokmill_jobs.spelling import figure, share

SUMMARY_CLASS = CacheSummary

_CEILING_LABEL = "repeats a prefix"
_GROUP_CELLS: dict[str, Callable[[CacheGroup], str]] = {
    "requests": lambda group: figure(group.totals.requests),
    "uncached tokens": lambda group: figure(group.totals.uncached_tokens),
    "tokens lost": lambda group: figure(group.totals.lost_tokens),
    "hit rate": lambda group: share(group.hit_rate),
    "reusable": lambda group: share(group.reusable_share),
}


def answer(run: StoredRun[CacheSummary]) -> str:
    return " ".join([wording.answer(run.summary), *advice.actions(run.summary)])


def sections(run: StoredRun[CacheSummary]) -> Iterator[Section]:
    summary = run.summary
    if notices := list(wording.notices(summary)):
        yield Section("What to bear in mind", table=_table_of_lines(notices))
    if not summary.totals.prompt_tokens:
        return
    if figures := summary.capacity_figures:
        yield _hit_rate_by_capacity(summary, figures)
    if hosted := summary.hosted_totals:
        yield _costs(summary, hosted)
    yield _misses(summary)
    yield from _breakers(summary)
    if summary.agreement:
        yield Section("Predicted and logged", wording.against_the_log(summary.agreement))
    yield from _groups(summary.groups)
    yield from common.length_histogram(summary.prompt_lengths, "Length of prompts")


def _hit_rate_by_capacity(summary: CacheSummary, figures: CapacityFigures) -> Section:
    capacities = [hits.capacity for hits in figures.curve]
    hit_rates = [_percent(hits.hit_rate) for hits in figures.curve]
    ceiling = _percent(summary.reusable_share)
    series: dict[str, charts.Points] = {
        "hit rate": (capacities, hit_rates),
        _CEILING_LABEL: ([capacities[0], capacities[-1]], [ceiling, ceiling]),
    }
    chart = charts.lines(series, "capacity, in tokens", "% of prompt tokens", bound=_CEILING_LABEL)
    table = Table(tables.CAPACITY_HEADERS, tables.capacity_rows(figures.capacities), labels=0)
    return Section("Hit rate by capacity", wording.method(summary), chart, table)


def _percent(fraction: float | None) -> float:
    return 100 * (fraction or 0)


def _costs(summary: CacheSummary, hosted: HostedTotals) -> Section:
    note = f"Replies cost the same either way, and are left out. {wording.method(summary)}"
    table = Table(tables.COST_HEADERS, tables.cost_rows(summary, hosted))
    return Section("What the prompts cost", note, table=table)


def _misses(summary: CacheSummary) -> Section:
    rows = []
    for miss in wording.misses(summary):
        cause = f"{miss.wording.label.capitalize()}. {miss.wording.meaning}."
        rows.append([cause, figure(miss.tokens), share(miss.share)])
    return Section("Why tokens are not served", table=Table(["cause", "tokens", "of all"], rows))


def _breakers(summary: CacheSummary) -> Iterator[Section]:
    title = "What breaks the cache"
    if not summary.breakers:
        yield Section(
            title, "Nothing: once a prompt differs from earlier ones, little of it repeats."
        )
        return

    rows = []
    example_lines = []
    for breaker in summary.breakers:
        label = f"{wording.cause_of(breaker)}, at {wording.location_of(breaker)}"
        rows.append([label, *tables.loss_cells(summary, breaker)])
        example_lines += wording.example_lines(breaker)
    note = "Lost tokens repeat an earlier request, but something near them differs from it."
    yield Section(title, note, table=Table(["what breaks it", *tables.loss_headers(summary)], rows))

    is_quoted = summary.breakers[0].excerpt is not UNSET
    note = "» marks the break." if is_quoted else "Run with --excerpts to quote the prompts."
    yield Section("An example of each", note, table=_table_of_lines(example_lines))


def _groups(groups: Sequence[CacheGroup]) -> Iterator[Section]:
    def uncached_tokens(group: CacheGroup) -> int:
        return group.totals.uncached_tokens

    def spelled(tokens: float) -> str:
        return figure(int(tokens))

    yield from common.group_charts(groups, "Uncached tokens", uncached_tokens, spelled, "tokens")
    yield from common.largest_groups(groups, uncached_tokens, _GROUP_CELLS)


def _table_of_lines(lines: Sequence[str]) -> Table:
    return Table([], [[line] for line in lines])
