"""This is what the terminal shows of a replay."""

from collections.abc import Iterator, Sequence

from msgspec import UNSET
from rich.console import RenderableType
from rich.text import Text

from tokmill.serving.caches.analysis.figures import Breaker
from tokmill.tasks.cache.summary import CacheGroup, CacheSummary
from tokmill_jobs import terminal
from tokmill_jobs.cache import advice, tables, wording
from tokmill_jobs.spelling import figure, key_labels, largest, share

_BREAKERS_IN_BRIEF = 3
_GROUPS_IN_BRIEF = 6
_GROUPS_IN_DETAIL = 200
_GROUP_HEADERS = ["requests", "prompt tokens", "tokens lost", "hit rate", "reusable"]


def blocks(summary: CacheSummary) -> Iterator[RenderableType]:
    answer = Text(wording.answer(summary), "bold")
    yield Text("\n").join([answer, *map(Text, advice.actions(summary))])
    if summary.totals.prompt_tokens:
        yield _main_table(summary)
    if summary.breakers:
        yield _breaker_table(summary, summary.breakers[:_BREAKERS_IN_BRIEF])
        largest_breaker = summary.breakers[0]
        if largest_breaker.excerpt is not UNSET:
            yield _examples([largest_breaker])
    yield from _group_table(summary.groups, _GROUPS_IN_BRIEF)
    if remarks := list(_remarks(summary)):
        yield Text("\n".join(remarks))


def details(summary: CacheSummary) -> Iterator[RenderableType]:
    figures = summary.capacity_figures
    if figures and summary.totals.prompt_tokens:
        yield terminal.table(tables.CAPACITY_HEADERS, tables.capacity_rows(figures.curve), labels=0)
    if summary.totals.uncached_tokens:
        yield _miss_table(summary)
    if len(summary.breakers) > _BREAKERS_IN_BRIEF:
        yield _breaker_table(summary, summary.breakers)
    if summary.breakers:
        yield _examples(summary.breakers)
    if len(summary.groups) > _GROUPS_IN_BRIEF:
        yield from _group_table(summary.groups, _GROUPS_IN_DETAIL)
    yield from terminal.distribution_tables(summary.distributions())


def _main_table(summary: CacheSummary) -> RenderableType:
    """Return the costs of a hosted cache, or the capacities of a self-hosted one."""
    if hosted := summary.hosted_totals:
        return terminal.table(tables.COST_HEADERS, tables.cost_rows(summary, hosted))
    rows = tables.capacity_rows(summary.capacities)
    return terminal.table(tables.CAPACITY_HEADERS, rows, labels=0)


def _remarks(summary: CacheSummary) -> Iterator[str]:
    if not summary.totals.prompt_tokens:
        yield from wording.notices(summary)
        return
    yield from wording.main_misses(summary)
    if summary.agreement:
        yield wording.against_the_log(summary.agreement)
    yield from wording.notices(summary)
    yield wording.method(summary)


def _miss_table(summary: CacheSummary) -> RenderableType:
    rows = [
        [miss.wording.label, figure(miss.tokens), share(miss.share)]
        for miss in wording.misses(summary)
    ]
    return terminal.table(["not served", "tokens", "of all"], rows)


def _breaker_table(summary: CacheSummary, breakers: Sequence[Breaker]) -> RenderableType:
    headers = ["what breaks it", "where", *tables.loss_headers(summary)]
    rows = []
    for breaker in breakers:
        labels = [wording.cause_of(breaker), wording.location_of(breaker)]
        rows.append(labels + tables.loss_cells(summary, breaker))
    return terminal.table(headers, rows, labels=2)


def _examples(breakers: Sequence[Breaker]) -> Text:
    lines = [line for breaker in breakers for line in wording.example_lines(breaker)]
    return Text("\n".join(lines))


def _group_table(groups: Sequence[CacheGroup], most: int) -> Iterator[RenderableType]:
    listed, notice = largest(groups, lambda group: group.totals.prompt_tokens, most=most)
    if notice:
        yield Text(notice)
    if listed:
        key_names = list(listed[0].key)
        rows = [_group_row(group) for group in listed]
        yield terminal.table(key_names + _GROUP_HEADERS, rows, labels=len(key_names))


def _group_row(group: CacheGroup) -> list[str]:
    return [
        *key_labels(group),
        figure(group.totals.requests),
        figure(group.totals.prompt_tokens),
        figure(group.totals.lost_tokens),
        share(group.hit_rate),
        share(group.reusable_share),
    ]
