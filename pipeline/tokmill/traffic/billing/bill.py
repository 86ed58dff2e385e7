"""The bill has the cost of each call of a batch."""

import enum
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.reasons import UNKNOWN_LIFETIME, AtLeast, AtMost
from tokmill.prices import pricing
from tokmill.prices.price_book import is_users_price
from tokmill.prices.price_list import SCALE
from tokmill.traffic.billing.billable import Billable
from tokmill.traffic.billing.quotes import Quotes
from tokmill.traffic.billing.rate_doubts import RateDoubts, is_borrowed_price
from tokmill.traffic.reasons import Reasons

# A logged cost that is this near to the table's is taken to differ only by rounding.
_SHARE_FOR_ROUNDING = 0.01
_DOLLARS_FOR_ROUNDING = 1e-5


class Basis(enum.IntEnum):
    """This says what a cost rests on."""

    UNPRICED = 0
    COUNTED = 1
    LOGGED = 2
    FREE = 3


class _TableCosts(NamedTuple):
    by_kind: I64  # a row for each of pricing.KINDS, and a column for each call
    is_known: np.ndarray
    is_borrowed: np.ndarray  # The price is that of another seller, region or model.
    is_users: np.ndarray  # The user has changed the price, which no logging tool knows.


class Bill:
    """A bill has each call's cost, what that rests on, and why it may be an estimate.

    A cost is the first of these that is known: the charge that the provider states in the usage,
    the cost at the table's rates, the cost that a logging tool worked out, and the cost at a
    borrowed price. The table's cost is held to the tool's: if they differ it is an estimate, and a
    total is charged the higher one.

    The arrays go by call. Money is in the price list's units, and is 0 where it is not known.
    """

    def __init__(self, billable: Billable, quotes: Quotes) -> None:
        self._billable = billable
        self._quotes = quotes
        traits = billable.traits
        blocks = billable.blocks
        seconds = quotes.seconds(billable.times_by_block)
        self.usage = pricing.Usage(blocks.amounts, blocks.contexts, seconds)  # by block

        self._doubts = RateDoubts(billable, self.usage)
        table = self._at_the_tables_rates()
        self.by_kind = table.by_kind
        self.table_costs = table.by_kind.sum(axis=0)
        self.has_table_cost = table.is_known & ~table.is_borrowed

        self.logged_costs = billable.logged_costs
        self.has_logged_cost = traits.has_stated_cost | traits.has_tool_cost
        tool_costs = np.where(traits.has_tool_cost, self.logged_costs, 0)

        # What the log says of cost is of no use where --model has replaced its model.
        is_replaced = billable.own(quotes.per_block(lambda quote: quote.tariff.model.is_replaced))
        has_only_tool_cost = traits.has_tool_cost & ~is_replaced
        is_changed_by_user = table.is_users | traits.is_made_a_batch
        is_held = has_only_tool_cost & self.has_table_cost & ~is_changed_by_user
        self._take_longer_cache_writes(np.where(is_held, tool_costs, 0))
        is_raised = is_held & traits.is_total & (tool_costs > self.table_costs)
        is_from_tool = (has_only_tool_cost & ~self.has_table_cost) | is_raised
        is_from_log = (traits.has_stated_cost & ~is_replaced) | is_from_tool
        self.costs = np.where(is_from_log, self.logged_costs, self.table_costs)
        self._split_by_kind(np.flatnonzero(is_from_log))

        self.bases = self._bases(table.is_known, is_from_log)
        is_near = self.has_table_cost & are_near(tool_costs, self.table_costs)
        self.reasons = self._reasons(is_from_log, is_borne_out=is_held & is_near)
        self.reasons.add("cost as the log works it out", np.flatnonzero(is_from_tool & ~is_near))
        differs = is_held & ~is_raised & ~is_near
        self._mark_other_tool_costs(differs)

        # This is the most that the log's figures which are not charged may add to each cost.
        unread_costs = billable.unread_costs
        excess = np.where(differs, tool_costs - self.costs, 0)
        self.unread_costs = unread_costs + excess.clip(0, pricing.MOST_COST - unread_costs)

    def _take_longer_cache_writes(self, tool_costs: I64) -> None:
        """Raise the table's cost to the tool's, where cache writes of an hour explain the rest.

        A usage that does not say how long its writes last has been priced at five minutes.
        """
        is_higher = tool_costs - self.table_costs > _DOLLARS_FOR_ROUNDING * 10**SCALE
        has_writes = self._billable.own(self.usage.amounts["cache_write"]) > 0
        is_open = is_higher & has_writes & ~self._billable.traits.knows_lifetime
        if not is_open.any():
            return
        for (tariff, price, *_), indices in self._quotes.groups(is_open):
            assert price
            short = self.usage.taken(indices)
            writes = short.amounts["cache_write"] + short.amounts["cache_write_1h"]
            for_an_hour = {"cache_write": np.zeros_like(writes), "cache_write_1h": writes}
            long = short._replace(amounts={**short.amounts, **for_an_hour})
            most_added = pricing.change_in_cost(price, tariff.service, short, long)
            most = self.table_costs[indices] + most_added
            is_explained = (tool_costs[indices] <= most) | are_near(tool_costs[indices], most)
            added = np.minimum(tool_costs[indices] - self.table_costs[indices], most_added)
            added[~is_explained] = 0
            self.by_kind[pricing.CostKind.CACHE_WRITES, indices] += added
            self.table_costs[indices] += added

    def _mark_other_tool_costs(self, differs: np.ndarray) -> None:
        """The tool may know of a fee, a tier or a cache that its usage does not show."""
        is_higher = self.logged_costs > self.table_costs
        self.reasons.add(AtLeast("logged cost that is higher"), np.flatnonzero(differs & is_higher))
        # The tool has left out the rest of a reply that is unfinished.
        is_lower = differs & ~is_higher & ~self._billable.traits.is_unfinished
        self.reasons.add(AtMost("logged cost that is lower"), np.flatnonzero(is_lower))

    def _bases(self, has_price: np.ndarray, is_from_log: np.ndarray) -> I64:
        traits = self._billable.traits
        # Amounts that we have not counted are from the usage: tokens, or units such as pages.
        has_amounts = self._billable.own(self._billable.blocks.has_amounts)
        is_from_usage = has_price & (traits.is_logged | (has_amounts & ~traits.is_counted))
        return np.select(
            [is_from_log | is_from_usage, traits.is_free, has_price],
            [Basis.LOGGED, Basis.FREE, Basis.COUNTED],
            default=Basis.UNPRICED,
        )

    def _reasons(self, is_from_log: np.ndarray, *, is_borne_out: np.ndarray) -> Reasons:
        """Say why costs are estimates. One from the log depends on no amount and on no rate."""
        doubts = self._billable.doubts
        reasons = Reasons(doubts.of_any_cost)
        for reason, indices in (*doubts.of_amounts, *self._doubts.left(is_borne_out)):
            if reason == UNKNOWN_LIFETIME:
                reasons.add(reason, indices[~(is_from_log | is_borne_out)[indices]])
            else:  # A total that is raised only by rounding still has its doubts.
                reasons.add(reason, indices[(~is_from_log | is_borne_out)[indices]])
        return reasons

    def _at_the_tables_rates(self) -> _TableCosts:
        """Price each block of usage. A call's cost is known only if that of every block is."""
        billable = self._billable
        owners = billable.blocks.owners
        block_count = len(owners)
        by_kind = np.zeros((len(pricing.KINDS), block_count), np.int64)
        is_priced = np.zeros(block_count, bool)
        is_borrowed = np.zeros(block_count, bool)
        is_users = np.zeros(block_count, bool)

        for (tariff, price, *_), blocks in self._quotes.groups(billable.is_charged):
            if not price:
                continue
            costs = pricing.costs(price, tariff.service, self.usage.taken(blocks))
            # If a fee has no rate, its call is still priced without it, as an estimate.
            is_further_block = blocks >= billable.size
            is_fee = is_further_block & (self.usage.amounts["prompt"][blocks] == 0)
            by_kind[:, blocks] = costs.by_kind
            is_priced[blocks] = costs.is_known | is_fee
            is_borrowed[blocks] = is_borrowed_price(price)
            is_users[blocks] = is_users_price(price)
            self._doubts.examine(tariff, price, blocks, costs)

        is_known = np.ones(billable.size, bool)
        is_known[owners[~is_priced]] = False
        of_calls = np.array([billable.added_up(of_kind) for of_kind in by_kind])
        of_calls[:, ~is_known] = 0
        return _TableCosts(of_calls, is_known, billable.own(is_borrowed), billable.own(is_users))

    def _split_by_kind(self, indices: I64) -> None:
        """Split the costs that the log gives in the proportions of the table's, if it has any."""
        indices = indices[self.table_costs[indices] > 0]
        shares = self.by_kind[:, indices] / self.table_costs[indices]
        self.by_kind[:, indices] = np.rint(shares * self.costs[indices])
        rounding_errors = self.costs[indices] - self.by_kind[:, indices].sum(axis=0)
        largest_kinds = shares.argmax(axis=0)
        self.by_kind[largest_kinds, indices] += rounding_errors


def are_near(logged: I64, ours: I64) -> np.ndarray:
    """Say for each pair of costs whether rounding explains their difference."""
    allowed = _SHARE_FOR_ROUNDING * ours + _DOLLARS_FOR_ROUNDING * 10**SCALE
    return np.asarray(np.abs(logged - ours) <= allowed)
