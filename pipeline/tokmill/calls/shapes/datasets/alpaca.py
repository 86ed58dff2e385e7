"""Alpaca's `instruction`, `input` and `output`, and Dolly's `context` and `response`."""

from tokmill.calls.json_values import Object
from tokmill.calls.shape import Dataset
from tokmill.calls.shapes.datasets import INSTRUCTION, instructed, turns


class Alpaca(Dataset):
    name = "alpaca"
    identifying_columns = (("instruction",),)
    other_columns = (*INSTRUCTION, "output", "completion", "chosen")
    named_by = ("instruction", "output")

    def recognises(self, row: Object) -> bool:
        return "chosen" not in row and self.is_meant(row)

    def conversations(self, row: Object) -> list[list[Object]]:
        return [instructed(row) + turns(row, self.reply_column(row), "assistant")]
