"""This module gathers all that the cost of a call depends on, except its price.

It has nothing but numbers, flags and reasons, so that an output folder can store it, and price the
call again when its log is gone.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import F64, I64
from tokmill.calls.reasons import UNKNOWN_LIFETIME, MayRepeat
from tokmill.calls.usage import UNKNOWN
from tokmill.calls.usage.keys import key_of
from tokmill.inputs.timestamps import Times
from tokmill.prices import pricing
from tokmill.prices.price_list import SCALE
from tokmill.traffic.billing import bare_usage
from tokmill.traffic.billing.charges import Charges
from tokmill.traffic.billing.counted_calls import CountedCalls
from tokmill.traffic.reasons import TOKENS_OF_ANOTHER_MODEL, Reasons


class Traits(NamedTuple):
    """Each array says whether each call has that trait. Output folders store these names."""

    is_free: np.ndarray
    is_counted: np.ndarray  # We have counted its prompt.
    has_control_token: np.ndarray
    is_logged: np.ndarray  # Its usage has the prompt's tokens.
    has_logged_reply: np.ndarray
    has_lone_total: np.ndarray  # Its usage has only the sum of the prompt and the reply.
    is_unfinished: np.ndarray  # Its usage is not final.
    has_stated_cost: np.ndarray  # Its logged cost is the provider's own charge.
    has_tool_cost: np.ndarray  # Its logged cost is what a logging tool worked out.
    is_made_a_batch: np.ndarray  # by --batch, which no logging tool knows
    knows_lifetime: np.ndarray  # Its usage says how long its cache writes last.
    is_sum: np.ndarray  # of several calls
    is_taken_for_sum: np.ndarray  # Only its size says so.
    is_total: np.ndarray  # It counts for what its parts lack.
    counts_requests: np.ndarray  # Its usage says how many calls it is of.
    is_bare_usage: np.ndarray  # see `bare_usage.py`
    has_only_a_date: np.ndarray


class Doubts(NamedTuple):
    """These are the reasons for an estimate that no price decides."""

    of_counts: Reasons  # They bear on a cost that is from our own count.
    of_amounts: Reasons  # They bear on a cost that is not taken from the log.
    of_any_cost: Reasons


class Blocks(NamedTuple):
    """A call's own block of usage has the call's index. Further blocks come after all the calls."""

    owners: I64  # the call of each
    amounts: Mapping[str, I64]  # as in `pricing.Usage`
    contexts: I64
    has_amounts: np.ndarray


class Billable(NamedTuple):
    """These are some calls, ready to be priced. Money is in the price list's units."""

    blocks: Blocks
    # The rest go by call.
    times: Times
    traits: Traits
    doubts: Doubts
    logged_costs: I64
    unread_costs: I64  # the most that the figures which nothing accounts for may add
    longest_prompts: I64  # of a sum that says so, and else 0

    @property
    def size(self) -> int:
        """This is the number of calls."""
        return len(self.logged_costs)

    @property
    def times_by_block(self) -> Times:
        if len(self.blocks.owners) == self.size:
            return self.times
        return Times(*(array[self.blocks.owners] for array in self.times))

    @property
    def is_charged(self) -> np.ndarray:
        """This says for each block whether it needs a price."""
        return np.asarray(self.blocks.has_amounts & ~self.traits.is_free[self.blocks.owners])

    def own(self, by_block: np.ndarray) -> np.ndarray:
        """Return the values of the calls' own blocks."""
        return by_block[: self.size]

    def added_up(self, by_block: I64) -> I64:
        """Return each call's sum over its blocks."""
        sums = by_block[: self.size].copy()
        np.add.at(sums, self.blocks.owners[self.size :], by_block[self.size :])
        return sums

    def blocks_of(self, calls: I64) -> I64:
        """Return the blocks that `taken` keeps for these calls, in its order."""
        is_taken = np.isin(self.blocks.owners[self.size :], calls)
        return np.concatenate([calls, self.size + np.flatnonzero(is_taken)])

    def taken(self, calls: I64) -> "Billable":
        """Return the calls at these distinct indices, in this order."""
        new_indices = np.full(self.size, -1)
        new_indices[calls] = np.arange(len(calls))
        blocks = self.blocks_of(calls)
        return Billable(
            blocks=Blocks(
                owners=new_indices[self.blocks.owners[blocks]],
                amounts={unit: amount[blocks] for unit, amount in self.blocks.amounts.items()},
                contexts=self.blocks.contexts[blocks],
                has_amounts=self.blocks.has_amounts[blocks],
            ),
            times=Times(*(array[calls] for array in self.times)),
            traits=Traits(*(trait[calls] for trait in self.traits)),
            doubts=Doubts(*(reasons.renumbered(new_indices) for reasons in self.doubts)),
            logged_costs=self.logged_costs[calls],
            unread_costs=self.unread_costs[calls],
            longest_prompts=self.longest_prompts[calls],
        )


