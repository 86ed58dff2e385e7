"""A job declares each of its metrics once, and the runner derives its lists of names from that."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from tokmill.inputs.timestamps import Clock
from tokmill.runner.options import RunOptions

OWN_TIME = "_time"  # the metric of a job that knows its rows' times: a timestamp, in UTC
IDLE_HOURS = "idle_hours"  # every job with times takes a budget on the hours since its newest row
# A gauge's reading may say, of the rows that have no time, how many are unknown, and how much the
# others would add.
UNDATED_ROWS = "undated_rows"
UNDATED_AMOUNT = "undated_amount"


@dataclass(frozen=True)
class Metric:
    """A metric has a value for each output row. Its traits say what the runner does with it."""

    name: str
    type: pa.DataType | None  # None only for a metric that is summed and never stored by row
    _: KW_ONLY
    in_rows: bool = True  # it is a column of `rows/`
    summed: bool = False  # it has a total, for the whole and for each group
    ranked: bool = False  # it has percentiles and a histogram; for integers that `measure` gives
    groupable: bool = False  # `--group-by` and `--where` take it as a column
    reduce_input: bool = False  # it is stored for `reduce` to read
    reduced: bool = False  # `reduce` gives its values, and `measure` does not
    is_main: bool = False  # the summary gives each group's share of its total
    # The totals that count rows which are missing from this total. Any such row fails its budget.
    unknown_if: tuple[str, ...] = ()
    # This names a total that says how much this one may lack. A budget must have room for both.
    may_lack: str | None = None
    # It only says more about other totals, so rows that were stored without it are not outdated.
    is_detail: bool = False
    # Columns keep the order of declaration. So do totals and reduce inputs, except that those
    # with a lower `list_order` come first.
    list_order: int = 0

    @classmethod
    def total(cls, name: str, *, is_main: bool = False, list_order: int = 0) -> "Metric":
        """Declare a metric that has a total, and no column in `rows/`."""
        return cls(name, None, in_rows=False, summed=True, is_main=is_main, list_order=list_order)

    @classmethod
    def detail(cls, name: str) -> "Metric":
        """Declare a total that only says more about another."""
        return cls(name, None, in_rows=False, summed=True, is_detail=True)


@dataclass(frozen=True)
class MeanMetric:
    """A mean follows from a group's totals, and can have a budget as they can."""

    name: str
    of: Callable[[Mapping[str, Any]], float | None]  # gives None if there is no row
    unknown_if: tuple[str, ...] = ()  # as for a `Metric`


class GaugeInput(NamedTuple):
    """A gauge is read from these."""

    tallies: Mapping[str, pa.Table]  # all that the run has, with the job's breakdowns
    labels: Sequence[str]  # the `--group-by` columns to read it by, of which none is a period
    options: RunOptions
    clock: Clock
    now: int


class Reading(NamedTuple):
    """This is a gauge's value for one group."""

    key: dict[str, Any]
    figures: Mapping[str, Any]  # by name: the gauge, its `unknown_if` and its `may_lack`


@dataclass(frozen=True)
class Gauge:
    """A gauge is a figure of the present that is neither a sum nor a mean, and takes a budget."""

    name: str
    read: Callable[[GaugeInput], Iterable[Reading]]  # a value is None if no row tells it
    unknown_if: tuple[str, ...] = ()  # as for a `Metric`
    may_lack: str | None = None


class Metrics:
    """These are all of a job's metrics, with the names of those that have each trait."""

    def __init__(
        self,
        metrics: Iterable[Metric],
        means: Iterable[MeanMetric] = (),
        gauges: Iterable[Gauge] = (),
    ) -> None:
        self.declared = tuple(metrics)
        self.means = {mean.name: mean for mean in means}
        self.gauges = {gauge.name: gauge for gauge in gauges}
        listed = sorted(self.declared, key=lambda metric: metric.list_order)

        self.row_schema = _schema_of(metric for metric in self.declared if metric.in_rows)
        self.reduce_input_schema = _schema_of(metric for metric in listed if metric.reduce_input)
        self.reduce_inputs = tuple(metric.name for metric in listed if metric.reduce_input)
        self.summed = tuple(metric.name for metric in listed if metric.summed)
        self.ranked = tuple(metric.name for metric in listed if metric.ranked)
        self.groupable = tuple(metric.name for metric in listed if metric.groupable)
        self.reduced = tuple(metric.name for metric in listed if metric.reduced)
        self.details = tuple(metric.name for metric in listed if metric.is_detail)
        figures: list[Metric | Gauge] = [*listed, *self.gauges.values()]
        self.may_lack = {figure.name: figure.may_lack for figure in figures if figure.may_lack}
        self.main_total = next((metric.name for metric in listed if metric.is_main), None)

    def unknown_if(self, name: str) -> tuple[str, ...]:
        """Return the totals that count the rows which are missing from this figure."""
        if name in self.gauges:
            return self.gauges[name].unknown_if
        if name in self.means:
            return self.means[name].unknown_if
        return next((metric.unknown_if for metric in self.declared if metric.name == name), ())

    @property
    def stores_reduce_input_apart(self) -> bool:
        """Reduce inputs need parts of their own, unless they can all be read from `rows/`."""
        return any(metric.reduce_input and not metric.in_rows for metric in self.declared)


def _schema_of(metrics: Iterable[Metric]) -> pa.Schema:
    return pa.schema([(metric.name, metric.type) for metric in metrics])
