"""What a page is made of, and the sections that several jobs have."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tokmill.base import columns
from tokmill.runner.option_values import GroupBy
from tokmill_jobs.report import charts
from tokmill_jobs.report.charts import Chart
from tokmill_jobs.report.stored import Stored
from tokmill_jobs.spelling import figure, label_of, labels_of, largest

LISTED_ROWS = 10
_BARS = 15
_BINS = 50
_VISIBLE_SHARE = 0.1
_SAMPLE = 1 << 16

Group = dict[str, Any]


class Table(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1  # the first so many columns are text, and the rest figures


@dataclass
class Section:
    title: str
    note: str = ""
    chart: Chart | None = None
    table: Table | None = None
    code: str = ""


def _power_of_two(size: int) -> str:
    return f"{size >> 20}M" if size >> 20 else f"{size >> 10}K" if size >> 10 else str(size)


def lengths(stored: Stored, metric: str, title: str) -> Iterator[Section]:
    if bins := stored.summary["histograms"][metric]:
        ends = [_power_of_two(one["to"]) for one in bins]
        across = f"{metric.replace('_', ' ')} in a row, up to"
        marks = stored.summary["percentiles"][metric]
        yield Section(
            title,
            "Each column's range is twice that of the one before. K is 1,024.",
            charts.columns(ends, [one["rows"] for one in bins], across, "rows"),
            Table(list(marks), [list(map(figure, marks.values()))], labels=0),
        )


def spread(stored: Stored, metric: str, title: str, across: str) -> Iterator[Section]:
    """A histogram of a float metric. Its rarest values join the outer bins, so that they do not
    squeeze the rest; a sample chooses the range, and then every row is counted.
    """

    def finite_values() -> Iterator[np.ndarray]:
        for batch in stored.batches(metric):
            values = columns.to_numpy(batch[0].drop_null())
            yield values[np.isfinite(values)]

    known = sum(len(batch) - batch[0].null_count for batch in stored.batches(metric))
    stride = known // _SAMPLE + 1
    sample = np.concatenate([np.zeros(0), *(values[::stride].copy() for values in finite_values())])
    if not len(sample):
        return
    low, high = np.quantile(sample, [0.002, 0.998])
    edges = np.linspace(low, max(high, low + 1e-6 * max(1, abs(low))), _BINS + 1)
    counts = sum(np.histogram(values.clip(low, high), edges)[0] for values in finite_values())
    left_out = known - int(np.sum(counts))
    note = f"{left_out:,} rows with an infinite value are left out." if left_out else ""
    yield Section(title, note, charts.distribution(edges, np.asarray(counts), across))


def by_group(
    stored: Stored,
    what: str,
    size: Callable[[Group], float],
    shown: Callable[[float], str],
    unit: str,
) -> Iterator[Section]:
    """A chart for each `--group-by` column: over time for a period, else a ranking."""
    groups = stored.summary["groups"]
    keys = [GroupBy.parse(label) for label in groups[0]["key"]] if groups else []
    others = [key for key in keys if not key.period]
    for key in keys:
        title = f"{what} by {key.period or label_of(key.label)}"
        if key.period:
            stack = others[0].label if others else None
            entries = (
                (g["key"][key.label], label_of(g["key"][stack]) if stack else "", size(g))
                for g in groups
            )
            yield timeline(title, entries, unit, shown)
            continue
        sums = collections.Counter[Any]()
        for group in groups:
            sums[group["key"][key.label]] += size(group)  # type: ignore[assignment]
        labels, values = zip(*sums.most_common(_BARS), strict=True)
        note = f"The {_BARS} largest of {len(sums):,}." if len(sums) > _BARS else ""
        yield Section(
            title,
            note,
            charts.ranking(list(map(label_of, labels)), values, list(map(shown, values)), unit),
        )


def timeline(
    title: str,
    entries: Iterable[tuple[str | None, str, float]],
    unit: str,
    shown: Callable[[float], str],
) -> Section:
    """From a period, a series and a value. The smallest series share one colour."""
    dated, undated = [], 0.0
    sizes = collections.defaultdict[str, float](float)
    for period, name, value in entries:
        if period is None:
            undated += value
        else:
            dated.append((period, name, value))
            sizes[name] += value
    note = f"Rows with no time are left out; their {unit}: {shown(undated)}." if undated else ""
    if not dated:
        return Section(title, "No row has a time.")
    names = sorted(sizes, key=sizes.__getitem__, reverse=True)
    rest = f"({len(names) - charts.MOST_SERIES + 1:,} others)"
    if len(names) > charts.MOST_SERIES:
        names = [*names[: charts.MOST_SERIES - 1], rest]
        if sum(map(sizes.__getitem__, names[:-1])) < _VISIBLE_SHARE * sum(sizes.values()):
            names = [rest := ""]  # no series would show, so none is named
    series = {name: collections.defaultdict[str, float](float) for name in names}
    for period, name, value in dated:
        series[name if name in series else rest][period] += value
    return Section(title, note, charts.over_time(series, unit))


def group_table(
    stored: Stored,
    size: Callable[[Group], Any],
    cells: dict[str, Callable[[Group], str]],
    title: str = "Groups",
    labels: int = 0,
) -> Iterator[Section]:
    """The first `labels` of the cells are text."""
    if stored.summary["groups"]:
        groups, notice = largest(stored.summary["groups"], size, most=25)
        keys = list(map(label_of, groups[0]["key"]))
        rows = [[*labels_of(group), *(cell(group) for cell in cells.values())] for group in groups]
        yield Section(title, notice, table=Table([*keys, *cells], rows, len(keys) + labels))


def row_table(stored: Stored, rows: list[dict[str, Any]], *metrics: str) -> Table:
    """Of rows from `Stored.first` that have the kept columns."""
    labels = ["_file", "_row", *stored.summary["options"]["keep"]]
    cells = [
        [
            *(label_of(row[name]) for name in labels),
            *(label_of(row[n]) if isinstance(row[n], str) else figure(row[n]) for n in metrics),
        ]
        for row in rows
    ]
    headers = [
        "file",
        "row",
        *map(label_of, labels[2:]),
        *(name.replace("_", " ") for name in metrics),
    ]
    return Table(headers, cells, len(labels))
