"""This is what the HTML report shows of a run of `tokenize`."""

from collections.abc import Iterator

from msgspec import UNSET

from tokmill.tasks.tokenize.summary import TokenizeSummary
from tokmill_jobs.report import token_sections
from tokmill_jobs.report.sections import Section, Table
from tokmill_jobs.report.stored import StoredRun
from tokmill_jobs.tokenize import wording

SUMMARY_CLASS = TokenizeSummary

_EXAMPLE_WIDTH = 400
_LISTED_SOURCES = 100


def answer(run: StoredRun[TokenizeSummary]) -> str:
    return " ".join([wording.answer(run.summary), *wording.what_is_missing(run.summary)])


def sections(run: StoredRun[TokenizeSummary]) -> Iterator[Section]:
    summary = run.summary
    yield from token_sections.warnings(summary.notes)
    if summary.mix:
        yield _mix_section(summary)
    if summary.example:
        yield _example_section(summary)
    if file_rows := wording.file_rows(summary):
        yield Section("Files for training", table=Table(wording.FILE_HEADERS, file_rows))
    if summary.tokens_per_sequence.bins:
        yield from _length_sections(run)


def _mix_section(summary: TokenizeSummary) -> Section:
    rows, on_unlisted = wording.mix_rows(summary, _LISTED_SOURCES)
    note = (
        "A source's epochs say how often each of its sequences appears. The lengths below are "
        f"those of the input, and not of the mix. {on_unlisted}"
    )
    return Section("The mix", note.strip(), table=Table(wording.MIX_HEADERS, rows))


def _example_section(summary: TokenizeSummary) -> Section:
    note = "Check this before you train: the model learns to write only what has a label."
    if not summary.may_quote_rows:
        note += " Run with --excerpts to quote the conversation."
    rows = wording.example_rows(summary.shareable_example(), _EXAMPLE_WIDTH)
    return Section("What has a label", note, table=Table(wording.EXAMPLE_HEADERS, rows, labels=2))


def _length_sections(run: StoredRun[TokenizeSummary]) -> Iterator[Section]:
    summary = run.summary
    tokens = summary.totals.tokens
    yield from token_sections.lengths(run, summary.tokens_per_sequence, tokens, "sequence")
    yield from token_sections.by_group(summary.groups, lambda group: group.totals.tokens, tokens)
    metrics = ["tokens"]
    if summary.totals.label_tokens is not UNSET:
        metrics.append("label_tokens")
    # Any kept column may hold a part of the conversation.
    yield token_sections.longest_rows(run, metrics, with_kept=summary.may_quote_rows)
