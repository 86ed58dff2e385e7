"""A batch's logits and token ids, as the kernels take them."""

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs.batch import Batch
from tokmill.jit.arrays import I64
from tokmill.logits import scoring
from tokmill.logits.kernels import LogitRows

_LOGIT_TYPES = [*map(pa.from_numpy_dtype, scoring.STORAGES), pa.null()]
_LIST_TYPES = pa.ListType, pa.LargeListType, pa.FixedSizeListType


def holds_logits(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.FixedShapeTensorType):
        return len(kind.shape) == 1 and kind.value_type in _LOGIT_TYPES
    return kind == pa.null() or (isinstance(kind, _LIST_TYPES) and kind.value_type in _LOGIT_TYPES)


def holds_ids(kind: pa.DataType) -> bool:
    """pandas writes integers as floats once one of them is missing."""
    return kind in (pa.null(), pa.float64()) or bool(pa.types.is_integer(kind))


def logits(batch: Batch, name: str) -> LogitRows:
    """A null row has no logits."""
    lists = batch.number_lists(name)
    values = lists.values if lists.type.value_type in _LOGIT_TYPES else lists.values.cast("f8")
    offsets = columns.to_numpy(lists.offsets).astype(np.int64)
    return scoring.logit_rows(columns.to_numpy(values), offsets)


def token_ids(batch: Batch, name: str) -> tuple[I64, np.ndarray]:
    """The ids, and whether each row has one. Those that do not have 0."""
    is_present = columns.present(ids := batch.integers(name, "a token id"))
    return np.where(is_present, columns.to_numpy(ids), 0), is_present
