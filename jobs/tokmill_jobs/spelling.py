"""How figures and labels are spelt, in the terminal and in the report alike."""

import decimal
import heapq
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tokmill_jobs.messages import printable

Item = TypeVar("Item")

_LONGEST_LABEL = 60


def figure(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.4g}" if abs(value) < 1000 or abs(value) >= 1e15 else f"{value:,.0f}"
    return f"{value:,}" if isinstance(value, int | decimal.Decimal) else "-"


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def times(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def label_of(value: Any, longest: int = _LONGEST_LABEL) -> str:
    """A long one loses its middle, since labels often differ only at one end."""
    text = "(null)" if value is None else printable(value) or "(empty)"
    half = (longest - 3) // 2
    return text if len(text) <= longest else f"{text[:half]}...{text[-half:]}"


def labels_of(group: Mapping[str, Any]) -> list[str]:
    return list(map(label_of, group["key"].values()))


def largest(
    items: Sequence[Item], size: Callable[[Item], Any], noun: str = "group", most: int = 40
) -> tuple[Sequence[Item], str]:
    """All of them as they come; or, of too many, the largest and a sentence that says so."""
    if len(items) <= most:
        return items, ""
    return heapq.nlargest(most, items, size), only_the_largest(most, len(items), noun)


def only_the_largest(shown: int, of: int, noun: str = "group") -> str:
    return f"The {shown} largest of {counted(of, noun)}; --csv and --json have them all."
