"""This is what the HTML report shows of a run of `logprobs`."""

from collections.abc import Iterator, Sequence

from tokmill.tasks.logprobs.summary import ExpectedTokens, LogprobsSummary
from tokmill_jobs.logprobs import figure_columns, wording
from tokmill_jobs.logprobs.figure_columns import ShownFigure
from tokmill_jobs.report import charts
from tokmill_jobs.report import sections as common
from tokmill_jobs.report.sections import Section, Table
from tokmill_jobs.report.stored import Direction, StoredRun

SUMMARY_CLASS = LogprobsSummary

Run = StoredRun[LogprobsSummary]

_STANDARD_ERRORS_ALLOWED = 2  # by the budget that the report suggests


def answer(run: Run) -> str:
    return wording.answer(run.summary)


def sections(run: Run) -> Iterator[Section]:
    summary = run.summary
    options = summary.job_options
    main_columns = figure_columns.of_main_model(summary)
    comparison_columns = figure_columns.of_comparison(summary)

    for warning in summary.warnings:
        yield Section("Check this first", warning)
    yield _overall(summary, main_columns + comparison_columns)
    if options.against and not options.reads_responses:
        yield from _comparison_of_logits(run)
    if summary.totals.compared_tokens:
        yield from _comparison_of_responses(run)
    if options.has_tokens:
        yield from _logprobs(run)
    yield from _entropy(run)
    yield from _groups(summary, main_columns, "Groups")
    if comparison_columns:
        yield from _groups(summary, comparison_columns, "Groups, against the other model")


def _overall(summary: LogprobsSummary, columns: Sequence[ShownFigure]) -> Section:
    rows = [[column.header, figure_columns.overall_cell(summary, column)] for column in columns]
    note = wording.bounds_note(summary)
    return Section("Overall", note, table=Table([], rows), code=_suggested_budget(summary))


def _suggested_budget(summary: LogprobsSummary) -> str:
    """Return a flag that holds later runs to this one's main figure, if that can be trusted."""
    options = summary.job_options
    if options.against and not options.reads_responses:
        name = "mean_kl"
        value = summary.mean_kl
        error = summary.mean_kl_error
    else:
        name = "perplexity"
        value = summary.perplexity
        error = summary.perplexity_error
    if summary.warnings or not error or not isinstance(value, float):
        return ""
    limit = value + _STANDARD_ERRORS_ALLOWED * error
    return f"# To fail a run that is clearly worse:\n--budget {name}={limit:.4g}"


def _comparison_of_logits(run: Run) -> Iterator[Section]:
    summary = run.summary
    title = "KL divergence from the other model"
    for section in common.float_histogram(run, "kl", title, "KL, nats"):
        if summary.kl_percentiles:
            section.table = common.percentile_table(summary.kl_percentiles)
        yield section
    yield _extreme_rows(run, "Where the models differ most", "kl", "descending")

    title = "Acceptance in speculative sampling"
    axis_label = "probability that a draft token is accepted"
    yield from common.float_histogram(run, "accept_prob", title, axis_label)
    if summary.expected_tokens:
        yield _expected_tokens(summary.expected_tokens)


def _expected_tokens(estimates: Sequence[ExpectedTokens]) -> Section:
    lengths = [estimate.draft_length for estimate in estimates]
    tokens = [estimate.tokens for estimate in estimates]
    chart = charts.lines({"": (lengths, tokens)}, "draft length", "tokens per step", level=1)
    note = "This estimate takes positions as independent, and leaves out the draft's cost."
    return Section("Expected tokens per step", note, chart)


def _comparison_of_responses(run: Run) -> Iterator[Section]:
    title = "Lower bound of the KL divergence"
    yield from common.float_histogram(run, "kl_at_least", title, "KL is at least, nats")
    yield _extreme_rows(run, "Where the models differ most", "kl_at_least", "descending")


def _logprobs(run: Run) -> Iterator[Section]:
    title = "Log-probability of each token"
    yield from common.float_histogram(run, "logprob", title, "logprob, nats")
    yield _extreme_rows(run, "The least expected tokens", "logprob", "ascending")


def _entropy(run: Run) -> Iterator[Section]:
    if run.summary.job_options.reads_responses:
        title = "Lower bound of the entropy"
        return common.float_histogram(run, "entropy_at_least", title, "entropy is at least, nats")
    return common.float_histogram(run, "entropy", "Entropy", "entropy, nats")


def _extreme_rows(run: Run, title: str, metric: str, direction: Direction) -> Section:
    options = run.summary.job_options
    shown = []
    if options.reads_responses:
        shown.append("position")
    if options.has_token_text:
        shown.append("token_text")
    return Section(title, table=common.extreme_rows(run, (metric, direction), [*shown, metric]))


def _groups(
    summary: LogprobsSummary, columns: Sequence[ShownFigure], title: str
) -> Iterator[Section]:
    cells = {column.header: column.cell for column in columns}
    return common.largest_groups(summary.groups, lambda group: group.scored_rows, cells, title)
