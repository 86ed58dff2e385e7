"""This module shows a summary to a person, and has the tables that several jobs' views share.

Text from the data is never read as Rich's markup.
"""

import importlib
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec import UNSET
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from tokmill.runner.totals.groups import with_largest_share
from tokmill.runner.totals.summary import (
    Distribution,
    EstimatedTotal,
    GroupT,
    HistogramBin,
    Percentiles,
    Summary,
)
from tokmill.tasks.tokenizer_description import tokenizer_of
from tokmill_jobs.messages import printable
from tokmill_jobs.spelling import (
    budget_remarks,
    counted,
    dates_covered,
    figure,
    key_labels,
    only_the_largest,
    share,
)

GROUPS_ON_A_SCREEN = 12

_WIDTH = 100
_UNBOUNDED_WIDTH = 10_000
_BAR_WIDTH = 30
_LEAST_ROUNDED_ESTIMATE = 100


def rendered(summary: Summary, label: str = "", *, is_verbose: bool = False) -> str:
    """Return the job's view of its summary, laid out for stdout. `label` is its heading."""
    view = importlib.import_module(f"tokmill_jobs.{summary.job}.view")
    blocks = [*_estimates(summary), *view.blocks(summary)]
    if is_verbose:
        blocks += view.details(summary)
    if remarks := " ".join([dates_covered(summary), *budget_remarks(summary)]).strip():
        blocks.append(Text(remarks))
    blocks.append(Text(_footer(summary), "dim"))
    return _laid_out(label, blocks)


def _laid_out(label: str, blocks: Iterable[RenderableType]) -> str:
    """Return the blocks as text, with an empty line between each two."""
    screen = Console()
    text_width = min(screen.width, _WIDTH) if screen.is_terminal else _WIDTH
    page = io.TextIOWrapper(io.BytesIO(), screen.encoding, "backslashreplace")
    console = Console(file=page, highlight=False, force_terminal=screen.is_terminal)
    if label:
        console.print(Text(printable(label), "bold"))
    for block in blocks:
        # A table that is too wide wraps as plain lines do. Squeezed, it would lose digits.
        console.width = text_width if isinstance(block, Text) else _UNBOUNDED_WIDTH
        console.print(block, crop=False)
        console.print()
    page.seek(0)
    *lines, _empty_last_line = page.readlines()
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _estimates(summary: Summary) -> Iterator[RenderableType]:
    """Show a sample's estimates first, so that its own figures are not taken for the whole's."""
    sample = summary.common_options.sample
    if not sample or summary.estimated_totals is UNSET:
        return
    yield Text(f"Estimated totals, from a sample of {100 * sample.share:g}% of the rows:", "bold")
    rows = [
        [metric, *_estimate_cells(estimate)]
        for metric, estimate in summary.estimated_totals.items()
        if estimate.value
    ]
    yield table(["total", "estimate", "95% low", "95% high"], rows)
    yield Text("The figures below are of the sample alone.")


def _estimate_cells(estimate: EstimatedTotal) -> list[str]:
    values = (estimate.value, estimate.low, estimate.high)
    if estimate.value and estimate.value >= _LEAST_ROUNDED_ESTIMATE:
        return [figure(None if value is None else round(value)) for value in values]
    return [figure(value) for value in values]


def _footer(summary: Summary) -> str:
    parts = []
    left_out = {
        "null": summary.null_rows,
        "rejected": summary.rejected_rows,
        "duplicate": summary.duplicate_rows,
        "filtered": summary.filtered_rows,
    }
    if any(left_out.values()):
        counts = (f"{rows:,} {kind}" for kind, rows in left_out.items() if rows)
        parts.append(f"rows: {', '.join(counts)}")
    if tokenizer := tokenizer_of(summary):
        parts.append(f"{printable(tokenizer.name)} ({tokenizer.engine})")
    if summary.shards.reused:
        parts.append(
            f"shards: {summary.shards.computed:,} computed, {summary.shards.reused:,} reused"
        )
    if summary.files_without_input:
        parts.append(f"{counted(summary.files_without_input, 'file')} kept whose input is gone")
    parts.append(f"{summary.seconds:.2f} s")
    return "; ".join(parts)


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> Table:
    """Return a table whose first `labels` columns are text, and whose others are figures."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        is_text = index < labels or not header
        result.add_column(Text(printable(header)), justify="left" if is_text else "right")
    for row in rows:
        result.add_row(*map(Text, row))
    return result


def percentile_table(name: str, percentiles: Percentiles, per: str = "row") -> Table:
    """Return a table of one row, which has the percentiles of the metric with this name."""
    by_label = percentiles.by_label()
    return table([f"per {per}", *by_label], [[name, *map(figure, by_label.values())]])


def distribution_tables(distributions: Sequence[Distribution]) -> Iterator[Table]:
    """Show the percentiles of each metric that has values, and then the histogram of each."""
    for distribution in distributions:
        if distribution.bins:
            yield percentile_table(distribution.metric, distribution.percentiles)
    yield from histogram_tables(distributions)


def histogram_tables(distributions: Sequence[Distribution]) -> Iterator[Table]:
    """Show the histogram of each metric that has values."""
    for metric, _, bins in distributions:
        if bins:
            most_rows = max(histogram_bin.rows for histogram_bin in bins)
            rows = [_histogram_row(histogram_bin, most_rows) for histogram_bin in bins]
            yield table([metric, "rows", ""], rows, labels=0)


def _histogram_row(histogram_bin: HistogramBin, most_rows: int) -> list[str]:
    if histogram_bin.low < histogram_bin.high:
        span = f"{histogram_bin.low:,} - {histogram_bin.high:,}"
    else:
        span = str(histogram_bin.high)
    block = "#" if Console().options.ascii_only else "█"
    length = (_BAR_WIDTH * histogram_bin.rows + most_rows - 1) // most_rows  # rounded up
    return [span, figure(histogram_bin.rows), block * length]


def _cell(value: object) -> str:
    return value if isinstance(value, str) else figure(value)


def group_totals(
    groups: Sequence[GroupT],
    columns: Mapping[str, Callable[[GroupT], object]],
    most: int = GROUPS_ON_A_SCREEN,
) -> Iterator[RenderableType]:
    """Show each group's key, its rows, a figure for each of `columns`, and its share.

    The groups are in key order. Of too many, those with the largest share are shown.
    """
    if len(groups) > most:
        yield Text(only_the_largest(most, len(groups)))
        groups = with_largest_share(groups, most)
    if not groups:
        return
    rows = []
    for group in groups:
        figures = [_cell(figure_of(group)) for figure_of in columns.values()]
        rows.append([*key_labels(group), figure(group.rows), *figures, share(group.share)])
    key_names = list(groups[0].key)
    yield table([*key_names, "rows", *columns, "share"], rows, labels=len(key_names))
