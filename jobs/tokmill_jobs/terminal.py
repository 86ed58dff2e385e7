"""Summaries for a person. Text from the data is never read as markup."""

import importlib
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from tokmill_jobs.messages import printable
from tokmill_jobs.spelling import figure, labels_of, only_the_largest, share

Summary = dict[str, Any]

_WIDTH = 100
GROUPS_ON_A_SCREEN = 12
_BAR_WIDTH = 30
_UNBOUNDED_WIDTH = 10_000


def rendered(summary: Summary, label: str = "", *, is_verbose: bool = False) -> str:
    view = importlib.import_module(f"tokmill_jobs.{summary['job']}.view")
    details = getattr(view, "details", None) if is_verbose else None
    blocks = [*view.blocks(summary), *(details(summary) if details else ())]
    if "estimated_totals" in summary:
        blocks = [*_estimates(summary), *blocks]
    screen = Console()
    width = min(screen.width, _WIDTH) if screen.is_terminal else _WIDTH
    page = io.TextIOWrapper(io.BytesIO(), screen.encoding, "backslashreplace")
    console = Console(file=page, highlight=False, force_terminal=screen.is_terminal)
    if label:
        console.print(Text(printable(label), "bold"))
    for block in (*blocks, Text(_footer(summary), "dim")):
        # A table that is too wide wraps as plain lines do. Squeezed, it would lose digits.
        console.width = width if isinstance(block, Text) else _UNBOUNDED_WIDTH
        console.print(block)
        console.print()
    page.seek(0)
    return "".join(f"{line.rstrip()}\n" for line in page.readlines()[:-1])


def _estimates(summary: Summary) -> Iterator[RenderableType]:
    """The sample's own figures follow, and must not be taken for the whole's."""
    estimates, drawn = summary["estimated_totals"], summary["options"]["sample"]["share"]
    shown = {name: one for name, one in estimates.items() if one["value"]}
    yield Text(f"Estimated totals, from a sample of {100 * drawn:g}% of the rows:", "bold")
    rows = (
        [name, *(figure(round(v) if v and one["value"] >= 100 else v) for v in one.values())]
        for name, one in shown.items()
    )
    yield table(["total", "estimate", "95% low", "95% high"], rows)
    yield Text("The figures below are of the sample alone.")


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
    yield from histograms(summary)


def histograms(summary: Summary) -> Iterator[RenderableType]:
    for metric, bins in summary["histograms"].items():
        if bins:
            tallest = max(one["rows"] for one in bins)
            rows = (_histogram_row(one, tallest) for one in bins)
            yield table([metric, "rows", ""], rows, labels=0)


def _histogram_row(one: dict[str, int], tallest: int) -> list[str]:
    span = f"{one['from']:,} - {one['to']:,}" if one["from"] < one["to"] else str(one["to"])
    block = "#" if Console().options.ascii_only else "█"
    return [span, figure(one["rows"]), block * -(-_BAR_WIDTH * one["rows"] // tallest)]


def groups(
    summary: Summary, metrics: Sequence[str], most: int = GROUPS_ON_A_SCREEN
) -> Iterator[RenderableType]:
    """In key order. Of too many, those with the most of the first metric."""
    if len(listed := summary["groups"]) > most:
        yield Text(only_the_largest(most, len(listed)))
        listed = listed.largest(metrics[0], most)
    if listed:
        shares = ["share"] * ("share" in listed[0])
        rows = (
            labels_of(group)
            + [figure(value) for value in (group["rows"], *map(group["totals"].get, metrics))]
            + [share(group[name]) for name in shares]
            for group in listed
        )
        keys = listed[0]["key"]
        yield table([*keys, "rows", *metrics, *shares], rows, labels=len(keys))


def _footer(summary: Summary) -> str:
    counts = (
        (summary[f"{kind}_rows"], kind) for kind in ("null", "rejected", "duplicate", "filtered")
    )
    listed = ", ".join(f"{count:,} {kind}" for count, kind in counts if count)
    parts = [f"rows: {listed}"] * bool(listed)
    if tokenizer := summary.get("tokenizer"):
        parts.append(f"{printable(tokenizer['name'])} ({tokenizer['engine']})")
    if summary["shards"]["reused"]:
        parts.append("shards: {computed:,} computed, {reused:,} reused".format(**summary["shards"]))
    if kept := summary["files_without_input"]:
        parts.append(f"{kept:,} files kept whose input is gone")
    return "; ".join([*parts, f"{summary['seconds']:.2f} s"])
