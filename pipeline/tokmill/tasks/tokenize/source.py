"""`tokenize` makes its sequences from text or from conversations. The job treats both alike."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base.array_types import I64
from tokmill.base.duplicate_keys import DuplicateKeys
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Breakdown, CutColumn
from tokmill.runner.metrics import Metric
from tokmill.runner.required_columns import RequiredColumn
from tokmill.tasks.row_warnings import WarningFlags


@dataclass(kw_only=True)
class EncodedBatch:
    """These are the sequences of one batch, which already keep within --max-tokens."""

    # These have a value for each input row.
    is_null: np.ndarray

    # This has a value for each document, which is an input row or one of its calls.
    contents: Iterable[bytes]  # what is hashed to choose the document's side, for --validation

    # These have a value for each output row, which has one sequence.
    input_rows: I64
    documents: I64 | None = None  # the index in `contents`; None if that is the input row
    metrics: dict[str, pa.Array]  # the source's `list_fields` and `other_metrics`
    full_tokens: I64  # before the sequence was dropped or truncated
    kept_tokens: I64
    is_dropped: np.ndarray
    warning_flags: WarningFlags
    breakdowns: dict[str, Breakdown] = field(default_factory=dict)  # beside that of the warnings
    duplicate_keys: Sequence[DuplicateKeys] = ()
    cut_column: CutColumn | None = None  # with --overflow split


class SequenceSource(ABC):
    """A source turns one kind of input into sequences."""

    reads_calls = False
    required_columns: tuple[RequiredColumn, ...]
    optional_columns: tuple[str, ...] = ()
    list_fields: Sequence[pa.Field]  # the list columns that a trainer reads, with the ids first
    other_metrics: Sequence[Metric] = ()
    revision_suffix = ""  # what else decides whether the stored rows of this source still hold

    @abstractmethod
    def encode(self, batch: Batch) -> EncodedBatch: ...

    def reasoning_flags(self) -> list[str]:
        """Return the flags, each with its value, that would keep reasoning which is left out."""
        return []

    def resolved_options(self) -> dict[str, Any]:
        """Return this source's part of `Spec.resolved_options`."""
        return {}
