"""These files read providers' usage reports.

A report is pages of time *buckets*. Each bucket has *results*, and each result is a sum of calls.
"""

from collections.abc import Iterator
from typing import Any

from tokmill.calls.call import HIGHEST_RANK, Call
from tokmill.calls.json_values import Object, compact, identifier_in, number_in, objects_in


def is_count(name: str) -> bool:
    return name.endswith(("tokens", "requests", "seconds", "characters", "images"))


def usage_of_charge(dollars: Any) -> Object:
    """Return the usage that states a provider's own charge. `is_byok` makes even 0 hold."""
    return {"cost": dollars, "is_byok": False}


def results_of(row: Object) -> Iterator[tuple[Object, Object]]:
    """Yield each bucket with each of its results. The row is a page, or one bucket."""
    for bucket in objects_in(row, "data") or [row]:
        for result in objects_in(bucket, "results"):
            yield bucket, result


def summed_call(result: Object, provider: str, start: Any, end: Any) -> Call:
    """Return the call of one result.

    A later download repeats a bucket, and has more in it if the bucket was not over. So the labels
    and the times are the call's identity, and the sum of its counts is its rank.
    """
    labels: Object = {}
    counts: Object = {}
    for name, value in result.items():
        if isinstance(value, str | bool) and not is_count(name):
            labels[name] = value
        else:
            counts[name] = value
    return Call(
        model=result.get("model"),
        host=provider,
        time=start,
        service=result.get("service_tier"),
        usage=counts,
        project=identifier_in(result, "project_id", "workspace_id"),
        user=identifier_in(result, "user_id"),
        identity=compact([provider, start, end, sorted(labels.items())]),
        rank=int(min(sum(map(number_in, counts.values())), HIGHEST_RANK)),
        is_sum=True,
        is_exported=True,
    )
