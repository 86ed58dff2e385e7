"""This is what the terminal shows of a run of `tokenize`."""

from collections.abc import Callable, Iterator

from msgspec import UNSET
from rich.console import RenderableType
from rich.text import Text

from tokmill.tasks.tokenize.summary import TokenizeGroup, TokenizeSummary
from tokmill_jobs import terminal
from tokmill_jobs.tokenize import wording

_GROUPS_IN_DETAIL = 1000
_EXAMPLE_WIDTH = 80
_RUNS_ON_A_SCREEN = 4


def blocks(summary: TokenizeSummary) -> Iterator[RenderableType]:
    yield Text(wording.answer(summary), "bold")
    if losses := wording.losses(summary.totals):
        yield Text(losses)
    if left_out := wording.left_out_calls(summary):
        yield Text(left_out)
    lengths = summary.tokens_per_sequence
    if lengths.bins:
        yield terminal.percentile_table("tokens", lengths.percentiles, per="sequence")
    # The screen has room for the groups or for what was written. The details then have the latter.
    if summary.groups:
        yield from _group_table(summary, terminal.GROUPS_ON_A_SCREEN)
    else:
        yield from _what_was_written(summary)


def details(summary: TokenizeSummary) -> Iterator[RenderableType]:
    if summary.groups:
        yield from _what_was_written(summary)
    yield from terminal.histogram_tables([summary.tokens_per_sequence])
    if len(summary.groups) > terminal.GROUPS_ON_A_SCREEN:
        yield from _group_table(summary, _GROUPS_IN_DETAIL)


def _what_was_written(summary: TokenizeSummary) -> Iterator[RenderableType]:
    if summary.token_files and len(summary.token_files) > 1:  # the answer describes a single one
        yield terminal.table(wording.FILE_HEADERS, wording.file_rows(summary))
    if runs := wording.example_rows(summary, _EXAMPLE_WIDTH):
        yield terminal.table(wording.EXAMPLE_HEADERS, runs[:_RUNS_ON_A_SCREEN], labels=2)


def _group_table(summary: TokenizeSummary, most_groups: int) -> Iterator[RenderableType]:
    columns: dict[str, Callable[[TokenizeGroup], object]] = {
        "tokens": lambda group: group.totals.tokens
    }
    if summary.totals.label_tokens is not UNSET:
        columns |= {"label_tokens": lambda group: group.totals.label_tokens}
    if summary.totals.dropped_rows is not UNSET:
        columns |= {"dropped_rows": lambda group: group.totals.dropped_rows}
    return terminal.group_totals(summary.groups, columns, most_groups)
