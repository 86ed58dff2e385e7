"""Providers' usage reports: pages of time buckets, whose results are each a sum of calls."""

from collections.abc import Iterator
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, compact, identifier_in, number_in, objects_in


def is_count(name: str) -> bool:
    return name.endswith(("tokens", "requests", "seconds", "characters", "images"))


def stated(dollars: Any) -> Object:
    """The usage of a provider's own charge, which holds even where it is 0."""
    return {"cost": dollars, "is_byok": False}


def results_of(row: Object) -> Iterator[tuple[Object, Object]]:
    """Each result with its bucket, of a page or of one bucket."""
    for bucket in objects_in(row, "data") or [row]:
        yield from ((bucket, result) for result in objects_in(bucket, "results"))


def summed_call(result: Object, provider: str, start: Any, end: Any) -> Call:
    """A later download repeats a bucket, and has more in it if it was not over."""
    texts = {name: value for name, value in result.items() if isinstance(value, str | bool)}
    labels = {name: text for name, text in texts.items() if not is_count(name)}
    counts = {name: value for name, value in result.items() if name not in labels}
    return Call(
        model=result.get("model"),
        host=provider,
        time=start,
        service=result.get("service_tier"),
        usage=counts,
        project=identifier_in(result, "project_id", "workspace_id"),
        user=identifier_in(result, "user_id"),
        identity=compact([provider, start, end, sorted(labels.items())]),
        rank=int(min(sum(map(number_in, counts.values())), 2**53)),
        is_sum=True,
        is_exported=True,
    )