def billable_of(counted: CountedCalls, *, all_batch: bool) -> Billable:
    """`all_batch` is --batch."""
    usage = counted.usage
    logged = usage.amounts
    charges = Charges(counted)
    stated_costs, has_stated_cost = _money(usage.own(logged.stated_cost))
    tool_costs, has_tool_cost = _money(np.where(usage.tool_costs > 0, usage.tool_costs, np.nan))
    unread_costs, _ = _money(counted.unread_dollars)

    is_unfinished = np.zeros(len(counted.calls), bool)
    is_unfinished[usage.unfinished] = True
    counts_requests = usage.own(logged.requests) > 0
    is_bare_usage = bare_usage.is_in_own_table(counted) & ~counts_requests & ~charges.is_sum
    traits = Traits(
        is_free=counted.calls.is_free,
        is_counted=counted.counts.is_counted,
        has_control_token=counted.counts.has_control_token,
        is_logged=charges.is_logged,
        has_logged_reply=usage.own(logged.completion) != UNKNOWN,
        has_lone_total=usage.own(logged.lone_totals) != UNKNOWN,
        is_unfinished=is_unfinished,
        has_stated_cost=has_stated_cost,
        has_tool_cost=has_tool_cost & ~has_stated_cost,
        is_made_a_batch=np.full(len(counted.calls), all_batch),
        knows_lifetime=_knows_lifetime(counted, has_tool_cost),
        is_sum=charges.is_sum,
        is_taken_for_sum=charges.is_taken_for_sum,
        is_total=usage.is_total,
        counts_requests=counts_requests,
        is_bare_usage=is_bare_usage,
        has_only_a_date=bare_usage.has_only_a_date(counted, is_bare_usage),
    )
    return Billable(
        blocks=Blocks(usage.owners, charges.amounts, charges.contexts, charges.is_known),
        times=counted.times,
        traits=traits,
        doubts=_doubts(counted, charges),
        logged_costs=np.where(has_stated_cost, stated_costs, tool_costs),
        unread_costs=unread_costs,
        longest_prompts=_longest_prompts(counted, charges.is_sum),
    )


def _doubts(counted: CountedCalls, charges: Charges) -> Doubts:
    usage = counted.usage
    of_amounts = Reasons()
    of_any_cost = Reasons(usage.unread)
    for reason, indices in (*charges.reasons, *usage.reasons):
        kind = of_any_cost if isinstance(reason, MayRepeat) else of_amounts
        kind.add(reason, indices)

    is_garbled = np.isnan(usage.tool_costs) & charges.is_logged
    of_any_cost.add("logged cost that is not a number", np.flatnonzero(is_garbled))
    is_replaced = counted.per_call(lambda model: model.billed.is_replaced)
    of_any_cost.add(TOKENS_OF_ANOTHER_MODEL, np.flatnonzero(is_replaced & charges.is_logged))
    return Doubts(counted.counts.reasons, of_amounts, of_any_cost)


def _knows_lifetime(counted: CountedCalls, has_tool_cost: np.ndarray) -> np.ndarray:
    """This matters only where a tool's cost can tell the lifetime, and is false elsewhere."""
    usage = counted.usage
    knows_lifetime = np.zeros_like(has_tool_cost)
    if not has_tool_cost.any():
        return knows_lifetime
    for path, blocks, _ in usage.amounts.figures.columns():
        if (key_of(path).meaning or "").startswith("cache_write_"):
            knows_lifetime[usage.owners[blocks]] = True
    # A sum may know the lifetime of only some of its writes.
    knows_lifetime[usage.reasons.calls_with(UNKNOWN_LIFETIME)] = False
    return np.asarray(knows_lifetime & has_tool_cost)


def _longest_prompts(counted: CountedCalls, is_sum: np.ndarray) -> I64:
    longest = np.zeros(len(is_sum), np.int64)
    for index in np.flatnonzero(is_sum).tolist():
        record = counted.calls.records.get(index)
        if record and record.longest_prompt:
            longest[index] = record.longest_prompt
    return longest


def _money(dollars: F64) -> tuple[I64, np.ndarray]:
    """Convert dollars to the price list's units, and say which are known. NaN is not."""
    units = np.minimum(dollars, pricing.MOST_COST) * 10.0**SCALE  # so that no float overflows
    is_known = units < pricing.MOST_COST
    return np.rint(np.where(is_known, units, 0)).astype(np.int64), is_known
