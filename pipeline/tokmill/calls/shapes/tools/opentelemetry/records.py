"""This module takes OpenTelemetry's records out of the envelopes that exporters put them in.

Those are OTLP's JSON, Tempo's, Jaeger's and MLflow's. A row may also be one span or one event.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from tokmill.calls.json_values import (
    Object,
    first_of,
    identifier_in,
    number_in,
    object_in,
    objects_in,
)
from tokmill.inputs.json_text import parse_json

_SPAN_ENVELOPES = ("resourceSpans", "resource_spans", "batches")
_SPAN_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
TIMES = (
    *("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime"),
    *("timeUnixNano", "time_unix_nano", "hrTime", "timestamp"),
)
CONTEXTS = ("context", "spanContext", "_spanContext")  # a span may have its ids in one of these
# Some exporters make nested objects of the dotted names that start with these.
_NAMESPACES = frozenset(
    ("gen_ai", "llm", "ai", "openinference", "embedding", "input", "output", "session", "user")
)
_MOST_NAMESPACES = 4  # in one name
_WHOLE_VALUES = ("raw", "value", "providerMetadata")  # these objects are values, and no namespaces


class Record(NamedTuple):
    """A record is a span, a log event, or one point of a metric."""

    name: str
    fields: Object  # its ids, time and status, under OTLP's names or an exporter's
    attributes: Object
    project: str | None  # this is named outside the record
    scope: str = ""  # the library that wrote it, if the envelope says

    def time(self) -> Any:
        time = first_of(self.fields, *TIMES)
        if isinstance(time, list) and time:  # JavaScript has seconds and nanoseconds
            return number_in(time[0])
        return time

    def trace_id(self) -> Any:
        return self._id("traceId", "trace_id")

    def span_id(self) -> Any:
        return self._id("spanId", "span_id")

    def parent_id(self) -> Any:
        parent_id = first_of(self.fields, "parentSpanId", "parent_span_id", "parent_id")
        return parent_id or object_in(self.fields, "parentSpanContext").get("spanId")

    def _id(self, *names: str) -> Any:
        if logged := first_of(self.fields, *names):
            return logged
        return first_of(object_in(first_of(self.fields, *CONTEXTS)), *names)


class Metric(NamedTuple):
    name: str
    is_cumulative: bool  # Each point includes the earlier ones of its series.
    points: list[Record]


def is_lone_event(row: Object) -> bool:
    """Tell whether a row is one log event. Unlike a span, it has no `name`."""
    has_event_name = "event_name" in row or "event.name" in _attributes(row)
    return "attributes" in row and "name" not in row and has_event_name


def spans_in(row: Object) -> Iterator[Record]:
    if "attributes" in row:
        if not is_lone_event(row):
            yield _span(row, _project(row))
        return
    for project, scope in _scopes(first_of(row, *_SPAN_ENVELOPES), _SPAN_SCOPES):
        for span in objects_in(scope, "spans"):
            yield _span(span, project, _scope_name(scope))
    for span in objects_in(row, "data", "spans"):  # MLflow's
        yield _span(span, None)
    for trace in objects_in(row, "data") or [row]:
        processes = object_in(trace, "processes")
        for span in objects_in(trace, "spans"):
            yield _from_jaeger(span, processes)


def events_in(row: Object) -> Iterator[Record]:
    if is_lone_event(row):
        yield _event(row, _project(row))
    resources = first_of(row, "resourceLogs", "resource_logs")
    for project, scope in _scopes(resources, ("scopeLogs", "scope_logs")):
        for event in objects_in(first_of(scope, "logRecords", "log_records")):
            yield _event(event, project)


def events_of(span: Record) -> Iterator[Record]:
    """Yield the events that a span holds, with its ids."""
    ids = {"traceId": span.trace_id(), "spanId": span.span_id()}
    for event in objects_in(span.fields, "events"):
        yield Record(str(event.get("name")), event | ids, _attributes(event), span.project)


def metrics_in(row: Object) -> Iterator[Metric]:
    for project, scope in _scopes(row.get("resourceMetrics"), ("scopeMetrics",)):
        for metric in objects_in(scope, "metrics"):
            name = str(metric.get("name"))
            data = _data_of(metric)
            is_delta = str(data.get("aggregationTemporality")).endswith(("1", "DELTA"))
            points = objects_in(data, "dataPoints")
            records = [Record(name, point, _attributes(point), project) for point in points]
            yield Metric(name, not is_delta, records)


def _data_of(metric: Object) -> Object:
    """Return what a metric has under the name of its type, such as `sum` or `histogram`."""
    for value in metric.values():
        if isinstance(value, dict) and "dataPoints" in value:
            return value
    return {}


def _scopes(resources: Any, names: tuple[str, ...]) -> Iterator[tuple[str | None, Object]]:
    """Yield each scope of OTLP's resources, after its project."""
    for resource in objects_in(resources):
        project = _project(resource)
        for scope in objects_in(first_of(resource, *names)):
            yield project, scope


