"""A meter counts what one run of a template spends, and stops the run at a limit."""

import sys
from collections.abc import Iterator, Sized
from typing import Any, Self

from tokmill.prompts.budget.limits import (
    LEAST_LIMITS,
    MAX_DEPTH,
    MAX_INTEGER_BITS,
    PIECE_SIZE,
    Limits,
    OverLimit,
)
from tokmill.prompts.budget.sizes import ITEM_SIZE, LARGEST_SMALL_INTEGER, Size, measure

_LARGEST_INPUT = 1 << 31  # Python may give a value that contains itself many times over.
# Smaller values are not followed. It takes steps to make one, so their number has a limit anyway.
_LEAST_FOLLOWED_SIZE = 1 << 10
_LEAST_SWEPT_SIZE = 1 << 20
_ITEMS_IN_A_STEP = 8


class Meter:
    """The compiled template lowers `steps` and `room` by itself, and calls `check` below zero.

    Few runs come near the least limits, so the input is measured only when one of those is passed.
    """

    __slots__ = (
        "_characters",
        "_held",
        "_held_size",
        "_input",
        "_input_size",
        "_limits",
        "_sweep_at",
        "_tool_ids",
        "room",
        "steps",
    )

    def __init__(self, variables: dict[str, Any]) -> None:
        self._input = variables
        self._input_size: Size | None = None
        self._tool_ids: set[int] | None = None
        self._limits = LEAST_LIMITS
        # These three are what is left.
        self.steps = LEAST_LIMITS.steps
        self.room = LEAST_LIMITS.size  # for output, which includes that of macros and blocks
        self._characters = LEAST_LIMITS.characters
        # The large values that the template has made, with their sizes, by their identities.
        self._held: dict[int, tuple[Any, int]] = {}
        self._held_size = 0
        self._sweep_at = _LEAST_SWEPT_SIZE

    def input_size(self) -> Size:
        """Return the size of the input. The first call raises the limits to fit it."""
        if self._input_size is None:
            size = measure(self._input, _LARGEST_INPUT)
            if size.depth > MAX_DEPTH:
                raise ValueError("its input is nested too deeply")
            self._input_size = size
            self._limits = Limits.for_input(size.characters, size.longest_list)
            self.steps += self._limits.steps - LEAST_LIMITS.steps
            self.room += self._limits.size - LEAST_LIMITS.size
            self._characters += self._limits.characters - LEAST_LIMITS.characters
        return self._input_size

    def is_given_tool(self, value: Any) -> bool:
        """Tell whether a value is a tool of the input, or its function, and so within any limit.

        To measure a tool takes longer than to print it, and nearly every template prints them all.
        """
        if self._tool_ids is None:
            tools = self._input.get("tools") or []
            functions = [tool.get("function") for tool in tools if isinstance(tool, dict)]
            self._tool_ids = set(map(id, (*tools, *functions)))
        return id(value) in self._tool_ids

    def check(self) -> None:
        """Raise OverLimit if more has been spent than the input allows."""
        self.input_size()
        if self.steps < 0:
            raise OverLimit(f"took more than {self._limits.steps:,} steps")
        if self.room < 0:
            raise OverLimit(f"wrote more than {self._limits.size:,} characters")
        if self._characters < 0:
            raise OverLimit(f"went through more than {self._limits.characters:,} characters")

    def spend(self, steps: int, characters: int = 0) -> None:
        self.steps -= steps
        self._characters -= characters
        if self.steps < 0 or self._characters < 0:
            self.check()

    def check_size(self, size: int) -> None:
        """Raise OverLimit if no value may be so large."""
        if size > self._limits.size:
            self.input_size()
            if size > self._limits.size:
                raise OverLimit(f"made a value of more than {self._limits.size:,} characters")

    def reserve(self, size: int) -> None:
        """Pay for a value of this size, before it is made."""
        self.check_size(size)
        self._characters -= size
        if self._characters < 0:
            self.check()

    def size_of(self, value: Any) -> Size:
        """Pay for going through all of a value, and return its size."""
        size = measure(value, self._limits.size)
        if size.characters > self._limits.size:  # It may have been measured only in part.
            self.input_size()
            size = measure(value, self._limits.size)
        if size.depth > MAX_DEPTH:
            self.input_size()  # The fault may be the row's.
            raise OverLimit(f"nested values more than {MAX_DEPTH:,} deep")
        self.reserve(size.characters)
        self.spend(size.items + size.depth)
        return size

    def read(self, value: Any) -> Any:
        """Pay for going through all of a value, and return it."""
        if type(value) is str:
            self._characters -= len(value)
            if self._characters < 0:
                self.check()
        elif type(value) is not int or abs(value) > LARGEST_SMALL_INTEGER:
            self.size_of(value)
        return value

    def read_together(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """Pay for the text of some values, before it is joined."""
        size = 0
        for value in values:
            size += len(value) if type(value) is str else self.size_of(value).characters
        self.reserve(size)
        return values

    def unpacked(self, items: Any) -> Any:
        """Pay for making arguments of some items, as `f(*items)` does, and return them."""
        if isinstance(items, Sized):
            self.spend(len(items))
        return items

    def written(self, value: Any) -> Any:
        """Pay for writing a value, and return it."""
        if type(value) is str:
            self.room -= len(value) + PIECE_SIZE
        else:
            self.room -= self.size_of(value).characters
        if self.room < 0:
            self.check()
        return value

    def made(self, value: Any) -> Any:
        """Pay for a new value, and return it. What its items hold was paid for before."""
        kind = type(value)
        if kind is str:
            size = len(value)
            if size < _LEAST_FOLLOWED_SIZE:
                self._characters -= size
                if self._characters < 0:
                    self.check()
                return value
        elif kind is int:
            self.reserve_bits(value.bit_length())
            return value
        elif issubclass(kind, list | tuple | dict | set):
            size = len(value) * ITEM_SIZE
            self.steps -= len(value) // _ITEMS_IN_A_STEP
        elif issubclass(kind, str | bytes):
            size = len(value)
        else:
            return value
        self.reserve(size)
        if size >= _LEAST_FOLLOWED_SIZE:
            self._follow(value, size)
        return value

    def reserve_bits(self, bits: int) -> None:
        if bits > MAX_INTEGER_BITS:
            raise OverLimit(f"made a number of more than {MAX_INTEGER_BITS:,} bits")

    def _follow(self, value: Any, size: int) -> None:
        """Count a value as held, for as long as the template can reach it.

        A template that adds to a text in a loop makes far more than it ever holds at once.
        """
        if id(value) in self._held:
            return
        self._held[id(value)] = (value, size)
        self._held_size += size
        if self._held_size < self._sweep_at:
            return
        self._sweep()
        self._sweep_at = _LEAST_SWEPT_SIZE + self._held_size + self._held_size // 4
        if self._held_size > self._limits.size:
            self.input_size()
            if self._held_size > self._limits.size:
                raise OverLimit(f"held more than {self._limits.size:,} characters at once")

    def _sweep(self) -> None:
        """Let go of the values to which nothing else refers."""
        unshared = _references((object(), 0))
        for key, entry in list(self._held.items()):
            if _references(entry) <= unshared:
                self._held_size -= entry[1]
                del self._held[key]


def _references(entry: tuple[Any, int]) -> int:
    return sys.getrefcount(entry[0])


class PaidItems:
    """This iterator pays for each item of another, whose length is not known."""

    def __init__(self, meter: Meter, items: Iterator[Any], steps: int, characters: int) -> None:
        self._meter = meter
        self._items = items
        self._steps = steps
        self._characters = characters

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._meter.spend(self._steps, self._characters)
        return next(self._items)
