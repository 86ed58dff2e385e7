"""This is what `cache` reports."""

from collections.abc import Iterable, Sequence
from decimal import Decimal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from tokmill.runner.totals.summary import (
    Distribution,
    FlatRow,
    Group,
    Summary,
    Totals,
    present_fields,
)
from tokmill.serving.caches.analysis.figures import (
    Agreement,
    Breaker,
    BreakpointAdvice,
    CapacityFigures,
    HitsAtCapacity,
    MissCause,
    SufficientCapacities,
)
from tokmill.tasks.cache import DEFAULT_BLOCK_SIZES
from tokmill.tasks.tokenizer_description import TokenizerDescription


class HostedTotals(Struct, kw_only=True):
    """These are the totals that only a hosted cache has."""

    cache_write_tokens: int
    prompt_cost_usd: Decimal
    saved_usd: Decimal  # negative if the writes cost more than the reads save
    no_cache_cost_usd: Decimal
    unpriced_rows: int


class CacheTotals(Totals, kw_only=True):
    """The fields that may be unset are those of `HostedTotals`."""

    requests: int
    prompt_tokens: int
    reusable_tokens: int
    cached_tokens: int
    uncached_tokens: int
    lost_tokens: int
    logged_prompt_tokens: int
    logged_cached_tokens: int
    cache_write_tokens: int | UnsetType = UNSET
    prompt_cost_usd: Decimal | UnsetType = UNSET
    saved_usd: Decimal | UnsetType = UNSET
    no_cache_cost_usd: Decimal | UnsetType = UNSET
    estimated: int  # the requests whose figures are estimates
    promptless_rows: int
    unpriced_rows: int | UnsetType = UNSET

    def share_of_prompts(self, tokens: int) -> float | None:
        """Return these tokens as a share of the prompt tokens, or None if there are none."""
        return tokens / self.prompt_tokens if self.prompt_tokens else None


class CacheGroup(Group[CacheTotals], kw_only=True):
    hit_rate: float | None
    reusable_share: float | None


class ReplayFigures(Struct, kw_only=True):
    """The replay gives these figures for every policy."""

    policy: str
    partitions: int
    untimed_requests: int
    unordered_requests: int
    estimate_reasons: dict[str, int]  # the requests for each reason, most first
    misses: dict[MissCause, int]  # in tokens; it has only the causes that the policy can have
    breakers: list[Breaker]  # largest first
    agreement: Agreement | None


class HostedFigures(Struct, kw_only=True):
    """The replay gives these for a hosted cache, in place of `CapacityFigures`."""

    capacities: list[HitsAtCapacity] = []  # A provider states none.
    breakpoints: list[BreakpointAdvice]  # empty except for Anthropic


class CacheSummary(Summary, kw_only=True):
    """This has the fields of `ReplayFigures`, and of `CapacityFigures` or `HostedFigures`."""

    totals: CacheTotals
    groups: Sequence[CacheGroup]

    policy: str
    partitions: int
    untimed_requests: int
    unordered_requests: int
    estimate_reasons: dict[str, int]
    misses: dict[MissCause, int]
    breakers: list[Breaker]
    block_size: int | UnsetType = UNSET
    capacity: int | UnsetType | None = UNSET
    capacities: list[HitsAtCapacity]
    unlimited_cached_tokens: int | UnsetType = UNSET
    capacity_for: SufficientCapacities | UnsetType = UNSET
    curve: list[HitsAtCapacity] | UnsetType = UNSET
    longest_request: int | UnsetType = UNSET
    breakpoints: list[BreakpointAdvice] | UnsetType = UNSET
    agreement: Agreement | None

    hit_rate: float | None  # Both are None if there is no prompt token.
    reusable_share: float | None
    tokenizer: TokenizerDescription
    framing: str | None  # None for --prompt-column

    @property
    def is_hosted(self) -> bool:
        return self.policy not in DEFAULT_BLOCK_SIZES

    @property
    def capacity_figures(self) -> CapacityFigures | None:
        """These are the figures of a self-hosted cache. A hosted one has None."""
        if self.is_hosted:
            return None
        return msgspec.convert(self, CapacityFigures, from_attributes=True)

    @property
    def hosted_totals(self) -> HostedTotals | None:
        """These are the totals of a hosted cache. A self-hosted one has None."""
        if not self.is_hosted:
            return None
        return msgspec.convert(self.totals, HostedTotals, from_attributes=True)

    @property
    def priced_totals(self) -> HostedTotals | None:
        """These are the `hosted_totals` if at least one request has a price, and else None."""
        hosted = self.hosted_totals
        if hosted and hosted.unpriced_rows < self.totals.requests:
            return hosted
        return None

    @property
    def prompt_lengths(self) -> Distribution:
        return self.distribution("prompt_tokens")

    def main_table(self) -> Iterable[FlatRow]:
        """Return the groups, or if the run has no `--group-by`, the capacities."""
        if self.common_options.group_by:
            return self.group_rows()
        return [present_fields(hits) for hits in self.capacities]
