"""What the runner asks of a file format."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import NamedTuple

import pyarrow as pa

from tokmill.inputs.batch import BATCH_ROWS, Batch
from tokmill.inputs.contents import Hasher, blocks
from tokmill.inputs.files import InputFile


class Shard(NamedTuple):
    """Rows of one file that are computed and committed together."""

    number: int
    stored_bytes: int
    first_row: int = 0
    rows: int | None = None  # None for all that there are
    row_groups: range = range(0)
    batch_rows: int = BATCH_ROWS


class Layout(NamedTuple):
    schema: pa.Schema | None  # None where the file does not declare one
    shards: list[Shard]  # at least one, and always the same for the same file


class Format(ABC):
    can_grow = False  # whether rows can be added by appending bytes

    @abstractmethod
    def layout(self, file: InputFile, *, one_shard: bool) -> Layout: ...

    @abstractmethod
    def read(
        self, file: InputFile, shard: Shard, columns: Sequence[str], hasher: Hasher | None
    ) -> Generator[Batch, None, None]:
        """The shard's batches. By the end, `hasher` has seen the whole file."""

    def hash_file(self, file: InputFile, hasher: Hasher | None) -> None:
        if hasher:
            for block, _ in blocks(file):
                hasher.update(block)


def find_field(fields: pa.Schema | pa.StructType, name: str) -> list[pa.Field] | None:
    """The fields on the way to `name`, in which dots reach into structs."""
    for field in fields:
        if field.name == name:
            return [field]
    for field in fields:
        is_parent = name.startswith(f"{field.name}.") and pa.types.is_struct(field.type)
        if is_parent and (inner := find_field(field.type, name[len(field.name) + 1 :])):
            return [field, *inner]
    return None


def field_names(fields: pa.Schema | pa.StructType) -> list[str]:
    names = []
    for field in fields:
        inner = field_names(field.type) if pa.types.is_struct(field.type) else []
        names += [field.name, *(f"{field.name}.{name}" for name in inner)]
    return names


class ArrowBatch(Batch):
    def __init__(self, rows: pa.RecordBatch, first_row: int, stored_bytes: int) -> None:
        super().__init__(first_row, len(rows), stored_bytes)
        self._rows = rows

    def stored_column(self, name: str) -> pa.Array | None:
        if not (path := find_field(self._rows.schema, name)):
            return None
        column = self._rows.column(path[0].name)
        for field in path[1:]:  # unlike `field`, `flatten` keeps the struct's own nulls
            column = column.flatten()[column.type.get_field_index(field.name)]
        return column
