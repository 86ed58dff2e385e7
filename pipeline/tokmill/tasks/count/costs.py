"""This module works out what the counted text costs as input, if each row is one request.

Only lengths are stored. So every run prices all of its rows anew, at the prices of its day.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.timestamps import SECOND
from tokmill.runner.job import Breakdown
from tokmill.runner.totals import tally
from tokmill.runner.totals.run_totals import RunTotals
from tokmill.tasks.count.summary import InputPricing, TokenizerCount

# Output folders store the tallies under these names.
_BREAKDOWN = "lengths:"
_LENGTH_KEY = "#length"
# No model has a smaller window, or a higher rate from fewer tokens on. So all rows up to this
# length share a key, which keeps the tallies small.
_SHORT_ROW = 2048

_UNKNOWN_LENGTHS = "rate for short requests, since an earlier release stored no lengths"


class _Lengths(NamedTuple):
    """For each length, these say how many rows have it, and how many tokens those have."""

    values: I64
    rows: I64
    tokens: I64


def length_breakdowns(counts: Mapping[str, pa.Array]) -> dict[str, Breakdown]:
    """Tally the rows by their length in each of these metrics, which are not ranked."""
    breakdowns = {}
    for metric, tokens in counts.items():
        lengths = np.maximum(columns.with_zeros(tokens), _SHORT_ROW)
        breakdowns[_BREAKDOWN + metric] = Breakdown(
            sources=np.arange(len(tokens)),
            keys={_LENGTH_KEY: columns.to_arrow(lengths)},
            sums={"rows": columns.to_arrow(np.ones(len(tokens), np.int64)), "tokens": tokens},
            by_output_row=True,
        )
    return breakdowns


def with_cost(count: TokenizerCount, model: str, metric: str, totals: RunTotals) -> TokenizerCount:
    """Add a model's cost to the count of its tokenizer, whose tokens are this metric."""
    from tokmill.prices.input_price import input_price  # most runs name no model
    from tokmill.prices.price_list import SCALE

    lengths = _lengths_of(metric, totals)
    shortest_and_longest = [1, count.totals.tokens]  # that any row can be
    asked = np.concatenate([shortest_and_longest, lengths.values])
    price = input_price(model, asked, totals.now // SECOND)
    if price is None:
        return msgspec.structs.replace(count, model=model, input_cost_usd=None)

    base_rate, highest_rate, *rates = price.per_token.tolist()
    cost = base_rate * count.totals.tokens
    for rate, tokens in zip(rates, lengths.tokens.tolist(), strict=True):
        cost += (rate - base_rate) * tokens

    doubts = list(price.doubts)
    has_all_lengths = lengths.tokens.sum() == count.totals.tokens
    if highest_rate != base_rate and not has_all_lengths:
        doubts.append(_UNKNOWN_LENGTHS)
    too_long_rows = None
    if price.window and has_all_lengths:
        too_long_rows = int(lengths.rows[lengths.values > price.window].sum())
    pricing = InputPricing(
        usd_per_million_tokens=Decimal(base_rate * 10**6).scaleb(-SCALE),
        long_context_rows=int(lengths.rows[np.array(rates) != base_rate].sum()),
        window=price.window,
        too_long_rows=too_long_rows,
        doubts=doubts,
        source=price.source,
    )
    dollars = Decimal(cost).scaleb(-SCALE)
    return msgspec.structs.replace(count, model=model, input_cost_usd=dollars, pricing=pricing)


def _lengths_of(metric: str, totals: RunTotals) -> _Lengths:
    """Read a ranked metric's own tally, or else its breakdown. An older folder may lack that."""
    if table := totals.breakdowns.get(tally.value_counts_name(metric)):
        values = columns.to_numpy(tally.key_of(table, metric))
        rows = tally.numbers_of(table, "rows")
        return _Lengths(values, rows, values * rows)
    if table := totals.breakdowns.get(_BREAKDOWN + metric):
        values = columns.to_numpy(tally.key_of(table, _LENGTH_KEY))
        return _Lengths(values, tally.numbers_of(table, "rows"), tally.numbers_of(table, "tokens"))
    nothing = np.zeros(0, np.int64)
    return _Lengths(nothing, nothing, nothing)
