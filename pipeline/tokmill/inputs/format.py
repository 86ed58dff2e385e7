"""What the runner asks of a format, and how formats are found."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from tokmill.base.array_types import I64, U8
from tokmill.base.discovery import classes_in
from tokmill.inputs import formats
from tokmill.inputs.batch import BATCH_ROWS, Batch

if TYPE_CHECKING:
    from tokmill.inputs.files import InputFile
    from tokmill.inputs.open_file import OpenFile


class Position(NamedTuple):
    """The start of a line."""

    byte: int = 0
    row: int = 0
    line: int = 1


class Shard(NamedTuple):
    """Rows of one file that are computed and committed together."""

    number: int
    stored_bytes: int
    first_row: int = 0
    rows: int | None = None  # None for all that there are
    units: Sequence[int] = ()  # rising numbers, where the format has units
    batch_rows: int = BATCH_ROWS
    batch_bytes: int = 0  # of lines, about; 0 for the usual
    start: Position = Position()  # of what a log has gained since it was last read
    whole_lines: bool = False  # whether a last line that is half written is left for next time


class Layout(NamedTuple):
    schema: pa.Schema | None  # None where the file does not declare one
    shards: list[Shard]  # at least one, and always the same for the same file


class Units(NamedTuple):
    """Runs of rows that can each be read alone, as Parquet's row groups can."""

    rows: I64
    bytes: I64  # once unpacked
    bounds: Mapping[
        str, tuple[pa.Array, pa.Array]
    ]  # a column's least and greatest; null if unknown


class Spans(NamedTuple):
    """Row `r` is `data[starts[r] : ends[r]]`, and begins on line `lines[r]`."""

    data: U8
    starts: I64
    ends: I64
    lines: I64


class Block(NamedTuple):
    """Rows that have been cut from a file. Any thread can decode them, even once it is closed."""

    rows: int
    stored_bytes: int  # its share of the file, for progress
    decode: Callable[[], Batch]
    spans: Spans | None = None  # of a log's lines, by which a ledger tells new ones from corrected


class Format(ABC):
    """Each subclass that has a name, in a file of `formats/`, is found there."""

    name = ""
    extensions: tuple[str, ...] = ()
    is_primary = False  # if a folder has such files, those of other formats only describe them
    can_grow = False  # whether rows can be added by appending bytes
    holds_arrays = False  # if so, it is only for a job that names a main column
    is_refused = False  # it is known only so that its files get a message of their own
    must_seek = False  # whether it cannot be read from a pipe

    def __init__(self, main_column: str | None = None) -> None:
        self.main_column = main_column

    def layout(self, file: "InputFile", *, one_shard: bool) -> Layout:
        return Layout(None, [Shard(0, file.size)])

    def units(self, file: "InputFile", columns: Sequence[str]) -> Units | None:
        """With the bounds of those columns, where they are known."""
        return None

    @abstractmethod
    def blocks(self, opened: "OpenFile", shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        """Cut the shard, in order, into blocks of at most `shard.batch_rows` rows.

        Only one thread can be here, so all that can wait is left to `Block.decode`. With no
        `columns`, all are wanted. One may be a pattern: see `with_matches`.
        """


def all_formats(main_column: str | None = None) -> list[Format]:
    kinds = classes_in(formats, Format)
    return [kind(main_column) for kind in kinds if main_column or not kind.holds_arrays]


def with_matches(columns: Sequence[str], names: Iterable[str]) -> list[str]:
    """The columns, and those of the names that have the word of one such as `*token*`."""
    words = [one.strip("*") for one in columns if one.startswith("*") and one.endswith("*")]
    return [*columns, *(name for name in names if any(w in name.lower() for w in words))]
