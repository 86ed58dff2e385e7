"""These are the metrics of `cache`. Most come from the replay, which `reduce` runs."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from tokmill.runner.metrics import OWN_TIME, MeanMetric, Metric, Metrics
from tokmill.serving.caches.analysis.prompt_rates import COST_COLUMNS
from tokmill.serving.caches.analysis.request_table import SCHEMA
from tokmill.tasks.call_reading import COMMON_METRICS
from tokmill.traffic.billing.money import MONEY

# These totals count the rows that are missing from the tokens, and from the costs.
_NOT_REPLAYED = ("promptless_rows", "rejected_rows")
_NOT_PRICED = ("unpriced_rows", *_NOT_REPLAYED)


def declared_metrics(*, is_hosted: bool, reads_calls: bool) -> Metrics:
    metrics = list(_metrics(is_hosted=is_hosted))
    if reads_calls:
        metrics += COMMON_METRICS
    return Metrics(metrics, [MeanMetric("miss_rate", _miss_rate, unknown_if=_NOT_REPLAYED)])


def _miss_rate(sums: Mapping[str, Any]) -> float | None:
    return sums["uncached_tokens"] / sums["prompt_tokens"] if sums["prompt_tokens"] else None


def _metrics(*, is_hosted: bool) -> Iterator[Metric]:
    """Yield the metrics in the order of the stored columns, and of the summary's totals."""
    yield Metric("turn", pa.int64())
    yield Metric(OWN_TIME, pa.timestamp("us", "UTC"), groupable=True)
    yield Metric("model", pa.string(), groupable=True)
    yield Metric("maker", pa.string(), groupable=True)
    yield Metric.total("requests")
    yield from _request_columns("time", "prompt", "reply")
    yield Metric(
        "prompt_tokens",
        pa.int64(),
        summed=True,
        ranked=True,
        reduce_input=True,
        is_main=True,
        unknown_if=_NOT_REPLAYED,
    )
    yield from _request_columns("reason", "spans", "tool_set", "encoding", "trace_block")
    yield from _request_columns("unseen_tokens", "shortest", "life", "breakpoints")
    yield from _request_columns("marked_depth", "marked_tokens")
    yield Metric("reusable_tokens", pa.int64(), summed=True, reduced=True)
    yield Metric("cached_tokens", pa.int64(), summed=True, reduced=True)
    yield Metric("uncached_tokens", pa.int64(), summed=True, reduced=True, unknown_if=_NOT_REPLAYED)
    yield Metric("lost_tokens", pa.int64(), summed=True, reduced=True, unknown_if=_NOT_REPLAYED)
    yield Metric("logged_prompt_tokens", pa.int64(), summed=True)
    yield Metric("logged_cached_tokens", pa.int64(), summed=True, reduce_input=True)
    yield from _request_columns("logged_writes", "logged_long_writes")
    yield _for_replay("partition", pa.string())
    yield _for_replay("file", pa.string())
    yield _for_replay("row", pa.int64())
    yield _for_replay("depth", pa.int64())  # the number of its prompt's ids
    if is_hosted:
        yield from (_for_replay(name, pa.int64()) for name in COST_COLUMNS.values())
        yield Metric("cache_write_tokens", pa.int64(), summed=True, reduced=True)
        yield Metric("prompt_cost_usd", MONEY, summed=True, reduced=True, unknown_if=_NOT_PRICED)
        yield Metric("saved_usd", MONEY, summed=True, reduced=True)
        yield Metric("no_cache_cost_usd", MONEY, summed=True, unknown_if=_NOT_PRICED)
    yield Metric("broken_by", pa.string(), reduced=True)
    yield Metric("estimated", pa.bool_(), summed=True)
    yield Metric.total("promptless_rows")
    if is_hosted:
        yield Metric.total("unpriced_rows")


def _request_columns(*names: str) -> list[Metric]:
    """Declare columns of the table of requests that only the replay reads."""
    return [_for_replay(name, SCHEMA.field(name).type) for name in names]


def _for_replay(name: str, kind: pa.DataType) -> Metric:
    """Declare a column that is stored for the replay, and is not in `rows/`."""
    return Metric(name, kind, in_rows=False, reduce_input=True)
