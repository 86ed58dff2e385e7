"""This module reads the reports of Anthropic's usage and cost endpoints."""

import re
from collections.abc import Iterator
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object, first_of, identifier_in, number_in
from tokmill.calls.shape import Shape
from tokmill.calls.shapes.reports import results_of, summed_call, usage_of_charge

_CENTS_IN_A_DOLLAR = 100
_RATE_LABELS = ("inference_geo", "speed")
_COUNTS = (
    "{uncached_input_tokens,cache_read_input_tokens,output_tokens}",
    "cache_creation.{ephemeral_5m_input_tokens,ephemeral_1h_input_tokens}",
    "server_tool_use.web_search_requests",
)
# The API writes 0-200k and 200k-1M. The console writes ≤ 200k and 200k - 1M.
_SHORT_PROMPTS = re.compile(r"(?:0\s*[-\u2013]|≤|<=?)\s*(\d{1,6})k", re.IGNORECASE)
_LONG_PROMPTS = re.compile(r">|[1-9]\d*k", re.IGNORECASE)
_KEYS_OF_COLUMNS = {
    "usage_input_tokens_no_cache": "uncached_input_tokens",
    "usage_input_tokens_cache_write_5m": "cache_creation.ephemeral_5m_input_tokens",
    "usage_input_tokens_cache_write_1h": "cache_creation.ephemeral_1h_input_tokens",
    "usage_input_tokens_cache_read": "cache_read_input_tokens",
    "usage_output_tokens": "output_tokens",
    "web_search_count": "web_search_requests",
}


class AnthropicUsage(Shape):
    name = "anthropic-usage"
    identifying_columns = (
        ("data.0.starting_at",),
        ("starting_at", "results"),
    )
    other_columns = ("data", "ending_at")
    accounts = Accounts(charged=tuple(f"{{,data.}}results.{count}" for count in _COUNTS))

    def calls(self, row: Object) -> Iterator[Call]:
        for bucket, result in results_of(row):
            yield _call(bucket, result)


class AnthropicUsageTable(Shape):
    """This reads the CSV files that Anthropic's console exports.

    They list API keys by name, and two keys may share one. So no row is taken for a repeat.
    """

    name = "anthropic-usage-table"
    identifying_columns = (("usage_date_utc", "usage_type"),)
    other_columns = (
        *("model_version", "model", "context_window", "cost_usd", "inference_geo", "speed"),
        "workspace",
        *_KEYS_OF_COLUMNS,
    )
    reads_counts = True
    accounts = Accounts(
        charged=(*_KEYS_OF_COLUMNS, "cost_usd"),
        harmless=("list_price_usd",),  # before any discount
    )

    def calls(self, row: Object) -> Iterator[Call]:
        call = Call(host="anthropic", time=row["usage_date_utc"], is_sum=True, is_exported=True)
        call.model = first_of(row, "model_version", "model")
        call.project = identifier_in(row, "workspace")
        figures = (name for name in row if "tokens" in name or name.endswith("_count"))
        call.usage = {_KEYS_OF_COLUMNS.get(name, name): row[name] for name in figures}
        if "cost_usd" in row:
            call.usage |= usage_of_charge(row["cost_usd"])
        else:
            call.usage |= {name: row.get(name) for name in _RATE_LABELS}
            call.service = row["usage_type"]
            _read_context_window(call, row.get("context_window"))
        yield call


def _call(bucket: Object, result: Object) -> Call:
    cents = number_in(result.get("amount"))
    if result.get("amount"):  # it is text, which would be taken for a label
        result = result | {"amount": cents}
    call = summed_call(result, "anthropic", bucket.get("starting_at"), bucket.get("ending_at"))
    _read_context_window(call, result.get("context_window"))
    if "amount" in result:
        call.usage = usage_of_charge(cents / _CENTS_IN_A_DOLLAR)
        return call
    call.usage |= {name: result.get(name) for name in _RATE_LABELS}
    if not call.service:
        call.reasons += ("report that is not grouped by service_tier",)
    return call


def _read_context_window(call: Call, label: Any) -> None:
    """Note how long the prompts of a sum were, if the report is grouped by that."""
    text = str(label).strip()
    if short := _SHORT_PROMPTS.fullmatch(text):
        call.longest_prompt = int(short[1]) * 1000
    else:
        call.long_context = bool(_LONG_PROMPTS.match(text))
