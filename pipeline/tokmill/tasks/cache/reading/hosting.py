"""What a batch's requests need for a provider's cache: their terms and their rates."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokmill.base import columns
from tokmill.prices.price_book import PriceBook
from tokmill.serving import id_lists
from tokmill.serving.caches.providers import BlockEnd, Provider
from tokmill.tasks.cache import CacheOptions, costs
from tokmill.tasks.cache.reading.framing import NO_COUNT
from tokmill.tasks.cache.reading.requests import numbers, replaced, terms_columns
from tokmill.traffic.billing.billed_models import BilledModel, BilledModels
from tokmill.traffic.billing.tariffs import Tariff, Tariffs
from tokmill.traffic.calls import Calls
from tokmill.traffic.output_rows import OutputRows
from tokmill.traffic.usage import CallUsage

OTHER_PROVIDER = "another provider's model"

Named = Mapping[str, pa.Array]


class Hosting:
    def __init__(
        self, options: CacheOptions, provider: Provider, book: PriceBook, billed: BilledModels
    ) -> None:
        self._options = options
        self._provider = provider
        self._book = book
        self._billed = billed

    def tariffs(
        self, calls: Calls, usage: CallUsage | None, output: OutputRows, models: pa.Array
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

    def columns(self, named: Named, tariffs: list[Tariff]) -> dict[str, pa.Array]:
        """Return the columns to add to the table of requests, or to replace in it."""
        has_prompt = columns.present(named["prompt"])
        times = np.where(columns.present(named["trace_block"]), 0, numbers(named["time"]))
        added = costs.whole_costs(self._book, tariffs, numbers(named["prompt_tokens"]), times)
        plain = added[costs.RATE_COLUMNS[0]]
        is_priced = columns.present(plain) & has_prompt
        added["no_cache_cost_usd"] = costs.money(columns.to_arrow(numbers(plain), is_priced))
        added["unpriced_rows"] = columns.to_arrow(~is_priced & has_prompt)

        reasons, policy = named["reason"], self._options.policy
        if (is_bare := has_prompt & ~columns.present(named["shortest"])).any():
            depths = numbers(named["depth"]).tolist()
            terms = [
                self._provider.terms(model or "", {}, [BlockEnd(depth, 1)])
                for model, depth in zip(named["model"].to_pylist(), depths, strict=True)
            ]
            for name, column in terms_columns(terms).items():
                added[name] = pc.if_else(columns.to_arrow(is_bare), column, named[name])
            reasons = replaced(reasons, is_bare & (policy == "anthropic"), NO_COUNT)
        is_other = np.array([one not in (None, policy) for one in named["maker"].to_pylist()], bool)
        added["reason"] = replaced(reasons, is_other & has_prompt, OTHER_PROVIDER)
        return added | _marks(named, ~is_other & (not self._options.model))


def _marks(named: Named, is_as_sent: np.ndarray) -> dict[str, pa.Array]:
    """A call that wrote to the cache has logged the tokens up to its last breakpoint."""
    values, offsets = id_lists.flattened(named["breakpoints"])
    depths = np.append(columns.to_numpy(values)[::4], 0)[offsets[1:] // 4 - 1]
    writes = numbers(named["logged_writes"])
    tokens = numbers(named["logged_cached_tokens"]) + writes
    is_known = is_as_sent & (np.diff(offsets) > 0) & (writes > 0)
    is_known &= (tokens <= numbers(named["prompt_tokens"])) & (depths < numbers(named["depth"]))
    return {
        "marked_depth": columns.to_arrow(depths, is_known),
        "marked_tokens": columns.to_arrow(tokens, is_known),
    }
