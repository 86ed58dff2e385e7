"""To the runner, a job is a function from a batch of rows to their metrics."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import msgspec
import numpy as np
import pyarrow as pa

from tokmill.base.duplicate_keys import DuplicateKeys
from tokmill.inputs.batch import Batch
from tokmill.inputs.timestamps import Clock
from tokmill.runner.options import RunOptions
from tokmill.runner.spec import EarlierRun, Inputs, Preflight, Spec
from tokmill.runner.totals.run_totals import RunTotals
from tokmill.runner.totals.summary import Summary
from tokmill.runner.totals.tally import Entries

OWN_DAY = "#day"  # A breakdown's key of this name is the day of each row's time, in the run's zone.


class Breakdown(NamedTuple):
    """A breakdown has entries to add up by the run's groups and by keys of the job's own."""

    sources: np.ndarray  # each entry's row in the batch; those of rows not `ok` are left out
    keys: Mapping[str, pa.Array]  # named so that no `--group-by` column can be: "#model"
    sums: Mapping[str, pa.Array]
    by_output_row: bool = False  # whether `sources` are output rows, and not input rows


class CutColumn(NamedTuple):
    """The output rows of an input row may each stand for one piece of its text in some column."""

    name: str
    pieces: pa.Array  # the text of each output row


@dataclass
class Measured:
    """This is what `Job.measure` found in one batch."""

    metrics: dict[str, pa.Array]  # by output row; the runner makes them null unless it is `ok`
    is_null: np.ndarray  # by input row
    # For a job with several output rows to an input row: the input row of each, rising. Every
    # input row has at least one, and a null or rejected row exactly one.
    sources: np.ndarray | None = None
    breakdowns: dict[str, Breakdown] = field(default_factory=dict)  # the same names every time
    duplicate_keys: Sequence[DuplicateKeys] = ()
    # A `RestatingJob` needs these, beside the columns of `rows/`. Their output rows rise.
    details: Entries | None = None
    cut_column: CutColumn | None = None  # `--keep` stores its pieces, and not the whole text


class Job(ABC):
    """A job measures rows. The runner finds, reads, groups, stores and resumes them.

    `RunOptions.job` makes it, and its constructor refuses options that cannot work. The runner
    then calls these methods, in this order. All but `measure` run on the caller's thread.

    1. `preflight`, before any file is looked for. It may be called several times.
    2. `bind`, once the files are found and before anything is written. It is called again if a
       ledger's logs rotate during the run, and beforehand when a job file is checked.
    3. `warm_up`, if there is anything to measure on this machine's threads.
    4. `measure`, for each batch, on many threads at once and in any order. On a cluster, it is
       called on a pickled copy of the bound job.
    5. `summarise`, once all shards are stored. The JSON, the CSV, the terminal's view and the
       report are all made from the `Summary` that it returns.

    A `RememberingJob` adds a call before step 4, and a `TotallingJob` or a `ReducingJob` one after.
    A `RestatingJob` adds one on either side.
    """

    options: RunOptions  # a job narrows this to its own class

    def __init__(self, options: RunOptions) -> None:
        self.options = options
        self.name = options.job_name
        self.clock = Clock(options.timezone, options.date_order)

    @abstractmethod
    def preflight(self) -> Preflight:
        """Say what the options alone decide. This must be quick."""

    @abstractmethod
    def bind(self, inputs: Inputs, earlier: EarlierRun) -> Spec:
        """Settle what depends on the inputs or on the output folder, or refuse the inputs."""

    def warm_up(self) -> None:  # noqa: B027
        """Load what `measure` needs, before the threads start and would all wait for it."""

    @abstractmethod
    def measure(self, batch: Batch) -> Measured:
        """Measure a batch, which can be empty. Report bad rows with `batch.reject`."""

    @abstractmethod
    def summarise(self, totals: RunTotals) -> Summary:
        """Return the job's own subclass of `Summary`, and log any warning that it calls for."""


class RememberingJob(Job):
    """This kind of job measures a row in the light of the earlier rows of its shard."""

    @abstractmethod
    def for_shard(self) -> Self:
        """Return a copy with a fresh memory, on which one shard's batches are measured.

        The thread that starts the shard calls this. The batches come in order, and on one thread,
        only if `Spec.reads_files_whole` is set.
        """


