"""How a condition is written. This is imported for `--help`, so it imports nothing heavy."""

import re
from typing import NamedTuple

from tokmill.base.errors import quoted

_CONDITION = re.compile(r"([^=!<>]+)(==?|!=|<>|<=|>=|<|>)(.*)", re.DOTALL)
_OPERATORS = {"==": "=", "<>": "!="}
# Taken as text, these would match no row, and say nothing.
_MORE_THAN_A_VALUE = re.compile(r"^[=<>~]|\s(and|or|&&?|\|\|?)\s.*[=<>]", re.IGNORECASE | re.DOTALL)


class Condition(NamedTuple):
    column: str
    operator: str
    value: str
    is_quoted: bool = False  # so that it is text, whatever it looks like
    is_time: bool = False

    @classmethod
    def parse(cls, text: str) -> "Condition":
        if found := _CONDITION.fullmatch(text):
            column, operator, value = (part.strip() for part in found.groups())
            is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] not in value[1:-1]
            is_quoted &= value[:1] in ("'", '"')
            if column and (is_quoted or (value and not _MORE_THAN_A_VALUE.search(value))):
                value = value[1:-1] if is_quoted else value
                return cls(column.strip('"'), _OPERATORS.get(operator, operator), value, is_quoted)
        raise ValueError(
            f"takes one condition, such as 'lang = en' or 'score >= 3', not {quoted(text)}. "
            "Give it again for each further one"
        )

    def __str__(self) -> str:
        value = f"'{self.value}'" if self.is_quoted else self.value
        return f"{self.column} {self.operator} {value}"
