"""The cost of each call of a batch."""

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.by_column.groups import groups_of
from tokmill.calls.json_values import shown
from tokmill.calls.usage import UNKNOWN
from tokmill.inputs.timestamps import SECOND
from tokmill.prices import pricing
from tokmill.prices.price_book import PriceBook
from tokmill.prices.price_list import SCALE, Price
from tokmill.tasks.chat.reasons import UNREAD_KEY, Reasons
from tokmill.tasks.chat.routes import service_named
from tokmill.tasks.chat.rows import Rows

BASES = ("unpriced", "counted", "logged", "free")

_LARGEST_WINDOW = 1_050_000  # a prompt with more is a sum, unless its model has a larger window
_LONG_CONTEXT = 200_001


class Bill:
    """Arrays by place. Money is in the price list's units, and is 0 where it is not known."""

    def __init__(self, rows: Rows, book: PriceBook, *, is_batch: bool) -> None:
        self._rows, self._book, size = rows, book, rows.size
        usages, reasons = rows.usages, Reasons()
        self._services, self._service_codes = self._services_of_entries(is_batch)
        self.is_batch = self._service_codes[:size] == self._services.index("batch")
        self.is_logged = usages.prompt[:size] != UNKNOWN
        window = rows.routes.column(rows.codes[:size], lambda route: route.model.window or 0)
        is_told = rows.is_sum | (usages.requests[:size] > 1)
        is_too_large = usages.prompt[:size] > np.maximum(window, _LARGEST_WINDOW)
        self._is_taken_for_sum = is_too_large & ~is_told & (rows.counts.prompt == UNKNOWN)
        self.is_sum = is_told | self._is_taken_for_sum

        self.usage, self.has_amounts = self._usage(reasons)
        self.by_kind, has_price, is_assumed = self._at_the_tables_rates(reasons)
        self.table_costs, self.has_table_cost = self.by_kind.sum(axis=0), has_price & ~is_assumed

        # The provider's own charge is the bill. A tool's is its working, which ours comes before.
        is_as_logged = ~rows.routes.column(rows.codes[:size], lambda route: route.is_replaced)
        stated, is_stated = _money(usages.stated_cost[:size])
        worked_out, has_tool_cost = _money(np.where(rows.tool_costs > 0, rows.tool_costs, np.nan))
        self.logged_costs = np.where(is_stated, stated, worked_out)
        self.has_logged_cost = is_stated | has_tool_cost
        is_tools = has_tool_cost & ~is_stated & ~self.has_table_cost & is_as_logged
        is_given = (is_stated & is_as_logged) | is_tools
        self.costs = np.where(is_given, self.logged_costs, self.table_costs)
        self._share_out(np.flatnonzero(is_given))

        is_priced = has_price | is_given
        self.bases = np.where(rows.is_free, BASES.index("free"), is_priced * 1)
        self.bases[is_priced & (is_given | self.is_logged | self._has_other_units())] = BASES.index(
            "logged"
        )
        self.reasons = Reasons()  # why a cost is an estimate
        for reason, places in (*reasons, *rows.reasons):
            self.reasons.add(reason, places[~is_given[places]])
        is_garbled = np.isnan(rows.tool_costs) & self.is_logged
        self.reasons.add("logged cost that is not a number", np.flatnonzero(is_garbled))
        self.reasons.add("cost as the log works it out", np.flatnonzero(is_tools))
        self.reasons.add(
            "tokens logged for another model", np.flatnonzero(~is_as_logged & self.is_logged)
        )

    def _has_other_units(self) -> np.ndarray:
        rows = self._rows
        return np.asarray(self.has_amounts[: rows.size] & (rows.counts.prompt == UNKNOWN))

    def _services_of_entries(self, is_batch: bool) -> tuple[list[str], I64]:
        """What the usage says comes before what was asked for, but a Batch is a Batch."""
        rows, numbers = self._rows, {"": 0, "batch": 1}
        asked = rows.routes.column(
            rows.codes, lambda r: numbers.setdefault(r.service, len(numbers))
        )
        codes = asked.copy()
        for label in ("traffic_type", "service_tier", "speed"):
            for text, entries in rows.usages.figures.labels(label).items():
                if (service := service_named(text)) or label == "service_tier":
                    codes[entries] = numbers.setdefault(service, len(numbers))
        codes[(asked == numbers["batch"]) | is_batch] = numbers["batch"]
        return list(numbers), codes[rows.owners]

    def _usage(self, reasons: Reasons) -> tuple[pricing.Usage, np.ndarray]:
        """By entry: what is charged for, and whether that is known. What was logged comes first."""
        rows, usages, size = self._rows, self._rows.usages, self._rows.size
        prompt, completion = usages.prompt.copy(), usages.completion.copy()
        prompt[:size] = np.where(self.is_logged, prompt[:size], rows.counts.prompt)
        is_unlogged = completion[:size] == UNKNOWN
        completion[:size] = np.where(is_unlogged, rows.counts.completion, completion[:size])
        is_unsplit = (usages.lone_totals != UNKNOWN) & (prompt != UNKNOWN)
        completion = np.where(is_unsplit, usages.lone_totals - prompt, completion)
        reasons.add("usage with only a total", rows.owners[is_unsplit])
        self._add_doubts(reasons)

        others = [usages.parts[unit] for unit in usages.parts if unit not in pricing.TOKENS]
        has_no_tokens = (completion <= 0) & (usages.lone_totals == UNKNOWN)
        has_amounts = (prompt != UNKNOWN) | (has_no_tokens & np.any(others, axis=0))
        has_amounts[size:] = True
        prompt, requests = np.maximum(prompt, 0), np.maximum(usages.requests, 1)
        requests[size:] = 0
        contexts = prompt.copy()
        contexts[:size] = np.where(self.is_sum, rows.long_context * _LONG_CONTEXT, prompt[:size])
        values, is_known = rows.times
        times = np.where(is_known, values // SECOND, self._book.midnight())[rows.owners]
        amounts = {"prompt": prompt, "completion": np.maximum(completion, 0), "requests": requests}
        return pricing.Usage(amounts | usages.parts, contexts, times), has_amounts & (
            rows.codes > 0
        )

    def _add_doubts(self, reasons: Reasons) -> None:
        rows = self._rows
        for path, entries in rows.usages.unread:
            reasons.add(UNREAD_KEY + shown(path).strip("'"), rows.owners[entries])
        if rows.usages.unexplained.any():  # gateways leave Gemini's thinking out of the completion
            is_gemini = rows.routes.column(rows.codes, lambda r: "gemini" in r.model.name.lower())
            places = rows.owners[rows.usages.unexplained & ~is_gemini]
            reasons.add("total_tokens above its parts, taken for reasoning", places)

    def _at_the_tables_rates(self, reasons: Reasons) -> tuple[I64, np.ndarray, np.ndarray]:
        """The costs by kind, whether they are known, and whether their seller's price is not."""
        rows, size = self._rows, self._rows.size
        by_kind = np.zeros((len(pricing.KINDS), len(rows.codes)), np.int64)
        is_known, is_assumed, is_in_us = np.zeros((3, len(rows.codes)), bool)
        is_in_us[rows.usages.figures.labels("inference_geo").get("us", [])] = True
        is_in_us = is_in_us[rows.owners]
        groups = (rows.codes * len(self._services) + self._service_codes) * 2 + is_in_us
        for entries in groups_of(groups, self.has_amounts & ~rows.is_free[rows.owners]):
            first, places = entries[0], rows.owners[entries]
            route = rows.routes.listed[rows.codes[first]]
            if price := self._book.price(
                route.model.name, route.host, "us" * bool(is_in_us[first])
            ):
                service = self._services[self._service_codes[first]]
                costs = pricing.costs(price, service, self.usage.taken(entries))
                by_kind[:, entries], is_known[entries] = costs.by_kind, costs.is_known
                is_assumed[entries] = price.is_assumed
                # A fee with no rate leaves the rest of its call standing, as an estimate.
                is_fee = (entries >= size) & (self.usage.amounts["prompt"][entries] == 0)
                is_known[entries[is_fee]] = True
                for reason, some in costs.guesses:
                    reasons.add(reason, places[some])
                self._add_doubts_of_price(price, places, reasons)
                if route.is_doubtful:
                    reasons.add("another model answered, which has no price", places)
        has_price = rows.added_up(1 - is_known) == 0
        by_place = np.array([rows.added_up(costs) for costs in by_kind])
        return by_place * has_price, has_price, is_assumed[:size]

    def _add_doubts_of_price(self, price: Price, places: I64, reasons: Reasons) -> None:
        if price.is_assumed:
            reasons.add("maker's price, at a host with no known prices", places)
        if any(period.hours for period in price.periods):
            is_timed = self._rows.times.is_known & ~self.is_sum
            reasons.add("rate by time of day, and no time", places[~is_timed[places]])
        if any(len(steps) > 1 for period in price.periods for steps in period.rates.values()):
            reasons.add(
                "taken for a sum of calls, at the base rate", places[self._is_taken_for_sum[places]]
            )

    def _share_out(self, places: I64) -> None:
        """A charge that the log gives is split in the proportions of the table's, if it has any."""
        places = places[self.table_costs[places] > 0]
        shares = self.by_kind[:, places] / self.table_costs[places]
        self.by_kind[:, places] = np.rint(shares * self.costs[places])
        rounding = self.costs[places] - self.by_kind[:, places].sum(axis=0)
        self.by_kind[shares.argmax(axis=0), places] += rounding


def _money(dollars: np.ndarray) -> tuple[I64, np.ndarray]:
    units = dollars * 10.0**SCALE
    is_known = units < pricing.MOST_COST  # which NaN is not
    return np.rint(np.where(is_known, units, 0)).astype(np.int64), is_known
