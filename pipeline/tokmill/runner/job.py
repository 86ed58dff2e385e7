"""What a job is to the runner: a function from a batch of rows to their metrics."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from tokmill.inputs.batch import BATCH_ROWS, Batch
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Format, all_formats
from tokmill.inputs.timestamps import Clock
from tokmill.runner.option_values import GroupBy
from tokmill.runner.options import RunOptions


class RequiredColumn(NamedTuple):
    """A column that every file must have, under one of these names.

    A tuple is a name that counts only beside the others in it.
    """

    names: Sequence[str | tuple[str, ...]]
    accepts: Callable[[pa.DataType], bool]
    description: str  # of what it must hold
    option: str = "--column"

    @property
    def choices(self) -> list[tuple[str, ...]]:
        return [(one,) if isinstance(one, str) else one for one in dict.fromkeys(self.names)]

    def found(self, has: Callable[[str], object], partitions: Container[str]) -> Iterator[str]:
        """The names under which a file has it."""
        for name, *others in self.choices:
            if has(name) and all(other in partitions or has(other) for other in others):
                yield name

    @property
    def spelt(self) -> str:
        others = f" or other {self.description}" * (len(self.choices) > 4)
        return " or ".join(map(" with ".join, self.choices[:4])) + others


class Breakdown(NamedTuple):
    """Entries to add up by the run's groups and by keys of the job's own."""

    sources: np.ndarray  # each entry's row in the batch; those of rows not `ok` are left out
    keys: Mapping[str, pa.Array]  # named so that no `--group-by` column can be: "#model"
    sums: Mapping[str, pa.Array]
    by_output_row: bool = False  # whether `sources` are output rows, and not input rows


class Role(enum.IntEnum):
    """Claims are settled in this order, each among the rows that still count."""

    UNIQUE = 0  # the runner's own, for `--unique-by`
    SAME = 1  # of rows with equal keys the highest rank counts, and of those the last
    COVERED = 2  # it does not count if any row COVERS its key
    COVERS = 3


class Claim(NamedTuple):
    """What makes an output row a repeat of another, in any file."""

    role: Role
    keys: pa.Array  # text; null for a row that makes no such claim
    ranks: np.ndarray | None = None


@dataclass
class Measured:
    metrics: dict[str, pa.Array]  # by output row; the runner makes them null unless it is `ok`
    is_null: np.ndarray  # by input row
    # For a job with several output rows to an input row: the input row of each, rising. Every
    # input row has at least one, and a null or rejected row exactly one.
    sources: np.ndarray | None = None
    breakdowns: dict[str, Breakdown] = field(default_factory=dict)  # the same names every time
    claims: Sequence[Claim] = ()


class Reduced(NamedTuple):
    figures: Mapping[str, Any] = {}  # JSON, which joins the summary
    metrics: Mapping[str, pa.Array] = {}  # the late ones, with a value for each held row


class Held(Protocol):
    def __call__(self, *names: str) -> Iterator[pa.RecordBatch]:
        """These held metrics, or all, of every output row in input order. Null unless it counts."""


OWN_TIME = "_time"  # the metric of a job that knows its rows' times: a timestamp, in UTC


class Job(ABC):
    """A job is pickled for a cluster's workers, and `measure` runs on many threads at once."""

    options: RunOptions  # a job narrows this to its own class
    formats: Sequence[Format] = all_formats()
    batch_rows = BATCH_ROWS  # the most that `measure` is given at once
    batch_bytes = 0  # of lines of text, for a job that gains from more than the usual at once
    reads_files_whole = False  # as one shard, in order, for a job that remembers earlier rows

    required_columns: tuple[RequiredColumn, ...]
    optional_columns: tuple[str, ...] = ()  # columns that a file need not have
    metrics: pa.Schema  # the columns of the output
    summed: tuple[str, ...]  # the metrics that have totals; they need not be in the output
    ranked: tuple[str, ...] = ()  # the integer metrics that have percentiles
    groupable: tuple[str, ...] = ()  # the metrics that `--group-by` and `--where` take as columns
    held: tuple[str, ...] = ()  # the metrics that go to `reduce`; they need not be in the output
    late: tuple[str, ...] = ()  # the metrics of the output that `reduce` gives; never ranked
    makes_claims = False
    previews = False  # whether `prepare` reads rows, so that a pipe must be kept to be read again
    # For a total: the totals that count rows missing from it. Any such row fails its budget.
    unknown_rows: Mapping[str, str | tuple[str, ...]] = {}
    # Figures that follow from a group's sums, and can have a budget. None if there is no row.
    means: Mapping[str, Callable[[Mapping[str, Any]], float | None]] = {}
    is_settled = True  # else its inputs decide its totals, and `prepare` checks the budgets' names
    main_total = ""  # of which each group's share is given

    def __init__(self, options: RunOptions) -> None:
        self.options, self.name = options, options.job_name
        self.clock = Clock(options.timezone, options.date_order)

    def prepare(  # noqa: B027
        self, earlier: Mapping[str, Any] | None, files: Sequence[Iterator[Batch]]
    ) -> None:
        """Settle what depends on the data. `earlier` has the options that `--out` stores, unless
        they may be replaced. Each file's rows are read only as far as they are asked for."""

    def resolved_options(self) -> dict[str, Any]:
        """What to store, as JSON, in place of options that only name what decides the results:
        a tokenizer's fingerprint, say. A rerun with other values is refused."""
        return {}

    def needs_out(self, *, returns_rows: bool) -> bool:
        """Whether a run without `--out` would lose what the job is for."""
        return False

    def input_groups(self) -> list[GroupBy]:
        """Those that are read from the input, and are not the job's own metrics."""
        return [group for group in self.options.group_by if group.column not in self.groupable]

    @property
    def holds_apart(self) -> bool:
        """Whether the held metrics need parts of their own. Else they are read from `rows/`."""
        return not set(self.held) <= set(self.metrics.names)

    def stored_name(self, metric: str) -> str:
        """In `rows/`, where it gives way to a kept column. DuckDB and Spark ignore letter case."""
        return f"_{metric}" if metric in map(str.lower, self.options.keep) else metric

    def revision(self, file: InputFile) -> str:
        """Stored results of another revision are computed again. A corrected count changes it."""
        return "1"

    def notes(self, stored: Any) -> Any:
        """Take in the JSON that the last run left in the output folder, and give this run's."""
        return None

    def check_files(self, files: Sequence[InputFile]) -> None:  # noqa: B027
        """Refuse a set of inputs that the job cannot take."""

    def warm_up(self) -> None:  # noqa: B027
        """Load what `measure` needs, before the threads start and would all wait for it."""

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

    def main_table(self, summary: Mapping[str, Any]) -> Iterable[Mapping[str, Any]] | None:
        """The rows that `--csv` writes, if they are not the groups."""
        return None

    def reduce(self, held: Held, folder: Path) -> Reduced:
        """The stage that sees all rows, for a job that holds some. It runs again only once they or
        `reduce_options` have changed. What it writes to `folder` then appears in `--out`."""
        return Reduced()

    def reduce_options(self) -> dict[str, Any]:
        """As JSON: what `reduce` reads that decides no shard's results."""
        return {}
