"""Gemini's Batch files, which have a `key`, and Vertex's, which have a `processed_time`."""

from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.exchanges import fail, read_exchange
from tokmill.calls.json_values import Object, first_of, object_in
from tokmill.calls.shape import Shape


class GeminiBatch(Shape):
    name = "gemini-batch"
    identifying_columns = (
        ("processed_time", "request"),
        ("response.usageMetadata", "key"),
        ("request.contents", "key"),
        ("error.code", "key"),
        ("response", "key"),  # which may be JSON text
    )
    excluding_columns = ("timestamp", "time", "created", "url", "usage")
    other_columns = ("request", "response", "status", "error", "model")

    def recognises(self, row: Object) -> bool:
        is_own = "contents" in object_in(row, "request") or "error.code" in row
        return is_own or "usageMetadata" in object_in(row, "response")

    def calls(self, row: Object) -> Iterator[Call]:
        call = read_exchange(row.get("request"), row.get("response"))
        call.model, call.service = row.get("model") or call.model, "batch"
        call.time = first_of(row, "processed_time") or call.time
        if not call.usage and first_of(row, "error", "status"):  # Vertex's is empty on success
            fail(call)
        yield call
