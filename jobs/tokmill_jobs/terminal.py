"""Summaries and progress for a person. Text from the data is never read as markup."""

import contextlib
import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from tokmill_jobs.messages import printable
from tokmill_jobs.spelling import figure, labels_of, largest

Summary = dict[str, Any]

_BAR_WIDTH = 30
_UNBOUNDED_WIDTH = 10_000


@contextlib.contextmanager
def progress_bar(total: int) -> Iterator[Callable[[int], None]]:
    from rich import progress

    bar = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    )
    with bar:
        task = bar.add_task("", total=total)
        yield lambda done: bar.advance(task, done)


def show(summary: Summary, label: str = "") -> None:
    # A table that is too wide wraps as plain lines do. Squeezed, it would lose digits.
    console = Console(highlight=False, width=_UNBOUNDED_WIDTH)
    if label:
        console.print(Text(printable(label), "bold"))
    view = importlib.import_module(f"tokmill_jobs.{summary['job']}.view")
    for block in (*view.blocks(summary), Text(_footer(summary), "dim")):
        console.print(block)
        console.print()


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> Table:
    """The first `labels` columns are text, and the rest figures."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        is_text = index < labels or not header
        result.add_column(Text(printable(header)), justify="left" if is_text else "right")
    for row in rows:
        result.add_row(*map(Text, row))
    return result


def spreads(summary: Summary) -> Iterator[RenderableType]:
    for metric, bins in summary["histograms"].items():
        if bins:
            marks = summary["percentiles"][metric]
            yield table(["per row", *marks], [[metric, *map(figure, marks.values())]])
            tallest = max(one["rows"] for one in bins)
            rows = (_histogram_row(one, tallest) for one in bins)
            yield table([metric, "rows", ""], rows, labels=0)


def _histogram_row(one: dict[str, int], tallest: int) -> list[str]:
    span = f"{one['from']:,} - {one['to']:,}" if one["from"] < one["to"] else str(one["to"])
    block = "#" if Console().options.ascii_only else "█"
    return [span, figure(one["rows"]), block * -(-_BAR_WIDTH * one["rows"] // tallest)]


def groups(summary: Summary, metrics: Sequence[str]) -> Iterator[RenderableType]:
    """In key order. Of too many, those with the most of the first metric."""
    listed, notice = largest(summary["groups"], lambda group: group["totals"][metrics[0]])
    rows = (
        [*labels_of(group), *map(figure, [group["rows"], *map(group["totals"].get, metrics)])]
        for group in listed
    )
    if notice:
        yield Text(notice)
    if listed:
        yield table([*listed[0]["key"], "rows", *metrics], rows, labels=len(listed[0]["key"]))


def _footer(summary: Summary) -> str:
    parts = [f"{summary['null_rows']:,} null and {summary['rejected_rows']:,} rejected rows"]
    if tokenizer := summary.get("tokenizer"):
        parts.append(f"{printable(tokenizer['name'])} ({tokenizer['engine']})")
    parts.append("shards: {computed:,} computed, {reused:,} reused".format(**summary["shards"]))
    if kept := summary["files_without_input"]:
        parts.append(f"{kept:,} files kept whose input is gone")
    return "; ".join([*parts, f"{summary['seconds']:.2f} s"])
