"""This package turns the shards' tallies into totals, groups, estimates and overrun budgets."""
