"""This module gives every chart one style, and saves it as an SVG image in two widths.

In an `<img>`, a browser draws an SVG's text and runs nothing.
"""

import base64
import contextlib
import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import matplotlib
from cycler import cycler
from matplotlib import ticker
from matplotlib.figure import Figure

from tokmill_jobs.spelling import label_of

Axes: TypeAlias = Any  # matplotlib's

COLOURS = ["#2f6fb0", "#e08a1e", "#3a9d6b", "#c9494f", "#8563b5", "#2aa5b8", "#b5689a", "#8a8f98"]
TEXT_COLOUR = "#2b2f36"
AXIS_COLOUR = "#b8bec6"

# These sizes are in inches.
_WIDTH = 8.6
_NARROW_WIDTH = 4.2
_HEIGHT = 3.1
_LEGEND_LINE_HEIGHT = 0.2

_NARROW_AXIS_LETTERS = 44  # that fit along the x axis of a narrow chart
_LONGEST_NARROW_LABEL = 21
_LETTERS_BETWEEN_LABELS = 2

_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": AXIS_COLOUR,
    "axes.labelcolor": TEXT_COLOUR,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.family": "sans-serif",
    "font.size": 9.5,
    "grid.color": "#e3e6ea",
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser has fonts for scripts that matplotlib lacks
    "svg.hashsalt": "tokmill",  # so that the same chart gives the same bytes
    "text.color": TEXT_COLOUR,
    "text.parse_math": False,
    "xtick.color": TEXT_COLOUR,
    "ytick.color": TEXT_COLOUR,
}


@dataclass
class Chart:
    description: str  # for a reader who cannot see the image
    source: str = ""  # a data URI
    narrow_source: str = ""  # the same, laid out for a phone


@contextlib.contextmanager
def drawing(chart: Chart, height: float = _HEIGHT) -> Iterator[Axes]:
    """Give the block axes to draw on, and then store the two images in `chart`."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # a user's own settings could hand labels to LaTeX
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((_WIDTH, height), layout="constrained")
        axes = figure.add_subplot()
        yield axes
        chart.source = _data_uri(figure)
        _make_narrow(figure, axes)
        chart.narrow_source = _data_uri(figure)


def _make_narrow(figure: Figure, axes: Axes) -> None:
    """Use fewer and shorter labels, and put the legend below, so that no text has to shrink."""
    figure.set_figwidth(_NARROW_WIDTH)
    for axis in (axes.xaxis, axes.yaxis):
        if isinstance(axis.get_major_locator(), ticker.FixedLocator):
            _shorten_labels(axis, are_side_by_side=axis is axes.xaxis)
    if axes.get_xscale() == "log":
        axes.locator_params(axis="x", numticks=5)
    if legend := axes.get_legend():
        names = [text.get_text() for text in legend.get_texts()]
        figure.legend(legend.legend_handles, names, loc="outside lower left")
        figure.set_figheight(figure.get_figheight() + _LEGEND_LINE_HEIGHT * len(names))
        legend.remove()


def _shorten_labels(axis: Any, *, are_side_by_side: bool) -> None:
    labels = [label_of(text.get_text(), _LONGEST_NARROW_LABEL) for text in axis.get_ticklabels()]
    step = 1
    if are_side_by_side:
        letters = sum(len(label) + _LETTERS_BETWEEN_LABELS for label in labels)
        step += letters // _NARROW_AXIS_LETTERS
    axis.set_ticks(axis.get_ticklocs()[::step], labels[::step])


def _data_uri(figure: Figure) -> str:
    image = io.BytesIO()
    no_metadata = dict.fromkeys(["Creator", "Date", "Type", "Format"])
    figure.savefig(image, format="svg", metadata=no_metadata)
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
