"""This module makes totals of metrics. They count for what the calls in the input lack."""

import bisect
import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tokmill.calls.call import HIGHEST_RANK, Call
from tokmill.calls.figures.looks import unit_of
from tokmill.calls.json_values import Object, compact, count_in, first_of, is_given, number_in
from tokmill.calls.reasons import UNKNOWN_LIFETIME, AtLeast
from tokmill.calls.shapes.tools.opentelemetry import claude_code
from tokmill.calls.shapes.tools.opentelemetry.records import Metric, Record
from tokmill.calls.shapes.tools.opentelemetry.repeats import service_key
from tokmill.calls.shapes.tools.opentelemetry.spans import describe

_CLAUDE_CODES_COST = "claude_code.cost.usage"
_OF_CLAUDE_CODE = ("claude_code.token.usage", _CLAUDE_CODES_COST)
_OF_THE_CONVENTIONS = "gen_ai.client.token.usage"
_TOKEN_TYPES = ("type", "gen_ai.token.type")
_KEYS_BY_TYPE = {
    "input": "input_tokens",
    "output": "output_tokens",
    "completion": "output_tokens",
    "cacheRead": "cache_read_input_tokens",
    "cacheCreation": "cache_creation_input_tokens",
}
_VALUES = ("asInt", "asDouble", "sum")
_NAME_OF_SPEND = re.compile("token|cost|spend|usd|credit|(llm|gen_ai).*usage")
_NAME_OF_NO_SPEND = re.compile("token_storage|efficiency")
_COST = "cost"
_KEY_BYTES = 12
_LONGEST_NAME = 100


def calls_of_metrics(metrics: Iterable[Metric]) -> Iterator[Call]:
    """Yield a total for each series of usage, and an unpriced call for each unknown metric."""
    readings: dict[str, list[_Reading]] = {}  # by series
    for metric in metrics:
        if metric.name in _OF_CLAUDE_CODE or metric.name == _OF_THE_CONVENTIONS:
            for point in metric.points:
                series = _series(metric, point)
                _add(point, readings.setdefault(series, []), is_cumulative=metric.is_cumulative)
        elif _may_be_spend(metric):
            yield _stand_in(metric)
    for series, of_series in readings.items():
        for reading in of_series:
            if any(reading.figures.values()):
                yield _total(series, reading)


class _Reading(NamedTuple):
    """A reading is what one export says of a series: a point for each type of token, and a cost."""

    first_point: Record
    is_cumulative: bool
    figures: dict[str, float]  # by their keys in a usage block


def _series(metric: Metric, point: Record) -> str:
    """Name what the points of one series share, which is all but their type of token."""
    names = sorted(name for name in point.attributes if name not in _TOKEN_TYPES)
    labels = {name: point.attributes[name] for name in names}
    return compact([metric.name in _OF_CLAUDE_CODE, point.project, labels])


def _add(point: Record, readings: list[_Reading], *, is_cumulative: bool) -> None:
    """Add a point to the first reading that lacks its figure. A row may hold several exports."""
    token_type = str(first_of(point.attributes, *_TOKEN_TYPES))
    key = _KEYS_BY_TYPE.get(token_type, f"{token_type}_tokens")
    if point.name == _CLAUDE_CODES_COST:
        key = _COST
    index = bisect.bisect_left(readings, True, key=lambda reading: key not in reading.figures)
    if index == len(readings):
        readings.append(_Reading(point, is_cumulative, {}))
    readings[index].figures[key] = _value(point)


def _value(point: Record) -> float:
    for name in _VALUES:
        if is_given(point.fields.get(name)):
            return count_in(point.fields, name)
    raise ValueError(f"a point of the metric {point.name} has no value")


def _total(series: str, reading: _Reading) -> Call:
    point = reading.first_point
    usage: Object = dict(reading.figures)
    call = Call(is_sum=True, is_exported=True)
    describe(call, point)
    call.time = point.fields.get("timeUnixNano")
    call.tool_cost = usage.pop(_COST, None)
    if usage:  # a delta may leave out a type that has not grown
        usage.setdefault("input_tokens", 0)
    call.usage = usage or None

    # A cumulative reading includes all that have the same start, and the largest of them counts.
    period = [point.fields.get("startTimeUnixNano"), None if reading.is_cumulative else call.time]
    text = compact([series, period]).encode(errors="replace")
    call.identity = f"metric {hashlib.blake2b(text, digest_size=_KEY_BYTES).hexdigest()}"
    call.rank = int(min(max(sum(usage.values()), 0), HIGHEST_RANK))

    if point.name == _OF_THE_CONVENTIONS:
        call.total_of = service_key(point)
        call.reasons += ("metric, which has no figure for the cache",)
        return call
    call.total_of = claude_code.metrics_key(point.attributes)
    call.user = claude_code.user_of(point.attributes)
    if usage and point.attributes.get("speed") == "fast":
        usage["speed"] = "fast"
    if usage.get("cache_creation_input_tokens") and not call.tool_cost:
        call.reasons += (UNKNOWN_LIFETIME,)
    return call


def _may_be_spend(metric: Metric) -> bool:
    looks_like_spend = _NAME_OF_SPEND.search(metric.name) and unit_of(f".{metric.name}")
    if not looks_like_spend or _NAME_OF_NO_SPEND.search(metric.name):
        return False
    return any(number_in(first_of(point.fields, *_VALUES)) > 0 for point in metric.points)


def _stand_in(metric: Metric) -> Call:
    """Return an unpriced call, which counts only if the input has no call of the same service."""
    point = metric.points[0]
    call = Call(is_stand_in=True, is_exported=True, project=point.project)
    call.time = point.fields.get("timeUnixNano")
    call.identity = f"metric {metric.name} {point.project}"
    call.covered_by = (service_key(point),)
    call.reasons = (AtLeast(f"unread metric: {metric.name[:_LONGEST_NAME]!a}"),)
    return call
