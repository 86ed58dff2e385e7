from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from tokmill_jobs import terminal


def blocks(summary: terminal.Summary) -> Iterator[RenderableType]:
    totals, rows = summary["totals"], summary["rows"]
    yield Text(f"{totals['tokens']:,} tokens in {rows:,} rows ({totals['bytes']:,} bytes)", "bold")
    yield from terminal.spreads(summary)
    yield from terminal.groups(summary, ["tokens", "bytes"])
