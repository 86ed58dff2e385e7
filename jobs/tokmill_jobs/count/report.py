"""This is what the HTML report shows of a count."""

from collections.abc import Iterator, Sequence

from tokmill.tasks.count.summary import CountSummary, TokenizerCount
from tokmill_jobs.count import wording
from tokmill_jobs.report import token_sections
from tokmill_jobs.report.sections import Section, Table
from tokmill_jobs.report.stored import StoredRun
from tokmill_jobs.spelling import counted, label_of

SUMMARY_CLASS = CountSummary


def answer(run: StoredRun[CountSummary]) -> str:
    summary = run.summary
    tokens = counted(summary.totals.tokens, "token")
    documents = counted(summary.ok_rows, "document")
    percentiles = summary.tokens_per_row.percentiles
    counts = (
        f"{tokens} in {documents} with {label_of(summary.tokenizer.name)}: the median has "
        f"{percentiles.p50:,}, and the longest {percentiles.max:,}."
    )
    return " ".join([counts, *wording.costs(summary)])


def sections(run: StoredRun[CountSummary]) -> Iterator[Section]:
    summary = run.summary
    tokens = summary.totals.tokens
    yield from token_sections.warnings(summary.notes)
    if len(summary.tokenizers) > 1:
        yield _comparison(summary.tokenizers)
    yield from token_sections.lengths(run, summary.tokens_per_row, tokens, "document")
    yield from token_sections.by_group(
        summary.groups, lambda group: group.totals.tokens, tokens, wording.cost_column(summary)
    )
    yield token_sections.longest_rows(run, ["tokens", "bytes"])


def _comparison(counts: Sequence[TokenizerCount]) -> Section:
    best = min(counts, key=lambda count: count.totals.tokens)
    note = f"{wording.name_of(best)} makes the shortest sequences."
    table = Table(*wording.tokenizer_table(counts))
    return Section("Tokenizers", note, table=table)
