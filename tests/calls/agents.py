"""These helpers look into the bill of an agent's log."""

import collections


def cost_by_session(billed):
    costs = collections.Counter()
    rows = billed.rows
    for session, cost, status in zip(
        rows["_session"], rows["cost_usd"], rows["_status"], strict=True
    ):
        if status == "ok":
            costs[session] += cost
    return costs


def without_exact_cost(billed):
    """Count the calls that are free, estimated or unpriced, as far as there are any."""
    names = ("free_rows", "estimated_cost_rows", "unpriced_rows")
    return {name: billed.totals[name] for name in names if billed.totals[name]}