def _scope_name(scope: Object) -> str:
    library = object_in(first_of(scope, "scope", "instrumentationLibrary"))
    return str(library.get("name") or "")


def _span(span: Object, project: str | None, scope: str = "") -> Record:
    attributes = _attributes(span)
    if "mlflow.traceRequestId" in attributes or "mlflow.spanType" in attributes:
        attributes = {name: _unquoted(value) for name, value in attributes.items()}
    return Record(str(span.get("name")), span, attributes, project, scope)


def _unquoted(value: Any) -> Any:
    """MLflow writes every attribute as JSON, so its text has quotes."""
    if isinstance(value, str) and value.startswith('"'):
        with contextlib.suppress(ValueError):
            return parse_json(value)
    return value


def _event(event: Object, project: str | None) -> Record:
    attributes = _attributes(event)
    name = attributes.get("event.name") or first_of(event, "eventName", "event_name")
    body = event.get("body")
    name = name or (_unwrapped(body) if isinstance(body, dict) else body)
    return Record(name if isinstance(name, str) else "", event, attributes, project)


def _from_jaeger(span: Object, processes: Object) -> Record:
    tags = {str(tag.get("key")): tag.get("value") for tag in objects_in(span, "tags")}
    references = objects_in(span, "references")
    fields = {
        "traceId": span.get("traceID"),
        "spanId": span.get("spanID"),
        "parentSpanId": references[0].get("spanID") if references else None,
        "start_time": span.get("startTime"),
        "kind": tags.get("span.kind"),
        "status": {"code": tags.get("otel.status_code")},
    }
    process = object_in(processes, str(span.get("processID")))
    scope = str(first_of(tags, "otel.scope.name", "otel.library.name") or "")
    project = identifier_in(process, "serviceName")
    return Record(str(span.get("operationName")), fields, tags, project, scope)


def _project(record: Object) -> str | None:
    attributes = _attributes(object_in(record, "resource"))
    return identifier_in(attributes, "openinference.project.name", "service.name")


def _attributes(record: Object) -> Object:
    """Return the attributes of a record or a resource, from an object or from OTLP's pairs."""
    attributes = object_in(record, "attributes") or _of_pairs(objects_in(record, "attributes"))
    if _NAMESPACES.isdisjoint(attributes):
        return attributes
    flat = dict(attributes)
    for name in filter(_NAMESPACES.__contains__, attributes):
        flat.update(_flattened(name, attributes[name]))
    return flat


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    is_namespace = isinstance(value, dict) and name.rpartition(".")[2] not in _WHOLE_VALUES
    if is_namespace and name.count(".") < _MOST_NAMESPACES:
        for key, inner in value.items():
            yield from _flattened(f"{name}.{key}", inner)
    elif value is not None:
        yield name, value


def _of_pairs(pairs: list[Object]) -> Object:
    return {str(pair.get("key")): _unwrapped(pair.get("value")) for pair in pairs}


def _unwrapped(wrapper: Any) -> Any:
    """OTLP wraps each value in an object whose one key names its type.

    A table's structs have all such keys, of which the others are null.
    """
    if not isinstance(wrapper, dict):
        return wrapper
    for kind, value in wrapper.items():
        if value is None:
            continue
        if kind in ("arrayValue", "array_value"):
            return [_unwrapped(item) for item in objects_in(value, "values")]
        if kind in ("kvlistValue", "kvlist_value"):
            return _of_pairs(objects_in(value, "values"))
        return value if kind.endswith(("Value", "_value")) else wrapper
    return None
