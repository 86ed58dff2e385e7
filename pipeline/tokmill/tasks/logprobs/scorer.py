"""A scorer does the job's work on one kind of input. This module has what the scorers share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tokmill.base import columns
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Breakdown, Measured
from tokmill.runner.metrics import Metric
from tokmill.runner.required_columns import RequiredColumn
from tokmill.tasks.logprobs.summary import InputKind

# These name the job's two breakdowns.
INTERNAL_SUMS = "sums"  # has the fields of `InternalSums`
KL_COUNTS = "kl"  # the number of rows with each value of the KL, for its percentiles
KL_KEY = "#kl"


class InternalSums(NamedTuple):
    """The standard errors and the warnings rest on these sums, which are not worth a total."""

    rows: int = 0  # that went into them
    logprob_squared: float = 0
    kl_squared: float = 0
    top_list_rows: int = 0  # rows of logits that look like a list of the top K
    uneven_rows: int = 0  # rows of logits that are not as wide as the row before
    hits_on_next: int = 0  # rows whose best token is the next row's, and not their own
    hits_on_previous: int = 0  # the same, for the row before
    unlogged: int = 0  # tokens that llama.cpp generated, and did not log


class Scorer(ABC):
    """The job makes its `Spec` from a scorer's attributes, and has it measure each batch."""

    input_kind: InputKind
    required_columns: list[RequiredColumn]
    optional_columns: tuple[str, ...] = ()
    metrics: list[Metric]
    has_duplicate_keys = False
    revision = "2"  # Raise it with any correction to the results.

    def warm_up(self) -> None:  # noqa: B027
        """Load the kernels that `measure` needs."""

    @abstractmethod
    def measure(self, batch: Batch) -> Measured: ...


def breakdown_of_rows(
    row_count: int, *, sums: Mapping[str, np.ndarray] = {}, keys: Mapping[str, np.ndarray] = {}
) -> Breakdown:
    """Make a breakdown of arrays with a value for each output row. It counts the rows too."""
    key_columns = {name: columns.to_arrow(values) for name, values in keys.items()}
    sum_columns = {name: columns.to_arrow(values) for name, values in sums.items()}
    sum_columns["rows"] = columns.to_arrow(np.ones(row_count, bool))
    return Breakdown(np.arange(row_count), key_columns, sum_columns, by_output_row=True)
