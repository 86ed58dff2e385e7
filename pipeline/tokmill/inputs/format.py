"""What the runner asks of a format, and how formats are found."""

import functools
import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from tokmill.inputs import formats
from tokmill.inputs.batch import BATCH_ROWS, Batch

if TYPE_CHECKING:
    from tokmill.inputs.files import InputFile
    from tokmill.inputs.open_file import OpenFile


class Shard(NamedTuple):
    """Rows of one file that are computed and committed together."""

    number: int
    stored_bytes: int
    first_row: int = 0
    rows: int | None = None  # None for all that there are
    units: Sequence[int] = ()  # rising numbers, where the format has units
    batch_rows: int = BATCH_ROWS
    # A format that can grow is read from `start`, where a line begins, and no further than `end`.
    start: int = 0
    end: int | None = None  # None for where the file ended when it was listed
    first_line: int = 1
    whole_lines: bool = False  # whether a last line that is half written is left for next time


class Layout(NamedTuple):
    schema: pa.Schema | None  # None where the file does not declare one
    shards: list[Shard]  # at least one, and always the same for the same file


class Unit(NamedTuple):
    """Rows that can be read without the rest of their file, as Parquet's row groups can."""

    number: int
    first_row: int
    rows: int
    bytes: int  # once unpacked
    bounds: Mapping[str, tuple[Any, Any, int | None]]  # a column's least, greatest and nulls


class Block(NamedTuple):
    """Rows that have been cut from a file. Any thread can decode them, even once it is closed."""

    rows: int
    stored_bytes: int  # its share of the file, for progress
    decode: Callable[[], Batch]


class Format(ABC):
    """Each subclass that has a name, in a file of `formats/`, is found there."""

    name = ""
    extensions: tuple[str, ...] = ()
    can_grow = False  # whether rows can be added by appending bytes
    holds_arrays = False  # if so, it is only for a job that names a main column

    def __init__(self, main_column: str | None = None) -> None:
        self.main_column = main_column

    def layout(self, file: "InputFile", *, one_shard: bool) -> Layout:
        return Layout(None, [Shard(0, file.size)])

    def units(self, file: "InputFile", columns: Sequence[str]) -> list[Unit]:
        """With the bounds of those columns, where they are known. Empty if there are none."""
        return []

    @abstractmethod
    def blocks(self, opened: "OpenFile", shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        """Cut the shard, in order, into blocks of at most `shard.batch_rows` rows.

        Only one thread can be here, so all that can wait is left to `Block.decode`.
        """


def all_formats(main_column: str | None = None) -> list[Format]:
    return [kind(main_column) for kind in _found() if main_column or not kind.holds_arrays]


@functools.cache
def _found() -> list[type[Format]]:
    names = (found.name for found in pkgutil.iter_modules(formats.__path__, f"{formats.__name__}."))
    return [
        kind
        for module in map(importlib.import_module, names)
        for kind in vars(module).values()
        if isinstance(kind, type) and issubclass(kind, Format)
        if kind.__module__ == module.__name__ and kind.name
    ]
