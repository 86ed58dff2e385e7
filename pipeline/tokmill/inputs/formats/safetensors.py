"""A safetensors file has the size of its header, that header in JSON, and tensors with no gaps."""

import math
from typing import Annotated, Any

import msgspec
import numpy as np

from tokmill.base.errors import DataError
from tokmill.inputs.cutting.dumps import Dump, Tensor, read_exactly
from tokmill.inputs.files import InputFile

_SIZE_BYTES = 8
_MAX_HEADER_BYTES = 16 << 20
_DTYPES = {
    "BOOL": "?",
    "BF16": "<u2",
    "F16": "<f2",
    "F32": "<f4",
    "F64": "<f8",
    "I8": "<i1",
    "I16": "<i2",
    "I32": "<i4",
    "I64": "<i8",
    "U8": "<u1",
    "U16": "<u2",
    "U32": "<u4",
    "U64": "<u8",
}

_Size = Annotated[int, msgspec.Meta(ge=0)]


class _HeaderEntry(msgspec.Struct):
    dtype: str
    shape: tuple[_Size, ...]
    data_offsets: tuple[_Size, _Size]  # its start and end, from the end of the header


class Safetensors(Dump):
    name = "safetensors"
    extensions = ("safetensors",)

    def _header(self, file: InputFile, stream: Any) -> tuple[list[Tensor], int]:
        entries, data_start = _read_entries(stream)
        tensors = []
        data_size = 0
        for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
            start, end = entry.data_offsets
            if start != data_size or end < start:
                raise ValueError(f"{name} does not start where the tensor before it ends")
            data_size = end
            if entry.dtype not in _DTYPES:
                if name == self.main_column:
                    raise DataError(
                        f"{file.location}: {name} is {entry.dtype}, which tokmill does not read. "
                        "Save it as F16, BF16, F32 or F64."
                    )
                continue
            dtype = np.dtype(_DTYPES[entry.dtype])
            if math.prod(entry.shape) * dtype.itemsize != end - start:
                raise ValueError(f"the size of {name} does not match its shape")
            tensors.append(Tensor(file, name, dtype, entry.shape, data_start + start))
        return tensors, data_start + data_size


def _read_entries(stream: Any) -> tuple[dict[str, _HeaderEntry], int]:
    """Return the header's entry for each tensor, and where the header ends."""
    size = int.from_bytes(read_exactly(stream, 0, _SIZE_BYTES), "little")
    if size > _MAX_HEADER_BYTES:
        raise ValueError(f"its header is over the limit of {_MAX_HEADER_BYTES >> 20} MiB")
    header = msgspec.json.decode(read_exactly(stream, _SIZE_BYTES, size), type=dict[str, Any])
    header.pop("__metadata__", None)
    return msgspec.convert(header, dict[str, _HeaderEntry]), _SIZE_BYTES + size
