"""A tariff is all that decides a call's rates but its time and the length of its prompt.

Every job that prices calls takes their tariffs from here.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.by_column.groups import groups_of
from tokmill.prices.hosts import priced_host
from tokmill.prices.price_book import PriceBook
from tokmill.prices.price_list import BATCH, STANDARD, Price
from tokmill.traffic.billing.billed_models import BilledModel
from tokmill.traffic.calls import Calls
from tokmill.traffic.reasons import MAKERS_PRICE
from tokmill.traffic.routes import service_named
from tokmill.traffic.usage import CallUsage

# These keys of a usage name a service tier. A later one overrides an earlier one.
_SERVICE_LABELS = ("traffic_type", "service_tier", "speed")


class Tariff(NamedTuple):
    model: BilledModel
    service: str = STANDARD
    region: str = ""  # Anthropic's `inference_geo`, where it changes the price

    def price_in(self, book: PriceBook, time: int) -> Price | None:
        """Return its price as of a time, in Unix seconds."""
        if not self.model.name:
            return None
        return book.price(self.model.name, self.model.host, self.region, time)

    def prices_in(self, book: PriceBook, times: I64) -> Iterator[tuple[Price | None, I64]]:
        """Yield each price that holds at any of these times, with the indices of those."""
        changes = book.changes_of(self.model.name or "")
        groups = [np.arange(len(times))] if len(times) else []
        if changes:
            groups = groups_of(np.searchsorted(changes, times, "right"), np.ones(len(times), bool))
        for indices in groups:
            yield self.price_in(book, int(times[indices[0]])), indices

    def doubts_of(self, price: Price) -> list[str]:
        """Say why this price may not be the one that the call was billed at."""
        doubts = [MAKERS_PRICE] if price.is_assumed else []
        return [*doubts, *price.doubts, *self.model.doubts]


class Tariffs:
    """This has the tariff of each block of usage, and so of each call: see `CallUsage`."""

    def __init__(
        self, calls: Calls, usage: CallUsage, models: Sequence[BilledModel], *, all_batch: bool
    ) -> None:
        """`models` has the billed model of each route. `all_batch` is --batch."""
        self._models = [model._replace(host=priced_host(model.host)) for model in models]
        self._model_codes = self._models_of_blocks(calls, usage)
        self._service_codes_by_name = {STANDARD: 0, BATCH: 1}

        services = self._services_of_calls(calls, usage, all_batch)
        self._service_codes = services[usage.owners]

        is_in_us = np.zeros(len(usage.owners), bool)
        is_in_us[usage.amounts.figures.labels("inference_geo").get("us", [])] = True
        self._is_in_us = is_in_us[usage.owners]

    def groups(self, only: np.ndarray) -> Iterator[tuple[Tariff, I64]]:
        """Group the blocks that `only` marks by their tariff, and yield each with its blocks.

        `only` goes by block, or by call if only the calls' own blocks are wanted.
        """
        services = list(self._service_codes_by_name)
        # Each combination of a model, a service tier and one of two regions gets its own code.
        codes = 2 * (self._model_codes * len(services) + self._service_codes)
        codes[self._is_in_us] += 1
        for blocks in groups_of(codes, only):
            first = blocks[0]
            model = self._models[self._model_codes[first]]
            service = services[self._service_codes[first]]
            region = "us" if self._is_in_us[first] else ""
            yield Tariff(model, service, region), blocks

    def _models_of_blocks(self, calls: Calls, usage: CallUsage) -> I64:
        """Return each block's index in `_models`, which gains the models of further blocks.

        Another model may do a step of a call. It is billed at the call's host.
        """
        codes = calls.route_codes[usage.owners]
        added: dict[BilledModel, int] = {}
        for block, name in usage.other_models.items():
            of_call = self._models[codes[block]]
            if of_call.is_replaced:
                continue
            other = of_call._replace(name=name)
            if other not in added:
                added[other] = len(self._models)
                self._models.append(other)
            codes[block] = added[other]
        return np.asarray(codes)

    def _services_of_calls(self, calls: Calls, usage: CallUsage, all_batch: bool) -> I64:
        """Return the code of each call's service tier.

        The tier that the usage names overrides the one that was asked for, unless that is Batch.
        """
        asked = calls.per_call(lambda route: self._service_code(route.service))
        by_block = asked[usage.owners]
        for label in _SERVICE_LABELS:
            for text, blocks in usage.amounts.figures.labels(label).items():
                service = service_named(text)
                # A standard speed or traffic type says nothing of the tier.
                if service or label == "service_tier":
                    by_block[blocks] = self._service_code(service)
        batch = self._service_code(BATCH)
        return np.where((asked == batch) | all_batch, batch, usage.own(by_block))

    def _service_code(self, service: str) -> int:
        codes = self._service_codes_by_name
        return codes.setdefault(service, len(codes))
