"""The terminal and the report both show these tables of a replay."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import UNSET

from tokmill.serving.caches.analysis.figures import Breaker, HitsAtCapacity
from tokmill.tasks.cache.summary import CacheSummary, HostedTotals
from tokmill_jobs.spelling import Number, dollars, figure, share

CAPACITY_HEADERS = ["capacity", "cached tokens", "hit rate"]
COST_HEADERS = ["prompts", "tokens read", "tokens written", "cost"]


class _Scenario(NamedTuple):
    """A scenario is one way to send the prompts to a provider."""

    name: str
    read_tokens: int
    written_tokens: int
    cost: Number | None


def capacity_rows(capacities: Sequence[HitsAtCapacity]) -> list[list[str]]:
    return [
        [figure(hits.capacity), figure(hits.cached_tokens), share(hits.hit_rate)]
        for hits in capacities
    ]


def cost_rows(summary: CacheSummary, hosted: HostedTotals) -> list[list[str]]:
    """Return what the prompts cost with no cache, as they were sent, and with advice."""
    is_priced = summary.priced_totals is not None
    rows = []
    for name, read_tokens, written_tokens, cost in _scenarios(summary, hosted):
        cost_cell = _cost_cell(cost if is_priced else None)
        rows.append([name, figure(read_tokens), figure(written_tokens), cost_cell])
    return rows


def _scenarios(summary: CacheSummary, hosted: HostedTotals) -> Iterator[_Scenario]:
    yield _Scenario("no cache", 0, 0, hosted.no_cache_cost_usd)
    yield _Scenario(
        "predicted, as sent",
        summary.totals.cached_tokens,
        hosted.cache_write_tokens,
        hosted.prompt_cost_usd,
    )
    # The log's figures can stand beside the others only if they are for all requests.
    agreement = summary.agreement
    if agreement and agreement.requests == summary.totals.requests:
        cost = None if agreement.logged_cost_usd is UNSET else agreement.logged_cost_usd
        yield _Scenario("as logged", agreement.logged_tokens, agreement.logged_write_tokens, cost)
    for advice in summary.breakpoints or ():
        yield _Scenario(
            f"well-placed breakpoints, {advice.ttl}",
            advice.cached_tokens,
            advice.cache_write_tokens,
            advice.prompt_cost_usd,
        )


def loss_headers(summary: CacheSummary) -> list[str]:
    """Return the headers of the `loss_cells`."""
    headers = ["requests", "tokens lost"]
    if summary.priced_totals:
        headers.append("cost")
    return headers


def loss_cells(summary: CacheSummary, breaker: Breaker) -> list[str]:
    cells = [figure(breaker.requests), figure(breaker.lost_tokens)]
    if summary.priced_totals:
        cells.append(_cost_cell(breaker.lost_usd))
    return cells


def _cost_cell(cost: Number | None) -> str:
    return "-" if cost is None else dollars(cost)
