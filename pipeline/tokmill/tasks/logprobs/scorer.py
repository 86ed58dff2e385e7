"""What differs between scoring logits and scoring logged responses, and what the two share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from tokmill.base import columns
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Breakdown, Measured
from tokmill.runner.metrics import Metric
from tokmill.runner.required_columns import RequiredColumn

SUMS = "sums"  # a breakdown of what figures and warnings are made from, and is not worth a total
KL_VALUES = "kl"  # a breakdown of the rows by their KL, for its percentiles


class Scorer(ABC):
    """Its attributes go into the job's spec."""

    kind: str
    required_columns: tuple[RequiredColumn, ...]
    optional_columns: tuple[str, ...] = ()
    metrics: list[Metric]
    has_duplicate_keys = False
    revision = "2"  # Raise it with any correction to the results.

    def warm_up(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def measure(self, batch: Batch) -> Measured: ...


def by_row(sums: Mapping[str, np.ndarray], **keys: np.ndarray) -> Breakdown:
    """From a value for each output row. It counts the rows too."""
    count = len(next(iter({**sums, **keys}.values())))
    named = {f"#{name}": columns.to_arrow(values) for name, values in keys.items()}
    added = {name: columns.to_arrow(values) for name, values in sums.items()}
    added["rows"] = columns.to_arrow(np.ones(count, bool))
    return Breakdown(np.arange(count), named, added, by_output_row=True)
