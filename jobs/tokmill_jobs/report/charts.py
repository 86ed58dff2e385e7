"""This module has a function for each kind of chart that a report can show."""

import datetime as dt
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.patches import Patch

from tokmill_jobs.report.drawing import AXIS_COLOUR, COLOURS, TEXT_COLOUR, Axes, drawing
from tokmill_jobs.report.drawing import Chart as Chart
from tokmill_jobs.spelling import label_of

MOST_SERIES = len(COLOURS)

Points = tuple[Sequence[float], Sequence[float]]  # the xs and the ys

_COLUMN_WIDTH = 0.86  # of the room that a column has
_LEAST_COLUMNS = 8  # fewer are given the room of so many, so that a lone column is not a wall
_MOST_COLUMN_LABELS = 22
_MOST_PERIOD_LABELS = 5.2  # that fit along a timeline
_THINNEST_COLUMN = 1 / 400  # of a timeline's span; a thinner one could not be seen
_LONGEST_BAR_LABEL = 44
_LONGEST_SERIES_NAME = 32
_LAST_LINEAR_X = 20  # lines that go further have a logarithmic axis
_LAST_BINARY_X = 10_000  # from here on, its ticks are at powers of 10 and not of 2
_MOST_MARKED_DAYS = 62  # on a longer line, only a point that stands alone has a marker


class Level(NamedTuple):
    """A level is a value to compare with, which is drawn as a dashed line."""

    value: float
    name: str


def ranking(
    labels: Sequence[str], values: Sequence[float], shown: Sequence[str], unit: str
) -> Chart:
    """Draw a horizontal bar for each label, from the top down. `shown` has the text beside each."""
    chart = Chart(f"Bars of {unit}")
    positions = range(len(labels))
    with drawing(chart, height=0.75 + 0.26 * len(labels)) as axes:
        bars = axes.barh(positions, values, height=0.7)
        axes.bar_label(bars, shown, padding=4)
        axes.set_yticks(positions, [label_of(label, _LONGEST_BAR_LABEL) for label in labels])
        axes.tick_params(axis="y", length=0)
        axes.set_ylim(len(labels) - 0.4, -0.6)  # reversed, so that the first is at the top
        axes.set_xlim(0, 1.16 * (max(values) or 1))  # with room for the longest bar's text
        _set_value_axis(axes.xaxis, unit, values)
    return chart


def columns(labels: Sequence[str], values: Sequence[float], across: str, unit: str) -> Chart:
    """Draw a column for each label. `across` names the x axis."""
    chart = Chart(f"Columns of {unit} by {across}")
    with drawing(chart) as axes:
        axes.bar(range(len(labels)), values, width=_COLUMN_WIDTH)
        step = len(labels) // _MOST_COLUMN_LABELS + 1
        axes.set_xticks(range(0, len(labels), step), labels[::step])
        margin = max(0, _LEAST_COLUMNS - len(labels)) / 2
        axes.set(xlabel=across, xlim=(-0.6 - margin, len(labels) - 0.4 + margin))
        _set_value_axis(axes.yaxis, unit, values)
    return chart


def distribution(edges: np.ndarray, counts: np.ndarray, across: str) -> Chart:
    """Draw a histogram that has `counts` rows between these edges. `across` names the x axis."""
    chart = Chart(f"Distribution of {across}")
    with drawing(chart, height=2.6) as axes:
        axes.bar(edges[:-1], counts, width=0.92 * np.diff(edges), align="edge")
        axes.set_xlabel(across)
        _set_value_axis(axes.yaxis, "rows", counts)
    return chart


def over_time(
    series: Mapping[str, Mapping[str, float]], unit: str, level: Level | None = None
) -> Chart:
    """Draw stacked columns. Each series maps the names of periods to values.

    There is no legend if the only series has an empty name.
    """
    periods = sorted({period for values in series.values() for period in values})
    starts, ends = np.array([_start_and_end(period) for period in periods]).T
    period_days = np.median(ends - starts)
    span_days = starts[-1] - starts[0]
    margin = max(0, _LEAST_COLUMNS * period_days - span_days) / 2 + 0.7 * period_days
    width = max(_COLUMN_WIDTH * period_days, _THINNEST_COLUMN * span_days)

    chart = Chart(f"Columns of {unit} over time")
    with drawing(chart) as axes:
        tops = np.zeros(len(periods))
        handles = []
        for colour, values in zip(COLOURS, series.values(), strict=False):
            heights = np.array([float(values.get(period, 0)) for period in periods])
            is_drawn = heights > 0
            axes.bar(starts[is_drawn], heights[is_drawn], width, tops[is_drawn], color=colour)
            handles.append(Patch(color=colour))
            tops += heights
        _set_time_axis(axes, periods, starts, margin)
        _set_value_axis(axes.yaxis, unit, tops)
        legend = dict(zip(list(series)[::-1], handles[::-1], strict=True))  # in the stack's order
        _add_level_and_legend(chart, axes, tops.max(), level, legend)
    return chart


