"""Logged usage, however it is spelt, as amounts that have a price each. It is read by the column.

`figures` gathers every number of many usage blocks, `keys` says what each one means, and
`amounts` works out what includes what. A figure above zero that has no meaning is never dropped:
it is among the `reasons`.
"""

from collections.abc import Sequence
from typing import Any

from tokmill.calls.usage.amounts import EXCESS_CACHE, UNKNOWN, Usages
from tokmill.calls.usage.figures import Figures

__all__ = ["EXCESS_CACHE", "UNKNOWN", "Figures", "Usages", "read_usages"]


def read_usages(usages: Sequence[Any]) -> Usages:
    """Each is an object, its JSON text, or None."""
    figures = Figures(len(usages))
    for index, usage in enumerate(usages):
        figures.add(index, usage)
    return Usages(figures)
