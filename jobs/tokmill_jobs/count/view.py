from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from tokmill_jobs import terminal
from tokmill_jobs.spelling import counted


def blocks(summary: terminal.Summary) -> Iterator[RenderableType]:
    tokens, size = (counted(summary["totals"][f"{unit}s"], unit) for unit in ("token", "byte"))
    yield Text(f"{tokens} in {counted(summary['rows'], 'row')} ({size})", "bold")
    yield from terminal.spreads(summary)
    yield from terminal.groups(summary, ["tokens", "bytes"])
