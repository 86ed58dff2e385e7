"""This module turns the calls of a batch and their bill into the metrics of its output rows."""

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.calls.reasons import AtLeast, AtMost
from tokmill.calls.usage import UNKNOWN
from tokmill.runner.metrics import OWN_TIME
from tokmill.tasks.chat.metrics import TIME
from tokmill.traffic.billing.bill import Basis, Bill
from tokmill.traffic.billing.counted_calls import CountedCalls
from tokmill.traffic.billing.counts import NO_LIMIT
from tokmill.traffic.billing.money import money_column
from tokmill.traffic.common_fields import common_fields
from tokmill.traffic.output_rows import OutputRows
from tokmill.traffic.texts import route_texts


class Measures:
    """This has the metrics of a batch, as columns with one output row for each call."""

    def __init__(self, counted: CountedCalls, bill: Bill) -> None:
        self.counted = counted
        self.bill = bill
        calls = counted.calls
        self.output = OutputRows(calls.batch, calls.rows, sizes=calls.exists.astype(np.int64))
        self._is_in_order = len(calls) == len(calls.batch)  # No row has a second call.

        model_names = [model.name or None for model in counted.models]
        self.metrics = {
            "call": columns.to_arrow(self.output.numbers_in_row()),
            OWN_TIME: self.column(counted.times.values, counted.times.is_known).view(TIME),
            "model": route_texts(calls, self.output, model_names),
            **self._tokens(),
            **self._costs(),
            **self._limits(),
            **common_fields(calls, self.output),
        }

    def in_order(self, by_call: np.ndarray) -> np.ndarray:
        """Put values that go by call into the order of the output rows."""
        return by_call if self._is_in_order else by_call[self.output.calls]

    def column(self, by_call: np.ndarray, is_known: np.ndarray | None = None) -> pa.Array:
        """Return values by call as a column of the output, with null where they are not known."""
        if is_known is None:
            return columns.to_arrow(self.in_order(by_call))
        return columns.to_arrow(self.in_order(by_call), self.in_order(is_known))

    def money(self, by_call: I64, is_known: np.ndarray | None = None) -> pa.Array:
        """Do as `column` does, for amounts in the price list's units."""
        if is_known is None:
            return money_column(self.in_order(by_call))
        return money_column(self.in_order(by_call), self.in_order(is_known))

    def _tokens(self) -> dict[str, pa.Array]:
        counts = self.counted.counts
        usage = self.counted.usage
        logged = usage.amounts
        is_counted = counts.is_counted
        has_prompt = self.bill.charges.is_logged
        has_reply = usage.own(logged.completion) != UNKNOWN
        return {
            "prompt_tokens": self.column(counts.prompt, is_counted),
            "completion_tokens": self.column(counts.completion, is_counted),
            "total_tokens": self.column(counts.prompt + counts.completion, is_counted),
            "logged_prompt_tokens": self.column(usage.added_up(logged.prompt), has_prompt),
            "logged_completion_tokens": self.column(usage.added_up(logged.completion), has_reply),
            "cached_tokens": self.column(usage.added_up(logged.cache_read), has_prompt),
            "cache_write_tokens": self.column(usage.added_up(logged.cache_write), has_prompt),
            "reasoning_tokens": self.column(usage.added_up(logged.reasoning), has_reply),
            "uncounted_rows": self.column(~is_counted & ~self.counted.calls.is_free),
            "control_token_rows": self.column(counts.has_control_token),
        }

    def _costs(self) -> dict[str, pa.Array]:
        bill = self.bill
        calls = self.counted.calls
        is_priced = bill.bases != Basis.UNPRICED
        is_from_count = bill.bases == Basis.COUNTED
        has_estimated_count = self.counted.counts.reasons.mask(len(calls))
        has_estimated_charge = bill.reasons.mask(len(calls))
        has_estimated_cost = has_estimated_charge | (has_estimated_count & is_from_count)
        is_estimate = has_estimated_cost & is_priced
        has_no_reply = self.counted.usage.own(bill.charges.usage.amounts["completion"]) == 0
        basis_names = columns.to_arrow_strings([basis.name.lower() for basis in Basis])
        return {
            "calls": self.column((~calls.is_free).astype(np.int64)),
            "cost_usd": self.money(bill.costs, is_priced),
            "logged_cost_usd": self.money(bill.logged_costs, bill.has_logged_cost),
            "cost_basis": basis_names.take(self.column(bill.bases)),
            "estimated": self.column(has_estimated_count | has_estimated_charge),
            "estimated_cost_rows": self.column(is_estimate),
            "at_least_rows": self.column(is_estimate & self._has_only_reasons(AtLeast)),
            "at_most_rows": self.column(is_estimate & self._has_only_reasons(AtMost)),
            "unread_cost_usd": self.money(np.where(is_priced, bill.unread_costs, 0)),
            "unpriced_rows": self.column(~is_priced),
            "prompt_only_rows": self.column(is_from_count & has_no_reply),
            "free_rows": self.column(calls.is_free),
        }

    def _has_only_reasons(self, kind: type[str]) -> np.ndarray:
        """Say for each call whether all that makes its cost an estimate errs in this direction."""
        size = len(self.counted.calls)
        of_counts = self.counted.counts.reasons.mask(size, other_than=kind)
        of_bill = self.bill.reasons.mask(size, other_than=kind)
        return np.asarray(~(of_bill | (of_counts & (self.bill.bases == Basis.COUNTED))))

    def _limits(self) -> dict[str, pa.Array]:
        """Check our count against the model's limits, or else the logged tokens."""
        counted = self.counted
        counts = counted.counts
        usage = counted.usage
        limits = counted.per_call(lambda model: _or_no_limit(model.prompt_limit))
        windows = counted.per_call(lambda model: _or_no_limit(model.window))
        is_counted = counts.is_counted
        prompts = np.where(is_counted, counts.prompt, usage.own(usage.amounts.prompt))

        is_checked = (limits != NO_LIMIT) & (prompts != UNKNOWN) & ~self.bill.charges.is_sum
        # A call that searched has read its prompt many times, and logs the sum.
        has_searched = usage.own(usage.amounts.parts["web_searches"]) != 0
        is_checked &= is_counted | ~has_searched

        remaining = limits - prompts
        drop_turns = np.where(is_checked & (remaining >= 0), 0, counts.drop_turns)
        is_whole_over = counts.prompt + counts.completion > windows
        return {
            "over_context": self.column(remaining < 0, is_checked),
            "whole_over_context": self.column(is_whole_over, is_counted & (windows != NO_LIMIT)),
            "remaining_tokens": self.column(remaining, is_checked),
            "drop_turns": self.column(drop_turns, drop_turns != UNKNOWN),
            "unchecked_rows": self.column(~is_checked & ~counted.calls.is_free),
        }


def _or_no_limit(limit: int | None) -> int:
    return NO_LIMIT if limit is None else limit
