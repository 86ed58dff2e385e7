"""This module reads Bedrock's batch inference records.

Only the batch job names the model, so the user may have to give --model.
"""

from collections.abc import Iterator

from tokmill.calls.batch_keys import pair_by_prompt
from tokmill.calls.call import Call
from tokmill.calls.exchanges import fail, read_exported
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object
from tokmill.calls.shape import Shape


class BedrockBatch(Shape):
    name = "bedrock-batch"
    identifying_columns = (("modelInput",),)
    other_columns = ("modelOutput", "error")
    accounts = Accounts(
        responses=("modelOutput",), said_texts=("modelInput.{prompt,inputText,system,system.text}",)
    )

    def calls(self, row: Object) -> Iterator[Call]:
        call = read_exported(row["modelInput"], row.get("modelOutput"))
        call.host = "bedrock"
        call.service = "batch"
        if row.get("error"):
            fail(call)
        pair_by_prompt(call, is_result="modelOutput" in row or bool(row.get("error")))
        yield call
