"""Charts as SVG images. In an `<img>` a browser draws their text and runs nothing."""

import base64
import contextlib
import datetime as dt
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from matplotlib import ticker
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tokmill_jobs.spelling import label_of

MOST_SERIES = 8

_COLOURS = ["#2f6fb0", "#e08a1e", "#3a9d6b", "#c9494f", "#8563b5", "#2aa5b8", "#b5689a", "#8a8f98"]
_INK, _RULE = "#2b2f36", "#e3e6ea"
_WIDTH, _NARROW_WIDTH, _HEIGHT = 8.6, 4.2, 3.1  # in inches
_NARROW_LETTERS = 44  # that fit along the axis
_STYLE: dict[Any, Any] = {
    "axes.edgecolor": "#b8bec6",
    "axes.prop_cycle": cycler(color=_COLOURS),
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.family": "sans-serif",
    "font.size": 9.5,
    "grid.color": _RULE,
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser has fonts for scripts that matplotlib lacks
    "svg.hashsalt": "tokmill",
    "text.parse_math": False,
    **dict.fromkeys(["axes.labelcolor", "text.color", "xtick.color", "ytick.color"], _INK),
}

Points = tuple[Sequence[float], Sequence[float]]


@dataclass
class Chart:
    description: str
    source: str = ""  # a data URI
    narrow_source: str = ""  # the same, laid out for a phone


@contextlib.contextmanager
def _drawing(chart: Chart, height: float = _HEIGHT) -> Iterator[Any]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # a user's own settings could hand labels to LaTeX
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((_WIDTH, height), layout="constrained")
        yield (axes := figure.add_subplot())
        chart.source = _data_uri(figure)
        _make_narrow(figure, axes)
        chart.narrow_source = _data_uri(figure)


def _make_narrow(figure: Figure, axes: Any) -> None:
    """With fewer and shorter labels, and the legend below, so that no text has to shrink."""
    figure.set_figwidth(_NARROW_WIDTH)
    for axis in (axes.xaxis, axes.yaxis):
        if isinstance(axis.get_major_locator(), ticker.FixedLocator):
            labels = [label_of(text.get_text(), 21) for text in axis.get_ticklabels()]
            letters = sum(len(label) + 2 for label in labels) * (axis is axes.xaxis)
            step = letters // _NARROW_LETTERS + 1
            axis.set_ticks(axis.get_ticklocs()[::step], labels[::step])
    if axes.get_xscale() == "log":
        axes.locator_params(axis="x", numticks=5)
    if legend := axes.get_legend():
        names = [text.get_text() for text in legend.get_texts()]
        figure.legend(legend.legend_handles, names, loc="outside lower left")
        figure.set_figheight(figure.get_figheight() + 0.2 * len(names))
        legend.remove()


def _data_uri(figure: Figure) -> str:
    image, unstated = io.BytesIO(), dict.fromkeys(["Creator", "Date", "Type", "Format"])
    figure.savefig(image, format="svg", metadata=unstated)
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def short(value: float, _: object = None) -> str:
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{letter}"
    return f"{value:.4g}"


def _count_axis(axes: Any, which: str, label: str, values: Any) -> None:
    axis = getattr(axes, f"{which}axis")
    is_whole = bool(np.all(np.mod(values, 1) == 0))
    axis.set_major_locator(ticker.MaxNLocator(6, integer=is_whole, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(short)
    axis.set_label_text(label)
    axis.grid(True)


def _legend(axes: Any, handles: Sequence[Any], names: Sequence[str]) -> None:
    # Given outright, since matplotlib would leave out a name that starts with `_`.
    names = [label_of(name, 32) for name in names]
    axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1.01, 1))


def ranking(
    labels: Sequence[str], values: Sequence[float], shown: Sequence[str], unit: str
) -> Chart:
    """A horizontal bar for each label, from the top down, with its value as `shown`."""
    chart = Chart(f"Bars of {unit}")
    with _drawing(chart, 0.75 + 0.26 * len(labels)) as axes:
        axes.bar_label(axes.barh(range(len(labels)), values, height=0.7), shown, padding=4)
        axes.set_yticks(range(len(labels)), [label_of(label, 44) for label in labels])
        axes.tick_params(axis="y", length=0)
        axes.set(ylim=(len(labels) - 0.4, -0.6), xlim=(0, 1.16 * (max(values) or 1)))
        _count_axis(axes, "x", unit, values)
    return chart


