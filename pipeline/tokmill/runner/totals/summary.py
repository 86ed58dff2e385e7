"""A summary is a run's answer. `--json` prints it, and an output folder keeps it as summary.json.

Each field of these structs is a key of that JSON. A field that is `UNSET` is left out.
"""

from collections.abc import Container, Iterable, Sequence
from decimal import Decimal
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType

FlatRow = dict[str, Any]  # a row of `--csv` or of `Result.groups`, by column name

StructT = TypeVar("StructT", bound=Struct)


def present_fields(struct: Struct) -> dict[str, Any]:
    """Return a struct's fields by name, without those that are unset."""
    fields = msgspec.structs.asdict(struct)
    return {name: value for name, value in fields.items() if value is not UNSET}


class Totals(Struct, kw_only=True):
    """A job's subclass has a field for each of its summed metrics."""

    def by_name(self) -> dict[str, Any]:
        """Return the totals that this run has, in the order of their columns in `--csv`."""
        return present_fields(self)


TotalsT = TypeVar("TotalsT", bound=Totals)


class Group(Struct, Generic[TotalsT], kw_only=True):
    """A group has the figures of the rows that share their values in the `--group-by` columns."""

    key: dict[str, Any]  # those values, by `--group-by` argument
    rows: int  # includes the three kinds below
    null_rows: int
    rejected_rows: int
    duplicate_rows: int
    totals: TotalsT
    share: float | UnsetType | None = UNSET  # of the job's main total; None if that total is 0

    @property
    def ok_rows(self) -> int:
        return self.rows - self.null_rows - self.rejected_rows - self.duplicate_rows

    def common_fields(self) -> dict[str, Any]:
        """Return the keywords for a subclass's constructor, except `totals` and its own."""
        fields = msgspec.structs.asdict(self)
        del fields["totals"]
        return fields

    def flat_row(self) -> FlatRow:
        """Return the group's key, followed by each of its figures that is a single value."""
        figures: FlatRow = {}
        for name, value in msgspec.structs.asdict(self).items():
            if isinstance(value, Totals):
                figures |= value.by_name()
            elif not isinstance(value, _NOT_IN_A_CELL):
                figures[name] = value

        row = dict(self.key)
        for name, value in figures.items():
            row[name_beside_key(name, self.key)] = value
        return row


def name_beside_key(figure: str, key: Container[str]) -> str:
    """A `--group-by` column keeps its name in a table, so a figure of the same name gives way."""
    return f"totals.{figure}" if figure in key else figure


_NOT_IN_A_CELL = (dict, list, Struct, UnsetType)

GroupT = TypeVar("GroupT", bound=Group[Any])


class Percentiles(Struct, kw_only=True):
    """These are the percentiles of a metric over the rows. All are None if there is no row."""

    min: int | float | None
    p50: int | float | None
    p90: int | float | None
    p99: int | float | None
    p999: int | float | UnsetType | None = msgspec.field(name="p99.9", default=UNSET)
    max: int | float | None

    def by_label(self) -> dict[str, int | float | None]:
        """Return the percentiles under the headings that a table gives them."""
        present = present_fields(self)
        return {"p99.9" if name == "p999" else name: value for name, value in present.items()}


class HistogramBin(Struct, kw_only=True):
    """A bin counts the rows whose value lies between its ends, both of which are included."""

    low: int = msgspec.field(name="from")
    high: int = msgspec.field(name="to")
    rows: int
    sum: int  # of those rows' values


class Distribution(NamedTuple):
    """A distribution says how a ranked metric is spread over the rows."""

    metric: str
    percentiles: Percentiles
    bins: Sequence[HistogramBin]  # empty if no row has a value


class Overrun(Struct, kw_only=True):
    """An overrun is a figure that breaks its budget, or that is not known to keep it."""

    metric: str
    limit: Decimal
    value: int | float | Decimal | None
    kind: str | UnsetType = UNSET  # "sum" or "mean", for a job that has both
    is_least: bool | UnsetType = UNSET  # True if the limit is a minimum
    unknown_rows: int  # that are missing from the value
    may_reach: Decimal | UnsetType = UNSET  # if the value is within the limit, but may lack so much
    key: dict[str, Any]  # the group that the budget applies to; empty for the whole
    is_input_gone: bool | UnsetType = UNSET  # True if it fails since a ledger found no input


class Limit(Struct, kw_only=True):
    """This is a budget as it was given."""

    metric: str
    limit: Decimal
    is_least: bool
    per: list[str]  # the `--group-by` columns to each of whose groups it applies
    key: dict[str, str]  # the group that `--budget-for` names; otherwise empty


class CheckedPeriods(Struct, kw_only=True):
    """The budgets were checked for these periods of a `--group-by` column, and those between."""

    column: str
    first: str
    last: str


class EarlierOverruns(Struct, kw_only=True):
    """These overruns stand, but do not fail this run."""

    count: int
    were_reported: bool  # by an earlier run; otherwise they are older than the checked periods
    furthest: list[Overrun]  # the few that are furthest beyond their limits


class CheckedBudget(NamedTuple):
    """This is one budget for one group, whether it was kept or not."""

    metric: str
    limit: Decimal
    is_least: bool
    key: dict[str, Any]  # empty for the whole
    value: int | float | Decimal | None
    has_failed: bool


