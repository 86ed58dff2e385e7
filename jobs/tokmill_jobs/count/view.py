"""This is what the terminal shows of a count."""

from collections.abc import Callable, Iterator

from rich.console import RenderableType
from rich.text import Text

from tokmill.tasks.count.summary import CountGroup, CountSummary
from tokmill_jobs import terminal
from tokmill_jobs.count import wording
from tokmill_jobs.spelling import counted

_GROUPS_IN_DETAIL = 1000


def blocks(summary: CountSummary) -> Iterator[RenderableType]:
    tokens = counted(summary.totals.tokens, "token")
    rows = counted(summary.rows - summary.duplicate_rows, "row")
    size = counted(summary.totals.bytes, "byte")
    yield Text(f"{tokens} in {rows} ({size}).", "bold")
    if costs := list(wording.costs(summary)):
        yield Text("\n".join(costs))
    if summary.tokens_per_row.bins:
        yield terminal.percentile_table("tokens", summary.tokens_per_row.percentiles)
    if len(summary.tokenizers) > 1:
        yield terminal.table(*wording.tokenizer_table(summary.tokenizers))
    yield from _group_table(summary, terminal.GROUPS_ON_A_SCREEN)


def details(summary: CountSummary) -> Iterator[RenderableType]:
    yield from terminal.histogram_tables([summary.tokens_per_row])
    if len(summary.groups) > terminal.GROUPS_ON_A_SCREEN:
        yield from _group_table(summary, _GROUPS_IN_DETAIL)


def _group_table(summary: CountSummary, most_groups: int) -> Iterator[RenderableType]:
    columns: dict[str, Callable[[CountGroup], object]] = {
        "tokens": lambda group: group.totals.tokens,
        "bytes": lambda group: group.totals.bytes,
        **wording.cost_column(summary),
    }
    return terminal.group_totals(summary.groups, columns, most_groups)
