"""This module reads Alpaca's `instruction`, `input` and `output`.

Dolly's `context` and `response` may stand for the last two.
"""

from tokmill.calls.json_values import Object
from tokmill.calls.shape import Dataset
from tokmill.calls.shapes.datasets import SIGNS_OF_A_PAIR, TEXT_COLUMNS, take_instruction
from tokmill.calls.text_columns.replies import reply_column, take_reply


class Alpaca(Dataset):
    name = "alpaca"
    identifying_columns = (("instruction",),)
    other_columns = TEXT_COLUMNS
    named_by = ("instruction", "output")

    def recognises(self, row: Object) -> bool:
        return row.keys().isdisjoint(SIGNS_OF_A_PAIR) and self.is_meant(row)

    def take_conversations(self, row: Object) -> list[list[Object]]:
        return [take_instruction(row) + take_reply(row, reply_column(row))]
