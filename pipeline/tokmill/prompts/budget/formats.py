"""A short format can ask for a text of any length, so this module pays for one beforehand."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedFormatter

from tokmill.prompts.budget.meter import Meter

_STEPS_OF_A_FIELD = 20
_WIDTH_AND_PRECISION = r"[-+ #0]*+(\d*+)\*?(?:\.(\d++))?"
_POSITIONAL_FIELD = re.compile(f"%{_WIDTH_AND_PRECISION}")
# A field's key may have brackets of its own, so any closing bracket may be the key's end.
_ANY_FIELD = re.compile(f"[%)]{_WIDTH_AND_PRECISION}")
_MOST_DIGITS = 20  # A width of so many digits is over any limit.
_PLAIN_SANDBOX = ImmutableSandboxedEnvironment()


def pay_for_percent(meter: Meter, layout: str | bytes, arguments: Any) -> None:
    """Pay for `layout % arguments`."""
    text = layout.decode("latin-1") if isinstance(layout, bytes) else layout
    fields = text.count("%")
    meter.spend(fields * _STEPS_OF_A_FIELD + text.count(")"))
    size = meter.size_of(arguments).characters
    pattern = _POSITIONAL_FIELD
    if "%(" in text:
        pattern = _ANY_FIELD
        size *= fields  # Each field may name the same value.
    for width, precision in pattern.findall(text):
        size += _number(width) + _number(precision)
    if "*" in text and isinstance(arguments, tuple):  # The arguments may have widths.
        size += sum(abs(argument) for argument in arguments if isinstance(argument, int))
    meter.reserve(size)


def pay_for_braces(
    meter: Meter, layout: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> None:
    """Pay for `layout.format(...)`. A width may come from other fields, so it is rehearsed."""
    meter.spend(sum(map(layout.count, "{.[")) * _STEPS_OF_A_FIELD, len(layout))
    _PayingFormatter(meter).vformat(layout, arguments, keywords)


def _number(digits: str) -> int:
    return int(digits.lstrip("0")[:_MOST_DIGITS] or 0)


class _PayingFormatter(SandboxedFormatter):
    def __init__(self, meter: Meter) -> None:
        super().__init__(_PLAIN_SANDBOX)
        self._meter = meter
        self._size = 0

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        self._size += self._meter.size_of(value).characters
        return super().convert_field(value, conversion)

    def format_field(self, value: Any, format_spec: str) -> Any:
        self._meter.spend(len(format_spec))
        widths = sum(int(digits) for digits in re.findall(r"\d+", format_spec))
        self._meter.reserve(widths)
        self._size += widths
        self._meter.check_size(self._size)
        return super().format_field(value, format_spec)
