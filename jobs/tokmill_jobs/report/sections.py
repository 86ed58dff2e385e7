"""A report's page is a list of sections. This module has those that several jobs share."""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tokmill.base import columns
from tokmill.runner.option_values import GroupBy
from tokmill.runner.totals.summary import Distribution, GroupT, Percentiles
from tokmill_jobs.report import charts
from tokmill_jobs.report.charts import Chart
from tokmill_jobs.report.stored import SortKey, StoredRow, StoredRun
from tokmill_jobs.spelling import figure, key_labels, label_of, largest

LISTED_ROWS = 10

_LISTED_GROUPS = 25
_RANKED_BARS = 15
_HISTOGRAM_BINS = 50
_HISTOGRAM_QUANTILES = (0.002, 0.998)  # the values beyond these join the outer bins
_HISTOGRAM_SAMPLE = 1 << 16
_LEAST_NAMED_SHARE = 0.1  # of a timeline, that its named series must have between them


class Table(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1  # the first so many columns are text, and the rest figures


@dataclass
class Section:
    """A section shows those of its parts that it has: the note, the code, the chart, the table."""

    title: str
    note: str = ""
    chart: Chart | None = None
    table: Table | None = None
    code: str = ""


class TimelineEntry(NamedTuple):
    period: str | None  # such as 2026-03-01; None for rows that have no time
    series: str
    value: float


def percentile_table(percentiles: Percentiles) -> Table:
    by_label = percentiles.by_label()
    return Table(list(by_label), [[figure(value) for value in by_label.values()]], labels=0)


def length_histogram(distribution: Distribution, title: str) -> Iterator[Section]:
    """Show the histogram and the percentiles of a ranked metric, if any row has a value."""
    if not distribution.bins:
        return
    ends = [_in_binary_units(histogram_bin.high) for histogram_bin in distribution.bins]
    rows = [histogram_bin.rows for histogram_bin in distribution.bins]
    axis_label = f"{distribution.metric.replace('_', ' ')} in a row, up to"
    yield Section(
        title,
        "Each column's range is twice that of the one before. K is 1,024.",
        charts.columns(ends, rows, axis_label, "rows"),
        percentile_table(distribution.percentiles),
    )


def _in_binary_units(size: int) -> str:
    if size >= 1 << 20:
        return f"{size >> 20}M"
    if size >= 1 << 10:
        return f"{size >> 10}K"
    return str(size)


def float_histogram(
    run: StoredRun[Any], metric: str, title: str, axis_label: str
) -> Iterator[Section]:
    """Show a histogram of a stored column of floats, if any row has a finite value.

    The rarest values join the outer bins, so that they do not squeeze the rest. A sample chooses
    the range, and then every row is counted.
    """

    def finite_values() -> Iterator[np.ndarray]:
        for batch in run.batches(metric):
            values = columns.to_numpy(batch[0].drop_null())
            yield values[np.isfinite(values)]

    rows_with_value = sum(len(batch) - batch[0].null_count for batch in run.batches(metric))
    stride = rows_with_value // _HISTOGRAM_SAMPLE + 1
    samples = [values[::stride].copy() for values in finite_values()]  # a copy frees the batch
    sample = np.concatenate([np.zeros(0), *samples])
    if not len(sample):
        return

    low, high = np.quantile(sample, _HISTOGRAM_QUANTILES)
    least_width = 1e-6 * max(1, abs(low))  # for when all values are equal
    edges = np.linspace(low, max(high, low + least_width), _HISTOGRAM_BINS + 1)
    counts = np.zeros(_HISTOGRAM_BINS, np.int64)
    for values in finite_values():
        counts += np.histogram(values.clip(low, high), edges)[0]

    left_out = rows_with_value - int(counts.sum())
    note = f"{left_out:,} rows with an infinite value are left out." if left_out else ""
    yield Section(title, note, charts.distribution(edges, counts, axis_label))


def group_charts(
    groups: Sequence[GroupT],
    what: str,
    size: Callable[[GroupT], float],
    shown: Callable[[float], str],
    unit: str,
) -> Iterator[Section]:
    """Chart the groups' sizes by each `--group-by` column: over time for a period, else ranked.

    `what` starts each title, and `shown` spells a size.
    """
    if not groups:
        return
    group_columns = [GroupBy.parse(label) for label in groups[0].key]
    # A timeline is stacked by the first column that is not a period.
    stacked_by = next((column.label for column in group_columns if not column.period), None)
    for column in group_columns:
        if column.period:
            entries = _timeline_entries(groups, column.label, stacked_by, size)
            yield timeline(f"{what} by {column.period}", entries, unit, shown)
        else:
            sizes: dict[Any, float] = collections.defaultdict(int)
            for group in groups:
                sizes[group.key[column.label]] += size(group)
            yield _ranking(f"{what} by {label_of(column.label)}", sizes, shown, unit)


def _timeline_entries(
    groups: Sequence[GroupT],
    period_label: str,
    stacked_by: str | None,
    size: Callable[[GroupT], float],
) -> Iterator[TimelineEntry]:
    for group in groups:
        series = label_of(group.key[stacked_by]) if stacked_by else ""
        yield TimelineEntry(group.key[period_label], series, size(group))


def _ranking(
    title: str, sizes: Mapping[Any, float], shown: Callable[[float], str], unit: str
) -> Section:
    keys = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_RANKED_BARS]
    values = [sizes[key] for key in keys]
    chart = charts.ranking(list(map(label_of, keys)), values, list(map(shown, values)), unit)
    note = f"The {_RANKED_BARS} largest of {len(sizes):,}." if len(sizes) > _RANKED_BARS else ""
    return Section(title, note, chart)


