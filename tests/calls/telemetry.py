"""These functions build OpenTelemetry's records, as OTLP's JSON has them."""

import json

NANOSECONDS = 1794312000 * 10**9  # the time of `logs.WHEN`
DELTA = 1
CUMULATIVE = 2


def pairs(attributes):
    return [{"key": key, "value": wrapped(value)} for key, value in attributes.items()]


def wrapped(value):
    if type(value) is bool:
        return {"boolValue": value}
    if type(value) is int:
        return {"intValue": str(value)}
    if type(value) is float:
        return {"doubleValue": value}
    return {"stringValue": value if type(value) is str else json.dumps(value)}


def span(attributes, span_id="a", parent=None, name="chat", trace="t", **fields):
    ids = {"traceId": trace, "spanId": span_id, "parentSpanId": parent or ""}
    start = {"startTimeUnixNano": str(NANOSECONDS)}
    return ids | start | {"name": name, "attributes": pairs(attributes)} | fields


def event(name, attributes, second=0, **fields):
    time = {"timeUnixNano": str(NANOSECONDS + second * 10**9)}
    return time | {"attributes": pairs({"event.name": name} | attributes)} | fields


def point(value, attributes, second=60, start=0, key="asDouble"):
    return {
        "attributes": pairs(attributes),
        "startTimeUnixNano": str(NANOSECONDS + start * 10**9),
        "timeUnixNano": str(NANOSECONDS + second * 10**9),
        key: value,
    }


def metric(name, points, temporality=DELTA, kind="sum"):
    return {"name": name, kind: {"aggregationTemporality": temporality, "dataPoints": points}}


def resource(service):
    return {"resource": {"attributes": pairs({"service.name": service})}}


def traces(*spans, scope="shop", service="shop"):
    scopes = [{"scope": {"name": scope}, "spans": list(spans)}]
    return {"resourceSpans": [resource(service) | {"scopeSpans": scopes}]}


def logs(*events, service="shop"):
    return {"resourceLogs": [resource(service) | {"scopeLogs": [{"logRecords": list(events)}]}]}


def metrics(*listed, service="shop"):
    return {"resourceMetrics": [resource(service) | {"scopeMetrics": [{"metrics": list(listed)}]}]}


def gen_ai(model, prompt, completion, operation="chat", **usage):
    """Return the attributes of a call by the conventions. A `__` in a name stands for a dot."""
    usage = {"input_tokens": prompt, "output_tokens": completion} | usage
    attributes = {f"gen_ai.usage.{name.replace('__', '.')}": count for name, count in usage.items()}
    return {"gen_ai.operation.name": operation, "gen_ai.request.model": model} | attributes