def lines_by_day(
    series: Mapping[str, Mapping[str, float]],
    unit: str,
    level: Level | None = None,
    *,
    absent: float = np.nan,
    top: float = 0,
) -> Chart:
    """Draw a line for each series. The value axis goes up to `top` at least.

    A day that a series lacks has the value `absent`, which by default breaks the line.
    """
    days = _days_around(day for values in series.values() for day in values)
    starts = np.array(days, "datetime64[D]").astype(float)
    heights = np.array([[values.get(day, absent) for day in days] for values in series.values()])
    span_days = starts[-1] - starts[0]
    margin = max(0, _LEAST_COLUMNS - span_days) / 2 + max(0.7, span_days / 100)

    chart = Chart(f"Lines of {unit} by day")
    with drawing(chart) as axes:
        legend = {}
        for name, line in zip(series, heights, strict=True):
            marked = None if len(days) <= _MOST_MARKED_DAYS else _stands_alone(line)
            style = {"marker": "o", "markersize": 3.5, "markevery": marked, "linewidth": 1.4}
            (legend[name],) = axes.plot(starts, line, clip_on=False, **style)
        _set_time_axis(axes, days, starts, margin)
        _set_value_axis(axes.yaxis, unit, np.nan_to_num(heights))
        _add_level_and_legend(chart, axes, max(top, np.nanmax(heights)), level, legend)
    return chart


def _days_around(days: Iterable[str]) -> list[str]:
    """Return these days in order, with the first and the last day of each gap between them."""
    given = np.unique(np.array(list(days), "datetime64[D]"))
    around = np.unique(np.concatenate([given, given[:-1] + 1, given[1:] - 1]))
    return list(map(str, around))


def _stands_alone(line: np.ndarray) -> np.ndarray:
    is_gap = np.isnan(np.pad(line, 1, constant_values=np.nan))
    return np.asarray(is_gap[:-2] & is_gap[2:])


def _set_time_axis(axes: Axes, periods: Sequence[str], starts: np.ndarray, margin: float) -> None:
    labelled = _spaced_out(starts, (starts[-1] - starts[0] + 2 * margin) / _MOST_PERIOD_LABELS)
    axes.set_xticks(starts[labelled], [periods[index] for index in labelled])
    axes.set_xlim(starts[0] - margin, starts[-1] + margin)


def _add_level_and_legend(
    chart: Chart, axes: Axes, highest: float, level: Level | None, handles: Mapping[str, Any]
) -> None:
    """Make room for the highest value and the level. A series with no name is in no legend."""
    named = [(handle, name) for name, handle in handles.items() if name]
    if level:
        line = axes.axhline(level.value, color=TEXT_COLOUR, linestyle="--", linewidth=1.2)
        named.insert(0, (line, level.name))
        highest = max(highest, level.value)
        chart.description += f", with a line for the {level.name}"
    axes.set_ylim(0, 1.05 * (highest or 1))
    if named:
        _add_legend(axes, [handle for handle, _ in named], [name for _, name in named])


def _start_and_end(period: str) -> tuple[float, float]:
    """Return where an hour, a day, a week or a month starts and ends, in days from 1970."""
    if "W" in period:  # NumPy does not know ISO weeks
        start = np.datetime64(dt.date.fromisoformat(period))
        end = start + 7
    else:
        start = np.datetime64(period)
        end = start + 1  # in the unit that the period is written in
    start_hour, end_hour = np.array([start, end]).astype("datetime64[h]").astype(float)
    return start_hour / 24, end_hour / 24


def _spaced_out(positions: np.ndarray, least_gap: float) -> list[int]:
    """Return the indices of as many rising positions as are further apart than the gap."""
    chosen = [0]
    for index, position in enumerate(positions):
        if position - positions[chosen[-1]] > least_gap:
            chosen.append(index)
    return chosen


def lines(
    series: Mapping[str, Points],
    across: str,
    unit: str,
    *,
    bound: str | None = None,
    level: float | None = None,
) -> Chart:
    """Draw a line for each series. `across` names the x axis.

    The series that `bound` names is dashed, and `level` is a horizontal line to compare with.
    """
    least_x = min(min(xs) for xs, _ in series.values())
    most_x = max(max(xs) for xs, _ in series.values())
    chart = Chart(f"Lines of {unit} by {across}")
    with drawing(chart, height=3.5) as axes:
        handles = []
        for name, (xs, ys) in series.items():
            style = {"color": TEXT_COLOUR, "linestyle": "--"} if name == bound else {}
            handles += axes.plot(xs, ys, marker="o", markersize=3.5, linewidth=1.6, **style)
        if level is not None:
            axes.axhline(level, color=AXIS_COLOUR, linewidth=1, zorder=1)
        if least_x > 0 and most_x > _LAST_LINEAR_X:
            axes.set_xscale("log", base=2 if most_x < _LAST_BINARY_X else 10)
            axes.xaxis.set_major_formatter(_tick_label)
        else:
            axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(xlabel=across, ylabel=unit)
        axes.yaxis.grid(True)
        if len(series) > 1:
            _add_legend(axes, handles, list(series))
    return chart


def _set_value_axis(axis: Any, label: str, values: Sequence[float] | np.ndarray) -> None:
    """Give an axis its label, a grid and round ticks, which are whole if all the values are."""
    are_whole = bool(np.all(np.mod(values, 1) == 0))
    axis.set_major_locator(ticker.MaxNLocator(6, integer=are_whole, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(_tick_label)
    axis.set_label_text(label)
    axis.grid(True)


def _tick_label(value: float, _position: object) -> str:
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{letter}"
    return f"{value:.4g}"


def _add_legend(axes: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    # The names are given outright, since matplotlib would leave out one that starts with `_`.
    labels = [label_of(name, _LONGEST_SERIES_NAME) for name in names]
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1.01, 1))