def timeline(
    title: str,
    entries: Iterable[TimelineEntry],
    unit: str,
    shown: Callable[[float], str],
    level: charts.Level | None = None,
) -> Section:
    """Show stacked columns over time. If there are too many series, the smallest become one."""
    dated = []
    undated_size = 0.0
    series_sizes: dict[str, float] = collections.defaultdict(float)
    for period, name, value in entries:
        if period is None:
            undated_size += value
        else:
            dated.append((period, name, value))
            series_sizes[name] += value
    if not dated:
        return Section(title, "No row has a time.")

    names = _series_names(series_sizes)
    series: dict[str, dict[str, float]] = {name: collections.defaultdict(float) for name in names}
    for period, name, value in dated:
        series[name if name in series else names[-1]][period] += value
    note = ""
    if undated_size:
        note = f"Rows with no time are left out; their {unit}: {shown(undated_size)}."
    return Section(title, note, charts.over_time(series, unit, level))


def _series_names(sizes: Mapping[str, float]) -> list[str]:
    """Name the series to draw, largest first. The last stands for all that are not named."""
    names = sorted(sizes, key=sizes.__getitem__, reverse=True)
    if len(names) <= charts.MOST_SERIES:
        return names
    named = names[: charts.MOST_SERIES - 1]
    if sum(sizes[name] for name in named) < _LEAST_NAMED_SHARE * sum(sizes.values()):
        return [""]  # no series would be large enough to see, so none is named
    return [*named, f"({len(names) - len(named):,} others)"]


def largest_groups(
    groups: Sequence[GroupT],
    size: Callable[[GroupT], Any],
    cells: Mapping[str, Callable[[GroupT], str]],
    title: str = "Groups",
    labels: int = 0,
) -> Iterator[Section]:
    """Show a table of the groups, or of the largest if there are many.

    After the key, it has a column for each of `cells`. The first `labels` of those are text.
    """
    if not groups:
        return
    listed, note = largest(groups, size, most=_LISTED_GROUPS)
    key_names = [label_of(name) for name in listed[0].key]
    rows = []
    for group in listed:
        rows.append([*key_labels(group), *(cell_of(group) for cell_of in cells.values())])
    yield Section(title, note, table=Table([*key_names, *cells], rows, len(key_names) + labels))


def extreme_rows(
    run: StoredRun[Any],
    order: SortKey,
    metrics: Sequence[str],
    most: int = LISTED_ROWS,
    *,
    with_kept: bool = True,
) -> Table:
    """Return a table of the first stored rows in this order, with the kept columns and metrics."""
    kept = run.summary.common_options.keep if with_kept else []
    return _row_table(run.first_rows(most, [order], *metrics, *kept), kept, metrics)


def _row_table(rows: Sequence[StoredRow], kept: Sequence[str], metrics: Sequence[str]) -> Table:
    label_names = ["_file", "_row", *kept]
    cells = []
    for row in rows:
        labels = [label_of(row[name]) for name in label_names]
        cells.append(labels + [_metric_cell(row[metric]) for metric in metrics])
    metric_headers = [metric.replace("_", " ") for metric in metrics]
    return Table(["file", "row", *map(label_of, kept), *metric_headers], cells, len(label_names))


def _metric_cell(value: object) -> str:
    return label_of(value) if isinstance(value, str) else figure(value)
