"""This module reads Gemini's Batch files, with a `key`, and Vertex's, with a `processed_time`."""

from collections.abc import Iterator

from tokmill.calls.batch_keys import pair_by_id, pair_by_prompt
from tokmill.calls.call import Call
from tokmill.calls.exchanges import fail, read_exchange
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object, first_of, object_in
from tokmill.calls.shape import Shape


class GeminiBatch(Shape):
    name = "gemini-batch"
    identifying_columns = (
        ("processed_time", "request"),
        ("processed_time", "response"),
        ("response.usageMetadata", "key"),
        ("request.contents", "key"),
        ("error.code", "key"),
        ("response", "key"),  # which may be JSON text
    )
    excluding_columns = ("timestamp", "time", "created", "url", "usage")
    other_columns = ("request", "response", "status", "error", "model")
    accounts = Accounts(responses=("response",))

    def recognises(self, row: Object) -> bool:
        return (
            "contents" in object_in(row, "request")
            or "error.code" in row
            or "usageMetadata" in object_in(row, "response")
        )

    def calls(self, row: Object) -> Iterator[Call]:
        call = read_exchange(row.get("request"), row.get("response"))
        call.model = row.get("model") or call.model
        call.service = "batch"
        call.time = first_of(row, "processed_time") or call.time
        # Vertex leaves `status` empty on success.
        if not call.usage and first_of(row, "error", "status"):
            fail(call)
        is_result = bool(call.response) or call.outcome != "ok"
        if "key" in row:
            pair_by_id(call, "gemini", row["key"], is_result=is_result)
        else:
            pair_by_prompt(call, is_result=is_result)
        call.is_exported = not call.model  # Only the batch job and the result name the model.
        yield call
