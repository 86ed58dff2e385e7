"""A job names the columns that it cannot do without, so that the runner can refuse early."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from tokmill.runner.command_line import Changes
from tokmill.runner.options import RunOptions

Examples = Mapping[str, Any]  # by column, its first value that is not null

_LISTED_CHOICES = 4


class RequiredColumn(NamedTuple):
    """The input must have this column, under one of these names."""

    # A tuple stands for its first name, which counts only if the file has the others too.
    names: Sequence[str | tuple[str, ...]]
    accepts: Callable[[pa.DataType], bool]
    description: str  # of what it must hold
    # How to name another, as a message says it: a flag, and perhaps more, such as "or --map".
    option: str = "--column"
    # If it is missing, this works out from the other columns which options would name it. By
    # default, the runner offers the longest column of a type that it accepts.
    guess: Callable[[RunOptions, Examples], Changes | None] | None = None
    is_in_every_file: bool = True  # If not, one file that has it will do.

    @property
    def choices(self) -> list[tuple[str, ...]]:
        """These are the distinct names, each as a tuple."""
        tuples = ((name,) if isinstance(name, str) else name for name in self.names)
        return list(dict.fromkeys(tuples))

    @property
    def flag(self) -> str:
        return self.option.split()[0].rstrip(",")

    @property
    def usual_name(self) -> str:
        return self.choices[0][0]

    def found(self, has: Callable[[str], object], partitions: Container[str]) -> Iterator[str]:
        """Yield the names under which a file has this column. `has` tests for a stored column."""
        for name, *companions in self.choices:
            if has(name) and all(other in partitions or has(other) for other in companions):
                yield name

    @property
    def listed_names(self) -> str:
        """This is for a message: "text", or "request, messages or any other known name"."""
        listed = [" with ".join(choice) for choice in self.choices[:_LISTED_CHOICES]]
        if len(self.choices) > _LISTED_CHOICES:
            listed.append("any other known name")
        *others, last = listed
        return f"{', '.join(others)} or {last}" if others else last
