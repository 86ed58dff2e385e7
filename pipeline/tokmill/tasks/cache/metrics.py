"""These are the metrics of `cache`. Most come from the replay, which `reduce` runs."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from tokmill.runner.metrics import OWN_TIME, MeanMetric, Metric, Metrics
from tokmill.tasks.cache.costs import RATE_COLUMNS
from tokmill.tasks.cache.reading.requests import SCHEMA
from tokmill.tasks.call_reading import COMMON_METRICS
from tokmill.traffic.billing.money import MONEY

_UNREAD = ("promptless_rows", "rejected_rows")
_UNPRICED = ("unpriced_rows", *_UNREAD)


def share_of_prompts(name: str, sums: Mapping[str, Any]) -> float | None:
    return sums[name] / sums["prompt_tokens"] if sums["prompt_tokens"] else None


def declared_metrics(*, is_hosted: bool, reads_calls: bool) -> Metrics:
    uncached_share = functools.partial(share_of_prompts, "uncached_tokens")
    miss_rate = MeanMetric("miss_rate", uncached_share, unknown_if=_UNREAD)
    metrics = list(_metrics(is_hosted=is_hosted))
    if reads_calls:
        metrics += COMMON_METRICS
    return Metrics(metrics, [miss_rate])


def _metrics(*, is_hosted: bool) -> Iterator[Metric]:
    yield Metric("turn", pa.int64())
    yield Metric(OWN_TIME, pa.timestamp("us", "UTC"), groupable=True)
    yield Metric("model", pa.string(), groupable=True)
    yield Metric("maker", pa.string(), groupable=True)
    yield Metric.total("requests")
    yield from _of_requests("time", "prompt", "reply")
    yield Metric(
        "prompt_tokens",
        pa.int64(),
        summed=True,
        ranked=True,
        reduce_input=True,
        is_main=True,
        unknown_if=_UNREAD,
    )
    yield from _of_requests("reason", "spans", "tool_set", "encoding", "trace_block")
    yield from _of_requests("unseen_tokens", "shortest", "life", "breakpoints")
    yield from _of_requests("marked_depth", "marked_tokens")
    yield Metric("reusable_tokens", pa.int64(), summed=True, reduced=True)
    yield Metric("cached_tokens", pa.int64(), summed=True, reduced=True)
    yield Metric("uncached_tokens", pa.int64(), summed=True, reduced=True, unknown_if=_UNREAD)
    yield Metric("lost_tokens", pa.int64(), summed=True, reduced=True, unknown_if=_UNREAD)
    yield Metric("logged_prompt_tokens", pa.int64(), summed=True)
    yield Metric("logged_cached_tokens", pa.int64(), summed=True, reduce_input=True)
    yield from _of_requests("logged_writes", "logged_long_writes")
    yield _for_replay("partition", pa.string())
    yield _for_replay("file", pa.string())
    yield _for_replay("row", pa.int64())
    yield _for_replay("depth", pa.int64())  # the number of its prompt's ids
    if is_hosted:
        yield from (_for_replay(name, pa.int64()) for name in RATE_COLUMNS)
        yield Metric("cache_write_tokens", pa.int64(), summed=True, reduced=True)
        yield Metric("prompt_cost_usd", MONEY, summed=True, reduced=True, unknown_if=_UNPRICED)
        yield Metric("saved_usd", MONEY, summed=True, reduced=True)
        yield Metric("no_cache_cost_usd", MONEY, summed=True, unknown_if=_UNPRICED)
    yield Metric("broken_by", pa.string(), reduced=True)
    yield Metric("estimated", pa.bool_(), summed=True)
    yield Metric.total("promptless_rows")
    if is_hosted:
        yield Metric.total("unpriced_rows")


def _of_requests(*names: str) -> list[Metric]:
    """Declare columns of the table of requests that only the replay reads."""
    return [_for_replay(name, SCHEMA.field(name).type) for name in names]


def _for_replay(name: str, kind: pa.DataType) -> Metric:
    return Metric(name, kind, in_rows=False, reduce_input=True)