def columns(labels: Sequence[str], values: Sequence[float], across: str, unit: str) -> Chart:
    chart = Chart(f"Columns of {unit} by {across}")
    with _drawing(chart) as axes:
        axes.bar(range(len(labels)), values, width=0.86)
        step = len(labels) // 22 + 1
        axes.set_xticks(range(0, len(labels), step), labels[::step])
        spare = max(0, 8 - len(labels)) / 2  # so that a lone column is not a wall
        axes.set(xlabel=across, xlim=(-0.6 - spare, len(labels) - 0.4 + spare))
        _count_axis(axes, "y", unit, values)
    return chart


def distribution(edges: np.ndarray, counts: np.ndarray, across: str) -> Chart:
    chart = Chart(f"Distribution of {across}")
    with _drawing(chart, 2.6) as axes:
        axes.bar(edges[:-1], counts, width=0.92 * np.diff(edges), align="edge")
        axes.set_xlabel(across)
        _count_axis(axes, "y", "rows", counts)
    return chart


def over_time(series: Mapping[str, Mapping[str, float]], unit: str) -> Chart:
    """Stacked columns. Each series maps the names of periods to values."""
    periods = sorted({period for values in series.values() for period in values})
    (first, after), chart = (
        np.array(list(map(_days, periods))).T,
        Chart(f"Columns of {unit} over time"),
    )
    with _drawing(chart) as axes:
        width, top, handles = np.median(after - first), np.zeros(len(periods)), []
        spare = max(0, 8 * width - (first[-1] - first[0])) / 2 + 0.7 * width
        bar = max(0.86 * width, (first[-1] - first[0]) / 400)  # else it could be too thin to see
        for colour, values in zip(_COLOURS, series.values(), strict=False):
            heights = np.array([float(values.get(period, 0)) for period in periods])
            used = heights > 0
            axes.bar(first[used], heights[used], bar, bottom=top[used], color=colour)
            handles.append(Patch(color=colour))
            top += heights
        ticks = [0]
        for index in range(len(periods)):  # as many as have room
            if first[index] - first[ticks[-1]] > (first[-1] - first[0] + 2 * spare) / 5.2:
                ticks.append(index)
        axes.set_xticks(first[ticks], [periods[index] for index in ticks])
        axes.set(xlim=(first[0] - spare, first[-1] + spare), ylim=(0, 1.05 * (top.max() or 1)))
        _count_axis(axes, "y", unit, top)
        if list(series) != [""]:
            _legend(axes, handles[::-1], list(series)[::-1])
    return chart


def _days(period: str) -> tuple[float, float]:
    """Where an hour, a day, a week or a month starts and ends, in days from 1970."""
    is_week = "W" in period
    start = np.datetime64(dt.date.fromisoformat(period) if is_week else period)
    edges = np.array([start, start + (7 if is_week else 1)]).astype("datetime64[h]").astype(float)
    return edges[0] / 24, edges[1] / 24


def lines(
    series: Mapping[str, Points],
    across: str,
    unit: str,
    *,
    bound: str | None = None,
    level: float | None = None,
) -> Chart:
    """The series named `bound` is dashed, and `level` is a line to compare with."""
    chart = Chart(f"Lines of {unit} by {across}")
    with _drawing(chart, 3.5) as axes:
        handles = []
        for name, (xs, ys) in series.items():
            style = {"color": _INK, "linestyle": "--"} if name == bound else {}
            handles += axes.plot(xs, ys, marker="o", markersize=3.5, linewidth=1.6, **style)
        if level is not None:
            axes.axhline(level, color="#b8bec6", linewidth=1, zorder=1)
        last = max(max(xs) for xs, _ in series.values())
        if last > 20 and min(min(xs) for xs, _ in series.values()) > 0:
            axes.set_xscale("log", base=2 if last < 10_000 else 10)
            axes.xaxis.set_major_formatter(short)
        else:
            axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(xlabel=across, ylabel=unit)
        axes.yaxis.grid(True)
        if len(series) > 1:
            _legend(axes, handles, list(series))
    return chart
