"""Other people's logs get the bills that they are known to have."""

import json
from decimal import Decimal

import genai_prices
import pyarrow as pa
import pytest

import tokmill
from tests.calls.logs import exact

# This has the name that the expected figures have for each of our columns.
_TOKENS = {
    "logged_prompt_tokens": "prompt_tokens",
    "logged_completion_tokens": "completion_tokens",
    "cached_tokens": "cached_tokens",
    "cache_write_tokens": "cache_write_tokens",
}


def listed_cost(expected, url):
    usage = genai_prices.Usage(
        input_tokens=expected["prompt_tokens"], output_tokens=expected["completion_tokens"]
    )
    return genai_prices.calc_price(usage, expected["model"], provider_api_url=url).total_price


def test_recorded_calls(reference_data):
    path = reference_data / "calls/recorded.jsonl.zst"
    recorded = [json.loads(line) for line in pa.input_stream(path).read().splitlines()]
    rows = tokmill.chat(path, harmless=["expected.*"]).rows.to_pylist()
    priced = 0
    right = 0
    for row, recording in zip(rows, recorded, strict=True):
        expected = recording["expected"]
        for ours, theirs in (_TOKENS | {"reasoning_tokens": "reasoning_tokens"}).items():
            assert (row[ours] or 0) == expected.get(theirs, 0), (row["_row"], ours)
        cost = expected.get("logged_cost_usd") or expected["cost_usd"]
        if cost is None:
            if row["cost_usd"] and not row["estimated"]:  # one label lacks a price that is listed
                assert row["cost_usd"] == listed_cost(expected, recording["url"]), row["_row"]
            continue
        is_right = row["cost_usd"] == pytest.approx(Decimal(cost), rel=Decimal("1e-6"), abs=0)
        assert is_right or row["estimated"] or row["cost_usd"] is None, row["_row"]
        priced += 1
        if is_right:
            right += 1
    assert right >= 0.99 * priced > 1000


def test_samples_of_each_export(reference_data):
    folder = reference_data / "calls/samples"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        totals = tokmill.chat(folder / name, price_date="2026-11-10").summary["totals"]
        found = {theirs: totals[ours] for ours, theirs in _TOKENS.items()}
        found |= {"calls": totals["calls"], "cost_usd": exact(totals["cost_usd"])}
        wanted = {key: exact(expected[key]) for key in found}
        # OpenAI's report does not say whether any call of its two sums for gpt-5.4 was long.
        estimates = 2 if name == "openai-usage.json" else 0
        assert (found, totals["estimated_cost_rows"]) == (wanted, estimates), name
