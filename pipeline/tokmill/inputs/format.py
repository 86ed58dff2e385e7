"""This module says what the runner asks of a format, and finds the formats that there are.

A format lays a file out as *shards*, and cuts a shard into *blocks*. A block decodes to a `Batch`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from tokmill.base.array_types import I64, U8
from tokmill.base.discovery import classes_in
from tokmill.inputs import formats
from tokmill.inputs.batch import BATCH_BYTES, BATCH_ROWS, Batch

if TYPE_CHECKING:
    from tokmill.inputs.files import InputFile
    from tokmill.inputs.open_file import OpenFile

EVERY_COLUMN = "**"  # Among the columns that are wanted, this stands for all the others.
MARKUP_EXTENSIONS = ("md", "markdown", "mdx", "rst")


class LinePosition(NamedTuple):
    """A position is the start of a line in a file."""

    byte: int = 0
    row: int = 0
    line: int = 1


class Shard(NamedTuple):
    """A shard is the rows of one file that are computed and committed together."""

    number: int
    stored_bytes: int  # its share of the file, for progress
    first_row: int = 0
    rows: int | None = None  # None means all that there are
    units: Sequence[int] = ()  # the numbers of its units, rising, where the format has units
    batch_rows: int = BATCH_ROWS
    batch_bytes: int = 0  # about how many bytes to read at once; 0 means the usual
    start: LinePosition = LinePosition()  # where to go on from, in a log that was read before
    whole_lines: bool = False  # if so, a last line that is half written is left for next time

    @property
    def column_bytes(self) -> int:
        """This is about the most that a batch of Arrow's columns holds, once it is decoded."""
        return min(self.batch_bytes or BATCH_BYTES, BATCH_BYTES)

    @property
    def is_whole_file(self) -> bool:
        """This is false wherever the shard may lack some of its file's rows."""
        return self.number == 0 and self.rows is None and not self.units


class Layout(NamedTuple):
    """A layout is what a format can tell of a file before it reads the rows."""

    schema: pa.Schema | None  # None where the file does not declare one
    shards: list[Shard]  # at least one, and always the same for the same file


class Bounds(NamedTuple):
    """These are a column's least and greatest value in each unit. An unknown one is null."""

    lows: pa.Array
    highs: pa.Array


class Units(NamedTuple):
    """Units are runs of rows that can each be read alone, as Parquet's row groups can."""

    rows: I64
    bytes: I64  # once uncompressed
    bounds: Mapping[str, Bounds]  # by column


class RowSpans(NamedTuple):
    """Row `r` is `data[starts[r] : ends[r]]`, and begins on line `lines[r]`."""

    data: U8
    starts: I64
    ends: I64
    lines: I64


class Block(NamedTuple):
    """A block is rows that were cut from a file. Any thread can decode it, even after closing."""

    rows: int
    stored_bytes: int  # its share of the file, for progress
    decode: Callable[[], Batch]
    spans: RowSpans | None = None  # a log's lines, by which a ledger tells new ones from corrected
    size: int | None = None  # its bytes in memory, where it has no `spans` that show them


class Format(ABC):
    """A format reads one kind of file. Each named subclass in `formats/` is found there."""

    name = ""
    extensions: tuple[str, ...] = ()
    is_primary = False  # if a folder has such files, those of other formats only describe them
    can_grow = False  # whether rows can be added by appending bytes, as to a log
    can_hold_nuls = True  # whether a row may have NULs of its own, which are no hole in its log
    holds_arrays = False  # if so, it is only for a job that names a main column
    is_refused = False  # if so, it is known only so that its files get a message of their own
    must_seek = False  # if so, it cannot be read from a pipe

    def __init__(self, main_column: str | None = None) -> None:
        self.main_column = main_column

    def layout(self, file: "InputFile", *, one_shard: bool) -> Layout:
        """Return the file's schema and shards. With `one_shard`, the file must not be split."""
        return Layout(None, [Shard(0, file.size)])

    def units(self, file: "InputFile", columns: Sequence[str]) -> Units | None:
        """Return the file's units, if it has any, with the known bounds of these columns."""
        return None

    @abstractmethod
    def blocks(self, opened: "OpenFile", shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        """Cut the shard, in order, into blocks of at most `shard.batch_rows` rows.

        Only one thread can be here, so all that can wait is left to `Block.decode`. With no
        `columns`, all are wanted.
        """


def all_formats(main_column: str | None = None) -> list[Format]:
    """Return one of each format. Formats that hold arrays come only with a `main_column`."""
    kinds = classes_in(formats, Format)
    return [kind(main_column) for kind in kinds if main_column or not kind.holds_arrays]


def wanted_indices(names: Sequence[Any], columns: Sequence[str]) -> list[int]:
    """Return the indices of the top-level `names` that must be read to get these `columns`.

    The column `usage.tokens` needs the name `usage`. With no `columns`, all names are wanted.
    """
    if not columns or EVERY_COLUMN in columns:
        return list(range(len(names)))
    paths = [f"{column}." for column in columns]
    return [
        index
        for index, name in enumerate(names)
        if any(path.startswith(f"{name}.") for path in paths)
    ]
