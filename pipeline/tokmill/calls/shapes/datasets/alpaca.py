"""This module reads Alpaca's `instruction`, `input` and `output`.

Dolly's `context` and `response` may stand for the last two.
"""

from tokmill.calls.json_values import Object
from tokmill.calls.shape import Dataset
from tokmill.calls.shapes.datasets import INSTRUCTION_COLUMNS, instruction_prompt, turns


class Alpaca(Dataset):
    name = "alpaca"
    identifying_columns = (("instruction",),)
    other_columns = (*INSTRUCTION_COLUMNS, "output", "completion", "chosen")
    named_by = ("instruction", "output")

    def recognises(self, row: Object) -> bool:
        return "chosen" not in row and self.is_meant(row)

    def conversations(self, row: Object) -> list[list[Object]]:
        return [instruction_prompt(row) + turns(row, self.reply_column(row), "assistant")]
