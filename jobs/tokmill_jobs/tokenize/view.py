"""This is what the terminal shows of a run of `tokenize`."""

import sys
from collections.abc import Callable, Iterator, Sequence

from msgspec import UNSET
from rich.console import RenderableType
from rich.segment import Segment, Segments
from rich.text import Text

from tokmill.tasks.tokenize.summary import LabelRun, TokenizeGroup, TokenizeSummary
from tokmill_jobs import terminal
from tokmill_jobs.tokenize import wording

_GROUPS_IN_DETAIL = 1000
_EXAMPLE_WIDTH = 80
_RUNS_ON_A_SCREEN = 4


def blocks(summary: TokenizeSummary) -> Iterator[RenderableType]:
    yield Text(wording.answer(summary), "bold")
    yield from map(Text, wording.what_is_missing(summary))
    yield from _mix_table(summary, terminal.GROUPS_ON_A_SCREEN)
    lengths = summary.tokens_per_sequence
    if lengths.bins:
        yield terminal.percentile_table("tokens", lengths.percentiles, per="sequence")
    # The screen has room for the groups or for what was written. The details then have the latter.
    if summary.groups:
        yield from _group_table(summary, terminal.GROUPS_ON_A_SCREEN)
    else:
        yield from _file_table(summary)
        if summary.example:
            rows = wording.example_rows(summary.example[:_RUNS_ON_A_SCREEN], _EXAMPLE_WIDTH)
            yield terminal.table(wording.EXAMPLE_HEADERS, rows, labels=2)


def details(summary: TokenizeSummary) -> Iterator[RenderableType]:
    if summary.groups:
        yield from _file_table(summary)
    if len(summary.mix or []) > terminal.GROUPS_ON_A_SCREEN:
        yield from _mix_table(summary, _GROUPS_IN_DETAIL)
    if summary.example:
        yield _whole_example(summary.example)
    yield from terminal.histogram_tables([summary.tokens_per_sequence])
    if len(summary.groups) > terminal.GROUPS_ON_A_SCREEN:
        yield from _group_table(summary, _GROUPS_IN_DETAIL)


def _mix_table(summary: TokenizeSummary, most_sources: int) -> Iterator[RenderableType]:
    rows, note = wording.mix_rows(summary, most_sources)
    if note:
        yield Text(note)
    if rows:
        yield terminal.table(wording.MIX_HEADERS, rows)


def _file_table(summary: TokenizeSummary) -> Iterator[RenderableType]:
    if summary.token_files and len(summary.token_files) > 1:  # the answer describes a single one
        yield terminal.table(wording.FILE_HEADERS, wording.file_rows(summary))


def _whole_example(runs: Sequence[LabelRun]) -> RenderableType:
    """Give each run one line. Only the terminal wraps it, so no space is added or lost."""
    lines = ["label   tokens   all of the first conversation"]
    for has_label, text, tokens in wording.example_rows(runs, longest_text=sys.maxsize):
        lines.append(f"{has_label:<5} {tokens:>8}   {text}")
    return Segments([Segment(f"{line}\n") for line in lines])


def _group_table(summary: TokenizeSummary, most_groups: int) -> Iterator[RenderableType]:
    columns: dict[str, Callable[[TokenizeGroup], object]] = {
        "tokens": lambda group: group.totals.tokens
    }
    if summary.totals.label_tokens is not UNSET:
        columns |= {"label_tokens": lambda group: group.totals.label_tokens}
    if summary.totals.pieces is not UNSET:
        columns |= {"pieces": lambda group: group.totals.pieces}
    if summary.totals.dropped_rows is not UNSET:
        columns |= {"dropped_rows": lambda group: group.totals.dropped_rows}
    return terminal.group_totals(summary.groups, columns, most_groups)
