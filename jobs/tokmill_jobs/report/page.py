"""This module puts the report's page together, from a job's own sections and the common ones."""

import importlib
import json
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from types import ModuleType
from typing import Any

import jinja2
import msgspec

from tokmill.base.atomic_files import replacing
from tokmill.base.errors import DataError, first_line, quoted, writing_to
from tokmill.runner.store.parts import REJECTED
from tokmill.runner.totals.summary import Summary
from tokmill.tasks.tokenizer_description import tokenizer_of
from tokmill_jobs.commands import JOB_NAMES
from tokmill_jobs.messages import printable
from tokmill_jobs.report.sections import Section, Table
from tokmill_jobs.report.stored import StoredRun, SummaryFile
from tokmill_jobs.spelling import (
    budget_remarks,
    counted,
    dates_covered,
    figure,
    label_of,
    over_budget,
)

_LISTED_OVERRUNS = 5
_LISTED_REJECTIONS = 25
_LISTED_VALUES = 8  # of one option
_LONGEST_REASON = 300
_LONGEST_OPTION = 4000
_LONGEST_TOKENIZER_NAME = 200


def write_report(folder: Path) -> Path:
    """Write report.html into an output folder, and return its path."""
    summary_file = SummaryFile(folder)
    if summary_file.job not in JOB_NAMES:
        raise DataError(
            f"{folder} holds the results of the job {quoted(summary_file.job)}, which this version "
            "of tokmill does not have. Upgrade tokmill to open it."
        )
    job_report = importlib.import_module(f"tokmill_jobs.{summary_file.job}.report")
    run = StoredRun(folder, summary_file.decode(job_report.SUMMARY_CLASS))
    try:
        page = _page(run, job_report)
    except msgspec.ValidationError as error:  # the options are decoded only when they are needed
        raise summary_file.damaged(f"in its options: {first_line(error)}") from None

    summary_file.check_unchanged()
    report = folder / "report.html"
    with writing_to(folder), replacing(report) as file:
        file.write(page.encode("utf-8"))
    return report


def _page(run: StoredRun[Any], job_report: ModuleType) -> str:
    summary: Summary = run.summary
    if summary.ok_rows:
        answer = f"{job_report.answer(run)} {dates_covered(summary)}".strip()
        job_sections = list(job_report.sections(run))
    else:
        answer = "There is nothing to report: no row was measured."
        job_sections = []
    source = (resources.files(__package__) / "page.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page: str = template.render(
        summary=summary,
        name=label_of(run.folder.resolve().name),
        answer=answer,
        warnings=list(_warnings(summary)),
        sections=[*job_sections, *_rejected_rows(run), _options_and_tokenizer(summary)],
    )
    return page


def _warnings(summary: Summary) -> Iterator[str]:
    for overrun in summary.over_budget[:_LISTED_OVERRUNS]:
        yield printable(over_budget(overrun))
    if unlisted_overruns := summary.over_budget[_LISTED_OVERRUNS:]:
        yield f"{len(unlisted_overruns):,} more are over budget."
    if summary.earlier_overruns:
        yield " ".join(budget_remarks(summary))
    options = summary.common_options
    if options.head:
        yield f"This is a trial of the first {counted(options.head, 'row')}."
    if options.sample and summary.estimated_totals:
        metric, estimate = next(iter(summary.estimated_totals.items()))
        yield (
            f"These figures are of a sample of {100 * options.sample.share:g}% of the rows. The "
            f"whole has about {figure(estimate.value)} {metric} ({figure(estimate.low)} to "
            f"{figure(estimate.high)})."
        )
    if summary.rejected_rows:
        rejected = counted(summary.rejected_rows, "rejected row")
        yield f"Left out of every figure: {rejected}, listed at the end."


def _rejected_rows(run: StoredRun[Any]) -> Iterator[Section]:
    count: int = run.summary.rejected_rows
    if not count:
        return
    rows = []
    for row in run.first_rows(_LISTED_REJECTIONS, [], "reason", kind=REJECTED):
        reason = run.summary.shareable_reason(row["reason"])
        rows.append([label_of(row["_file"]), str(row["_row"]), label_of(reason, _LONGEST_REASON)])
    note = ""
    if count > len(rows):
        note = f"The first {len(rows)} of {count:,}; rejected/ has them all."
    yield Section("Rejected rows", note, table=Table(["file", "row", "reason"], rows, labels=3))


def _options_and_tokenizer(summary: Summary) -> Section:
    rows = [
        [name.replace("_", "-"), _option_text(value)]
        for name, value in summary.options.items()
        if value not in (None, []) and name != "tokenizer"  # which is stored as a fingerprint
    ]
    if tokenizer := tokenizer_of(summary):
        name = label_of(tokenizer.name, _LONGEST_TOKENIZER_NAME)
        rows.append(["tokenizer", f"{name} (engine: {tokenizer.engine})"])
        rows.append(["fingerprint", tokenizer.fingerprint])
    row_counts = (
        f"{summary.rows:,} read, of which {summary.null_rows:,} null, {summary.rejected_rows:,} "
        f"rejected and {summary.duplicate_rows:,} repeats; {summary.filtered_rows:,} more were "
        "filtered out"
    )
    rows.append(["rows", row_counts])
    if summary.files_without_input:
        files = counted(summary.files_without_input, "file")
        rows.append(["input that is gone", f"the results of {files} are kept"])
    return Section("Options and tokenizer", table=Table([], rows, labels=2))


def _option_text(value: object) -> str:
    if isinstance(value, list):
        if len(value) > _LISTED_VALUES:
            return counted(len(value), "item")
        text = ", ".join(map(_option_text, value))
    elif isinstance(value, str):
        text = value
    else:
        text = json.dumps(value)
    return label_of(text, _LONGEST_OPTION)
