from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from tokmill_jobs import terminal
from tokmill_jobs.spelling import counted, figure, label_of, times

_GROUPS_IN_DETAIL = 1000


def blocks(summary: terminal.Summary) -> Iterator[RenderableType]:
    tokens, size = (counted(summary["totals"][f"{unit}s"], unit) for unit in ("token", "byte"))
    rows, marks = summary["rows"] - summary["duplicate_rows"], summary["percentiles"]["tokens"]
    yield Text(f"{tokens} in {counted(rows, 'row')} ({size}).", "bold")
    if marks["max"] is not None:
        yield terminal.table(["per row", *marks], [["tokens", *map(figure, marks.values())]])
    if len(tokenizers := summary["tokenizers"]) > 1:
        yield terminal.table(
            ["tokenizer", "tokens", "bytes per token"],
            (
                [
                    label_of(one["name"]),
                    figure(one["totals"]["tokens"]),
                    times(one["bytes_per_token"]),
                ]
                for one in tokenizers
            ),
        )
    yield from terminal.groups(summary, ["tokens", "bytes"])


def details(summary: terminal.Summary) -> Iterator[RenderableType]:
    yield from terminal.histograms(summary)
    if len(summary["groups"]) > terminal.GROUPS_ON_A_SCREEN:
        yield from terminal.groups(summary, ["tokens", "bytes"], _GROUPS_IN_DETAIL)
