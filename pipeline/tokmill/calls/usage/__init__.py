"""This package turns logged usage, under any API's keys, into amounts that have a price each.

A *block* is the usage of one call, and a *figure* is one number in it. `figures` gathers every
figure of many blocks into columns, `keys` says what each means, `meanings` merges those that mean
the same, and `amounts` works out which includes which. A figure above zero that has no meaning is
never dropped: it is in `Usages.unread`. `copies` makes one block of a provider's and a library's.
"""

from collections.abc import Sequence
from typing import Any

from tokmill.calls.usage.amounts import EXCESS_CACHE, Usages
from tokmill.calls.usage.figures import Figures
from tokmill.calls.usage.meanings import UNKNOWN

__all__ = ["EXCESS_CACHE", "UNKNOWN", "Figures", "Usages", "read_usages"]


def read_usages(usages: Sequence[Any]) -> Usages:
    """Read usage blocks, each of which is an object, its JSON text, or None."""
    figures = Figures(len(usages))
    for index, usage in enumerate(usages):
        figures.add(index, usage)
    return Usages(figures)
