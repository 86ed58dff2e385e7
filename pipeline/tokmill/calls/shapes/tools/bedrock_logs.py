"""Bedrock's model invocation logs, from S3 or as the events of CloudWatch Logs."""

from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exported
from tokmill.calls.json_values import Object, first_of, identifier_in, object_in, objects_in
from tokmill.calls.shape import Shape
from tokmill.calls.shapes.apis.bedrock_converse import routed_model

_SCHEMA = "ModelInvocationLog"


class BedrockLogs(Shape):
    name = "bedrock-logs"
    identifying_columns = (
        ("schemaType", "modelId"),
        ("logStreamName", "message"),
        ("events.0.ingestionTime",),
        ("logEvents",),
    )
    other_columns = (
        "timestamp",
        "requestId",
        "operation",
        "input",
        "output",
        "errorCode",
        "events",
        "accountId",
        "identity",
    )

    def recognises(self, row: Object) -> bool:
        return any(record.get("schemaType") == _SCHEMA for record in _records(row))

    def calls(self, row: Object) -> Iterator[Call]:
        return (_call(record) for record in _records(row) if record.get("schemaType") == _SCHEMA)


def _records(row: Object) -> list[Object]:
    events = objects_in(first_of(row, "events", "logEvents")) or [row]
    return [object_in(event, "message") or event for event in events]


def _call(record: Object) -> Call:
    sent, written = object_in(record, "input"), object_in(record, "output")
    call = read_exported(sent.get("inputBodyJson"), written.get("outputBodyJson"), "bedrock")
    call.model, call.time = record.get("modelId"), record.get("timestamp")
    call.answered_by = routed_model(call.response)
    call.identity = f"bedrock {record['requestId']}" if record.get("requestId") else None
    call.project = identifier_in(record, "accountId")
    call.user = identifier_in(object_in(record, "identity"), "arn") or call.user
    # The body's usage says more, such as how long the cache was written for.
    counts = {name: count for name, count in (sent | written).items() if name.endswith("Count")}
    call.usage = call.usage or counts or None
    if first_of(record, "errorCode"):
        call.outcome = "failed"
    elif record.get("operation") == "CountTokens":
        call.outcome = "unbilled"
    return call
