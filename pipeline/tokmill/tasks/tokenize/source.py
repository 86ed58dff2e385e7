"""What `tokenize` reads: text, or conversations."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base.array_types import I64
from tokmill.base.duplicate_keys import DuplicateKeys
from tokmill.inputs.batch import Batch
from tokmill.runner.job import ReduceInput
from tokmill.runner.metrics import Metric
from tokmill.runner.required_columns import RequiredColumn


@dataclass
class Encoded:
    """By output row, unless it says otherwise. The sequences keep within the limit."""

    is_null: np.ndarray  # by input row
    contents: Iterable[bytes]  # by input row: what decides its side
    sources: I64  # the input row
    metrics: dict[str, pa.Array]  # the source's own
    tokens: I64  # before any were dropped or cut
    kept: I64
    is_dropped: np.ndarray
    notes: dict[str, np.ndarray]
    duplicate_keys: Sequence[DuplicateKeys] = ()


class Source(ABC):
    required_columns: tuple[RequiredColumn, ...]
    reads_calls = False
    optional_columns: tuple[str, ...] = ()
    sequences: list[pa.Field]  # the lists that a trainer reads, with the ids first
    others: list[Metric]  # its other metrics

    @abstractmethod
    def encode(self, batch: Batch) -> Encoded: ...

    def shown(self, read_input: ReduceInput) -> dict[str, Any]:
        """What the summary says of the sequences, beside their totals."""
        return {}

    def resolved_options(self) -> dict[str, Any]:
        return {}
