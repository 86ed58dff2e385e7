"""This module parses a condition. It is imported for `--help`, so it imports nothing heavy."""

import re
from typing import NamedTuple

from tokmill.base.errors import quoted

_CONDITION = re.compile(r"([^=!<>]+)(==?|!=|<>|<=|>=|<|>)(.*)", re.DOTALL)
_OPERATOR_ALIASES = {"==": "=", "<>": "!="}
# This finds an unknown operator, as in `a =~ b`, or a second condition, as in `a = b and c = d`.
# If either were taken as part of the value, it would silently match no row.
_MORE_THAN_A_VALUE = re.compile(r"^[=<>~]|\s(and|or|&&?|\|\|?)\s.*[=<>]", re.IGNORECASE | re.DOTALL)


class Condition(NamedTuple):
    """A condition is what `--where 'COL OP VALUE'` says."""

    column: str
    operator: str
    value: str
    is_quoted: bool = False  # if so the value is text, whatever it looks like
    is_time: bool = False  # if so the value must be a time, as that of `--since` must

    @classmethod
    def parse(cls, text: str) -> "Condition":
        match = _CONDITION.fullmatch(text)
        if not match:
            raise _not_a_condition(text)
        column, operator, value = (part.strip() for part in match.groups())
        if not column or not value:
            raise _not_a_condition(text)
        is_quoted = _is_in_quotes(value)
        if is_quoted:
            value = value[1:-1]
        elif _MORE_THAN_A_VALUE.search(value):
            raise _not_a_condition(text)
        return cls(column.strip('"'), _OPERATOR_ALIASES.get(operator, operator), value, is_quoted)

    def __str__(self) -> str:
        value = f"'{self.value}'" if self.is_quoted else self.value
        return f"{self.column} {self.operator} {value}"


def _is_in_quotes(value: str) -> bool:
    quote = value[0]
    return quote in ("'", '"') and value.endswith(quote) and value.count(quote) == 2


def _not_a_condition(text: str) -> ValueError:
    return ValueError(
        f"takes one condition, such as 'lang = en' or 'score >= 3', not {quoted(text)}. "
        "Give it again for each further one"
    )
