"""This module takes OpenTelemetry's spans out of the envelopes that exporters put them in.

Those are OTLP's JSON, Tempo's and Jaeger's. A row may also be one span.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tokmill.calls.json_values import Object, first_of, identifier_in, object_in, objects_in


class TraceSpan(NamedTuple):
    fields: Object  # its ids, time and status, under OTLP's names or the console exporter's
    attributes: Object
    project: str | None  # this is named outside the span


def spans_in(row: Object) -> Iterator[TraceSpan]:
    if "attributes" in row:
        yield TraceSpan(row, _attributes(row), _project(row))
        return
    for resource in objects_in(first_of(row, "resourceSpans", "resource_spans", "batches")):
        project = _project(resource)
        scopes = first_of(resource, "scopeSpans", "scope_spans", "instrumentationLibrarySpans")
        for scope in objects_in(scopes):
            for span in objects_in(scope, "spans"):
                yield TraceSpan(span, _attributes(span), project)
    for trace in objects_in(row, "data") or [row]:
        processes = object_in(trace, "processes")
        for span in objects_in(trace, "spans"):
            yield _from_jaeger(span, processes)


def _from_jaeger(span: Object, processes: Object) -> TraceSpan:
    tags = {str(tag.get("key")): tag.get("value") for tag in objects_in(span, "tags")}
    references = objects_in(span, "references")
    fields = {
        "traceId": span.get("traceID"),
        "spanId": span.get("spanID"),
        "parentSpanId": references[0].get("spanID") if references else None,
        "start_time": span.get("startTime"),
        "status": {"code": tags.get("otel.status_code")},
    }
    process = object_in(processes, str(span.get("processID")))
    return TraceSpan(fields, tags, identifier_in(process, "serviceName"))


def _project(record: Object) -> str | None:
    attributes = _attributes(object_in(record, "resource"))
    return identifier_in(attributes, "openinference.project.name", "service.name")


def _attributes(record: Object) -> Object:
    """Return the attributes of a span or a resource, from an object or from OTLP's pairs."""
    return object_in(record, "attributes") or _of_pairs(objects_in(record, "attributes"))


def _of_pairs(pairs: list[Object]) -> Object:
    return {str(pair.get("key")): _unwrapped(pair.get("value")) for pair in pairs}


def _unwrapped(wrapper: Any) -> Any:
    """OTLP wraps each value in an object whose one key names its type."""
    kind, value = next(iter(object_in(wrapper).items()), ("", None))
    if kind in ("arrayValue", "array_value"):
        return [_unwrapped(item) for item in objects_in(value, "values")]
    if kind in ("kvlistValue", "kvlist_value"):
        return _of_pairs(objects_in(value, "values"))
    return value
