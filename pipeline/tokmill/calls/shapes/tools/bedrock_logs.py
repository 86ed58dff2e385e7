"""This module reads Bedrock's model invocation logs, from S3 or as events of CloudWatch Logs."""

from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exported
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object, first_of, identifier_in, object_in, objects_in
from tokmill.calls.shape import Shape
from tokmill.calls.shapes.apis.bedrock_converse import routed_model
from tokmill.calls.shapes.tools import omissions
from tokmill.calls.usage.copies import read_copies

# A record has each of these counts in its `input` or in its `output`.
_COUNTS = {
    "inputTokenCount": "input",
    "cacheReadInputTokenCount": "input",
    "cacheWriteInputTokenCount": "input",
    "outputTokenCount": "output",
}
_RECORD = "{,message.,@message.,events.message.,logEvents.message.}"


class BedrockLogs(Shape):
    name = "bedrock-logs"
    identifying_columns = (
        ("schemaType", "modelId"),  # a record
        ("logStreamName", "message"),  # an event of CloudWatch, whose message is a record
        ("@message",),  # a result of Logs Insights
        ("events.0.ingestionTime",),  # a page of events
        ("logEvents",),  # the events of a subscription
    )
    other_columns = (
        *("timestamp", "requestId", "operation", "input", "output", "errorCode", "events"),
        *("accountId", "identity"),
    )
    accounts = Accounts(
        charged=tuple(f"{_RECORD}{side}.{name}" for name, side in _COUNTS.items()),
        responses=(f"{_RECORD}output.outputBodyJson",),
        said=(f"{_RECORD}input.inputBodyJson",),
    )

    def recognises(self, row: Object) -> bool:
        return bool(_invocations(row))

    def calls(self, row: Object) -> Iterator[Call]:
        return map(_call, _invocations(row))


def _invocations(row: Object) -> list[Object]:
    events = objects_in(first_of(row, "events", "logEvents")) or [row]
    records = (object_in(first_of(event, "message", "@message")) or event for event in events)
    return list(filter(_is_invocation, records))


def _is_invocation(record: Object) -> bool:
    return record.get("schemaType") == "ModelInvocationLog" or any(_counts(record).values())


def _counts(record: Object) -> Object:
    counts = {name: object_in(record, side).get(name) for name, side in _COUNTS.items()}
    return {name: count for name, count in counts.items() if count is not None}


def _call(record: Object) -> Call:
    inputs = object_in(record, "input")
    outputs = object_in(record, "output")
    call = read_exported(inputs.get("inputBodyJson"), outputs.get("outputBodyJson"), "bedrock")
    call.model = record.get("modelId")
    call.answered_by = routed_model(call.response)
    call.time = record.get("timestamp")
    call.project = identifier_in(record, "accountId")
    call.user = identifier_in(object_in(record, "identity"), "arn") or call.user
    if record.get("requestId"):
        call.identity = f"bedrock {record['requestId']}"
    # The body's usage says more than these do, such as how long the cache was written for.
    read_copies(call, call.usage, _counts(record))
    omissions.mark_missing_details(call)
    if first_of(record, "errorCode"):
        call.outcome = "failed"
    elif record.get("operation") == "CountTokens":
        call.outcome = "unbilled"
    return call