class Dates(Struct, kw_only=True):
    """These are the days that the rows cover, in the run's zone."""

    first: str | None  # None if an old folder has rows whose times it did not store
    last: str  # the day of `newest`
    newest: str  # the time, in UTC, of the newest row that is not in the future, if any is not
    ahead_to: str | None  # the last day that has a row from the future


class EstimatedTotal(Struct, kw_only=True):
    """This estimates a total of the whole input from a sample, with its 95% interval."""

    value: float | None  # a figure that is not finite is None once it has been stored
    low: float | None
    high: float | None  # None if the sample saw nothing that could bound it


class RejectedRow(Struct, kw_only=True):
    file: str
    row: int
    reason: str


class UnfinishedLine(Struct, kw_only=True):
    """A ledger leaves a log's half-written last line for its next run."""

    file: str
    bytes: int


class ShardCounts(Struct, kw_only=True):
    computed: int
    reused: int


class SampleOption(Struct, kw_only=True):
    share: float
    seed: int


class CommonOptions(Struct, kw_only=True):
    """These are the stored options that every job has and that a view may need."""

    group_by: list[str]  # in alphabetical order
    keep: list[str]
    head: int | None
    sample: SampleOption | None


class Summary(Struct, kw_only=True):
    """These are the figures that the runner gives for every job.

    A job's subclass narrows `totals` and `groups` to its own types, and adds its own figures.
    """

    format: int  # of the output folder
    job: str
    rows: int  # includes the three kinds below
    null_rows: int
    rejected_rows: int
    duplicate_rows: int
    totals: Any = UNSET  # the job's `Totals`, unless it lists them among its own figures
    filtered_rows: int
    outdated_rows: int
    dates: Dates | UnsetType = UNSET  # if any row has a time
    percentiles: dict[str, Percentiles]  # by metric
    histograms: dict[str, list[HistogramBin]]  # by metric
    groups: Sequence[Group[Any]]
    budgets: list[Limit] | UnsetType = UNSET
    checked_periods: list[CheckedPeriods] | UnsetType = UNSET
    earlier_overruns: EarlierOverruns | UnsetType = UNSET
    over_budget: list[Overrun]
    estimated_totals: dict[str, EstimatedTotal] | UnsetType = UNSET  # by metric, with --sample

    # In the JSON, a job's own figures stand here, before the fields that say how the run went.
    first_rejections: list[RejectedRow]
    were_rejections_reported: bool | UnsetType = UNSET  # True if a ledger has no new one
    unfinished_lines: list[UnfinishedLine]
    shards: ShardCounts
    files_without_input: int
    options: dict[str, Any]  # as the output folder stores them; read them with `options_as`
    version: str
    started: str
    seconds: float

    @property
    def ok_rows(self) -> int:
        return self.rows - self.null_rows - self.rejected_rows - self.duplicate_rows

    @property
    def common_options(self) -> CommonOptions:
        return self.options_as(CommonOptions)

    def options_as(self, options_class: type[StructT]) -> StructT:
        """Return the stored options for which that struct has a field."""
        return msgspec.convert(self.options, options_class)

    def distribution(self, metric: str) -> Distribution:
        return Distribution(metric, self.percentiles[metric], self.histograms[metric])

    def distributions(self) -> list[Distribution]:
        """Return the distribution of each ranked metric."""
        return [self.distribution(metric) for metric in self.histograms]

    def main_table(self) -> Iterable[FlatRow]:
        """Return the rows that `--csv` writes. If there are none, it writes the whole's totals."""
        return self.group_rows()

    def group_rows(self) -> Iterable[FlatRow]:
        return (group.flat_row() for group in self.groups)

    def whole_row(self, labels: Sequence[str]) -> FlatRow:
        """Return the whole's totals as the row of a group that has null in these key columns."""
        whole = Group(
            key=dict.fromkeys(labels),
            rows=self.rows,
            null_rows=self.null_rows,
            rejected_rows=self.rejected_rows,
            duplicate_rows=self.duplicate_rows,
            totals=self.totals,
        )
        return whole.flat_row()

    def shareable_reason(self, reason: str) -> str:
        """Return the reason for a bad row as the JSON and the report give it."""
        return reason

    def json_members(self) -> dict[str, Any]:
        """Return the members of the summary's JSON object, in the order that they are written."""
        members = present_fields(self)
        members["first_rejections"] = [
            msgspec.structs.replace(rejected, reason=self.shareable_reason(rejected.reason))
            for rejected in self.first_rejections
        ]
        common_names = Summary.__struct_fields__
        for name in common_names[common_names.index("first_rejections") :]:
            if name in members:
                members[name] = members.pop(name)
        return members

    @classmethod
    def upgrade_format_1(cls, stored: dict[str, Any]) -> None:
        """Add to a stored summary of format 1 what it needs to be decoded as this class.

        A subclass extends this with the figures that its job has gained since.
        """
        stored["duplicate_rows"] = 0
        stored["filtered_rows"] = 0
        stored["outdated_rows"] = 0
        stored["unfinished_lines"] = []
        stored["options"]["sample"] = None
        for group in stored["groups"]:
            group["duplicate_rows"] = 0


SummaryT = TypeVar("SummaryT", bound=Summary)
