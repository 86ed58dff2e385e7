"""A job names the columns that it cannot do without, so that the runner can refuse early."""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa


class RequiredColumn(NamedTuple):
    """A column that every file must have, under one of these names.

    A tuple is a name that counts only beside the others in it.
    """

    names: Sequence[str | tuple[str, ...]]
    accepts: Callable[[pa.DataType], bool]
    description: str  # of what it must hold
    option: str = "--column"

    @property
    def choices(self) -> list[tuple[str, ...]]:
        return [(one,) if isinstance(one, str) else one for one in dict.fromkeys(self.names)]

    def found(self, has: Callable[[str], object], partitions: Container[str]) -> Iterator[str]:
        """The names under which a file has it."""
        for name, *others in self.choices:
            if has(name) and all(other in partitions or has(other) for other in others):
                yield name

    @property
    def spelt(self) -> str:
        others = f" or other {self.description}" * (len(self.choices) > 4)
        return " or ".join(map(" with ".join, self.choices[:4])) + others
