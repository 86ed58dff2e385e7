"""Tallies merge exactly."""

import collections
from decimal import Decimal, localcontext

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tokmill.runner.totals import tally

amounts = st.none() | st.decimals(-(10**15), 10**15, places=18)
entries = st.tuples(st.sampled_from(["a", "b", None]), st.sampled_from([1, 2, None]), amounts)


@given(st.lists(st.lists(entries, max_size=8), min_size=1, max_size=5))
def test_decimals_sum_exactly_however_the_rows_are_split(batches):
    tallies = tally.Tallies()
    expected = collections.defaultdict(Decimal)
    for batch in batches:
        teams = [team for team, _, _ in batch]
        days = [day for _, day, _ in batch]
        costs = [cost for _, _, cost in batch]
        keys = {"team": pa.array(teams), "day": pa.array(days)}
        table = tally.tally(keys, {"cost": pa.array(costs, pa.decimal128(38, 18))})
        tallies.add(tally.unpack(tally.pack({"costs": table})))
        with localcontext(prec=60):
            for team, day, cost in batch:
                expected[team, day] += cost or 0
    rows = tally.rows_of(tallies.merged()["costs"])
    assert {tuple(key.values()): sums["cost"] for key, sums in rows} == expected
