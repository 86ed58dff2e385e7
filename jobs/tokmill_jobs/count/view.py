"""This is what the terminal shows of a count."""

from collections.abc import Callable, Iterator

from rich.console import RenderableType
from rich.text import Text

from tokmill.tasks.count.summary import CountGroup, CountSummary
from tokmill_jobs import terminal
from tokmill_jobs.count import wording
from tokmill_jobs.spelling import counted

_GROUPS_IN_DETAIL = 1000
_GROUP_COLUMNS: dict[str, Callable[[CountGroup], int]] = {
    "tokens": lambda group: group.totals.tokens,
    "bytes": lambda group: group.totals.bytes,
}


def blocks(summary: CountSummary) -> Iterator[RenderableType]:
    tokens = counted(summary.totals.tokens, "token")
    rows = counted(summary.rows - summary.duplicate_rows, "row")
    size = counted(summary.totals.bytes, "byte")
    yield Text(f"{tokens} in {rows} ({size}).", "bold")
    if summary.tokens_per_row.bins:
        yield terminal.percentile_table("tokens", summary.tokens_per_row.percentiles)
    if len(summary.tokenizers) > 1:
        yield terminal.table(wording.TOKENIZER_HEADERS, wording.tokenizer_rows(summary.tokenizers))
    yield from terminal.group_totals(summary.groups, _GROUP_COLUMNS)


def details(summary: CountSummary) -> Iterator[RenderableType]:
    yield from terminal.histogram_tables([summary.tokens_per_row])
    if len(summary.groups) > terminal.GROUPS_ON_A_SCREEN:
        yield from terminal.group_totals(summary.groups, _GROUP_COLUMNS, _GROUPS_IN_DETAIL)
