"""This format reads NumPy's .npy. Its one array has no name, and so is the main tensor."""

import io
import math
from typing import Any

import numpy as np

from tokmill.base.errors import DataError
from tokmill.inputs.cutting.dumps import Dump, Tensor
from tokmill.inputs.files import InputFile

_MAX_HEADER_BYTES = 1 << 16


class Npy(Dump):
    name = "npy"
    extensions = ("npy",)

    def _header(self, file: InputFile, stream: Any) -> tuple[list[Tensor], int]:
        head = io.BytesIO(stream.read_at(min(_MAX_HEADER_BYTES, file.size), 0))
        if np.lib.format.read_magic(head) == (1, 0):
            shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(head)
        else:
            shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(head)
        if dtype == np.dtype("V2"):  # how NumPy saves the bfloat16 of ml_dtypes and JAX
            dtype = np.dtype("<u2")
        is_number = dtype.kind in "biuf"  # a boolean, an integer, an unsigned one or a float
        if not is_number or dtype.itemsize > 8:
            raise DataError(
                f"{file.location}: holds {dtype}, not plain numbers. Save one rectangular array of "
                "floats or integers, of at most 64 bits."
            )
        if is_fortran:
            raise DataError(
                f"{file.location}: is in Fortran order, so its rows do not lie in one piece. "
                "Save numpy.ascontiguousarray of the array."
            )
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {shape}")
        data_start = head.tell()
        tensor = Tensor(file, self.main_column or "", dtype, shape, data_start)
        return [tensor], data_start + math.prod(shape) * dtype.itemsize
