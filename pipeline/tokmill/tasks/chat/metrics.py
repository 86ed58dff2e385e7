"""These are the metrics of `chat`: the columns of its rows, and its totals."""

import pyarrow as pa

from tokmill.runner.metrics import OWN_TIME, Metric, Metrics
from tokmill.tasks.call_reading import COMMON_METRICS
from tokmill.tasks.chat.forecast_gauge import FORECAST
from tokmill.traffic.billing.money import MONEY

TIME = pa.timestamp("us", "UTC")


def _own_count(name: str) -> Metric:
    return Metric(name, pa.int64(), summed=True, ranked=True, unknown_if=("uncounted_rows",))


METRICS = Metrics(
    [
        Metric("call", pa.int64()),
        Metric(OWN_TIME, TIME, groupable=True),
        Metric("model", pa.string(), groupable=True),
        Metric("calls", pa.int64(), summed=True),
        _own_count("prompt_tokens"),
        _own_count("completion_tokens"),
        _own_count("total_tokens"),
        Metric("logged_prompt_tokens", pa.int64(), summed=True),
        Metric("logged_completion_tokens", pa.int64(), summed=True),
        Metric("cached_tokens", pa.int64(), summed=True),
        Metric("cache_write_tokens", pa.int64(), summed=True),
        Metric("reasoning_tokens", pa.int64(), summed=True),
        Metric(
            "cost_usd",
            MONEY,
            summed=True,
            is_main=True,
            unknown_if=("unpriced_rows", "rejected_rows"),
            may_lack="unread_cost_usd",
        ),
        Metric("logged_cost_usd", MONEY, summed=True),
        Metric("cost_basis", pa.string()),
        Metric("over_context", pa.bool_(), summed=True, unknown_if=("unchecked_rows",)),
        Metric(
            "whole_over_context",
            pa.bool_(),
            summed=True,
            unknown_if=("unchecked_rows", "uncounted_rows"),
        ),
        Metric("remaining_tokens", pa.int64()),
        Metric("drop_turns", pa.int64()),
        Metric("estimated", pa.bool_(), summed=True),
        Metric.total("estimated_cost_rows"),
        Metric.detail("at_least_rows"),
        Metric.detail("at_most_rows"),
        Metric.detail("unread_cost_usd"),
        Metric.total("free_rows"),
        Metric.total("unpriced_rows"),
        Metric.total("uncounted_rows"),
        Metric.total("unchecked_rows"),
        Metric.total("control_token_rows"),
        Metric.total("prompt_only_rows"),
        *COMMON_METRICS,
    ],
    gauges=[FORECAST],
)
