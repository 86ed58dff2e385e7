"""This module reads Anthropic's Message Batches: the requests, or the results."""

from collections.abc import Iterator

from tokmill.calls.batch_keys import pair_by_id
from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exchange
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object, object_in, value_in
from tokmill.calls.shape import Shape

_FAILURES = ("errored", "expired", "canceled")
_RESULTS = ("succeeded", *_FAILURES)


class AnthropicBatch(Shape):
    name = "anthropic-batch"
    identifying_columns = (
        ("result.type", "custom_id"),
        ("custom_id", "result"),
        ("custom_id", "params"),  # which may be JSON text
    )
    accounts = Accounts(
        charged=("result.message.usage.*",), said_texts=("params.{system,system.text}",)
    )

    def recognises(self, row: Object) -> bool:
        if value_in(row, "result", "type") in _RESULTS:
            return True
        return "messages" in object_in(row, "params")

    def calls(self, row: Object) -> Iterator[Call]:
        call = read_exchange(row.get("params"), object_in(row, "result", "message"))
        call.service = "batch"
        if value_in(row, "result", "type") in _FAILURES:
            call.outcome = "failed"
        pair_by_id(call, "anthropic", row["custom_id"], is_result="result" in row)
        yield call
