"""Reading arrays that were saved as .npy or .safetensors.

One *main* tensor decides the rows: all its axes but the last, in order. It is a column of lists,
as is any tensor with an axis beyond the rows. Arrow has no bfloat16, so that is read as uint16.
"""

import contextlib
import io
import math
import mmap
import tokenize
from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import fs

from tokmill.base import columns
from tokmill.base.errors import DataError, UsageError, first_line
from tokmill.inputs.batch import BATCH_BYTES, MAX_ROW_BYTES, TOO_LARGE, Batch
from tokmill.inputs.contents import Hasher
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import ArrowBatch, Format, Layout, Shard
from tokmill.inputs.formats.parquet import SHARD_ROWS

SHARD_BYTES = 512 << 20
_MAPPED_BYTES = 2 * BATCH_BYTES
_MAX_HEADER_BYTES = 16 << 20
# NumPy's header is a Python literal, and damage to it can raise any of these.
_BAD_HEADER = ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError
_SAFETENSORS_TYPES = {
    "BOOL": "?",
    "BF16": "<u2",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{sign}{bits}": f"<{sign.lower()}{bits // 8}" for sign in "IU" for bits in (8, 16, 32, 64)},
}

Shape = tuple[int, ...]


class Tensor(NamedTuple):
    """An array that lies in a file, in C order."""

    file: InputFile
    name: str
    dtype: np.dtype
    shape: Shape
    offset: int

    def field(self, rows: Shape) -> pa.Field:
        """As a column of rows with that shape, which it may not fit."""
        kind = pa.from_numpy_dtype(self.dtype.newbyteorder("="))
        return pa.field(self.name, pa.list_(kind) if self._has_lists(rows) else kind)

    def check_fits(self, rows: Shape, main: InputFile) -> None:
        if not (self._has_lists(rows) or _line_up(self.shape, rows)):
            raise DataError(
                f"{self.file.location}: {self.name} has shape {self.shape}, which does not line "
                f"up with the rows of {main.location}: their shape is {rows}."
            )
        if self.row_bytes(rows) > MAX_ROW_BYTES:
            raise DataError(f"{self.file.location}: each row of {self.name} {TOO_LARGE}.")

    def row_bytes(self, rows: Shape) -> int:
        return self.dtype.itemsize * (self.shape[-1] if self._has_lists(rows) else 1)

    def column(self, rows: Shape, first: int, count: int) -> pa.Array:
        row_bytes = self.row_bytes(rows)
        stored = _mapped(self.file, self.offset + first * row_bytes, count * row_bytes)
        values = np.frombuffer(stored, self.dtype).astype(self.dtype.newbyteorder("="), copy=False)
        if not self._has_lists(rows):
            return columns.to_arrow(values.copy())  # a kept column outlives its batch
        offsets = np.arange(count + 1, dtype=np.int64) * self.shape[-1]
        return columns.to_arrow_lists(offsets, columns.to_arrow(values))

    def _has_lists(self, rows: Shape) -> bool:
        """Ids that `gather` took have a last axis of 1, and are one number to a row even so."""
        is_float = self.dtype.kind == "f"
        if not self.shape or (self.shape[-1] == 1 and not is_float):
            return False
        return _line_up(self.shape[:-1], rows) or (is_float and 0 in self.shape and 0 in rows)


def _line_up(left: Shape, right: Shape) -> bool:
    """A flat run of rows matches any shape of its size. (batch, time) is not (time, batch)."""
    left, right = (tuple(size for size in shape if size != 1) for shape in (left, right))
    is_flat = min(len(left), len(right)) <= 1
    return left == right or (is_flat and math.prod(left) == math.prod(right))


def _mapped(file: InputFile, offset: int, size: int) -> Any:
    """Mapped pages count as memory in use, so each batch has a map of its own that goes with it."""
    if not size:
        return b""
    with _reading(file):
        if not isinstance(file.filesystem, fs.LocalFileSystem):
            with file.filesystem.open_input_file(file.path) as stream:
                return _read_exactly(stream, offset, size)
        skipped = offset % mmap.ALLOCATIONGRANULARITY
        with io.FileIO(file.path) as local:
            pages = mmap.mmap(
                local.fileno(), skipped + size, access=mmap.ACCESS_READ, offset=offset - skipped
            )
        return memoryview(pages)[skipped:]


def _read_exactly(stream: Any, offset: int, size: int) -> bytes:
    if len(data := stream.read_at(size, offset)) < size:
        raise ValueError("it is cut short")
    return data  # type: ignore[no-any-return]


@contextlib.contextmanager
def _reading(file: InputFile) -> Iterator[None]:
    with file.reading():
        try:
            yield
        except _BAD_HEADER as error:
            raise OSError(first_line(error)) from None


class Dump(Format):
    def __init__(self, main: str) -> None:
        self._main = main

    @abstractmethod
    def _header(self, file: InputFile, stream: Any) -> tuple[list[Tensor], int]:
        """The tensors, and where the file should end. ValueError if it is corrupt."""

    def tensors(self, file: InputFile) -> dict[str, Tensor]:
        if file.compression:
            raise UsageError(f"{file.location}: a compressed dump cannot be mapped. Unpack it.")
        with _reading(file), file.filesystem.open_input_file(file.path) as stream:
            tensors, end = self._header(file, stream)
            if end != file.size:
                raise ValueError(f"it has {file.size:,} bytes, and its header describes {end:,}")
        return {tensor.name: tensor for tensor in tensors}

    def row_shape(self, tensors: dict[str, Tensor]) -> Shape:
        shape = tensors[self._main].shape if self._main in tensors else ()
        return shape[:-1] if math.prod(shape) and shape else (0,)

    def layout(self, file: InputFile, *, one_shard: bool) -> Layout:
        tensors = self.tensors(file)
        rows = self.row_shape(tensors)
        count = math.prod(rows)
        step = count if one_shard else min(SHARD_ROWS, SHARD_BYTES * count // file.size)
        firsts = range(0, count, max(1, step))
        sizes = (min(firsts.step, count - first) for first in firsts)
        shards = [
            Shard(number, file.size * size // count, firsts[number], size)
            for number, size in enumerate(sizes)
        ]
        schema = pa.schema([tensor.field(rows) for tensor in tensors.values()])
        return Layout(schema, shards or [Shard(0, file.size, rows=0)])

    def read(
        self, file: InputFile, shard: Shard, columns: Sequence[str], hasher: Hasher | None
    ) -> Generator[Batch, None, None]:
        assert shard.rows is not None
        tensors = self.tensors(file)
        rows = self.row_shape(tensors)
        wanted = [tensors[name] for name in columns if name in tensors]
        for tensor in wanted:
            tensor.check_fits(rows, file)
        row_bytes = sum(tensor.row_bytes(rows) for tensor in wanted)
        step = max(1, min(shard.batch_rows, _MAPPED_BYTES // max(1, row_bytes)))
        for done in range(0, max(1, shard.rows), step):
            first, count = shard.first_row + done, min(step, shard.rows - done)
            arrays = [tensor.column(rows, first, count) for tensor in wanted]
            batch = pa.RecordBatch.from_arrays(arrays, [tensor.name for tensor in wanted])
            yield ArrowBatch(batch, first, shard.stored_bytes * count // max(1, shard.rows))
        self.hash_file(file, hasher)


class Npy(Dump):
    """Its one array has no name, and so is the main tensor."""

    def _header(self, file: InputFile, stream: Any) -> tuple[list[Tensor], int]:
        head = io.BytesIO(stream.read(1 << 16))
        if np.lib.format.read_magic(head) == (1, 0):
            shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(head)
        else:
            shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(head)
        if dtype == np.dtype("V2"):  # how NumPy saves the bfloat16 of ml_dtypes and JAX
            dtype = np.dtype("<u2")
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            raise DataError(f"{file.location}: holds {dtype}, not plain numbers.")
        if is_fortran:
            raise DataError(
                f"{file.location}: is in Fortran order, so its rows do not lie in one piece. "
                "Save numpy.ascontiguousarray of the array."
            )
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {shape}")
        tensor = Tensor(file, self._main, dtype, shape, head.tell())
        return [tensor], head.tell() + math.prod(shape) * dtype.itemsize


_Size = Annotated[int, msgspec.Meta(ge=0)]


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[_Size, ...]
    data_offsets: tuple[_Size, _Size]


class Safetensors(Dump):
    """The size of a header in 8 bytes, that header in JSON, and the tensors with no gaps."""

    def _header(self, file: InputFile, stream: Any) -> tuple[list[Tensor], int]:
        size = int.from_bytes(_read_exactly(stream, 0, 8), "little")
        if size > _MAX_HEADER_BYTES:
            raise ValueError(f"its header is over the limit of {_MAX_HEADER_BYTES >> 20} MiB")
        listed = msgspec.json.decode(_read_exactly(stream, 8, size), type=dict[str, Any])
        listed.pop("__metadata__", None)
        entries = msgspec.convert(listed, dict[str, _Entry])
        tensors, end = [], 0
        for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
            start, stop = entry.data_offsets
            if start != end or stop < start:
                raise ValueError(f"{name} does not start where the tensor before it ends")
            end = stop
            if entry.dtype not in _SAFETENSORS_TYPES:
                if name == self._main:
                    raise DataError(f"{file.location}: {name} is {entry.dtype}, which is not read.")
                continue
            dtype = np.dtype(_SAFETENSORS_TYPES[entry.dtype])
            if math.prod(entry.shape) * dtype.itemsize != stop - start:
                raise ValueError(f"the size of {name} does not match its shape")
            tensors.append(Tensor(file, name, dtype, entry.shape, 8 + size + start))
        return tensors, 8 + size + end


def dump_formats(main: str) -> dict[str, Dump]:
    """By file extension, for a job whose main column has that name."""
    return {"npy": Npy(main), "safetensors": Safetensors(main)}
