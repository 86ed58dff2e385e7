"""This module adds to a batch's requests what a provider's cache needs: rates and terms."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.prices.price_book import PriceBook
from tokmill.serving import id_lists
from tokmill.serving.caches.analysis.figures import OTHER_PROVIDER
from tokmill.serving.caches.analysis.prompt_rates import COST_COLUMNS
from tokmill.serving.caches.analysis.request_table import (
    NUMBERS_PER_BREAKPOINT,
    numbers_of,
    terms_columns,
)
from tokmill.serving.caches.providers import Provider
from tokmill.tasks.cache import CacheOptions
from tokmill.tasks.cache.costs import prices_of, whole_prompt_costs
from tokmill.tasks.cache.reading.hosted_framing import NO_TOKEN_COUNT, terms_of_bare_prompt
from tokmill.traffic.billing.billed_models import BilledModel, BilledModels
from tokmill.traffic.billing.money import money_column
from tokmill.traffic.billing.tariffs import Tariff, Tariffs
from tokmill.traffic.calls import Calls
from tokmill.traffic.output_rows import OutputRows
from tokmill.traffic.usage import CallUsage

Requests = Mapping[str, pa.Array]  # the columns of the requests, by output row


class HostedColumns:
    def __init__(
        self, options: CacheOptions, provider: Provider, book: PriceBook, billed: BilledModels
    ) -> None:
        self._options = options
        self._provider = provider
        self._book = book
        self._billed = billed

    def of(
        self, requests: Requests, calls: Calls, usage: CallUsage | None, output: OutputRows
    ) -> dict[str, pa.Array]:
        """Return the columns to add to the requests, or to replace among them."""
        has_prompt = columns.present(requests["prompt"])
        tariffs = self._tariffs(requests["model"], calls, usage, output)
        added = self._cost_columns(requests, tariffs, has_prompt)
        reasons = requests["reason"]

        # A request from a trace or from --prompt-column has been through no framing.
        lacks_terms = has_prompt & ~columns.present(requests["shortest"])
        if lacks_terms.any():
            added |= self._completed_terms(requests, lacks_terms)
            if self._options.policy == "anthropic":
                reasons = _replaced(reasons, lacks_terms, NO_TOKEN_COUNT)

        is_of_other_provider = self._is_of_other_provider(requests["maker"])
        reasons = _replaced(reasons, is_of_other_provider & has_prompt, OTHER_PROVIDER)
        added["reason"] = pc.coalesce(
            reasons, self._doubts_of_prices(requests, tariffs, has_prompt)
        )

        # The usage tells of a breakpoint only if the call is replayed as it was really made.
        is_as_logged = ~is_of_other_provider & (not self._options.model)
        return added | _tokens_at_last_breakpoint(requests, is_as_logged)

    def _tariffs(
        self, models: pa.Array, calls: Calls, usage: CallUsage | None, output: OutputRows
    ) -> list[Tariff]:
        """Return each output row's tariff. One that is from no call has its model's usual rates."""
        by_call: dict[int, Tariff] = {}
        if usage:
            billed = [self._billed.of(route) for route in calls.routes]
            tariffs = Tariffs(calls, usage, billed, all_batch=False)
            for tariff, indices in tariffs.groups(calls.exists):
                by_call.update(dict.fromkeys(indices.tolist(), tariff))
        names = models.to_pylist()
        usual = {name: Tariff(BilledModel(name)) for name in set(names)}
        return [
            by_call.get(index) or usual[name]
            for index, name in zip(output.calls.tolist(), names, strict=True)
        ]

    def _cost_columns(
        self, requests: Requests, tariffs: list[Tariff], has_prompt: np.ndarray
    ) -> dict[str, pa.Array]:
        tokens = numbers_of(requests["prompt_tokens"])
        costs = whole_prompt_costs(self._book, tariffs, tokens, _price_times(requests))

        without_cache = costs[COST_COLUMNS["prompt"]]
        is_priced = columns.present(without_cache) & has_prompt
        costs["no_cache_cost_usd"] = money_column(numbers_of(without_cache), is_priced)
        costs["unpriced_rows"] = columns.to_arrow(~is_priced & has_prompt)
        return costs

    def _doubts_of_prices(
        self, requests: Requests, tariffs: list[Tariff], has_prompt: np.ndarray
    ) -> pa.Array:
        """Return for each request a reason to doubt its price, or null."""
        first_doubts: list[str] = []
        codes = np.full(len(tariffs), -1)
        for tariff, price, indices in prices_of(self._book, tariffs, _price_times(requests)):
            if doubts := tariff.doubts_of(price):
                codes[indices] = len(first_doubts)
                first_doubts.append(doubts[0])
        is_doubted = has_prompt & (codes >= 0)
        return columns.to_arrow_strings(first_doubts).take(columns.to_arrow(codes, is_doubted))

    def _completed_terms(self, requests: Requests, lacks_terms: np.ndarray) -> dict[str, pa.Array]:
        """Return the columns of terms, with those of a bare prompt for each that lacks them."""
        models = requests["model"].to_pylist()
        depths = numbers_of(requests["depth"]).tolist()
        bare_terms = [
            terms_of_bare_prompt(self._provider, model or "", {}, depth)
            for model, depth in zip(models, depths, strict=True)
        ]
        return {
            name: pc.if_else(columns.to_arrow(lacks_terms), column, requests[name])
            for name, column in terms_columns(bare_terms).items()
        }

    def _is_of_other_provider(self, makers: pa.Array) -> np.ndarray:
        """Say which requests name a model that is not the policy's provider's."""
        policy = self._options.policy
        return np.array([maker not in (None, policy) for maker in makers.to_pylist()], bool)


def _replaced(texts: pa.Array, is_replaced: np.ndarray, text: str) -> pa.Array:
    return pc.if_else(columns.to_arrow(is_replaced), columns.repeated(text, len(texts)), texts)


def _tokens_at_last_breakpoint(requests: Requests, is_as_logged: np.ndarray) -> dict[str, pa.Array]:
    """Return `marked_depth` and `marked_tokens`.

    If a call wrote to the cache, then what it read and wrote reaches just to its last breakpoint.
    """
    depths, has_breakpoints = _depths_of_last_breakpoints(requests["breakpoints"])
    written = numbers_of(requests["logged_writes"])
    tokens = numbers_of(requests["logged_cached_tokens"]) + written
    has_written = is_as_logged & has_breakpoints & (written > 0)
    fits_prompt = tokens <= numbers_of(requests["prompt_tokens"])
    has_ids_after = depths < numbers_of(requests["depth"])
    is_known = has_written & fits_prompt & has_ids_after
    return {
        "marked_depth": columns.to_arrow(depths, is_known),
        "marked_tokens": columns.to_arrow(tokens, is_known),
    }


def _depths_of_last_breakpoints(breakpoints: pa.Array) -> tuple[I64, np.ndarray]:
    """Return the depth of each request's last breakpoint, and whether it has one."""
    values, offsets = id_lists.flattened(breakpoints)
    has_breakpoints = np.diff(offsets) > 0
    last_starts = offsets[1:][has_breakpoints] - NUMBERS_PER_BREAKPOINT
    depths = np.zeros(len(breakpoints), np.int64)
    depths[has_breakpoints] = columns.to_numpy(values)[last_starts]  # The depth is its first field.
    return depths, has_breakpoints


def _price_times(requests: Requests) -> I64:
    """A trace's times count from its start, so they do not say which day's prices hold."""
    is_from_trace = columns.present(requests["trace_block"])
    return np.where(is_from_trace, 0, numbers_of(requests["time"]))
