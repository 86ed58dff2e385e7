"""Safetensors: the size of a header in 8 bytes, that header in JSON, and tensors with no gaps."""

import math
from typing import Annotated, Any

import msgspec
import numpy as np

from tokmill.base.errors import DataError
from tokmill.inputs.cutting.dumps import Dump, Tensor, read_exactly
from tokmill.inputs.files import InputFile

_MAX_HEADER_BYTES = 16 << 20
_TYPES = {
    "BOOL": "?",
    "BF16": "<u2",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{sign}{bits}": f"<{sign.lower()}{bits // 8}" for sign in "IU" for bits in (8, 16, 32, 64)},
}

_Size = Annotated[int, msgspec.Meta(ge=0)]


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[_Size, ...]
    data_offsets: tuple[_Size, _Size]


class Safetensors(Dump):
    name = "safetensors"
    extensions = ("safetensors",)

    def _header(self, file: InputFile, stream: Any) -> tuple[list[Tensor], int]:
        size = int.from_bytes(read_exactly(stream, 0, 8), "little")
        if size > _MAX_HEADER_BYTES:
            raise ValueError(f"its header is over the limit of {_MAX_HEADER_BYTES >> 20} MiB")
        listed = msgspec.json.decode(read_exactly(stream, 8, size), type=dict[str, Any])
        listed.pop("__metadata__", None)
        entries = msgspec.convert(listed, dict[str, _Entry])
        tensors, end = [], 0
        for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
            start, stop = entry.data_offsets
            if start != end or stop < start:
                raise ValueError(f"{name} does not start where the tensor before it ends")
            end = stop
            if entry.dtype not in _TYPES:
                if name == self.main_column:
                    raise DataError(f"{file.location}: {name} is {entry.dtype}, which is not read.")
                continue
            dtype = np.dtype(_TYPES[entry.dtype])
            if math.prod(entry.shape) * dtype.itemsize != stop - start:
                raise ValueError(f"the size of {name} does not match its shape")
            tensors.append(Tensor(file, name, dtype, entry.shape, 8 + size + start))
        return tensors, 8 + size + end
