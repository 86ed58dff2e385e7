"""This module turns the facts of some calls into their bill and their metrics."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.calls.reasons import AtLeast, AtMost
from tokmill.tasks.chat.facts import CallFacts
from tokmill.traffic.billing.bill import Basis, Bill
from tokmill.traffic.billing.money import money_column

# These are the columns of `rows/` that a price decides.
PRICED_COLUMNS = ("cost_usd", "cost_basis", "estimated")


class Measures:
    """This has all the metrics of some calls. One that the facts have already is kept as it is."""

    def __init__(self, facts: CallFacts) -> None:
        self.facts = facts
        self.bill = Bill(facts.billable, facts.quotes)
        self.metrics = self._costs() | self._counts_of_calls() | dict(facts.metrics)

    def _counts_of_calls(self) -> dict[str, pa.Array]:
        traits = self.facts.billable.traits
        has_control_token = {"control_token_rows": columns.to_arrow(traits.has_control_token)}
        return has_control_token | unmeasured_calls(self.facts.metrics, traits.is_free)

    def _costs(self) -> dict[str, pa.Array]:
        bill = self.bill
        billable = self.facts.billable
        is_priced = bill.bases != Basis.UNPRICED
        is_from_count = bill.bases == Basis.COUNTED
        has_estimated_count = billable.doubts.of_counts.mask(billable.size)
        has_estimated_charge = bill.reasons.mask(billable.size)
        has_estimated_cost = has_estimated_charge | (has_estimated_count & is_from_count)
        is_estimate = has_estimated_cost & is_priced
        has_no_reply = billable.own(billable.blocks.amounts["completion"]) == 0
        basis_names = columns.to_arrow_strings([basis.name.lower() for basis in Basis])
        return {
            "cost_usd": money_column(bill.costs, is_priced),
            "logged_cost_usd": money_column(bill.logged_costs, bill.has_logged_cost),
            "cost_basis": basis_names.take(columns.to_arrow(bill.bases)),
            "estimated": columns.to_arrow(has_estimated_count | has_estimated_charge),
            "estimated_cost_rows": columns.to_arrow(is_estimate),
            "at_least_rows": columns.to_arrow(is_estimate & self._has_only_reasons(AtLeast)),
            "at_most_rows": columns.to_arrow(is_estimate & self._has_only_reasons(AtMost)),
            "unread_cost_usd": money_column(np.where(is_priced, bill.unread_costs, 0)),
            "unpriced_rows": columns.to_arrow(~is_priced),
            "prompt_only_rows": columns.to_arrow(is_from_count & has_no_reply),
        }

    def _has_only_reasons(self, kind: type[str]) -> np.ndarray:
        """Say for each call whether all that makes its cost an estimate errs in this direction."""
        billable = self.facts.billable
        of_counts = billable.doubts.of_counts.mask(billable.size, other_than=kind)
        of_bill = self.bill.reasons.mask(billable.size, other_than=kind)
        return np.asarray(~(of_bill | (of_counts & (self.bill.bases == Basis.COUNTED))))


def unmeasured_calls(in_rows: Mapping[str, pa.Array], is_free: np.ndarray) -> dict[str, pa.Array]:
    """Return the metrics that say which calls are free, or lack a column of `rows/`."""
    return {
        "free_rows": columns.to_arrow(is_free),
        "uncounted_rows": columns.to_arrow(~columns.present(in_rows["prompt_tokens"]) & ~is_free),
        "unchecked_rows": columns.to_arrow(~columns.present(in_rows["over_context"]) & ~is_free),
    }
