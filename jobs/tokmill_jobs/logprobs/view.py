"""This is what the terminal shows of a run of `logprobs`."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from tokmill.tasks.logprobs.summary import ExpectedTokens, LogprobsSummary
from tokmill_jobs import terminal
from tokmill_jobs.logprobs import figure_columns, wording
from tokmill_jobs.logprobs.figure_columns import ShownFigure
from tokmill_jobs.spelling import key_labels, largest

_GROUPS_ON_THE_FIRST_SCREEN = 8
_GROUPS_IN_DETAIL = 40
_LISTED_DRAFT_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16)


def blocks(summary: LogprobsSummary) -> Iterator[RenderableType]:
    yield Text(wording.answer(summary), "bold")
    if not summary.scored_rows:
        return
    main_columns = figure_columns.of_main_model(summary)
    comparison_columns = figure_columns.of_comparison(summary)
    yield _overall_table(summary, main_columns)
    group_columns = main_columns
    if comparison_columns:
        yield _overall_table(summary, comparison_columns)
        all_columns = main_columns + comparison_columns
        group_columns = [column for column in all_columns if column.is_essential]
    yield from _group_table(summary, group_columns, _GROUPS_ON_THE_FIRST_SCREEN)
    yield from map(Text, _notes(summary))


def details(summary: LogprobsSummary) -> Iterator[RenderableType]:
    yield from _group_table(summary, figure_columns.of_main_model(summary), _GROUPS_IN_DETAIL)
    if comparison_columns := figure_columns.of_comparison(summary):
        yield from _group_table(summary, comparison_columns, _GROUPS_IN_DETAIL)
    if summary.kl_percentiles:
        yield terminal.percentile_table("KL", summary.kl_percentiles)
    if summary.expected_tokens:
        yield _expected_tokens_table(summary.expected_tokens)
    yield from terminal.distribution_tables(summary.distributions())


def _notes(summary: LogprobsSummary) -> Iterator[str]:
    if not summary.job_options.has_tokens:
        yield "Perplexity and accuracy need --token-column."
    if masked_rows := summary.totals.masked_tokens:
        yield f"Perplexity is infinite: in {masked_rows:,} rows, the token's own logit is -inf."
    if infinite_rows := summary.totals.infinite_kl_rows:
        yield (
            f"KL is infinite in {infinite_rows:,} rows, where the other model gives -inf to a "
            "token that the main model allows."
        )
    if note := wording.bounds_note(summary):
        yield note


def _overall_table(summary: LogprobsSummary, columns: Sequence[ShownFigure]) -> RenderableType:
    headers = [column.header for column in columns]
    cells = [figure_columns.overall_cell(summary, column) for column in columns]
    return terminal.table(headers, [cells], labels=0)


def _group_table(
    summary: LogprobsSummary, columns: Sequence[ShownFigure], most: int
) -> Iterator[RenderableType]:
    groups, notice = largest(summary.groups, lambda group: group.scored_rows, most=most)
    if notice:
        yield Text(notice)
    if not groups:
        return
    key_names = list(groups[0].key)
    headers = [*key_names, *(column.header for column in columns)]
    rows = []
    for group in groups:
        rows.append([*key_labels(group), *(column.cell(group) for column in columns)])
    yield terminal.table(headers, rows, labels=len(key_names))


def _expected_tokens_table(estimates: Sequence[ExpectedTokens]) -> RenderableType:
    listed = [estimate for estimate in estimates if estimate.draft_length in _LISTED_DRAFT_LENGTHS]
    lengths = [str(estimate.draft_length) for estimate in listed]
    tokens = [f"{estimate.tokens:.2f}" for estimate in listed]
    return terminal.table(["draft length", *lengths], [["expected tokens per step", *tokens]])
