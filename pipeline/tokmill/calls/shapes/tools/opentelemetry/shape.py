"""This module defines the shape of OpenTelemetry's rows."""

from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object
from tokmill.calls.shape import Shape
from tokmill.calls.shapes.tools.opentelemetry import claude_code, events, records
from tokmill.calls.shapes.tools.opentelemetry.accounts import ACCOUNTS
from tokmill.calls.shapes.tools.opentelemetry.metrics import calls_of_metrics
from tokmill.calls.shapes.tools.opentelemetry.spans import call_of_search, call_of_span


class OpenTelemetry(Shape):
    name = "opentelemetry"
    identifying_columns = (
        ("resourceSpans",),  # OTLP
        ("resource_spans",),
        ("resourceLogs",),
        ("resource_logs",),
        ("resourceMetrics",),
        ("batches.0.resource",),  # Tempo
        ("attributes", "name"),  # one span
        ("attributes", "body"),  # one event
        ("attributes", "hrTime"),
        ("attributes", "event_name"),
        ("data.0.traceID",),  # a page of Jaeger's
        ("traceID", "spans"),  # a trace of Jaeger's
        ("info", "data.spans"),  # a trace of MLflow's
    )
    excluding_columns = ("usage", "prompt_tokens", "input_tokens")
    other_columns = (
        *("traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id"),
        *("parent_id", "parentSpanContext", "status", "kind", "events", "batches", "data"),
        *("resource", "processes", *records.TIMES, *records.CONTEXTS),
    )
    accounts = ACCOUNTS

    def recognises(self, row: Object) -> bool:
        has_span_id = not row.keys().isdisjoint(("spanId", "span_id", *records.CONTEXTS))
        is_span = has_span_id and "name" in row
        return is_span or "attributes" not in row or records.is_lone_event(row)

    def calls(self, row: Object) -> Iterator[Call]:
        spans = list(records.spans_in(row))
        spans_by_id = {str(span.span_id()): span for span in spans}
        for span in spans:
            if call := _call_of_span(span, spans_by_id):
                yield call
            yield from filter(None, map(events.call_of_other_event, records.events_of(span)))
        yield from filter(None, map(events.call_of_event, records.events_in(row)))
        yield from calls_of_metrics(records.metrics_in(row))


def _call_of_span(span: records.Record, spans_by_id: dict[str, records.Record]) -> Call | None:
    if span.name == "anthropic.tool_use web_search":
        return call_of_search(span, spans_by_id.get(str(span.parent_id())))
    if span.name == claude_code.REQUEST_SPAN or span.attributes.get("span.type") == "llm_request":
        return claude_code.call_of_span(span)
    call = call_of_span(span)
    if call and span.attributes.get("gen_ai.agent.name") == "gemini-cli":
        events.defer_to_agents_events(call)
    return call
