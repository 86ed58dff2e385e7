from collections.abc import Iterator

from tokmill_jobs.count.report import lengths_and_groups, warnings
from tokmill_jobs.report.sections import Section, Table
from tokmill_jobs.report.stored import Stored
from tokmill_jobs.tokenize import view

_LONGEST_RUN = 400


def answer(stored: Stored) -> str:
    return f"{view.answer(stored.summary)} {view.losses(stored.summary)}".rstrip()


def sections(stored: Stored) -> Iterator[Section]:
    summary = stored.summary
    yield from warnings(stored)
    if runs := view.example(summary, _LONGEST_RUN):
        note = "Check this before you train: the model learns to write only what has a label."
        yield Section("What has a label", note, table=Table(view.EXAMPLE_HEADERS, runs, labels=2))
    if files := view.by_split(summary):
        yield Section("Files for training", table=Table(view.FILE_HEADERS, files))
    if summary["percentiles"]["tokens"]["max"] is not None:
        shown = ["tokens", *["label_tokens"] * ("label_tokens" in summary["totals"])]
        yield from lengths_and_groups(stored, "sequence", shown)
