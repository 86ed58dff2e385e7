"""A job and the runner exchange these values before any row is measured."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tokmill.inputs.batch import Batch
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Format, all_formats
from tokmill.runner.metrics import Metrics
from tokmill.runner.option_values import GroupBy
from tokmill.runner.required_columns import RequiredColumn

REDUCE_COLUMN = "#column"  # `ReduceInput` gives the `Spec.reduce_column` under this name.


class ReduceColumn(NamedTuple):
    """This is a column that `reduce` reads as text. It may be any that `--group-by` takes."""

    group: GroupBy
    flag: str  # that names it


@dataclass(frozen=True, kw_only=True)
class Preflight:
    """A job tells the runner this from its options alone, before any file is looked for."""

    # With these, the runner refuses a misspelt budget at once. None if the inputs decide them.
    metrics: Metrics | None
    formats: Sequence[Format] = field(default_factory=all_formats)
    is_data: Callable[[InputFile], bool] = lambda _: False  # as for a `FileSearch`
    previews_rows: bool = False  # `bind` reads rows, so a pipe must be kept to be read again
    is_for_files: bool = False  # its purpose is files in `--out`, so it is refused without one
    is_for_rows: bool = False  # its purpose is its rows, so they must be stored or returned
    # If this is given, the job's own output folder can be its input, and is read as its stored
    # rows. These options of the job's can then be asked of those.
    options_of_stored_rows: Sequence[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Spec:
    """A job tells the runner this once it has seen its inputs."""

    metrics: Metrics
    required_columns: Sequence[RequiredColumn]
    optional_columns: Sequence[str] = ()  # they are read where a file has them
    has_duplicate_keys: bool = False  # `measure` may give some

    batch_rows: int | None = None  # the most that `measure` is given at once; None for the usual
    batch_bytes: int = 0  # of input, for a job that needs more or less than the usual at once
    reads_files_whole: bool = False  # as one shard, in order, for a job that remembers earlier rows

    # What to store, as JSON, in place of options that only name what decides the results: a
    # tokenizer's fingerprint, say. A rerun with other values is refused.
    resolved_options: Mapping[str, Any] = field(default_factory=dict)
    # Stored results of another revision are computed again, so a corrected count changes it.
    # It is a function where it differs from file to file.
    revision: str | Callable[[InputFile], str] = "1"
    # As JSON: what `reduce` reads that decides no shard's results.
    reduce_options: Mapping[str, Any] = field(default_factory=dict)
    # It rejects no row and decides no shard's results, so a rerun may have another, or none.
    reduce_column: ReduceColumn | None = None
    # JSON that the output folder keeps, and that the next run gets as `EarlierRun.saved_state`.
    saved_state: Any = None
    # If this is given, a `RestatingJob` measures again all stored rows that have other terms.
    terms: str | None = None

    def revision_of(self, file: InputFile) -> str:
        return self.revision if isinstance(self.revision, str) else self.revision(file)


class Inputs(NamedTuple):
    """These are the inputs that a job is bound to."""

    files: Sequence[InputFile]
    # Gives each file's batches as that spec would read them, and only as far as they are asked
    # for. It is None when the runner only checks a command, and will bind again before it runs.
    preview: Callable[[Spec], Sequence[Iterator[Batch]]] | None = None


class EarlierRun(NamedTuple):
    """This is what the last run left in the output folder, which may be another job's."""

    options: Mapping[str, Any] | None = None  # None if there are none, or they may be replaced
    saved_state: Any = None