class StoredRows(NamedTuple):
    """These are some output rows as a folder has them, before any was found to be a duplicate."""

    file_rows: np.ndarray  # the number of each one's input row, within its file
    metrics: Mapping[str, pa.Array]  # all those of `rows/`; null if they are older than one
    details: Entries | None  # of the rows that are `ok`; None if their format stored none


class Remeasured(NamedTuple):
    """Each field is as in `Measured`. Without stored details, some metrics may be missing."""

    metrics: dict[str, pa.Array]
    breakdowns: dict[str, Breakdown]  # by output row
    details: Entries | None = None


class RestatingJob(Job):
    """This kind of job can measure its stored rows again, without their input.

    So its ledger can be given other groups, another zone, or other `Spec.terms`.
    """

    carries_over = False  # whether the run needs to call `carry_over`

    @abstractmethod
    def remeasure(self, stored: StoredRows) -> Remeasured:
        """Give what `measure` would. This is called once all shards are stored."""

    def carry_over(self, file_name: str, stored: StoredRows) -> None:
        """Note what must stay of a file's stored rows, before they are computed again.

        This is called after `bind`, with the file's rows in order, a stretch at a time.
        """


class HeldTotals(NamedTuple):
    """These are the totals that have parts, and those parts. Each array and table goes by both.

    They are in the order of the input. A row that is a part under two keys is here twice.
    """

    keys: np.ndarray  # the number of its key, from 0
    roles: np.ndarray  # COVERS for a part, and else its kind of total
    tallies: Mapping[str, pa.Table]  # what it adds to each tally, or nulls


class Remainders(NamedTuple):
    """This is what the parts lack of each total of `HeldTotals`. The arrays go by total."""

    is_duplicate: np.ndarray  # They lack nothing.
    # These replace the total's own sums, by the names of the tally and of the sum. Those of the
    # tally `groups` replace its metrics in `rows/` too.
    sums: Mapping[str, Mapping[str, pa.Array]]


class TotallingJob(Job):
    """This kind of job has rows that state the sum of other rows: see `Role.TOTAL`."""

    @abstractmethod
    def remainders(self, held: HeldTotals) -> Remainders:
        """Take the parts from their totals. The reduce stage calls this, once it knows the rest."""


class ReduceInput(Protocol):
    def __call__(self, *names: str) -> Iterator[pa.RecordBatch]:
        """Read these reduce inputs, or all of them, for every output row in input order.

        The values of a row that does not count, such as a duplicate, are null. In a run with
        `--out`, the names may instead be any metrics of `rows/`. REDUCE_COLUMN may come last.
        """


class Reduced(NamedTuple):
    """This is what `ReducingJob.reduce` found in all rows."""

    # The manifest stores these as JSON, and `summarise` reads them with `RunTotals.reduced`.
    figures: Mapping[str, Any] = {}
    metrics: Mapping[str, pa.Array] = {}  # the reduced metrics, with a value for each output row

    @classmethod
    def of(cls, figures: msgspec.Struct, metrics: Mapping[str, pa.Array] | None = None) -> Self:
        """Return the result whose figures are this struct's fields."""
        return cls(msgspec.to_builtins(figures), metrics or {})


class ReducingJob(Job):
    """This kind of job has a stage that sees all rows at once, after the shards."""

    def refuse_early(self, column_values: Iterator[pa.Array] | None) -> None:
        """Refuse what would make `reduce` fail. This is called before any shard is computed.

        `column_values` has all that the inputs have in the reduce column, if those are quick to
        read. It has the values of rows that will not count too.
        """

    def prepare_to_reduce(self, read_input: ReduceInput) -> None:
        """Look the rows over just before `reduce`. If this refuses, the last run's files stay."""

    @abstractmethod
    def reduce(self, read_input: ReduceInput, folder: Path) -> Reduced:
        """Go over all rows. Files that are written to `folder` then appear in `--out`.

        This is called on the caller's thread, and only if some metric is a reduce input. A rerun
        calls it only if the shards or `Spec.reduce_options` have changed.
        """
