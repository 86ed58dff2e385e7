from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from tokmill_jobs import terminal

_PLACES = {"parquet": "rows/", "megatron": "tokens.bin and tokens.idx", "bin": "tokens.bin"}


def blocks(summary: terminal.Summary) -> Iterator[RenderableType]:
    tokens, place = summary["totals"]["tokens"], _PLACES[summary["options"]["format"]]
    yield Text(
        f"{tokens:,} ids of {summary['rows']:,} rows, as {summary['dtype']} in {place}", "bold"
    )
    yield from terminal.spreads(summary)
    yield from terminal.groups(summary, ["tokens"])
