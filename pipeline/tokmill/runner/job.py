"""What a job is to the runner: a function from a batch of rows to their metrics."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.inputs.batch import BATCH_ROWS, Batch
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Format, all_formats
from tokmill.inputs.timestamps import Clock
from tokmill.runner.option_values import GroupBy
from tokmill.runner.options import RunOptions


class RequiredColumn(NamedTuple):
    """A column that every file must have, under one of these names."""

    names: tuple[str, ...]
    accepts: Callable[[pa.DataType], bool]
    description: str  # of what it must hold
    option: str = "--column"


class Breakdown(NamedTuple):
    """Entries to add up by the run's groups and by keys of the job's own."""

    sources: np.ndarray  # each entry's row in the batch; those of rows not `ok` are left out
    keys: Mapping[str, pa.Array]  # named so that no `--group-by` column can be: "#model"
    sums: Mapping[str, pa.Array]


@dataclass
class Measured:
    metrics: dict[str, pa.Array]  # by output row; the runner makes them null unless it is `ok`
    is_null: np.ndarray  # by input row
    # For a job with several output rows to an input row: the input row of each, rising. Every
    # input row has at least one, and a null or rejected row exactly one.
    sources: np.ndarray | None = None
    breakdowns: dict[str, Breakdown] = field(default_factory=dict)  # the same names every time


class Job(ABC):
    """A job is pickled for a cluster's workers, and `measure` runs on many threads at once."""

    options: RunOptions  # a job narrows this to its own class
    formats: Sequence[Format] = all_formats()
    batch_rows = BATCH_ROWS  # the most that `measure` is given at once
    reads_files_whole = False  # as one shard, in order, for a job that remembers earlier rows

    required_columns: tuple[RequiredColumn, ...]
    optional_columns: tuple[str, ...] = ()  # columns that a file need not have
    metrics: pa.Schema  # the columns of the output
    summed: tuple[str, ...]  # the metrics that have totals; they need not be in the output
    ranked: tuple[str, ...] = ()  # the integer metrics that have percentiles
    groupable: tuple[str, ...] = ()  # the metrics that `--group-by` takes in place of a column
    held: tuple[str, ...] = ()  # the metrics that go to `assemble` and not to `rows/`
    # For a total: the total that counts rows missing from it. Any such row fails its budget.
    unknown_rows: Mapping[str, str] = {}

    def __init__(self, options: RunOptions) -> None:
        self.options, self.name = options, options.job_name
        self.clock = Clock(options.timezone, options.date_order)

    def resolved_options(self) -> dict[str, Any]:
        """What to store, as JSON, in place of options that only name what decides the results:
        a tokenizer's fingerprint, say. A rerun with other values is refused."""
        return {}

    def needs_out(self, *, returns_rows: bool) -> bool:
        """Whether a run without `--out` would lose what the job is for."""
        return False

    def input_groups(self) -> list[GroupBy]:
        """Those that are read from the input, and are not the job's own metrics."""
        return [group for group in self.options.group_by if group.label not in self.groupable]

    def revision(self, file: InputFile) -> str:
        """Stored results of another revision are computed again. A corrected count changes it."""
        return "1"

    def notes(self, stored: Any) -> Any:
        """Take in the JSON that the last run left in the output folder, and give this run's."""
        return None

    def check_files(self, files: Sequence[InputFile]) -> None:  # noqa: B027
        """Refuse a set of inputs that the job cannot take."""

    def warm_up(self) -> None:  # noqa: B027
        """Load what `measure` needs, on the main thread, where Ctrl-C can stop a compile."""

    def for_shard(self) -> "Job":
        """A job that remembers earlier rows gives a copy with a fresh memory."""
        return self

    @abstractmethod
    def measure(self, batch: Batch) -> Measured:
        """Bad rows are reported with `batch.reject`. A batch can be empty."""

    def summarise(  # noqa: B027
        self, summary: dict[str, Any], breakdowns: Mapping[str, pa.Table], groups: Sequence[str]
    ) -> None:
        """Add the job's own figures. Each breakdown is a tally, keyed by `groups` and its keys."""

    def assemble(self, held: Iterator[pa.RecordBatch], folder: Path) -> None:  # noqa: B027
        """Write files of the job's own to `folder`, from the held metrics in input order."""
