"""A value's *size* is about the number of characters that it would take to print it.

A list that holds another list twice has that one's size twice, though it takes no more memory.
Printing, comparing and hashing all take time by this size.
"""

from collections.abc import Collection, Mapping, MappingView
from types import MethodType
from typing import Any, NamedTuple

from jinja2.exceptions import SecurityError
from jinja2.runtime import LoopContext
from jinja2.utils import Cycler, Joiner, Namespace

from tokmill.prompts.budget.limits import MAX_DEPTH

ITEM_SIZE = 16  # what each value counts, beyond any text of its own
LARGEST_SMALL_INTEGER = 1 << 64
_BITS_IN_AN_ITEM = 4  # Printing or dividing a long integer takes more than linear time.


class Size(NamedTuple):
    characters: int
    items: int = 1  # the values in it at any depth, and itself
    depth: int = 1
    longest_list: int = 0


def measure(value: Any, most: int) -> Size:
    """Return a value's size, but stop once it is over `most` characters or `MAX_DEPTH` levels."""
    characters = 0
    items = 1
    depth = 0
    longest_list = 0
    most_items = most // ITEM_SIZE
    level = [value]
    while level and items <= most_items and depth <= MAX_DEPTH:
        depth += 1
        below: list[Any] = []
        for item in level:
            # A stencil's blank passes for text with `isinstance`, and must not be looked into.
            kind = type(item)
            if kind is str:
                characters += len(item)
                continue
            if kind is dict:
                below += item
                below += item.values()
            elif kind is list:
                below += item
                longest_list = max(longest_list, len(item))
            elif kind is int:
                if abs(item) > LARGEST_SMALL_INTEGER:
                    items += item.bit_length() // _BITS_IN_AN_ITEM
            elif issubclass(kind, str | bytes):
                characters += len(item)
            elif item is not None and kind is not bool:
                below += _contents(item)
            if items + len(below) > most_items:
                break
        items += len(below)
        level = below
    return Size(characters + items * ITEM_SIZE, items, depth, longest_list)


def _contents(value: Any) -> Collection[Any]:
    """Return all that a filter could reach from a value of a rarer type."""
    kind = type(value)
    if issubclass(kind, Mapping):
        return [*value, *value.values()]
    if issubclass(kind, MappingView):
        return [value.mapping]
    if issubclass(kind, list | tuple | set | frozenset | range):
        return list(value)
    if kind is Namespace:
        return [value._Namespace__attrs]
    if kind is MethodType:  # It prints with its object.
        return [value.__self__]
    if kind in (LoopContext, Cycler, Joiner):
        raise SecurityError(f"a {kind.__name__} cannot be printed, compared or passed to a filter")
    return ()
